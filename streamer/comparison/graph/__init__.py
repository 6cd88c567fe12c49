"""The comparison of accounts by their common neighbours in the social graph."""
