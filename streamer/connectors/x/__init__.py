"""Parsers for X API responses and X account archives."""
