"""Snapshots of the interfaces that programs depend on: the OpenAPI description, the JSON Schemas and `--help`.

After an intended change, rewrite the snapshots with:  python -m tests.test_public_interfaces
"""

import json
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from streamer import schemas
from streamer.cli import main
from streamer.settings import Settings
from streamer.web import openapi
from streamer.web.api import Api

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
PROSE_FIELDS = ("description", "summary")


def remove_prose(value):
    """Return a JSON value without its descriptions, which may be reworded freely."""
    if isinstance(value, list):
        return [remove_prose(item) for item in value]
    if isinstance(value, dict):
        fields = {name: item for name, item in value.items() if not (name in PROSE_FIELDS and isinstance(item, str))}
        return {name: remove_prose(item) for name, item in fields.items()}
    return value


def format_json(value):
    return json.dumps(remove_prose(value), indent=1, sort_keys=True) + "\n"


def render_openapi():
    api = Api(SimpleNamespace(settings=Settings()), monitor=None)  # Listing the routes contacts no server.
    return format_json(openapi.build_description(api.list_routes()) | {"info": None})


def render_schemas():
    schemas_by_topic = {topic: schemas.build_topic_schema(topic) for topic in schemas.TOPICS}
    return "".join(f"{topic} {json.dumps(remove_prose(schema))}\n" for topic, schema in schemas_by_topic.items())


def render_help(command=main, name="streamer", parent=None):
    context = click.Context(command, parent, name, terminal_width=110, **command.context_settings)
    pages = [command.get_help(context) + "\n"]
    if isinstance(command, click.Group):
        for subcommand in command.list_commands(context):
            pages.append(render_help(command.get_command(context, subcommand), subcommand, context))
    return "\n".join(pages)


RENDERERS = {"openapi.json": render_openapi, "schemas.txt": render_schemas, "help.txt": render_help}


@pytest.mark.parametrize("file_name", RENDERERS)
def test_the_interface_equals_its_snapshot(file_name):
    assert RENDERERS[file_name]() == (SNAPSHOT_DIRECTORY / file_name).read_text(encoding="utf-8")


if __name__ == "__main__":
    for file_name, render in RENDERERS.items():
        (SNAPSHOT_DIRECTORY / file_name).write_text(render(), encoding="utf-8")
