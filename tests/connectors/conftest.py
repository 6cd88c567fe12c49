"""A fixture that reads input files as the commands do."""

from typing import NamedTuple

import click
import msgspec
import pytest
from click.testing import CliRunner

from streamer.cli import LazyCommandGroup
from streamer.cli.input_arguments import FileInputCommand
from streamer.decoding import OVERRIDING_TIME, UNDATED, EventDecoder


class ReadResult(NamedTuple):
    """The decoded events, standard error with its whitespace collapsed, and the exit code."""

    events: list[dict]
    stderr: str
    exit_code: int

    def select_fields(self, *fields):
        return [tuple(event.get(field) for field in fields) for event in self.events]


def write_file(path, content):
    """Write text or bytes as they are, and any other value as indented JSON."""
    if isinstance(content, str):
        content = content.encode()
    elif not isinstance(content, bytes):
        content = msgspec.json.format(msgspec.json.encode(content))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def read_input(tmp_path, monkeypatch):
    """Return a function that writes `files`, then reads `arguments` or else all of `files`. Times are Unix seconds."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, files=(), stdin=None):
        for name, content in dict(files).items():
            write_file(tmp_path / name, content)
        events = []
        decoder = EventDecoder()

        def add_records(records):
            decoded = decoder.decode(records)
            for event, time in zip(decoded.events, decoded.times, strict=True):
                event.time = msgspec.UNSET if time in (UNDATED, OVERRIDING_TIME) else time / 1e6
                events.append(msgspec.to_builtins(event))
            return decoded.rejections

        @click.command(cls=FileInputCommand)
        def command(inputs):
            inputs.read_events(add_records)
            inputs.finish_command()

        group = LazyCommandGroup()
        group.get_command = lambda *_: command
        result = CliRunner().invoke(group, ["read", *(arguments or files)], stdin, catch_exceptions=False)
        return ReadResult(events, " ".join(result.stderr.split()), result.exit_code)

    return run_command
