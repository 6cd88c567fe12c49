"""Text that two accounts can share without having one owner: a language, and messages that are posted in bulk.

Document frequencies and competitors show what is common in the data. Where only a few accounts use a language or repeat
an advertisement, they make it look personal. So the match weight of such text has a limit.
"""

import numpy as np

from streamer.arrays import Array, Ragged, hash_int64, kernel, kernel_no_alloc
from streamer.arrays.types import AccountIndices, CountArray, LogOdds, Mask, Scores
from streamer.comparison.index.document_frequencies import DOCUMENT_FREQUENCY_BY_CODE, DocumentFrequencies
from streamer.comparison.index.sparse_vectors import WEIGHT_BY_CODE, WEIGHT_CODE_BITS, WEIGHT_CODE_MASK
from streamer.comparison.index.term_counts import MAX_FIELDS, TERM_HASH_BITS, TermCounts
from streamer.comparison.text_fields import ENTITY_FIELD, WORD_FIELD
from streamer.state.window import Windows
from streamer.text.common_words import BITMAP_HASH_BITS, load_word_bitmaps
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import CAPITALISED, KIND_MASK

MAX_RARE_ACCOUNT_FRACTION = 0.25
RARE_FREQUENCY_BOUNDS = (4.5, 100)
"""A function word is rare if its document frequency is below MAX_RARE_ACCOUNT_FRACTION of all, clipped to these."""
MIN_RARE_FUNCTION_WORD_FRACTION = 0.15
"""An account writes a rare language if rare function words are more than this fraction of its words."""
LANGUAGE_WEIGHT_LIMIT = 1.7
"""The most that a shared language weighs. It is too little to corroborate a pair."""
MIN_PERSONAL_FRACTION = 0.15
"""The limit rises once a shared language leaves more than this fraction of the word cosine unexplained."""
MAX_UNLISTED_FRACTION = 0.33
"""A language that the word lists cover poorly gives strangers this much more of their cosine from uncommon words."""
WEIGHT_PER_PERSONAL_FRACTION = 35
CROSS_POST_WEIGHT = 12
"""The limit rises by this times the fourth power of the bigram cosine, which only equal texts bring near to 1."""

MIN_REPEATED_FRACTION = 0.35
MAX_REPEATED_SHINGLES = 200
"""An account repeats a few messages if MIN_REPEATED_FRACTION of its shingles are repeats of at most this many."""
SHORT_HISTORY_ENTRY_COUNT = 10
MIN_SHORT_HISTORY_REPEATED_FRACTION = 0.7
"""It replaces MIN_REPEATED_FRACTION for an account with fewer than SHORT_HISTORY_ENTRY_COUNT entries."""
REPEATED_MESSAGE_WEIGHT_LIMIT = 2.5
"""The most that text weighs if both accounts repeat a few messages. It supports a name, and is no match by itself."""

_SHINGLE_WORD_COUNT = 4
_SHINGLE_SHIFT = 64 // _SHINGLE_WORD_COUNT
_SHINGLE_BUCKET_COUNT = 1 << 12


def detect_rare_languages(
    term_counts: TermCounts, document_frequencies: DocumentFrequencies, word_counts: CountArray | None = None
) -> Mask:
    """Return whether each account writes a language that few accounts in the data write.

    If `term_counts` has only some of the accounts' terms, `word_counts` must be an upper bound on their numbers of
    words. A true result then also holds for all their terms.
    """
    frequency_sums = np.zeros(len(term_counts.terms.size), np.int64)
    rows, positions = _find_function_words(term_counts, load_word_bitmaps().function_words, frequency_sums)
    if word_counts is None:
        word_counts = frequency_sums
    max_frequency = np.clip(MAX_RARE_ACCOUNT_FRACTION * document_frequencies.document_count, *RARE_FREQUENCY_BOUNDS)
    codes = document_frequencies.get_codes(term_counts.terms.data[positions])
    is_rare = DOCUMENT_FREQUENCY_BY_CODE[codes] < max_frequency
    rare_counts = np.bincount(rows, term_counts.frequencies[positions] * is_rare, len(word_counts))
    return rare_counts > MIN_RARE_FUNCTION_WORD_FRACTION * word_counts


def detect_repeated_messages(entry_counts: Array, shingle_counts: CountArray, distinct_counts: CountArray) -> Mask:
    """Return whether each account repeats a few messages, given the results of `count_shingles`."""
    has_short_history = entry_counts < SHORT_HISTORY_ENTRY_COUNT
    min_fractions = np.where(has_short_history, MIN_SHORT_HISTORY_REPEATED_FRACTION, MIN_REPEATED_FRACTION)
    has_repeats = shingle_counts - distinct_counts > min_fractions * shingle_counts
    return has_repeats & (distinct_counts <= MAX_REPEATED_SHINGLES)


def compute_language_limits(language_fractions: Scores, bigram_cosines: Scores) -> LogOdds:
    """Return the weight limit of pairs that share a rare language. It rises with the signs of personal text.

    `language_fractions` are the results of `compute_language_fractions`.
    """
    personal_fractions = np.maximum(1 - language_fractions - MIN_PERSONAL_FRACTION, 0)
    personal_weights = WEIGHT_PER_PERSONAL_FRACTION * personal_fractions + CROSS_POST_WEIGHT * bigram_cosines**4
    return LANGUAGE_WEIGHT_LIMIT + personal_weights


