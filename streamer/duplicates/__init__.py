"""Finds the groups of accounts on one network that have one owner."""
