"""Behavioural similarity: a compact vector for each account, and an incremental k-nearest-neighbour graph."""
