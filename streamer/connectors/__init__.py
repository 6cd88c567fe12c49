"""Connectors that translate files and platform formats into events. The entry point is `files.reader.read_source`."""
