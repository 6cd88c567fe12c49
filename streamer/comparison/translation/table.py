"""The translation table: the probability that a term in one name of a match gives another term in the other name.

It is IBM Model 1, fitted on the terms that the two names do not share. Every count is discounted by one pair, so no
pair is evidence for itself, and the table holds nothing that only one pair shows.
"""

from typing import TYPE_CHECKING

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged
from streamer.arrays.top_k import select_top_k
from streamer.comparison.translation.terms import TERM_MASK
from streamer.comparison.translation.vectors import encode_vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TRANSLATIONS_PER_TERM = 8
_MIN_PROBABILITY = 0.02
_MIN_EXPECTED_FREQUENCY = 0.05
"""A translated term is in an account's vector if its probabilities from all the account's terms sum to this."""
_EM_ITERATIONS = 3
_NULL_WEIGHT = 0.5
"""The weight of the alternative that a term has no source, relative to the term's frequency."""


class TranslationTable:
    """Builds accounts' vectors with the parameters from `fit_translation_table`."""

    def __init__(self, parameters: dict[str, Array]) -> None:
        from scipy.sparse import csr_array

        self._vocabulary = KeyIndex(parameters["terms"])
        self._idf = parameters["idf"]  # By vocabulary index, and last for any other term.
        arrays = (parameters["probabilities"], parameters["targets"], parameters["row_starts"])
        self._probabilities = csr_array(arrays, shape=(len(self._vocabulary), len(self._vocabulary)))

    def build_vectors(self, terms: Ragged) -> Ragged:
        """Return each account's `terms` and their translations, weighted by IDF. See `translation.vectors`."""
        indices = self._vocabulary.get(terms.data)
        frequencies = (_build_matrix(terms, self._vocabulary) @ self._probabilities).tocoo()
        is_kept = frequencies.data >= _MIN_EXPECTED_FREQUENCY
        targets = frequencies.col[is_kept]
        translated_weights = np.sqrt(np.minimum(frequencies.data[is_kept], 1)) * self._idf[targets]
        return encode_vectors(
            row_count=len(terms.size),
            rows=np.concatenate([terms.get_row_indices(), frequencies.row[is_kept]]),
            terms=np.concatenate([terms.data, self._vocabulary.keys[targets] & TERM_MASK]),
            is_translated=np.repeat([False, True], [len(indices), len(targets)]),
            weights=np.concatenate([self._idf[indices], translated_weights]),
        )


def fit_translation_table(first_terms: Ragged, second_terms: Ragged) -> dict[str, Array]:
    """Return the parameters of a table for both directions, given the terms of each match's two accounts."""
    from scipy.sparse import vstack

    terms, counts = np.unique(np.concatenate([first_terms.data, second_terms.data]), return_counts=True)
    is_repeated = counts > 1
    vocabulary = KeyIndex(terms[is_repeated])
    first = _build_matrix(first_terms, vocabulary)
    second = _build_matrix(second_terms, vocabulary)
    shared = first.multiply(second)
    sources = vstack([first - shared, second - shared], format="csr")
    targets = vstack([second - shared, first - shared], format="csr")
    source_indices, target_indices, probabilities = _estimate_probabilities(sources, targets)

    top_rows = select_top_k(source_indices, probabilities, MAX_TRANSLATIONS_PER_TERM)
    kept_rows = top_rows[probabilities[top_rows] >= _MIN_PROBABILITY]
    return {
        "terms": vocabulary.keys.copy(),
        "idf": np.log(2 * len(first_terms.size) / np.append(counts[is_repeated], 1)).astype(np.float32),
        "row_starts": source_indices[kept_rows].searchsorted(np.arange(len(vocabulary) + 1)).astype(np.int32),
        "targets": target_indices[kept_rows].astype(np.int32),
        "probabilities": probabilities[kept_rows].astype(np.float32),
    }


def _build_matrix(terms: Ragged, vocabulary: KeyIndex) -> csr_array:
    """Return the binary matrix of the terms in `vocabulary`, by account and vocabulary index."""
    from scipy.sparse import csr_array

    indices = vocabulary.get(terms.data)
    is_known = indices >= 0
    coordinates = (terms.get_row_indices()[is_known], indices[is_known])
    values = np.ones(np.count_nonzero(is_known), np.float32)
    return csr_array((values, coordinates), shape=(len(terms.size), len(vocabulary)))


def _estimate_probabilities(sources: csr_array, targets: csr_array) -> tuple[Array, Array, Array]:
    """Return the source, target and probability of each two terms that occur together in more than one row.

    Expectation-maximisation divides each occurrence of a target among the sources in its row.
    """
    row_count, term_count = sources.shape
    alignments = sources[np.repeat(np.arange(row_count), np.diff(targets.indptr))].tocoo()  # By occurrence and source.
    keys = alignments.col.astype(np.int64) * term_count + targets.indices[alignments.row]
    entry_keys, entry_counts = np.unique(keys, return_counts=True)
    is_repeated = entry_counts > 1
    entries = KeyIndex(entry_keys[is_repeated]).get(keys)
    occurrences = alignments.row[entries >= 0]
    entries = entries[entries >= 0]
    entry_counts = entry_counts[is_repeated]
    source_indices, target_indices = np.divmod(entry_keys[is_repeated], term_count)

    null_weights = _NULL_WEIGHT * targets.sum(axis=0)[targets.indices] / row_count
    probabilities = (entry_counts - 1) / (sources.sum(axis=0)[source_indices] + 1)
    count_scales = probabilities / entry_counts
    for _ in range(_EM_ITERATIONS):
        weights = probabilities[entries]
        totals = np.bincount(occurrences, weights, targets.nnz) + null_weights
        probabilities = count_scales * np.bincount(entries, weights / totals[occurrences], len(entry_counts))
    return source_indices, target_indices, probabilities
