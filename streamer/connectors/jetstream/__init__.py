"""The parser and the websocket consumer for Bluesky Jetstream messages."""
