"""Implementations of three published methods. docs/methods.md maps their equations to functions."""
