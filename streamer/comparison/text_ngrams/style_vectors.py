"""Stylometry from hashed n-grams, with each network's topics and languages suppressed.

Each block of `style_counts` gives one part of an account's vector:

1. Its counts are weighted by TF-IDF, scaled to unit length, and centred on the network's mean.
2. The network's leading principal components, which are mostly topics and languages, are scaled down to the variance
   of the last of them.
3. Each column is weighted by its reliability: the correlation between the two halves of the accounts' entries.

None of this uses labels. The model holds numbers by column, and no term.
"""

from itertools import pairwise

import numpy as np

from streamer.arrays import Array, Ragged, split_batches
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.types import AccountIndices, CountArray, Indices, NetworkIndices
from streamer.comparison.text_ngrams.style_counts import count_style_ngrams
from streamer.state.sampling import AccountSample
from streamer.state.shard import Shard
from streamer.state.window import MAX_ENTRIES

MIN_TOKENS = 30
"""An account that has written fewer tokens gets no vector."""
MIN_TRAINING_ACCOUNTS = 100
MIN_NETWORK_ACCOUNTS = 20
"""A network with fewer sampled accounts is centred on the mean of all networks, and has no components."""
ACCOUNTS_PER_COMPONENT = 20
MAX_COMPONENTS = (30, 30, 10)
"""By block, the number of principal components of one network."""
BLOCK_WEIGHTS = (0.6, 0.3, 0.1)
"""By block, the weight of its cosine in the similarity of two vectors."""
BASE_RELIABILITY = 0.05
"""It is added to each column's reliability, as the estimate for a rare n-gram is noisy."""
VECTOR_NORM = 1200
"""The Euclidean norm of a vector of int8, before rounding."""

_SHAPE_COLUMN_COUNT = 1024
_CHARACTER_COLUMN_FRACTION = 2 / 3
"""Of the remaining columns."""
_TERM_FREQUENCY_BY_COUNT = np.log1p(np.arange(MAX_ENTRIES + 1) * (np.e - 1)).astype(np.float32)
_MAX_INT8 = 127
_SVD_OVERSAMPLING = 10
_SVD_POWER_ITERATIONS = 2
_BATCH_SIZE = 64
"""The dense rows of this many accounts take a few megabytes."""
_DEFAULT_MEAN_ROW = -1
_EPSILON = 1e-12


class NgramStyleModel:
    """The weights of the columns, and each network's mean and principal components. All are frozen in the model."""

    def __init__(self, parameters: dict[str, Array]) -> None:
        self._parameters = parameters
        self._row_by_network = {name: row for row, name in enumerate(parameters.get("networks", np.zeros(0)).tolist())}

    def compute_vectors(self, shard: Shard, account_indices: AccountIndices, networks: list[str]) -> Ragged:
        """Return each account's vector. `networks` has each account's network name.

        An account with fewer than MIN_TOKENS has an empty row.
        """
        network_rows = np.array([self._row_by_network.get(network, _DEFAULT_MEAN_ROW) for network in networks])
        batches = [Ragged.empty(0, np.int8)]
        for rows in split_batches(np.arange(len(account_indices)), _BATCH_SIZE):
            batches.append(self._compute_batch(shard, account_indices[rows], network_rows[rows]))
        return concatenate_ragged(batches)

    def _compute_batch(self, shard: Shard, account_indices: AccountIndices, network_rows: Indices) -> Ragged:
        parameters = self._parameters
        block_bounds = parameters["block_bounds"]
        counts, token_counts = count_style_ngrams(shard, account_indices, block_bounds)
        has_vector = token_counts.sum(axis=1) >= MIN_TOKENS
        counts = counts[has_vector].sum(axis=1, dtype=np.uint16)
        network_rows = network_rows[has_vector]

        vectors = np.empty(counts.shape, np.int8)
        for network_row in np.unique(network_rows).tolist():
            rows = np.flatnonzero(network_rows == network_row)
            is_network_component = parameters["component_networks"] == network_row
            for block, columns in enumerate(_get_block_columns(block_bounds)):
                residuals = _compute_tfidf(counts[rows, columns], parameters["idf"][columns])
                residuals -= parameters["means"][network_row, columns]
                shrinkages = parameters["shrinkages"][is_network_component, block]
                components = parameters["components"][is_network_component, columns].astype(np.float32)
                residuals -= np.vecmat(np.matvec(components, residuals) * shrinkages, components)
                residuals *= parameters["weights"][columns]
                _scale_rows(residuals, VECTOR_NORM * np.sqrt(BLOCK_WEIGHTS[block]))
                vectors[rows, columns] = np.rint(residuals).clip(-_MAX_INT8, _MAX_INT8)
        return Ragged.from_sizes(has_vector * counts.shape[1], vectors.ravel())


