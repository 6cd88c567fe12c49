"""Compares a linker that receives partial updates with one that receives every account whole."""

from random import Random

import numpy as np
import pytest

from streamer import limits
from streamer.decoding import DAY, get_current_time
from streamer.engine.feature_extraction import extract_changed_features, extract_features
from streamer.engine.linker import Linker
from streamer.runtime.tasks.account_limit import apply_account_limit
from streamer.scoring import resource_limits
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state import shard as shard_module
from streamer.state.account_features import AccountFeatures
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.training.corpus_statistics import fit_corpus_statistics
from streamer.training.shard_summary import summarize_shard
from tests.events import (
    SECONDS_PER_DAY,
    START_TIME,
    build_event,
    build_follow,
    build_post,
    build_profile,
    encode_json_records,
)

ACCOUNT_NAMES = [f"{network}/{number}" for network in ("forum", "chat") for number in range(15)]
AUTHOR = ACCOUNT_NAMES[0]
MIN_COSINE = 0.999
"""In each field, of a merged vector and a recomputed one. Only terms whose truncated hashes collide can differ."""
MIN_COSINE_WITH_EVICTION = 0.7
"""Over all fields. Until it is recomputed, a vector keeps the terms of up to half a window of evicted entries."""


@pytest.fixture(autouse=True)
def _truncate_vectors(monkeypatch):
    monkeypatch.setattr(resource_limits, "MAX_TERMS", (100, 100, 10, 8))


