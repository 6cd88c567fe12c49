"""Runs one linker as several tasks in lock-step, each of which owns a partition of the accounts."""
