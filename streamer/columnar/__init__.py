"""Decoding of input records into columns, with no Python object for a common record."""
