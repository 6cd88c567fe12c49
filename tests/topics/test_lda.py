"""LDA training, inference and topic labels."""

import numpy as np
import pytest

from streamer.arrays import Ragged
from streamer.decoding import SECOND
from streamer.topics.lda import (
    BETA,
    PANE_DURATION,
    TOPIC_COUNT,
    TopicModel,
    fit_topics,
    infer_topic_distributions,
    split_into_panes,
)
from tests.similarity.datasets import (
    FIRST_POST_TIME,
    POSTS_PER_ACCOUNT,
    WORDS_BY_INTEREST,
    build_shard,
    generate_population,
    generate_posts,
)

TOKENS_PER_POST = 8


@pytest.fixture(scope="module")
def training_shard():
    """A population in which every post has a name, and the posts of four accounts have a rare word."""
    events = generate_population(4)
    for event in events:
        event["text"] += " Marisol Marisol"
    for event in events[: 4 * POSTS_PER_ACCOUNT]:
        event["text"] += " quillfeather" * 9
    return build_shard(events)


@pytest.fixture(scope="module")
def parameters(training_shard):
    return fit_topics([training_shard])


def test_topic_share_is_smoothed_word_count():
    word_probabilities = np.array([[1, 0], [0, 1]], np.float32)
    documents = Ragged.from_sizes([4, 0], np.array([0, 0, 0, 1]))
    distributions = infer_topic_distributions(documents, word_probabilities, 2.5)
    np.testing.assert_allclose(distributions, [[(3 + 2.5) / 9, (1 + 2.5) / 9], [0, 0]], rtol=1e-6)


def test_inference_agrees_with_reference_iteration():
    topic_count = 5
    vocabulary_size = 50
    document_length = 40
    alpha = 2.5
    rng = np.random.default_rng(0)
    word_probabilities = rng.dirichlet(np.full(vocabulary_size, 0.2), topic_count).T.astype(np.float32).copy()
    document = rng.integers(vocabulary_size, size=document_length)

    expected = np.full(topic_count, 1 / topic_count)
    for _ in range(200):
        joint_probabilities = expected * word_probabilities[document]
        responsibilities = joint_probabilities / joint_probabilities.sum(1, keepdims=True)
        expected = (responsibilities.sum(0) + alpha) / (document_length + topic_count * alpha)

    distributions = infer_topic_distributions(Ragged.from_sizes([document_length], document), word_probabilities, alpha)
    np.testing.assert_allclose(distributions[0], expected, atol=1e-3)


def test_panes_are_fixed_three_day_intervals():
    shard = build_shard(generate_posts("n", "a", "garden", 7))
    pane_numbers, pane_tokens = split_into_panes(shard.get_windows(shard.get_all_indices()))
    first_pane = FIRST_POST_TIME * SECOND // PANE_DURATION  # The first post falls on the second day of this pane.
    assert pane_numbers.get_row(0).tolist() == [first_pane, first_pane + 1, first_pane + 2]
    assert pane_tokens.size.tolist() == [2 * TOKENS_PER_POST, 3 * TOKENS_PER_POST, 2 * TOKENS_PER_POST]


def test_accounts_with_the_same_interest_have_the_nearest_distributions(training_shard, parameters):
    topic_model = TopicModel(parameters)
    account_indices = training_shard.get_all_indices()
    documents = topic_model.encode_documents(training_shard.get_windows(account_indices).tokens)
    distributions = topic_model.infer_distributions(documents, BETA)
    distances = np.abs(distributions[:, None] - distributions).sum(2)
    np.fill_diagonal(distances, np.inf)
    interests = np.array([name.split("/")[1][:-1] for name in training_shard.get_names(account_indices)])
    assert (interests[distances.argmin(1)] == interests).all()
    np.testing.assert_allclose(distributions.sum(1), 1, rtol=1e-5)


def test_training_is_deterministic_and_gives_distributions_over_words(training_shard, parameters):
    assert parameters["words"].shape == (len(parameters["terms"]), TOPIC_COUNT)
    np.testing.assert_allclose(parameters["words"].sum(0), 1, rtol=1e-4)
    np.testing.assert_array_equal(fit_topics([training_shard])["words"], parameters["words"])


def test_labels_exclude_names_and_rare_words(parameters):
    labels = TopicModel(parameters).labels
    assert len(labels) == TOPIC_COUNT
    label_words = {word for label in labels for word in label.split(", ")}
    assert label_words <= set(" ".join(WORDS_BY_INTEREST.values()).split())


def test_insufficient_text_gives_no_topics():
    shard = build_shard(generate_posts("n", "a", "garden"))
    assert TopicModel(fit_topics([shard])).labels == []
