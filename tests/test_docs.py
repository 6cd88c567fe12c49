"""Runs the examples of the README and docs/. A page's blocks run in order, in a temporary directory.

The word after a block's language selects the mode:

    (nothing)    `sh` and `python` must succeed; `json`, `toml` and `yaml` must parse
    live         the same, against a running deployment
    forever      it must keep running until it is stopped, which is once it has printed any `output`
    syntax       it needs what a test lacks, so only its syntax and its `streamer` commands' flags are checked
    file=NAME    it is written to that file
    output       each of its lines must occur in the output of the preceding block; `...` is a wildcard
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import click
import pytest
import yaml
from markdown_it import MarkdownIt

from streamer.cli import main
from streamer.local.ports import find_free_port
from tests.cluster import populate_cluster, start_cluster
from tests.waiting import wait_until

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
MIN_FOREVER_SECONDS = 2
EXAMPLE_TIMEOUT_SECONDS = 300
STREAMER_ARGUMENTS_PATTERN = re.compile(r"(?m)(?:^|[|;&] *|\bbin/|=\S+ +)streamer +([^|;&\n]*)")


@pytest.fixture(scope="module")
def web_cluster(create_settings, tmp_path_factory):
    with start_cluster(create_settings, tmp_path_factory.mktemp("docs")) as empty_cluster:
        yield populate_cluster(empty_cluster)


def parse_markdown(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def find_code_blocks(page):
    return [token for token in parse_markdown(page) if token.type in ("fence", "code_block")]


def find_heading_anchors(page):
    """Return the URL fragments that GitHub generates for the headings of `page`."""
    headings = [content.content for token, content in pairwise(parse_markdown(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_live(block):
    return not {"live", "forever"}.isdisjoint(block.info.split())


def parse_json_sequence(text):
    """Raise ValueError unless `text` is a sequence of JSON values."""
    remainder = text.strip()
    while remainder:
        _, end = json.JSONDecoder().raw_decode(remainder)
        remainder = remainder[end:].strip()


PARSERS = {
    "json": parse_json_sequence,
    "toml": tomllib.loads,
    "yaml": yaml.safe_load,
    "text": str,
    "mermaid": str,
    "csv": str,
}


def check_shell_script(script):
    """Check the syntax of `script`, and that its `streamer` commands and their flags exist."""
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for arguments in STREAMER_ARGUMENTS_PATTERN.findall(script.replace("\\\n", " ")):
        command = main
        valid_flags = {"-h", "--help", "--version"}
        for argument in shlex.split(arguments, comments=True):
            if re.match(r"--?[a-z]", argument):
                assert argument.partition("=")[0] in valid_flags, f"`streamer {arguments}`: no flag {argument}"
            elif isinstance(command, click.Group) and (command is main or argument in command.commands):
                command = command.get_command(click.Context(command), argument)
                assert command, f"`streamer {arguments}`: no command {argument}"
                valid_flags |= {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


def collapse_whitespace(text):
    return " ".join(text.split())


def find_missing_lines(expected_output, actual_output):
    """Return the lines of `expected_output` that do not occur in `actual_output`."""
    actual_output = collapse_whitespace(actual_output)
    missing_lines = []
    for line in map(collapse_whitespace, expected_output.splitlines()):
        pattern = ".*".join(map(re.escape, line.split("...")))
        if not re.search(pattern, actual_output):
            missing_lines.append(line)
    return missing_lines


def run_example(command, directory, environment, runs_forever, expected_output):
    """Run `command`, and assert that it prints `expected_output` and succeeds or, if `runs_forever`, does not exit."""
    log_path = directory.with_suffix(".log")
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
        )

    def has_exited_or_printed_output():
        return process.poll() is not None or not find_missing_lines(expected_output, log_path.read_text())

    try:
        if runs_forever and expected_output:
            wait_until(has_exited_or_printed_output, timeout_seconds=EXAMPLE_TIMEOUT_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            process.wait(MIN_FOREVER_SECONDS if runs_forever else EXAMPLE_TIMEOUT_SECONDS)
        assert process.returncode == (None if runs_forever else 0)
        assert find_missing_lines(expected_output, log_path.read_text()) == []
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)  # A background job ignores SIGINT.
        process.wait(120)
        print(log_path.read_text())


def build_page_parameter(page):
    marks = [pytest.mark.live] if any(map(is_live, find_code_blocks(page))) else []
    return pytest.param(page, id=page.stem, marks=marks)


@pytest.mark.parametrize("page", [build_page_parameter(page) for page in PAGES])
def test_every_example_works(page, tmp_path, request):
    for block, next_block in pairwise([*find_code_blocks(page), None]):
        expected_output = next_block.content if next_block and next_block.info == "text output" else ""
        print(f"{page.name}, line {block.map[0] + 1}:\n{block.content}")
        assert block.info, "the block names no language"
        language, *modes = block.info.split()
        code = block.content
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        if is_live(block):
            cluster = request.getfixturevalue("web_cluster")
            code = code.replace("127.0.0.1:8080", cluster.http_address)
            for name in ("kafka", "redis", "prefix", "shards"):
                environment[f"STREAMER_{name.upper()}"] = str(getattr(cluster.settings, name))
            environment["STREAMER_HTTP_PORT"] = str(find_free_port())

        if modes and modes[0].startswith("file="):
            (tmp_path / modes[0].removeprefix("file=")).write_text(code, encoding="utf-8")
        elif modes == ["syntax"] and language == "sh":
            check_shell_script(code)
        elif modes == ["syntax"]:
            compile(code, page.name, "exec")
        elif language in INTERPRETERS:
            assert modes in ([], ["live"], ["forever"])
            run_example([*INTERPRETERS[language], code], tmp_path, environment, modes == ["forever"], expected_output)
            continue
        else:
            PARSERS[language](code)
        assert not expected_output, "only a block that is run can have output"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_relative_link_resolves(page):
    inline_tokens = [child for token in parse_markdown(page) for child in token.children or ()]
    for token in inline_tokens:
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and ":" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in find_heading_anchors(target), link


def test_script_check_detects_an_unknown_flag_or_command():
    check_shell_script("streamer schemas --out here | cat")
    for invalid_script in ("streamer schemas --into here", "cat x | streamer shcemas"):
        with pytest.raises(AssertionError):
            check_shell_script(invalid_script)
