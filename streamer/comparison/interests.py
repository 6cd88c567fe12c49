"""The comparison of what accounts write, and of when they write it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from streamer.arrays import Array, Ragged, RaggedBuffer, ensure_capacity, kernel, map_parallel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.top_k import insert_top_k
from streamer.arrays.types import (
    AccountIndices,
    CountArray,
    FeatureMatrix,
    LogOdds,
    Mask,
    NetworkMasks,
    Scores,
    TermHashes,
    Timestamps,
)
from streamer.comparison import impersonal_text
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.entry_terms import count_recent_terms, count_window_terms
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.index.inverted_index import InvertedIndex, PostingsUpdate, select_postings
from streamer.comparison.index.sparse_vectors import (
    WEIGHT_CODE_BITS,
    WEIGHT_CODE_MASK,
    MergeableVectors,
    SparseVectorStore,
    build_mergeable_vectors,
    merge_vectors,
)
from streamer.comparison.index.term_counts import TERM_HASH_BITS, TermCounts
from streamer.comparison.stylometry import StylometryModel, compute_style_correlations
from streamer.comparison.text_fields import ENTITY_FIELD, FIELD_COUNT, WORD_FIELD
from streamer.comparison.text_ngrams.model import ENTITY_GROUP, STYLE_GROUP, TextNgramModel
from streamer.comparison.text_ngrams.store import TextNgramStore
from streamer.decoding import DAY, UNDATED
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry
from streamer.state.shard import Shard
from streamer.state.window import DELETE, Windows
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import tokenize_texts

MAX_TOP_WORDS = 24
"""The number of an account's highest-weighted words that its features include as strings, for display."""
IGNORE_NGRAMS_PARAMETER = "ignore_ngrams"
"""If the comparator's parameter group has an array of this name, comparisons do not use the n-gram features."""
_MAX_DOCUMENT_FREQUENCY = 128
_TEXT_FIELD_WEIGHTS = np.array([0.5, 0.25, 0.25, 0], np.float32)
"""The weight of each field's cosine in the "text" feature."""
_COSINE_UNIT = 0.01
MIN_LANGUAGE_MARGIN = 1.8
"""Below this baseline margin of "text", a cosine ratio of 2.5, the competitors write the pair's language too."""
# Two accounts have "enough text" to contradict each other if they reach all three of these.
MIN_SMALLER_ENTRY_COUNT = 5
MIN_LARGER_ENTRY_COUNT = 10
MIN_SMALLER_SHINGLE_COUNT = 25
MAX_UNRELATED_COSINE = 0.02
"""Two accounts with a lower "text" cosine have no more in common than two strangers."""
MIN_BULK_COSINE = 0.25
MIN_BULK_ACCOUNTS = 3
"""Text is posted in bulk if this many accounts have it, with a "text" cosine of at least MIN_BULK_COSINE."""

# The columns of an account's activity summary.
_ACTIVITY_COLUMN_COUNT = 6
_ENTRY_COUNT, _FIRST_DAY, _LAST_DAY, _SHINGLE_COUNT, _HAS_RARE_LANGUAGE, _HAS_REPEATS = range(_ACTIVITY_COLUMN_COUNT)


