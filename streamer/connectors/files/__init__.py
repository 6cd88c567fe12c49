"""Finds, decompresses and splits input files, and passes their records to the parser of their format."""
