"""Consumes the input topics, and appends each event to its shard's changelog exactly once."""
