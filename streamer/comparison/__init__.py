"""Candidate generation and pair comparison. Each kind of evidence has a `Comparator` with its own blocking index."""
