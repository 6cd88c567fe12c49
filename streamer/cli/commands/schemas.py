"""`streamer schemas`."""

import json
from pathlib import Path

import click

from streamer.errors import StreamerError
from streamer.schemas import TOPICS, build_topic_schema


@click.command()
@click.argument("topic", type=click.Choice(TOPICS), metavar="[TOPIC]", required=False)
@click.option(
    "--out", "output_directory", type=Path, metavar="DIR", help="Write a file per topic here instead of printing."
)
def command(topic: str | None, output_directory: Path | None) -> None:
    """Print the JSON Schema of a topic's values, or of every topic's by name."""
    schemas = {name: build_topic_schema(name) for name in ([topic] if topic else TOPICS)}
    if output_directory is None:
        click.echo(json.dumps(schemas[topic] if topic else schemas, indent=2))
        return
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, schema in schemas.items():
            path = output_directory / f"{name}.schema.json"
            path.write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise StreamerError(f"cannot write to {output_directory}: {error.strerror}") from None
