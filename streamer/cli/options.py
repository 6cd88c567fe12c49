"""Decorators that add shared flags to a command: those of the fields of `Settings`, and those of ports."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from streamer.errors import StreamerError
from streamer.settings import MAX_PORT, Settings, load_settings

CommandFunction = Callable[..., None]
CommandDecorator = Callable[[CommandFunction], CommandFunction]
CONNECTION_SETTINGS = ("kafka", "redis", "prefix")
MATCH_POLICY_SETTINGS = ("threshold", "require_corroboration", "network_pairs", "duplicates")
LINKING_SETTINGS = ("method", *MATCH_POLICY_SETTINGS, "window", "max_age", "staleness", "model")


def with_settings(*setting_names: str, **defaults: Any) -> CommandDecorator:
    """Add `--config` and a flag for each of `setting_names`, and pass the command the result as `settings`.

    `defaults` replace the defaults of `Settings` for this command.
    """

    def decorate_command(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def run_command(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in setting_names}
            settings = load_settings(flags, config, defaults)
            if "inputs" in arguments:
                arguments["inputs"].apply_mappings(settings)
            elif settings.mappings:
                from streamer.mappings.topic_mappers import create_topic_mappers

                create_topic_mappers(settings, is_json=True)  # It validates the fields and the expressions.
            command(settings=settings, **arguments)

        add_config_option = click.option(
            "--config", type=Path, envvar="STREAMER_CONFIG", metavar="FILE", help="A TOML file of settings."
        )
        decorated_command: CommandFunction = add_config_option(run_command)
        for name in reversed(setting_names):
            add_setting_option = _build_setting_option(name, defaults.get(name, getattr(Settings(), name)))
            decorated_command = add_setting_option(decorated_command)
        return decorated_command

    return decorate_command


def _build_setting_option(name: str, default: Any) -> CommandDecorator:
    """Return the flag of setting `name`. `default` is only displayed: an absent flag is None, and overrides nothing."""
    value_type, metadata = get_args(Settings.__annotations__[name])
    flag_name = name.replace("_", "-")
    if value_type is bool:
        return click.option(f"--{flag_name}/--no-{flag_name}", default=None, help=metadata.description)
    if get_origin(value_type) is Literal:
        value_type = click.Choice(get_args(value_type))
    elif get_args(value_type):
        value_type = str  # A tuple, which `load_settings` parses.
    help_text = metadata.description
    if default not in ("", ()):
        help_text += f"  [default: {default}]"
    return click.option(f"--{flag_name}", type=value_type, default=None, help=help_text)


def with_port_option(server_name: str, default_port: int, has_fallback: bool = False) -> CommandDecorator:
    """Add a flag for a loopback port, which is checked to be free before anything is installed.

    If `has_fallback` and the flag is absent, any free port replaces a `default_port` that is in use.
    """
    flag = f"--{server_name}-port"

    def validate_port(context: click.Context, parameter: click.Parameter, requested_port: int | None) -> int:
        from streamer.local.ports import ANY_PORT, find_free_port

        try:
            return find_free_port(default_port if requested_port is None else requested_port)
        except StreamerError as error:
            if has_fallback and requested_port is None:
                return ANY_PORT
            raise StreamerError(f"{error}. Choose another with {flag}") from None

    fallback_text = ", or any if that is in use" if has_fallback else ""
    return click.option(
        flag,
        type=click.IntRange(0, MAX_PORT),
        callback=validate_port,
        metavar="N",
        help=f"0 for any free port.  [default: {default_port}{fallback_text}]",
    )
