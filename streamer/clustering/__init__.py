"""Clustering of pairwise matches into identities."""
