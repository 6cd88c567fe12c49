"""Topic modelling with LDA, and the timeline of an account's topics."""
