"""The shared checks on every comparator, and plugins: the installed example, and faulty ones."""

import itertools
import json
import math
import os
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from streamer.engine import Engine
from streamer.entry_points import COMPARATOR_GROUP, find_comparator_entry_points
from streamer.errors import UsageError
from streamer.evaluation.comparator_checks import find_violations
from streamer.plugins import ComparatorPlugin
from streamer.scoring import evidence_kinds
from streamer.settings import Settings
from streamer.simulation import Shape, World
from tests.comparison.attributes.people import build_pairs, compute_digest, get_matches, link_events
from tests.training.test_translations import build_population

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "pgp-comparator"


def build_fingerprint_profiles():
    """Return profiles that have nothing in common but a fingerprint, which each network writes in its own way."""

    def build_fields(number, network):
        digits = compute_digest(number)[:40]
        groups = map("".join, itertools.batched(digits.upper(), 4, strict=True))
        return {"bio": f"pgp: {digits}" if network == "forum" else " ".join(groups)}

    return build_pairs(range(3), build_fields)


@pytest.fixture(autouse=True)
def clear_plugin_caches():
    caches = (find_comparator_entry_points, evidence_kinds.list_evidence_kinds)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    """The directory in which the example is installed."""
    directory = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", directory, EXAMPLE_DIRECTORY], check=True)
    return directory


@pytest.fixture(scope="module")
def simulated_engine():
    world = World(Shape(accounts=200, events=4000, networks=3, vocabulary=2000, declared=0.2, attributes=0.7))
    return link_events(world.records() + world.labels())


@pytest.mark.parametrize("name", [kind.name for kind in evidence_kinds.BUILT_IN_KINDS])
def test_a_built_in_comparator_passes_the_checks(simulated_engine, name):
    engine = link_events(build_population()) if name == "translation" else simulated_engine
    assert find_violations(engine, name) == []


def test_the_example_links_accounts_in_the_command(example_site, tmp_path):
    events_path = tmp_path / "events.jsonl"
    events_path.write_text("\n".join(map(json.dumps, build_fingerprint_profiles())))
    python_path = os.pathsep.join([str(example_site), *sys.path])
    command = [sys.executable, "-m", "streamer", "link", events_path, "--out", tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, check=True)
    matches = list(map(json.loads, (tmp_path / "matches.jsonl").read_text().splitlines()))
    assert [(match["evidence"]["pgp"], match["corroborated"]) for match in matches] == [(15, False)] * 3
    assert all(match["account"] == match["other_account"] for match in matches)


def test_the_example_explains_passes_the_checks_and_can_be_excluded(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
    engine = link_events(build_fingerprint_profiles())
    evidence = engine.linker.explain(engine.key("forum", "0"), engine.key("chat", "0")).evidence[-1]
    assert [item.text for item in evidence.items] == [f"key {compute_digest(0)[24:40].upper()}"]
    assert find_violations(engine, "pgp") == []
    assert not get_matches(link_events(build_fingerprint_profiles(), without=["pgp"]))


class BioLengths(ComparatorPlugin):
    can_corroborate = True

    def extract_features(self, account):
        return len(account.profile["bio"]) if "bio" in account.profile else None

    def compute_weight(self, first, second):
        return 1000

    def list_blocking_keys(self, features):
        return ["all"]


class Asymmetric(BioLengths):
    def compute_weight(self, first, second):
        return first - second


class Infinite(BioLengths):
    def compute_weight(self, first, second):
        return math.inf


class Guessing(BioLengths):
    def extract_features(self, account):
        return 0


class Raising(BioLengths):
    def compute_weight(self, first, second):
        raise KeyError("a private value")


def register_plugin(monkeypatch, class_name, name="lengths"):
    entry_point = EntryPoint(name, f"{__name__}:{class_name}", COMPARATOR_GROUP)
    monkeypatch.setattr(evidence_kinds, "find_comparator_entry_points", lambda: (entry_point,))


@pytest.mark.parametrize(
    ("class_name", "expected_violation"),
    [
        ("Asymmetric", "not symmetric"),
        ("Infinite", "raised ArithmeticError"),
        ("Guessing", "without data has evidence"),
        ("Raising", "raised KeyError in compute_weight"),
    ],
)
def test_the_checks_find_a_fault(monkeypatch, caplog, class_name, expected_violation):
    register_plugin(monkeypatch, class_name)
    assert expected_violation in find_violations(link_events(build_fingerprint_profiles()), "lengths")[0]
    assert "private" not in caplog.text


def test_a_weight_is_clipped_and_can_corroborate(monkeypatch):
    register_plugin(monkeypatch, "BioLengths")
    match = get_matches(link_events(build_fingerprint_profiles()[:2]))[0]
    assert (match.evidence["lengths"], match.corroborated) == (30, True)


@pytest.mark.parametrize(
    ("class_name", "name", "expected_cause"),
    [("Absent", "a", "cannot be loaded"), ("Path", "a", "not a subclass"), ("BioLengths", "name", "name of another")],
)
def test_a_plugin_that_cannot_be_used_is_a_usage_error(monkeypatch, class_name, name, expected_cause):
    register_plugin(monkeypatch, class_name, name)
    with pytest.raises(UsageError, match=expected_cause):
        Engine(Settings())
