"""Errors, identifiers and process-level utilities that every runtime package may use."""
