"""A deployment's state in Redis: its keys, its transactions, and a module for each stored structure."""