@kernel_no_alloc
def _is_in_bitmap(bitmap: Array, term: int) -> bool:
    """Return whether the word of `term` is in `bitmap`. It reads neither the field nor a vector's weight code."""
    index = term >> (TERM_HASH_BITS - BITMAP_HASH_BITS) & (1 << BITMAP_HASH_BITS) - 1
    return bitmap[index >> 3] >> (index & 7) & 1 == 1


@kernel
def _find_function_words(term_counts: TermCounts, bitmap: Array, word_counts: CountArray) -> tuple[Array, Array]:
    """Return the row and the position in `term_counts` of each function word, and fill each row's `word_counts`."""
    terms = term_counts.terms
    rows = np.empty(len(terms.data) + 1, np.int32)
    positions = np.empty(len(terms.data) + 1, np.int32)
    count = 0
    for row in range(len(terms.size)):
        for i in range(terms.start[row], terms.start[row] + terms.size[row]):
            if terms.data[i] >> TERM_HASH_BITS != WORD_FIELD:
                break
            word_counts[row] += term_counts.frequencies[i]
            rows[count] = row
            positions[count] = i
            count += _is_in_bitmap(bitmap, np.int64(terms.data[i]))
    return rows[:count], positions[:count]


@kernel
def count_shingles(windows: Windows) -> tuple[Array, Array]:
    """Return each account's number of shingles, and of distinct shingles.

    A shingle is a run of _SHINGLE_WORD_COUNT words in an entry, or all words of a shorter one. Links, mentions and
    hashtags are skipped, as bulk messages vary them. Counting stops after the entry with which the distinct shingles
    exceed MAX_REPEATED_SHINGLES.
    """
    entries = windows.entries
    tokens = windows.tokens.data
    counts = np.zeros(len(entries.size), np.int64)
    distinct_counts = np.zeros(len(entries.size), np.int64)
    buckets = np.zeros(_SHINGLE_BUCKET_COUNT, np.int64)  # The latest shingle with each hash, plus its row.
    for row in range(len(entries.size)):
        token_start = windows.tokens.start[row]
        for entry in entries.data[entries.start[row] : entries.start[row] + entries.size[row]]:
            token_end = token_start + entry["tokens"]
            shingle = 0
            word_count = 0
            for i in range(token_start, token_end):
                is_word = tokens[i] & KIND_MASK <= CAPITALISED
                if is_word:
                    shingle = (shingle << _SHINGLE_SHIFT) + np.int64(tokens[i] >> KIND_BITS)
                    word_count += 1
                if is_word if word_count >= _SHINGLE_WORD_COUNT else i == token_end - 1:
                    shingle_hash = hash_int64(shingle + 1)
                    bucket = np.uint64(shingle_hash & (_SHINGLE_BUCKET_COUNT - 1))
                    counts[row] += 1
                    distinct_counts[row] += buckets[bucket] != shingle_hash + row
                    buckets[bucket] = shingle_hash + row
            token_start = token_end
            if distinct_counts[row] > MAX_REPEATED_SHINGLES:
                break
    return counts, distinct_counts


def compute_language_fractions(
    vectors: Ragged, first_indices: AccountIndices, second_indices: AccountIndices
) -> Scores:
    """Return the fraction of each pair's word cosine that a shared language explains.

    The rest is from uncommon entities, or from more uncommon words than the gaps in the word lists account for.
    """
    products = _compute_dot_products(vectors, load_word_bitmaps().common_words, first_indices, second_indices)
    word_products = products[:, WORD_FIELD].sum(axis=1) + 1e-9
    word_fractions = products[:, WORD_FIELD, 0] / word_products
    entity_fractions = products[:, ENTITY_FIELD, 0] / word_products
    return 1 - np.maximum(entity_fractions, word_fractions - MAX_UNLISTED_FRACTION).clip(0, 1)


@kernel
def _compute_dot_products(
    vectors: Ragged, bitmap: Array, first_indices: AccountIndices, second_indices: AccountIndices
) -> Array:
    """Return the dot products by pair, by field and by whether the terms are in `bitmap`, from a merge join."""
    products = np.zeros((len(first_indices), MAX_FIELDS, 2), np.float32)
    elements = vectors.data
    for pair in range(len(first_indices)):
        i = vectors.start[first_indices[pair]]
        j = vectors.start[second_indices[pair]]
        first_end = i + vectors.size[first_indices[pair]]
        second_end = j + vectors.size[second_indices[pair]]
        while i < first_end and j < second_end:
            first_term = np.int64(elements[i]) >> WEIGHT_CODE_BITS
            second_term = np.int64(elements[j]) >> WEIGHT_CODE_BITS
            if first_term == second_term:
                field = elements[i] >> TERM_HASH_BITS
                column = np.int64(_is_in_bitmap(bitmap, np.int64(elements[i])))
                first_weight = WEIGHT_BY_CODE[elements[i] & WEIGHT_CODE_MASK]
                products[pair, field, column] += first_weight * WEIGHT_BY_CODE[elements[j] & WEIGHT_CODE_MASK]
            i += first_term <= second_term
            j += second_term <= first_term
    return products
