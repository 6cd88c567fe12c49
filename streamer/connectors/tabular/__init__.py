"""Converts tabular data into events: maps columns to event fields and parses the cells."""