class Stream:
    """A shard with 20 posts of each account, and a linker that receives its changes."""

    def __init__(self, seed=0, window_days=None, max_age=None):
        self.rng = Random(seed)
        self.encoder = EventEncoder()
        self.shard = Shard(window_days and window_days * DAY, max_age)
        self.words = ["".join(self.rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(1500)]
        self.word_weights = [1 / rank for rank in range(1, len(self.words) + 1)]
        self.events = []
        self.apply_events([self.generate_post(name, day) for name in ACCOUNT_NAMES for day in range(20)])
        statistics = fit_corpus_statistics([summarize_shard(self.shard)], [self.shard])
        self.model = Model.load_pretrained().with_parameters(statistics)
        self.linker = Linker(Settings(), self.model)
        self.send_changes()

    def generate_post(self, name, day):
        words = self.rng.choices(self.words, self.word_weights, k=self.rng.randint(1, 16))
        text = " ".join(self.rng.choice([word, word, word, word.title(), f"#{word}"]) for word in words)
        mentions = [str(self.rng.randrange(15))] if self.rng.random() < 0.1 else []
        return build_post(name, f"{name} {self.rng.random()}", text, day, mentions=mentions)

    def apply_events(self, events):
        updates, rejections = self.encoder.encode_records(encode_json_records(events))
        assert not rejections
        self.shard.apply_updates(updates)
        self.events += events

    def send_changes(self):
        """Send the changes in two concatenated parts, and return the batch."""
        parts = [
            extract_changed_features(self.shard, indices, self.shard.pop_changes(indices), self.model)
            for indices in np.array_split(self.shard.get_dirty_indices(), 2)
        ]
        batch = AccountFeatures.decode(AccountFeatures.concatenate(parts).encode())
        batch, _ = apply_account_limit(batch, self.linker.registry)
        self.linker.apply_features(batch, is_high_priority=False)
        return batch

    def build_recomputed_linker(self):
        shard = Shard(self.shard._windows._duration)
        shard.apply_updates(self.encoder.encode_records(encode_json_records(self.events))[0])
        linker = Linker(Settings(), self.model)
        linker.apply_features(extract_features(shard, shard.get_all_indices(), self.model))
        return linker

    def find_account(self, linker, name):
        return linker.registry.find_account_index(self.encoder.compute_account_key(*name.split("/")))

    def read_account(self, linker, name):
        """Return an account's interest vector as a dict from term to weight, its activity and its neighbours."""
        index = self.find_account(linker, name)
        comparator = linker.method.interest_comparator
        elements = comparator._vectors.vectors.view.get_row(index).tolist()
        vector = {element >> 6: np.exp((element & 63) / 12) for element in elements}
        neighbours = set(map(linker.registry.get_name, linker.method.get_neighbours(index).tolist()))
        return vector, comparator._activity[index].tolist(), neighbours


def compute_cosine(first, second, fields):
    first, second = ({term: vector[term] for term in vector if term >> 23 in fields} for vector in (first, second))
    norms = np.linalg.norm([*first.values()]) * np.linalg.norm([*second.values()])
    return sum(first[term] * second[term] for term in first.keys() & second.keys()) / norms


@pytest.mark.parametrize("window_days", [None, 20])
@pytest.mark.parametrize("seed", range(3))
def test_merged_features_equal_recomputed_ones(seed, window_days):
    stream = Stream(seed, window_days)
    rng = stream.rng
    merged_count = 0
    for day in range(20, 36):
        events = [stream.generate_post(name, day) for name in rng.choices(ACCOUNT_NAMES, k=20)]
        events += [stream.generate_post(name, rng.randrange(day)) for name in rng.choices(ACCOUNT_NAMES, k=4)]
        events += rng.choices(stream.events, k=6)
        for event_type in ("follow", "follow", "unfollow"):
            events.append(build_event(event_type, rng.choice(ACCOUNT_NAMES), day, target=str(rng.randrange(15))))
        edited, deleted = rng.sample([event for event in stream.events if event["type"] == "post"], 2)
        events.append(edited | {"text": rng.choice(stream.words), "time": edited["time"] + 1})
        events.append(build_event("delete", f"{deleted['network']}/{deleted['account']}", day, id=deleted["id"]))
        rng.shuffle(events)
        stream.apply_events(events)
        merged_count += len(stream.send_changes().partial_keys.get("interests", ()))

        recomputed_linker = stream.build_recomputed_linker()
        for name in ACCOUNT_NAMES:
            vector, activity, neighbours = stream.read_account(stream.linker, name)
            expected_vector, expected_activity, expected_neighbours = stream.read_account(recomputed_linker, name)
            assert (activity, neighbours) == (expected_activity, expected_neighbours)
            if window_days:
                assert compute_cosine(vector, expected_vector, range(4)) > MIN_COSINE_WITH_EVICTION
            else:
                assert all(compute_cosine(vector, expected_vector, [field]) > MIN_COSINE for field in range(4))
    assert merged_count > 150


@pytest.mark.parametrize(
    ("events", "expected_update"),
    [
        ([build_follow(AUTHOR, "1")], {"friends"}),
        ([build_post(AUTHOR, "new", "oak", 20)], {"interests"}),
        ([build_post(AUTHOR, "new", "oak", 20, mentions=["1"])], {"interests", "friends"}),
        ([build_post(AUTHOR, str(number), "oak", 20) for number in range(9)], {"interests"}),
        ([build_post(AUTHOR, str(number), "oak", 20) for number in range(10)], {"whole"}),
        ([build_post(AUTHOR, "old", "elm", 20)], set()),
        ([build_post(AUTHOR, "old", "oak", 21)], {"whole"}),
        ([build_event("delete", AUTHOR, 21, id="old")], {"whole"}),
        ([build_event("join", AUTHOR, group="g")], {"whole"}),
        ([build_profile(AUTHOR, name="Ann")], {"whole"}),
    ],
)
def test_update_has_only_the_features_that_the_events_affect(events, expected_update):
    stream = Stream()
    stream.apply_events([build_post(AUTHOR, "old", "elm", 20)])
    stream.send_changes()
    stream.apply_events(events)
    batch = stream.send_changes()
    assert {*batch.partial_keys, *("whole" for _ in batch.names)} == expected_update
    assert len(batch) == bool(expected_update)


def test_partial_update_at_the_account_limit_omits_unknown_accounts_and_edges_to_them(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ACCOUNTS", len(ACCOUNT_NAMES))
    stream = Stream()
    stream.apply_events([build_post("forum/omitted", str(number), "elm", 20) for number in range(4)])
    assert not stream.send_changes().names
    targets = ["omitted", *map(str, range(1, 15))]
    stream.apply_events(
        [build_post("forum/omitted", "new", "oak", 21), *(build_follow(AUTHOR, name) for name in targets)]
    )
    assert stream.send_changes().partial_keys.keys() == {"interests", "friends"}
    assert len(stream.linker.registry) == len(ACCOUNT_NAMES)
    assert stream.read_account(stream.linker, AUTHOR)[2] == set(ACCOUNT_NAMES[1:15])


def test_expiry_recomputes_accounts_whole(monkeypatch):
    stream = Stream(max_age=get_current_time())
    first_expiry_time = (START_TIME + SECONDS_PER_DAY // 2) * 10**6 + stream.shard._max_age
    monkeypatch.setattr(shard_module, "get_current_time", lambda: first_expiry_time)
    training_size = stream.shard.compute_training_size()
    stream.shard.expire_entries()
    assert sorted(stream.send_changes().names) == sorted(ACCOUNT_NAMES)
    assert stream.shard.compute_training_size() == training_size - len(ACCOUNT_NAMES)


def test_two_distinctive_posts_make_a_candidate_pair_with_approximation(monkeypatch):
    monkeypatch.setattr(resource_limits, "APPROXIMATION_THRESHOLD", 0)
    monkeypatch.setattr(resource_limits, "MAX_INDEXED_TERMS", resource_limits.MIN_INDEXED_TERMS)
    stream = Stream()
    text = "quillwort zygote marmalade tessellate obelisk vellum sprocket fjord"
    for name in ("chat/new", AUTHOR):
        stream.apply_events([build_post(name, f"{name} {number}", text, 20) for number in range(2)])
        batch = stream.send_changes()
        while not stream.linker.is_converged:
            stream.linker.run_step()
    assert not batch.names
    first, second = (np.array([stream.find_account(stream.linker, name)]) for name in ("chat/new", AUTHOR))
    assert stream.linker.method.matcher.graph.find_pairs(first, second)[0] >= 0