class InterestComparator(Comparator):
    """Compares accounts' entries by TF-IDF cosine, style and activity. See `Comparator` for the methods' contracts.

    An account's *payload* is its large features, which only comparisons and explanations read. With several tasks, only
    its owner gets the `payload_columns`, and the others borrow the payload when they need it.
    """

    name = "interests"
    feature_names = (
        "text",
        "words",
        "phrases",
        "entities",
        "moments",
        "style",
        "fewer posts",
        "more posts",
        "shared period",
        "enough text",
        "shared language",
        "repeated messages",
    )
    rule_feature_count = 3
    relative_feature_count = 6
    overlap_feature_count = 5
    payload_columns = (
        "interests",
        "new_interests",
        "single_network_positions",
        "style",
        "words",
        STYLE_GROUP,
        ENTITY_GROUP,
    )

    def __init__(
        self,
        registry: AccountRegistry,
        indexed_term_count: int,
        max_terms_by_field: list[int],
        has_ngrams: bool = False,
    ) -> None:
        """`has_ngrams` is whether the features will have the columns of a `TextNgramModel`."""
        self._registry = registry
        self._indexed_term_count = indexed_term_count
        self._max_terms_by_field = max_terms_by_field
        self._vectors = SparseVectorStore(FIELD_COUNT)
        self._single_network_positions = RaggedBuffer(np.uint16)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)
        self._top_words = RaggedBuffer(np.uint8)
        self._style_vectors = RaggedBuffer(np.int8)
        self._ngrams = TextNgramStore() if has_ngrams else None
        self._ignores_ngrams = False
        self._activity = np.zeros((0, _ACTIVITY_COLUMN_COUNT), np.float32)

    @staticmethod
    def count_terms(shard: Shard, account_indices: AccountIndices) -> TermCounts:
        """Return the words, bigrams, entities and time buckets of each account's entries."""
        return count_window_terms(shard.get_windows(account_indices))

    @staticmethod
    def extract_features(
        shard: Shard,
        account_indices: AccountIndices,
        document_frequencies: DocumentFrequencies,
        stylometry: StylometryModel,
        ngram_model: TextNgramModel,
        max_terms_by_field: list[int],
    ) -> dict[str, Ragged]:
        """Return the account features that `update_accounts` reads."""
        windows = shard.get_windows(account_indices)
        term_counts = count_window_terms(windows)
        vectors, positions = build_mergeable_vectors(term_counts, document_frequencies, max_terms_by_field)
        networks = shard.get_account_networks(account_indices)
        top_word_counts = np.zeros(len(account_indices), np.int64)
        top_word_hashes = _select_top_words(term_counts.terms, vectors, top_word_counts)
        return {
            "interests": vectors,
            "single_network_positions": positions,
            "style": stylometry.compute_vectors(term_counts, networks),
            "words": shard.term_dictionary.join_terms(Ragged.from_sizes(top_word_counts, top_word_hashes)),
            "activity": _build_activity_column(windows, term_counts, document_frequencies),
            **ngram_model.extract_style_features(shard, account_indices, networks),
            **ngram_model.extract_entity_features(shard, account_indices),
        }

    @staticmethod
    def extract_new_entry_features(
        shard: Shard,
        account_indices: AccountIndices,
        min_entry_times: Timestamps,
        document_frequencies: DocumentFrequencies,
        ngram_model: TextNgramModel,
        max_terms_by_field: list[int],
    ) -> dict[str, Ragged]:
        """Return the features that add each account's entries from `min_entry_times` on to its stored features.

        They hold the terms of those entries, weighted by their frequency in the whole window, and all entity n-grams.
        Style and top words are not updated.
        """
        windows = shard.get_windows(account_indices)
        term_counts = count_recent_terms(windows, min_entry_times)
        vectors, positions = build_mergeable_vectors(term_counts, document_frequencies, max_terms_by_field)
        return {
            "new_interests": vectors,
            "single_network_positions": positions,
            "activity": _build_activity_column(windows, term_counts, document_frequencies, windows.tokens.size),
            **ngram_model.extract_entity_features(shard, account_indices),
        }

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store the result of either extraction method, and index the TF-IDF vectors that changed."""
        return self.update_postings(self.store_features(account_indices, features))

    def store_features(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> PostingsUpdate:
        """Store the result of either extraction method. Returns the postings of the TF-IDF vectors that changed."""
        account_count = len(self._registry)
        activity = features["activity"].data.reshape(-1, _ACTIVITY_COLUMN_COUNT)
        self._activity = ensure_capacity(self._activity, account_count)
        self._single_network_positions.ensure_row_count(account_count)
        positions = features["single_network_positions"]
        if "new_interests" in features:
            stored = MergeableVectors(self._vectors.vectors.view, self._single_network_positions.view)
            updates = MergeableVectors(features["new_interests"], positions)
            vectors, positions = merge_vectors(stored, account_indices, updates, self._max_terms_by_field)
            # The new entries need not have the function words by which the older ones have a rare language.
            had_rare_language = self._activity[account_indices, _HAS_RARE_LANGUAGE] > 0
            self._activity[account_indices] = activity
            self._activity[account_indices[had_rare_language], _HAS_RARE_LANGUAGE] = 1
        else:
            vectors = features["interests"]
            self._top_words.ensure_row_count(account_count)
            self._top_words.set_rows(account_indices, features["words"])
            self._style_vectors.ensure_row_count(account_count)
            self._style_vectors.set_rows(account_indices, features["style"])
            self._activity[account_indices] = activity

        if self._ngrams:
            self._ngrams.store_features(account_indices, features, account_count)
        self._single_network_positions.set_rows(account_indices, positions)
        is_changed = self._vectors.update_accounts(account_indices, vectors, account_count)
        changed_indices = account_indices[is_changed]
        changed_vectors = Ragged(vectors.start[is_changed], vectors.size[is_changed], vectors.data)
        update = select_postings(changed_indices, changed_vectors, self._indexed_term_count)
        return self._ngrams.add_postings(update, self._indexed_term_count) if self._ngrams else update

    def update_postings(self, update: PostingsUpdate) -> ChangedAccounts:
        """Index a result of `store_features`, which may be another task's."""
        return ChangedAccounts(update.account_indices, self._index.replace_postings(update))

    def export_payloads(self, account_indices: AccountIndices, include_words: bool) -> dict[str, Ragged]:
        """Return what `compare_pairs` reads of these accounts and, with `include_words`, their top words."""
        buffers = self._get_payload_buffers()
        if not include_words:
            del buffers["words"]
        return {name: buffer.view.take(account_indices) for name, buffer in buffers.items()}

    @contextmanager
    def borrow_payloads(self, account_indices: AccountIndices, payloads: dict[str, Ragged]) -> Iterator[None]:
        """Within this context, the distinct accounts of another task have `payloads`, from its `export_payloads`."""
        buffers = self._get_payload_buffers()
        with ExitStack() as stack:
            for name, rows in payloads.items():
                stack.enter_context(buffers[name].borrow_rows(account_indices, rows))
            self._vectors.update_norms(account_indices)
            if self._ngrams:
                self._ngrams.update_norms(account_indices)
            yield

    def load_parameters(self, parameters: dict[str, Array]) -> AccountIndices:
        """Read IGNORE_NGRAMS_PARAMETER. Returns the accounts that have evidence."""
        self._ignores_ngrams = IGNORE_NGRAMS_PARAMETER in parameters
        return np.flatnonzero(self._index.indexed_vectors.size)

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account's entries have any term."""
        return self._index.has_postings(account_indices)

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates with the most similar TF-IDF vectors and, where there are n-grams, styles."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        return map_parallel(self._compare_chunk, first_indices, second_indices)

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Return the match weights, limited where the shared text is a rare language or a few repeated messages."""
        language_fractions = self._get_feature(vectors, "shared language")
        text_margins = self._get_feature(baseline_margins, "text")
        rows = np.flatnonzero((language_fractions > 0) & (text_margins > MIN_LANGUAGE_MARGIN))
        has_repeats = self._get_feature(vectors, "repeated messages") > 0
        limits = np.where(has_repeats, np.float32(impersonal_text.REPEATED_MESSAGE_WEIGHT_LIMIT), np.float32(np.inf))
        language_limits = impersonal_text.compute_language_limits(
            language_fractions[rows], self._get_cosines(vectors[rows], "phrases")
        )
        limits[rows] = np.minimum(limits[rows], language_limits)
        return np.minimum(match_weights, limits)

    @classmethod
    def has_enough_text(cls, vectors: FeatureMatrix) -> Mask:
        """Return whether both accounts of each comparison vector write enough to contradict each other."""
        return cls._get_feature(vectors, "enough text") > 0

    @classmethod
    def has_unrelated_text(cls, vectors: FeatureMatrix) -> Mask:
        """Return whether the accounts of each comparison vector share no more text than two strangers."""
        return cls._get_cosines(vectors, "text") < MAX_UNRELATED_COSINE

    def detect_bulk_text(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account repeats a few messages, or posts much the same as others of `account_indices`.

        It compares every two of the accounts.
        """
        first_rows, second_rows = np.triu_indices(len(account_indices), 1)
        cosines = self._vectors.compute_cosines(account_indices[first_rows], account_indices[second_rows])
        is_similar = cosines @ _TEXT_FIELD_WEIGHTS >= MIN_BULK_COSINE
        similar_rows = np.concatenate([first_rows[is_similar], second_rows[is_similar]])
        similar_counts = np.bincount(similar_rows, minlength=len(account_indices))
        return (similar_counts >= MIN_BULK_ACCOUNTS - 1) | (self._activity[account_indices, _HAS_REPEATS] > 0)

    def get_top_words(self, account_index: int) -> list[str]:
        """Return an account's highest-weighted words, in descending order of weight."""
        return self._top_words.view.get_row(account_index).tobytes().decode().split()

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the top words of either account that are in both accounts' vectors."""
        words = sorted({*self.get_top_words(first_index), *self.get_top_words(second_index)})
        tokens, _ = tokenize_texts(words)
        single_token_rows = np.flatnonzero(tokens.size == 1)
        terms = tokens.data[tokens.start[single_token_rows]] >> KIND_BITS
        weights = self._vectors.compute_weight_products(first_index, second_index, terms)
        return [
            Item(words[row], round(weight, 1))
            for row, weight in zip(single_token_rows, weights.tolist(), strict=True)
            if weight
        ]

    def _get_payload_buffers(self) -> dict[str, RaggedBuffer]:
        buffers = {"interests": self._vectors.vectors, "style": self._style_vectors, "words": self._top_words}
        return buffers | self._ngrams.buffers if self._ngrams else buffers

    @classmethod
    def _get_feature(cls, vectors: FeatureMatrix, feature_name: str) -> Scores:
        return vectors[:, cls.feature_names.index(feature_name)]

    @classmethod
    def _get_cosines(cls, vectors: FeatureMatrix, feature_name: str) -> Scores:
        return np.expm1(cls._get_feature(vectors, feature_name)) * _COSINE_UNIT

    def _compare_chunk(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        cosines = self._vectors.compute_cosines(first_indices, second_indices)
        text_cosines = (cosines * _TEXT_FIELD_WEIGHTS).sum(axis=1)
        styles = compute_style_correlations(self._style_vectors.view, first_indices, second_indices)
        if self._ngrams and not self._ignores_ngrams:
            styles = self._ngrams.refine_styles(styles, first_indices, second_indices)
            entity_cosines = cosines[:, ENTITY_FIELD]
            cosines[:, ENTITY_FIELD] = self._ngrams.refine_entity_cosines(entity_cosines, first_indices, second_indices)
        scaled_cosines = np.log1p(np.column_stack([text_cosines, cosines]) / _COSINE_UNIT)
        scaled_styles = np.arcsinh(np.maximum(styles + 0.1, 0) * 4) * 2.5

        first = self._activity.take(first_indices, axis=0).T
        second = self._activity.take(second_indices, axis=0).T
        smaller = np.minimum(first, second)
        larger_counts = np.maximum(first[_ENTRY_COUNT], second[_ENTRY_COUNT])
        overlap_starts = np.maximum(first[_FIRST_DAY], second[_FIRST_DAY])
        overlap_ends = np.minimum(first[_LAST_DAY], second[_LAST_DAY])
        overlap_days = overlap_ends - overlap_starts + 1
        shorter_span_days = np.minimum(first[_LAST_DAY] - first[_FIRST_DAY], second[_LAST_DAY] - second[_FIRST_DAY]) + 1

        has_enough_entries = smaller[_ENTRY_COUNT] >= MIN_SMALLER_ENTRY_COUNT
        has_enough_entries &= larger_counts >= MIN_LARGER_ENTRY_COUNT
        has_rare_language = smaller[_HAS_RARE_LANGUAGE] > 0
        language_fractions = np.zeros(len(first_indices), np.float32)
        language_fractions[has_rare_language] = impersonal_text.compute_language_fractions(
            self._vectors.vectors.view,
            first_indices[has_rare_language],
            second_indices[has_rare_language],
        )
        return np.column_stack(
            [
                scaled_cosines,
                scaled_styles,
                np.log(smaller[_ENTRY_COUNT]) / 2,
                np.log(larger_counts) / 2,
                (overlap_days / shorter_span_days).clip(0),
                has_enough_entries & (smaller[_SHINGLE_COUNT] >= MIN_SMALLER_SHINGLE_COUNT),
                language_fractions,
                smaller[_HAS_REPEATS],
            ]
        )


def _build_activity_column(
    windows: Windows,
    term_counts: TermCounts,
    document_frequencies: DocumentFrequencies,
    word_counts: CountArray | None = None,
) -> Ragged:
    """Return each account's activity summary. See `detect_rare_languages` for `word_counts`."""
    activity = _summarize_activity(windows.entries)
    shingle_counts, distinct_shingle_counts = impersonal_text.count_shingles(windows)
    activity[:, _SHINGLE_COUNT] = shingle_counts
    activity[:, _HAS_RARE_LANGUAGE] = impersonal_text.detect_rare_languages(
        term_counts, document_frequencies, word_counts
    )
    activity[:, _HAS_REPEATS] = impersonal_text.detect_repeated_messages(
        activity[:, _ENTRY_COUNT], shingle_counts, distinct_shingle_counts
    )
    return Ragged.from_sizes(np.full(len(activity), _ACTIVITY_COLUMN_COUNT), activity.ravel())


@kernel
def _summarize_activity(entries: Ragged) -> Array:
    """Return, for each account, its number of entries and the days of its first and last dated ones."""
    activity = np.zeros((len(entries.size), _ACTIVITY_COLUMN_COUNT), np.float32)
    for row in range(len(entries.size)):
        for i in range(entries.start[row], entries.start[row] + entries.size[row]):
            entry = entries.data[i]
            activity[row, _ENTRY_COUNT] += entry["kind"] < DELETE
            if entry["kind"] < DELETE and entry["time"] != UNDATED:
                activity[row, _LAST_DAY] = entry["time"] / DAY
                if not activity[row, _FIRST_DAY]:
                    activity[row, _FIRST_DAY] = entry["time"] / DAY
    return activity


@kernel
def _select_top_words(terms: Ragged, vectors: Ragged, sizes: CountArray) -> TermHashes:
    """Return the hashes of each vector's MAX_TOP_WORDS highest-weighted words, best first, and fill `sizes`.

    A vector holds truncated terms, so the full hashes come from `terms`. Of equal weights, the larger hash is first.
    """
    word_hashes = np.empty(len(sizes) * MAX_TOP_WORDS, np.int64)
    top_keys = np.empty(MAX_TOP_WORDS, np.int64)
    word_count = 0
    for row in range(len(sizes)):
        top_hashes = word_hashes[word_count : word_count + MAX_TOP_WORDS]
        for rank in range(MAX_TOP_WORDS):
            top_keys[rank] = -1
        term_index = terms.start[row]
        for i in range(vectors.start[row], vectors.start[row] + vectors.size[row]):
            element = np.int64(vectors.data[i])
            if element >> TERM_HASH_BITS != WORD_FIELD:
                break
            while terms.data[term_index] >> WEIGHT_CODE_BITS != element >> WEIGHT_CODE_BITS:
                term_index += 1
            word_hash = np.int64(terms.data[term_index])
            sort_key = (element & WEIGHT_CODE_MASK) << TERM_HASH_BITS | word_hash
            insert_top_k(top_keys, top_hashes, sort_key, word_hash)
            sizes[row] = min(sizes[row] + 1, MAX_TOP_WORDS)
        word_count += sizes[row]
    return word_hashes[:word_count]
