"""Learning nicknames from labels and matches, through the engine."""

import random
from functools import cache

import numpy as np

from streamer.comparison.translation.terms import extract_translation_terms
from streamer.engine import Engine
from streamer.settings import Settings
from streamer.training.translations import learn_translation_table
from tests.engine.harness import EngineHarness
from tests.events import build_label, build_profile

NICKNAMES = {"Robert": "Bob", "William": "Bill", "Margaret": "Peggy", "Richard": "Dick", "Edward": "Ted"}
OWNER_COUNT = 300
LABEL_COUNT = 100


@cache
def build_population(has_nicknames=True):
    """Return owners who have their given name on forum and its nickname on chat. Five owners share each surname."""
    generator = random.Random(0)
    events = []
    for start in range(0, OWNER_COUNT, len(NICKNAMES)):
        surname = "".join(generator.choice("bdfgklmnprstvz") + generator.choice("aeiou") for _ in range(3)).title()
        for owner, (given_name, nickname) in enumerate(NICKNAMES.items(), start):
            events.append(build_profile(f"forum/{owner}", name=f"{given_name} {surname}"))
            events.append(build_profile(f"chat/{owner}", name=f"{nickname if has_nicknames else given_name} {surname}"))
    return events + [build_label(f"forum/{owner}", f"chat/{owner}", True) for owner in range(LABEL_COUNT)]


def train_engine(events, **settings):
    return EngineHarness(*events, with_background=False, **settings)


def compute_recall(harness):
    return np.mean([harness.get_partner(f"forum/{i}") == f"chat/{i}" for i in range(LABEL_COUNT, OWNER_COUNT)])


def test_nicknames_are_learned_from_labels():
    harness = train_engine(build_population())
    assert compute_recall(harness) > 0.95
    assert harness.get_match("forum/200").evidence["translation"] > 0
    assert compute_recall(train_engine(build_population(), without=("translation",))) < compute_recall(harness)


def test_model_file_translates_new_names_unless_they_are_common(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(train_engine(build_population()).engine.model.encode())
    names = {"rare": "Vukasi", "common": "Smith"}
    events = [build_profile(f"forum/{key}", name=f"Robert {surname}") for key, surname in names.items()]
    events += [build_profile(f"chat/{key}", name=f"Bob {surname}") for key, surname in names.items()]
    harness = train_engine(events, model=str(path))
    assert harness.get_partner("forum/rare") == "chat/rare"
    assert harness.get_partner("forum/common") is None


def test_equal_names_give_no_table():
    assert "translation" not in train_engine(build_population(has_nicknames=False)).engine.model.parameters


def test_table_does_not_memorise_an_owner_with_three_accounts():
    engine = Engine(Settings(method="declared"))
    generator = random.Random(0)
    for owner in range(40):
        name, pseudonym = ("".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(2))
        names = {"forum": name, "chat": name, "wiki": pseudonym}
        engine.add([build_profile(f"{network}/{owner}", name=name) for network, name in names.items()])
    engine.settle()
    registry = engine.linker.registry
    pairs = [
        tuple(registry.find_account_index(engine.key(name, str(owner))) for name in (network, "wiki"))
        for owner in range(40)
        for network in ("forum", "chat")
    ]
    assert learn_translation_table(registry, pairs) == {}


def test_erasure_scrubs_terms_from_the_table():
    engine = train_engine(build_population()).engine
    peggy_terms = extract_translation_terms([{"name": "Peggy"}]).data
    assert np.isin(peggy_terms, engine.model.parameters["translation"]["terms"]).all()
    engine.add([{"type": "erase", "network": "chat", "account": str(i)} for i in range(2, OWNER_COUNT, len(NICKNAMES))])
    unused_terms = np.setdiff1d(peggy_terms, extract_translation_terms([{"name": "Pe"}]).data)  # It starts surnames.
    assert not np.isin(unused_terms, engine.model.parameters["translation"]["terms"]).any()
