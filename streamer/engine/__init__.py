"""The linking engine: every stage, and the class that runs them in one process."""

from streamer.engine.engine import Engine

__all__ = ["Engine"]
