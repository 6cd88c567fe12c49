"""Limits on what is stored and compared for each account.

They are higher for a small population, and for one with few kinds of evidence.
"""

from typing import NamedTuple

import numpy as np

from streamer.comparison.network_statistics import get_account_counts
from streamer.comparison.text_ngrams.model import STYLE_GROUP
from streamer.scoring.model import Model
from streamer.state.evidence_level import EvidenceLevel

APPROXIMATION_THRESHOLD = 30_000
"""With more accounts than this, scoring uses approximation."""

CANDIDATE_BUDGET = 150_000
"""The total length of all candidate lists, provided that each is between MIN_TOP_K and MAX_TOP_K."""
MIN_TOP_K = 3
MAX_TOP_K = 80

# For each field of an interest vector: words, bigrams, entities and time buckets. A budget is for all accounts.
TERM_BUDGETS = (4e6, 4e6, 1.5e6, 1.5e6)
MIN_TERMS = (100, 100, 40, 24)
MAX_TERMS = (256, 1024, 96, 96)

INDEXED_TERM_BUDGET = 1_500_000
MIN_INDEXED_TERMS = 24
MAX_INDEXED_TERMS = 600

STYLE_BYTE_BUDGET = 2e7
MIN_STYLE_BYTES = 256
MAX_STYLE_BYTES = 2048

NGRAM_STYLE_BYTE_BUDGET = 4e7
MIN_NGRAM_STYLE_BYTES = 4096
"""Hash collisions make a smaller vector too noisy, so a population that cannot afford this size has none."""
MAX_NGRAM_STYLE_BYTES = 25_600

MAX_RELATIVE_TOLERANCE = 0.3
FULL_TOLERANCE_ACCOUNT_COUNT = 20_000
"""The relative tolerance is proportional to the number of accounts, up to this number."""


class ResourceLimits(NamedTuple):
    """The limits that a collective linker applies."""

    max_terms: list[int]  # For each field of an interest vector.
    indexed_term_count: int  # The terms of an interest vector that are in the inverted index.
    top_k: int  # The length of a candidate list. A kind of evidence may use less.
    graph_top_k: int  # The same for graph evidence, which bare accounts have too.
    has_text_ngrams: bool  # Whether interests have n-gram features, which a small population with enough text gets.
    relative_tolerance: float  # The fraction of an account's anchored neighbours that may change without a rescore.
    use_approximation: bool  # Whether features are stored in fewer bits, and small changes skip the pruned pairs.

    @staticmethod
    def from_model(model: Model) -> ResourceLimits:
        """Return the limits for the population on which `model` was trained.

        An account that has only graph evidence does not count towards the limits of the other kinds.
        """
        population = model.parameters.get("population", {})
        described_count, non_bare_count, account_count = (
            float(get_account_counts(population, level).sum()) + 1 for level in EvidenceLevel
        )
        kind_count = _count_common_kinds(model, non_bare_count)
        tolerance = MAX_RELATIVE_TOLERANCE * min(account_count / FULL_TOLERANCE_ACCOUNT_COUNT, 1)
        return ResourceLimits(
            max_terms=np.clip(np.array(TERM_BUDGETS) / described_count, MIN_TERMS, MAX_TERMS).astype(int).tolist(),
            indexed_term_count=int(
                np.clip(INDEXED_TERM_BUDGET / described_count, MIN_INDEXED_TERMS, MAX_INDEXED_TERMS)
            ),
            top_k=_compute_top_k(described_count, kind_count),
            graph_top_k=_compute_top_k(account_count, kind_count),
            has_text_ngrams=STYLE_GROUP in model.parameters,
            relative_tolerance=tolerance if kind_count > 1 else 0.0,
            use_approximation=account_count > APPROXIMATION_THRESHOLD,
        )


def compute_style_bytes(account_count: int) -> int:
    """Return the size of one account's stylometry vector."""
    return int(np.clip(STYLE_BYTE_BUDGET / (account_count + 1), MIN_STYLE_BYTES, MAX_STYLE_BYTES))


def compute_ngram_style_bytes(account_count: int) -> int:
    """Return the size of one account's vector of style n-grams, which is 0 in a large population."""
    size = int(min(NGRAM_STYLE_BYTE_BUDGET / (account_count + 1), MAX_NGRAM_STYLE_BYTES))
    return size if size >= MIN_NGRAM_STYLE_BYTES else 0


def _compute_top_k(account_count: float, kind_count: int) -> int:
    min_top_k = max(12 // kind_count**2, MIN_TOP_K)
    return int(np.clip(CANDIDATE_BUDGET / account_count / kind_count, min_top_k, MAX_TOP_K))


def _count_common_kinds(model: Model, account_count: float) -> int:
    """Return how many of names, interests and graph edges are common in the training data, or 1 if none is."""
    min_document_count = min(account_count / 4, 1000)  # Document frequencies count only a sample of the accounts.
    document_counts = [model.parameters.get(kind, {}).get("accounts", 0) for kind in ("name", "interests")]
    kind_count = sum(bool(count > min_document_count) for count in document_counts)
    degree_sum = np.sum(model.parameters.get("population", {}).get("ties", 0))
    if degree_sum > account_count / 2:
        kind_count += 1
    return max(kind_count, 1)
