"""The result of candidate generation, which comparators produce and the candidate graph consumes."""

from typing import NamedTuple

from streamer.arrays.types import AccountIndices


class CandidateLists(NamedTuple):
    """Two parallel columns, with a row for each query account and one of its candidates.

    The rows of one query and one target network are contiguous, best candidate first.
    """

    query_indices: AccountIndices
    candidate_indices: AccountIndices
