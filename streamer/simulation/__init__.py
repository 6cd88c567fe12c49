"""Generates synthetic owners, accounts and events, with the ground truth to evaluate against."""

from streamer.simulation.config import Shape
from streamer.simulation.dataset import Clone, World

__all__ = ["Clone", "Shape", "World"]
