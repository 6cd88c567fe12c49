"""Builders of profiles with attributes, among which duplicates are sought."""

import random
from hashlib import sha256

from tests.events import build_profile


def hash_text(text):
    return sha256(text.encode()).hexdigest()


def build_name(owner):
    """Return a rare name that depends only on `owner`."""
    rng = random.Random(owner)
    words = ["".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(size)) for size in (3, 4)]
    return " ".join(words).title()


def build_person(account_name, owner, day=0, **attributes):
    """Return a profile with the name and the two identifiers of `owner`."""
    identifiers = {"email": hash_text(f"email of {owner}"), "phone": hash_text(f"phone of {owner}")}
    return build_profile(account_name, day, name=build_name(owner), attributes=identifiers | attributes)


def build_population(owner_count=150):
    """Return a forum account for each owner, and a chat account for every second one."""
    forum_profiles = [build_person(f"forum/p{owner}", f"p{owner}") for owner in range(owner_count)]
    return forum_profiles + [build_person(f"chat/p{owner}", f"p{owner}") for owner in range(0, owner_count, 2)]


def list_groups(rows):
    """Return the sorted account lists of a `duplicates` table."""
    return sorted(row.accounts for row in rows.values())