def fit_ngram_style_model(
    sample: AccountSample,
    network_indices: NetworkIndices,
    networks: list[str],
    column_count: int,
) -> dict[str, Array]:
    """Return the parameters of a `NgramStyleModel`, which are empty unless MIN_TRAINING_ACCOUNTS have enough text.

    `network_indices` has the index in `networks` of each account of `sample`, shard by shard.
    """
    key_order = sample.key_order
    if len(key_order) < MIN_TRAINING_ACCOUNTS:
        return {}
    shape_start = column_count - _SHAPE_COLUMN_COUNT
    block_bounds = np.array([0, int(shape_start * _CHARACTER_COLUMN_FRACTION), shape_start, column_count])
    results = [count_style_ngrams(shard, indices, block_bounds) for shard, indices in sample.indices_by_shard]
    counts, token_counts = map(np.concatenate, zip(*results, strict=True))
    del results
    rows = key_order[token_counts[key_order].sum(axis=1) >= MIN_TOKENS]
    sample_sizes = np.bincount(network_indices[rows], minlength=len(networks))
    fitted_networks = np.flatnonzero(sample_sizes >= MIN_NETWORK_ACCOUNTS)
    if sample_sizes[fitted_networks].sum() < MIN_TRAINING_ACCOUNTS:
        return {}

    rows_by_network = [rows[network_indices[rows] == network] for network in fitted_networks]
    component_counts = np.minimum(sample_sizes[fitted_networks] // ACCOUNTS_PER_COMPONENT, max(MAX_COMPONENTS))
    parameters = {
        "networks": np.array(networks, str)[fitted_networks],
        "block_bounds": block_bounds,
        "idf": np.empty(column_count, np.float32),
        "weights": np.empty(column_count, np.float32),
        "means": np.empty((len(fitted_networks) + 1, column_count), np.float32),
        "component_networks": np.repeat(np.arange(len(fitted_networks)), component_counts),
        "components": np.zeros((component_counts.sum(), column_count), np.int8),
        "shrinkages": np.zeros((component_counts.sum(), len(MAX_COMPONENTS)), np.float32),
    }
    has_both_halves = token_counts.min(axis=1) >= MIN_TOKENS / 2
    for block, columns in enumerate(_get_block_columns(block_bounds)):
        _fit_block(parameters, block, counts[:, :, columns], rows_by_network, has_both_halves)
    return parameters


def _fit_block(
    parameters: dict[str, Array], block: int, counts: CountArray, rows_by_network: list[Indices], has_both_halves: Array
) -> None:
    """Fill the columns of one block in `parameters`. `counts` is by account, half and column of the block."""
    columns = _get_block_columns(parameters["block_bounds"])[block]
    total_counts = counts.sum(axis=1, dtype=np.uint16)
    document_frequencies = np.count_nonzero(total_counts, axis=0)
    idf = parameters["idf"][columns]
    idf[:] = np.log((len(counts) + 1) / (document_frequencies + 1)) + 1

    means = parameters["means"][:, columns]
    covariances = np.zeros(len(idf))
    variances = np.zeros(len(idf))
    for network_row, rows in enumerate(rows_by_network):
        residuals = _compute_tfidf(total_counts[rows], idf)
        means[network_row] = residuals.mean(axis=0)
        residuals -= means[network_row]
        component_rows = np.flatnonzero(parameters["component_networks"] == network_row)[: MAX_COMPONENTS[block]]
        components, shrinkages = _compute_components(residuals, len(component_rows))
        parameters["components"][component_rows, columns] = components
        parameters["shrinkages"][component_rows, block] = shrinkages

        halves = []
        for half in range(counts.shape[1]):
            residuals = _compute_tfidf(counts[rows[has_both_halves[rows]], half], idf)
            residuals -= residuals.sum(axis=0) / max(len(residuals), 1)
            residuals -= (residuals @ components.T * shrinkages) @ components
            variances += np.einsum("ij,ij->j", residuals, residuals) / counts.shape[1]
            halves.append(residuals)
        covariances += np.einsum("ij,ij->j", *halves)
    means[_DEFAULT_MEAN_ROW] = means[:_DEFAULT_MEAN_ROW].mean(axis=0)
    reliabilities = np.maximum(covariances, 0) / (variances + _EPSILON)
    parameters["weights"][columns] = np.sqrt(reliabilities + BASE_RELIABILITY)


def _compute_components(residuals: Array, component_count: int) -> tuple[Array, Array]:
    """Return the leading principal components of the rows of `residuals`, and the shrinkage of each.

    A component has whole numbers in the range of int8. Subtracting `(row @ component) * shrinkage * component` from
    each row leaves the variance of the last component in that direction.
    """
    sketch = np.random.default_rng(0).standard_normal((component_count + _SVD_OVERSAMPLING, len(residuals)), np.float32)
    for _ in range(_SVD_POWER_ITERATIONS):
        sketch = np.linalg.qr(residuals @ (sketch @ residuals).T).Q.T
    projections = sketch @ residuals
    variances, directions = np.linalg.eigh(projections @ projections.T)
    variances = np.maximum(variances[-component_count:], _EPSILON)
    components = directions[:, -component_count:].T @ projections
    components = np.rint(components * (_MAX_INT8 / (abs(components).max(axis=1, keepdims=True) + _EPSILON)))
    squared_norms = np.maximum((components**2).sum(axis=1), 1)
    return components, (1 - np.sqrt(variances[0] / variances)) / squared_norms


def _get_block_columns(block_bounds: Indices) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(block_bounds.tolist())]


def _compute_tfidf(counts: CountArray, idf: Array) -> Array:
    """Return the rows of `counts` as TF-IDF vectors of unit length."""
    vectors = _TERM_FREQUENCY_BY_COUNT.take(counts)
    vectors *= idf
    _scale_rows(vectors, 1)
    return vectors


def _scale_rows(vectors: Array, norm: float) -> None:
    """Scale each row of `vectors` in place to the Euclidean `norm`. A row of zeros is unchanged."""
    vectors *= (np.float32(norm) / np.sqrt(np.vecdot(vectors, vectors) + _EPSILON))[:, None]
