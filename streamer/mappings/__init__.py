"""Converts the records of a user's own topics to events, as the setting `mappings` describes."""
