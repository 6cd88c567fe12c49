"""The n-gram features of writing style and of entities."""

import random
from functools import cache

import numpy as np
import pytest

from streamer.comparison.interests import InterestComparator
from streamer.comparison.text_ngrams.entity_counts import count_entity_ngrams
from streamer.comparison.text_ngrams.model import ENTITY_GROUP, STYLE_GROUP, TextNgramModel
from streamer.comparison.text_ngrams.style_counts import CHARACTER_BLOCK, SHAPE_BLOCK, count_style_ngrams
from streamer.engine.linker import Linker
from streamer.engine.training import fit_feature_model, load_accounts, train_linker
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.training import trainer
from streamer.training.corpus_statistics import fit_corpus_statistics
from streamer.training.shard_summary import summarize_shard
from tests.events import build_event, build_post, encode_json_records

OWNER_COUNT = 60
BLOCK_SIZE = 1 << 16


def build_shard(events):
    shard = Shard()
    updates, _ = EventEncoder().encode_records(encode_json_records(events))
    shard.apply_updates(updates)
    return shard


def count_block(block, *texts, **fields):
    """Return the counts of one block for an account that posts `texts`, or comments with them if `fields` are given."""
    event_type = "comment" if fields else "post"
    events = [build_event(event_type, "a/1", day, id=str(day), text=text, **fields) for day, text in enumerate(texts)]
    counts, _ = count_style_ngrams(build_shard(events), np.array([0]), np.arange(4) * BLOCK_SIZE)
    return counts.sum(axis=1).reshape(-1, BLOCK_SIZE)[block]


def list_entity_ngrams(text):
    return set(count_entity_ngrams(build_shard([build_post("a/1", "p", text)]), np.array([0])).terms.data.tolist())


def generate_word(rng):
    return "".join(rng.choice("bdfgklmnprst") + rng.choice("aeiou") for _ in range(3))


@cache
def build_population():
    """Return a shard in which an owner's two accounts share no word: only a suffix, and the letters of a hashtag."""
    rng = random.Random(0)
    events = []
    for owner in range(OWNER_COUNT):
        suffix, town = generate_word(rng), generate_word(rng)
        for network, entity in (("a", f"{town.title()} Harbour"), ("b", f"#{town}harbour")):
            for day in range(6):
                words = [generate_word(rng) + rng.choice(["", suffix]) for _ in range(8)]
                events.append(build_post(f"{network}/{owner}", str(day), " ".join([*words, entity]), day))
    return build_shard(events)


@cache
def fit_model():
    shard = build_population()
    return fit_feature_model([summarize_shard(shard)], [shard], "fused", similar=False)


def load_population(model):
    """Return a linker with the population, and the indices of the owners' accounts on each network."""
    shard = build_population()
    linker = Linker(Settings(), model, similar=False)
    load_accounts(linker, shard, shard.get_all_indices())
    registry = linker.method.registry
    index_by_name = {registry.get_name(index): index for index in range(len(registry))}
    first, second = (
        np.array([index_by_name[f"{network}/{owner}"] for owner in range(OWNER_COUNT)]) for network in "ab"
    )
    return linker, first, second


def compute_top_accuracy(model, feature_name):
    """Return the fraction of the accounts of network "a" whose partner has strictly the highest feature value."""
    linker, first, second = load_population(model)
    comparator = linker.method.interest_comparator
    vectors = comparator.compare_pairs(np.repeat(first, OWNER_COUNT), np.tile(second, OWNER_COUNT))
    values = vectors[:, InterestComparator.feature_names.index(feature_name)].reshape(OWNER_COUNT, OWNER_COUNT)
    return np.mean((values >= values.diagonal()[:, None]).sum(axis=1) == 1)


def test_character_ngrams_are_counted_once_per_entry():
    # With its edges the text is "^ab_ab$", which has 5 distinct bigrams, 5 trigrams and 4 4-grams.
    counts = count_block(CHARACTER_BLOCK, "ab ab", "ab ab")
    assert set(counts.tolist()) == {0, 2}
    assert np.count_nonzero(counts) == 5 + 5 + 4


