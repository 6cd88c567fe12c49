"""`streamer doctor`."""

import json

import click

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.escaping import escape_control_characters
from streamer.settings import Settings

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command()
@click.option("--settings", "list_settings", is_flag=True, help="Instead print the settings, secrets masked, as TOML.")
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, list_settings: bool) -> None:
    """Check a deployment, and suggest a fix for each problem.

    It covers reachability, topics, replicas, compaction, retention, Redis's persistence and eviction, stalls, offsets
    and workers, and changes nothing. The exit status is 1 if there is a fault.
    """
    if list_settings:
        for name, value in settings.to_masked_dict().items():
            click.echo(f"{name} = {_format_toml_value(value)}")
        return
    from streamer.runtime.admin.diagnostics import run_checks

    has_fault = False
    for level, message, suggested_fix in run_checks(settings):
        styled_level = click.style(f"{level:8}", fg=_COLOURS[level])
        click.echo(styled_level + escape_control_characters(message))
        if suggested_fix:
            click.echo(f"{'':8}-> {suggested_fix}")
        has_fault |= level == "fault"
    if has_fault:
        raise click.exceptions.Exit(1)


def _format_toml_member(member: tuple[str, object]) -> str:
    name, value = member
    return f"{name if name.isidentifier() else _format_toml_value(name)} = {_format_toml_value(value)}"


def _format_toml_value(value: object) -> str:
    """Return `value` as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(map(_format_toml_member, value.items())) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_format_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
