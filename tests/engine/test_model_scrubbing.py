"""Removal of erased accounts' terms from trained models."""

from functools import cache

import pytest

from streamer.engine.feature_extraction import extract_features
from streamer.engine.linker import Linker
from streamer.engine.model_scrubbing import scrub_models
from streamer.engine.training import fit_missing_topics, train_linker
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.topics.lda import MIN_ACCOUNTS_PER_LABEL_WORD, TopicModel
from tests.engine.model_traces import CLUB_ACCOUNTS, CLUB_WORDS, build_club_events, find_club_traces
from tests.events import build_event, encode_json_records

COMMON_TRACES = {"similarity/terms", "similarity/networks", "topics/terms", "topics/labels"}
TRACES_BY_METHOD = {
    "fused": COMMON_TRACES
    | {"name/gaps", "profile/gaps", "interests/gaps", "style/terms", "style/networks", "population/networks"}
    | {"entity_ngrams/gaps", "style_ngrams/networks"},
    "names-interests": COMMON_TRACES,
}


def build_shards(erased_accounts=()):
    """Return three shards with a simulated population and the club."""
    dataset = World(Shape(accounts=200, events=4000, networks=2, vocabulary=2000))
    erasures = encode_json_records(build_event("erase", name, 30) for name in erased_accounts)
    encoder = EventEncoder()
    shards = [Shard() for _ in range(3)]
    for records in (dataset.records() + dataset.labels() + build_club_events(), erasures):
        updates, _ = encoder.encode_records(records)
        for index, shard_updates in updates.split_by_shard(len(shards)).items():
            shards[index].apply_updates(shard_updates)
    return shards


@cache
def train_model(method):
    shards = build_shards()
    model = train_linker(shards, Settings(method=method)).model
    return model.with_parameters(fit_missing_topics(model, shards))


def compute_features_and_outputs(model, shards):
    linker = Linker(Settings(method=model.method), model)
    features = [extract_features(shard, shard.get_all_indices(), model) for shard in shards]
    for batch in features:
        linker.apply_features(batch, is_high_priority=False)
    while not linker.is_converged:
        linker.run_step()
    outputs = [output for output in linker.pop_outputs() if output.table != "matches"]  # A match has a timestamp.
    return [batch.encode() for batch in features], outputs


@pytest.mark.parametrize("method", TRACES_BY_METHOD)
def test_scrubbing_removes_every_trace_of_erased_accounts_and_changes_no_score(method):
    model = train_model(method)
    shards = build_shards(CLUB_ACCOUNTS)
    assert find_club_traces(model) == TRACES_BY_METHOD[method]

    (scrubbed,) = scrub_models([model], iter(shards))
    scrubbed = Model.decode(scrubbed.encode())
    assert find_club_traces(scrubbed) == set()
    assert scrubbed.id == model.id
    features, outputs = compute_features_and_outputs(scrubbed, shards)
    assert outputs
    assert (features, outputs) == compute_features_and_outputs(model, shards)
    assert scrub_models([scrubbed], shards) == [scrubbed]


def test_scrubbing_returns_a_model_with_no_unused_terms_unchanged():
    models = [train_model("fused"), Model.load_pretrained()]
    assert scrub_models(models, build_shards()) == models


@pytest.mark.parametrize("writer_count", [MIN_ACCOUNTS_PER_LABEL_WORD - 1, MIN_ACCOUNTS_PER_LABEL_WORD])
def test_topic_label_keeps_a_word_only_while_enough_accounts_use_it(writer_count):
    model = train_model("fused")
    (scrubbed,) = scrub_models([model], build_shards(CLUB_ACCOUNTS[writer_count:]))

    def get_label_words(model):
        return {word for label in TopicModel(model.parameters["topics"]).labels for word in label.split(", ")}

    removed_words = get_label_words(model) - get_label_words(scrubbed)
    assert removed_words == (set(CLUB_WORDS) if writer_count < MIN_ACCOUNTS_PER_LABEL_WORD else set())
    assert len(TopicModel(scrubbed.parameters["topics"])) == len(TopicModel(model.parameters["topics"]))
