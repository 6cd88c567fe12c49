"""Account state: what is stored for each account, as a function of the set of events."""
