"""Printing of benchmark results, one measurement per line."""

import math

import click

KB = 1 << 10
MB = 1 << 20


def print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def print_note(text: str) -> None:
    click.echo(f"  {text}")


def print_result(
    name: str, value: float, unit: str = "", minimum: float | None = None, maximum: float | None = None
) -> None:
    """Print a measurement, and whether it meets the target `minimum` or `maximum`."""
    number = f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3f}"
    outcome = ""
    if minimum is not None:
        outcome = f"{'met' if value >= minimum else 'MISSED'}: at least {minimum:,g}"
    if maximum is not None:
        outcome = f"{'met' if value <= maximum else 'MISSED'}: at most {maximum:,g}"
    click.echo(f"  {name:58}{number:>12} {unit:10}{outcome}".rstrip())


def compute_99th_percentile(values: list[float]) -> float:
    """Return the nearest-rank percentile, which is defined for infinite values too."""
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]
