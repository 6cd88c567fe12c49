"""Finds, as events arrive, which accounts on different social networks have the same owner."""
