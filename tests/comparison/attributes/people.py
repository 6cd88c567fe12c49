"""Builders of profiles with attributes. The accounts "forum/N" and "chat/N" have one owner."""

import random
from datetime import date, timedelta
from hashlib import sha256

from streamer.engine import Engine
from streamer.settings import Settings
from tests.events import build_profile

NETWORKS = ("forum", "chat")
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def compute_digest(*parts):
    return sha256(repr(parts).encode()).hexdigest()


def generate_name(*seed):
    generator = random.Random(repr(seed))
    return " ".join("".join(generator.choices(_SYLLABLES, k=length)).title() for length in (3, 4))


def generate_birth_date(*seed):
    return str(date(1950, 1, 1) + timedelta(random.Random(repr(seed)).randrange(18_000)))


def build_pairs(numbers, build_fields, day=0):
    """Return a profile with `build_fields(number, network)` for each of `numbers` on both networks."""
    return [
        build_profile(f"{network}/{number}", day, **build_fields(number, network))
        for number in numbers
        for network in NETWORKS
    ]


def link_events(events, **settings):
    engine = Engine(Settings(**settings))
    assert engine.add(events) == []
    engine.settle()
    return engine


def get_matches(engine):
    """Return the matches of the forum's accounts, by their number."""
    return {int(match.account): match for match in engine.tables["matches"].values() if match.network == "forum"}


def get_partners(engine):
    return {number: int(match.other_account) for number, match in get_matches(engine).items()}


def explain_attributes(engine, number, other_number=None):
    """Return the evidence `attributes` of two accounts, which by default have the same number."""
    other_account = str(number if other_number is None else other_number)
    explanation = engine.linker.explain(engine.key("forum", str(number)), engine.key("chat", other_account))
    return next(evidence for evidence in explanation.evidence if evidence.kind == "attributes")