def test_shape_depends_on_punctuation_and_case_but_not_on_words():
    shape = count_block(SHAPE_BLOCK, "Yes, we need 20 more!")
    assert np.array_equal(shape, count_block(SHAPE_BLOCK, "Нет, нам хватит 7 книг!"))
    assert not np.array_equal(shape, count_block(SHAPE_BLOCK, "yes, we need 20 more!"))
    assert not np.array_equal(shape, count_block(SHAPE_BLOCK, "Yes, we need 20 more?"))


def test_quoted_text_is_not_style():
    quoting_counts = count_block(CHARACTER_BLOCK, "so true", target="t", target_text="Words of another")
    assert np.array_equal(quoting_counts, count_block(CHARACTER_BLOCK, "so true"))


@pytest.mark.parametrize(
    ("text", "hashtag"), [("A day in Ocean Grove today", "#OceanGrove"), ("hello TX-08!", "#tx08"), ("in Rio", "#rio")]
)
def test_a_name_has_the_ngrams_of_its_hashtag(text, hashtag):
    assert list_entity_ngrams(text) == list_entity_ngrams(hashtag) != set()


def test_the_first_word_of_a_sentence_is_no_entity():
    assert list_entity_ngrams("Nothing here. Really nothing, 12 times") == set()


@pytest.mark.parametrize("feature_name", ["style", "entities"])
def test_ngrams_identify_partners_that_a_model_without_them_cannot(feature_name):
    model = fit_model()
    parameters = {name: group for name, group in model.parameters.items() if name not in (STYLE_GROUP, ENTITY_GROUP)}
    assert compute_top_accuracy(Model.decode(model.encode()), feature_name) > 0.9
    assert compute_top_accuracy(Model("fused", parameters), feature_name) < 0.2


def test_a_search_finds_partners_that_share_only_their_style():
    linker, first, second = load_population(fit_model())
    network_masks = linker.method.matcher.eligible_network_masks
    candidates = linker.method.interest_comparator.find_candidates(first, network_masks, top_k=3)
    true_pairs = set(zip(first, second, strict=True))
    assert len(true_pairs.intersection(zip(*candidates, strict=True))) > 0.9 * OWNER_COUNT


def test_a_model_whose_mlp_could_not_be_fitted_ignores_the_ngrams(monkeypatch):
    shard = build_population()
    monkeypatch.setattr(trainer, "MIN_LABELS", 2 * OWNER_COUNT)  # No matches suffice as pseudo-labels.
    model = Model.decode(train_linker([shard], Settings(), similar=False).model.encode())
    assert STYLE_GROUP in model.parameters
    assert compute_top_accuracy(model, "entities") < 0.2


def test_a_style_vector_does_not_depend_on_its_batch():
    shard = build_population()
    ngram_model = TextNgramModel(fit_model().parameters)
    networks = shard.get_account_networks(shard.get_all_indices())
    vectors = ngram_model.extract_style_features(shard, shard.get_all_indices(), networks)[STYLE_GROUP]
    vector = ngram_model.extract_style_features(shard, np.array([70]), [networks[70]])[STYLE_GROUP].data
    assert vector.any()
    assert np.array_equal(vectors.get_row(70), vector)


def test_a_large_population_has_no_ngram_features():
    small_shard = build_population()
    profiles = [build_event("profile", f"a/x{number}", name="x") for number in range(10_000)]
    shard = build_shard([build_post("a/1", "p", "in Ocean Grove " * 20), *profiles])
    ngram_model = TextNgramModel(fit_model().parameters)
    account_indices = np.flatnonzero(shard.get_token_counts())
    assert ngram_model.extract_style_features(shard, account_indices, ["a"])[STYLE_GROUP].size.tolist() == [0]
    assert ngram_model.extract_entity_features(shard, account_indices)[ENTITY_GROUP].size.tolist() == [0]
    parameters = fit_corpus_statistics([summarize_shard(small_shard), summarize_shard(shard)], [small_shard, shard])
    assert parameters.keys().isdisjoint([STYLE_GROUP, ENTITY_GROUP])
