"""The number of accounts that use each term. The counts are frozen in the model, which stores only term hashes.

Only the two networks on which a term is most frequent are counted, and only the two largest for the number of
documents. An owner thus adds at most two to a count, however many networks it is on.

A count is quantised to a one-byte frequency code. The high seven bits are its logarithm, and the low bit is set if only
one network uses the term.
"""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array, kernel_no_alloc
from streamer.arrays.allocation import allocate_lazily
from streamer.arrays.types import CountArray, Mask, NetworkIndices, TermHashes
from streamer.comparison.index.term_counts import TermCounts

_LEVELS_PER_NAT = 8
DOCUMENT_FREQUENCY_BY_CODE = np.exp(np.arange(256) // 2 / _LEVELS_PER_NAT)
SINGLE_NETWORK_FLAG = 1
UNSEEN_TERM_CODE = 2 * 3
"""The code of a term that was not in the training sample: a document frequency of about 1.5."""
_MIN_SINGLE_NETWORK_FREQUENCY = 6
"""In an incomplete sample, a term needs this document frequency on one network to count as absent from the others."""
_NETWORK_BITS = 8
MAX_ACCOUNTS_PER_OWNER = 2
"""The most that one owner adds to a document frequency."""

# A bucket of the hash table holds, from the high bits to the low: a term, two flags and a frequency code.
_OCCUPIED_FLAG = 1 << 8
_COLLISION_FLAG = 1 << 9
"""Set if another term hashes to this bucket and is stored in a later one."""
_TERM_SHIFT = 10


class DocumentFrequencies:
    """A read-only map from terms to frequency codes.

    It has its own hash table in place of a `KeyIndex`, because every term of every account is looked up here. A bucket
    holds both the term and its code, so most lookups take one memory read and no branch. A `KeyIndex` takes three.
    """

    def __init__(self, parameters: dict[str, Array]) -> None:
        self.document_count = float(parameters.get("document_count", parameters.get("accounts", 0)))
        terms = decode_terms(parameters)
        codes = parameters.get("codes", np.zeros(0, np.uint8))
        self.possible_codes = np.union1d(codes, [UNSEEN_TERM_CODE])
        self.buckets = np.zeros(1 << (2 * len(terms)).bit_length(), np.int64)
        by_descending_frequency = np.argsort(~codes, kind="stable")
        _insert_terms(self.buckets, terms[by_descending_frequency], codes[by_descending_frequency])

    def get_codes(self, terms: TermHashes) -> Array:
        """Return the frequency code of each term, which is an index into DOCUMENT_FREQUENCY_BY_CODE."""
        codes = np.empty(len(terms), np.uint8)
        look_up_codes(self.buckets, terms, codes, np.empty(len(terms), np.int64))
        return codes

    @staticmethod
    def fit(batches: Sequence[tuple[TermCounts, NetworkIndices]], is_complete: bool) -> dict[str, Array]:
        """Return the model parameters for batches of accounts, each given as their terms and their networks.

        `is_complete` says that the batches hold all accounts, and not a sample.
        """
        keys = np.empty(sum(len(term_counts.terms.data) for term_counts, _ in batches), np.int64)
        document_counts = np.zeros(1 << _NETWORK_BITS, np.int64)  # By network.
        end = 0
        for (rows, _), networks in batches:  # One (term, network) key for each account that uses a term.
            start = end
            end += len(rows.data)
            keys[start:end] = rows.data.astype(np.int64) << _NETWORK_BITS | np.repeat(networks, rows.size)
            document_counts += np.bincount(networks[rows.size > 0], minlength=len(document_counts))
        keys.sort()

        frequencies = allocate_lazily(len(keys), np.int64)
        is_single_network = allocate_lazily(len(keys), bool)
        min_frequency = 1 if is_complete else _MIN_SINGLE_NETWORK_FREQUENCY
        term_count = _count_stored_terms(keys, min_frequency, frequencies, is_single_network)
        levels = np.rint(_LEVELS_PER_NAT * np.log(frequencies[:term_count]))
        return {
            "accounts": np.array(document_counts.sum()),
            "document_count": np.array(np.sort(document_counts)[-MAX_ACCOUNTS_PER_OWNER:].sum()),
            "gaps": _encode_terms(keys[:term_count]),
            "codes": (2 * levels + is_single_network[:term_count]).astype(np.uint8),
        }


def decode_terms(parameters: dict[str, Array]) -> TermHashes:
    """Return the terms in the parameters from `DocumentFrequencies.fit`, in ascending order."""
    return np.cumsum(parameters.get("gaps", np.zeros(0)), dtype=np.uint32)


def select_terms(parameters: dict[str, Array], mask: Mask) -> dict[str, Array]:
    """Return the parameters from `DocumentFrequencies.fit` with only the terms for which `mask` is true."""
    return parameters | {"gaps": _encode_terms(decode_terms(parameters)[mask]), "codes": parameters["codes"][mask]}


def _encode_terms(terms: TermHashes) -> Array:
    """Delta-encode ascending terms."""
    return np.diff(terms, prepend=0).astype(np.uint32)


@kernel_no_alloc
def _count_stored_terms(keys: Array, min_frequency: int, frequencies: CountArray, is_single_network: Mask) -> int:
    """Overwrite the start of the sorted `keys` with the terms to store, fill the other arrays, and return their number.

    A term's frequency is the sum of its two longest runs of equal keys. It counts as absent from other networks if it
    has one run of at least `min_frequency`. Any other term is stored only with a frequency above 1.
    """
    term_count = 0
    longest_run = 0
    second_longest_run = 0
    run_length = 0
    for i in range(len(keys)):
        key = keys[i]
        next_key = keys[i + 1] if i + 1 < len(keys) else -1
        run_length += 1
        if next_key != key:
            second_longest_run = max(second_longest_run, min(longest_run, run_length))
            longest_run = max(longest_run, run_length)
            run_length = 0
        if next_key >> _NETWORK_BITS != key >> _NETWORK_BITS:
            keys[term_count] = key >> _NETWORK_BITS
            frequencies[term_count] = longest_run + second_longest_run
            is_single_network[term_count] = second_longest_run == 0 and longest_run >= min_frequency
            term_count += is_single_network[term_count] or frequencies[term_count] > 1
            longest_run = 0
            second_longest_run = 0
    return term_count


@kernel_no_alloc
def _hash_to_bucket(buckets: Array, term: int) -> int:
    return (term ^ term >> 11) & (len(buckets) - 1)


@kernel_no_alloc
def _probe_buckets(buckets: Array, term: int) -> int:
    """Return the index of the bucket that holds `term`, or of the empty one that it would take."""
    index = _hash_to_bucket(buckets, term)
    while buckets[index] and buckets[index] >> _TERM_SHIFT != term:
        index = (index + 1) & (len(buckets) - 1)
    return index


@kernel_no_alloc
def _insert_terms(buckets: Array, terms: TermHashes, codes: Array) -> None:
    for i in range(len(terms)):
        term = np.int64(terms[i])
        index = _probe_buckets(buckets, term)
        initial_index = _hash_to_bucket(buckets, term)
        buckets[index] = term << _TERM_SHIFT | _OCCUPIED_FLAG | codes[i]
        buckets[initial_index] |= _COLLISION_FLAG * (index != initial_index)


@kernel_no_alloc
def look_up_codes(buckets: Array, terms: TermHashes, codes: Array, scratch: Array) -> None:
    """Write the frequency code of each term to `codes`. `scratch` is an int64 array as long as `terms`, or longer.

    The first loop only reads the buckets, so that many cache misses overlap. Few terms need the probing of the last.
    """
    for i in range(len(terms)):
        scratch[i] = buckets[np.uint64(_hash_to_bucket(buckets, np.int64(terms[i])))]
    collision_count = 0
    for i in range(len(terms)):
        bucket = scratch[i]
        is_found = np.int64((bucket >> _TERM_SHIFT == terms[i]) & (bucket != 0))
        codes[i] = is_found * bucket + (1 - is_found) * UNSEEN_TERM_CODE
        scratch[np.uint64(collision_count)] = i
        collision_count += (1 - is_found) * (bucket & _COLLISION_FLAG != 0)
    for i in scratch[:collision_count]:
        bucket = buckets[_probe_buckets(buckets, np.int64(terms[i]))]
        codes[i] = bucket if bucket else UNSEEN_TERM_CODE
