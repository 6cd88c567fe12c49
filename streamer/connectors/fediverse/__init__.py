"""Parsers for Mastodon API records and ActivityPub objects, and the index that resolves their references."""
