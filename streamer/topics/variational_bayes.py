"""Online variational Bayes for LDA (Hoffman, Blei and Bach, 2010), vectorised over each batch of documents.

scikit-learn's implementation gives the same result, but it loops over the documents in Python and is slow to import.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma

from streamer.arrays import Array

BATCH_SIZE = 200
MAX_ITERATIONS_PER_BATCH = 25
# The learning rate of batch t, counted from 1, is (LEARNING_OFFSET + t) ** -LEARNING_DECAY.
LEARNING_OFFSET = 1
LEARNING_DECAY = 0.5

_MIN_MEAN_CHANGE = 1e-3
_INITIAL_GAMMA_SHAPE = 100


def fit_word_distributions(corpus: csr_array, topic_count: int, alpha: float, beta: float, pass_count: int) -> Array:
    """Return each topic's distribution over words. `corpus` has a row of word counts for each document.

    `alpha` is the Dirichlet prior on a document's topics, and `beta` that on a topic's words.
    """
    random_state = np.random.RandomState(0)

    def draw_initial_counts(*shape: int) -> Array:
        return random_state.gamma(_INITIAL_GAMMA_SHAPE, 1 / _INITIAL_GAMMA_SHAPE, shape)

    document_count, word_count = corpus.shape
    batches = [corpus[start : start + BATCH_SIZE] for start in range(0, document_count, BATCH_SIZE)]
    word_counts = draw_initial_counts(topic_count, word_count)
    for batch_number, batch in enumerate(batches * pass_count, 1):
        batch_size = batch.shape[0]
        expected_counts = _compute_expected_counts(
            batch, word_counts, draw_initial_counts(batch_size, topic_count), alpha
        )
        learning_rate = (LEARNING_OFFSET + batch_number) ** -LEARNING_DECAY
        word_counts += learning_rate * (beta + expected_counts * document_count / batch_size - word_counts)
    return word_counts / word_counts.sum(axis=1, keepdims=True)


def _compute_expected_counts(batch: csr_array, word_counts: Array, topic_counts: Array, alpha: float) -> Array:
    """The E step: return how often each topic is expected to have generated each word of `batch`.

    `word_counts` are the Dirichlet parameters of each topic, and `topic_counts` the initial ones of each document.
    """
    word_weights = np.ascontiguousarray(_compute_geometric_means(word_counts).T)
    weights_by_element = word_weights[batch.indices]
    row_sizes = np.diff(batch.indptr)
    normalized_batch = batch.copy()

    def normalize_batch() -> Array:
        """Divide each count by its word's likelihood in its document, and return the documents' topic weights."""
        topic_weights = _compute_geometric_means(topic_counts)
        likelihoods = np.einsum("ij,ij->i", topic_weights.repeat(row_sizes, axis=0), weights_by_element)
        normalized_batch.data = batch.data / (likelihoods + np.finfo(float).eps)
        return topic_weights

    is_changing = np.ones(len(topic_counts), bool)
    for _ in range(MAX_ITERATIONS_PER_BATCH):
        topic_weights = normalize_batch()
        changes = alpha + topic_weights * (normalized_batch @ word_weights) - topic_counts
        topic_counts[is_changing] += changes[is_changing]
        is_changing &= np.abs(changes).mean(axis=1) >= _MIN_MEAN_CHANGE
        if not is_changing.any():
            break
    topic_weights = normalize_batch()
    return (normalized_batch.T @ topic_weights * word_weights).T


def _compute_geometric_means(dirichlet_parameters: Array) -> Array:
    """Return exp(E[log x]) for the Dirichlet distribution in each row."""
    return np.exp(digamma(dirichlet_parameters) - digamma(dirichlet_parameters.sum(axis=1, keepdims=True)))
