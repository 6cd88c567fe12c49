"""Training tells a campaign of impostors from owners who write differently on each network."""

import random
import string

import pytest

from tests.engine.harness import EngineHarness
from tests.events import build_label, build_post, build_profile

OWNER_COUNT = 80
DIFFERING_OWNERS = range(40, OWNER_COUNT)
SHARED_WORDS = "the a to and of in is my for on this with today we you new good time day great"
SCAM_WORDS = "send bitcoin to my wallet and get double back today claim your prize now limited offer invest"


def build_words(rng, count):
    return ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count)]


def build_population(has_scam_text, has_labels):
    """Return owners with one profile on both networks. The chat accounts of DIFFERING_OWNERS have unrelated text."""
    rng = random.Random(0)
    events = []
    for owner in range(OWNER_COUNT):
        first_name, last_name, *bio_words = build_words(rng, 6)
        forum_words = chat_words = SHARED_WORDS.split() + build_words(rng, 12)
        if owner in DIFFERING_OWNERS:
            chat_words = SCAM_WORDS.split() if has_scam_text else SHARED_WORDS.split() + build_words(rng, 12)
        for account, words in ((f"forum/{owner}", forum_words), (f"chat/{owner}", chat_words)):
            name = f"{first_name} {last_name}"
            events.append(build_profile(account, name=name, handle=first_name + last_name, bio=" ".join(bio_words)))
            events += [build_post(account, str(i), " ".join(rng.choices(words, k=10)), None) for i in range(15)]
        if has_labels and owner < 35:
            events.append(build_label(f"forum/{owner}", f"chat/{owner}", True))
    return events


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize(("has_scam_text", "expected_owners"), [(True, range(40)), (False, range(OWNER_COUNT))])
def test_unrelated_text_withdraws_many_matches_only_if_it_is_bulk_text(has_scam_text, expected_owners, has_labels):
    harness = EngineHarness(*build_population(has_scam_text, has_labels), with_background=False)
    matched_owners = [owner for owner in range(OWNER_COUNT) if harness.get_partner(f"forum/{owner}") == f"chat/{owner}"]
    assert matched_owners == list(expected_owners)
