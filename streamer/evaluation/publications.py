"""Accuracy as a subscriber sees it: of every match that was ever published, and not only of the final table."""

from msgspec import Struct

from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import Pair, create_pair
from streamer.outputs import Match


class PublicationMetrics(Struct):
    """One row of the replay table. `report.py` defines each column. None means that the metric is undefined."""

    published: int
    precision: float | None
    mean_probability: float | None
    true_withdrawn: int
    withdrawn_ratio: float | None
    final_recall: float


class PublicationTracker:
    """Follows the changes to the `matches` table. A pair counts once, however often it is published or withdrawn."""

    def __init__(self, true_pairs: set[Pair], labels: set[Pair]) -> None:
        """`labels` are the pairs that the input confirms, which do not count."""
        self.matches: dict[str, Match] = {}  # The table, by key.
        self._true_pairs = true_pairs - labels
        self._labels = labels
        self._first_probabilities: dict[Pair, float] = {}
        self._withdrawn_pairs: set[Pair] = set()

    def apply_change(self, key: str, match: Match | None) -> None:
        """Replace the row of `key` by `match`, or remove it if that is None."""
        old_match = self.matches.pop(key, None)
        if old_match and (not match or match.other_account != old_match.other_account):
            self._withdrawn_pairs.add(_get_pair(old_match))
        if match:
            self.matches[key] = match
            pair = _get_pair(match)
            if pair not in self._labels:
                self._first_probabilities.setdefault(pair, match.probability)

    def compute_metrics(self) -> PublicationMetrics:
        """Return the metrics of the changes so far."""
        published_count = len(self._first_probabilities)
        withdrawn_count = len(self._true_pairs & self._withdrawn_pairs)
        final_count = len(self._true_pairs.intersection(map(_get_pair, self.matches.values())))

        def divide_by_published(amount: float) -> float | None:
            return amount / published_count if published_count else None

        return PublicationMetrics(
            published=published_count,
            precision=divide_by_published(len(self._true_pairs.intersection(self._first_probabilities))),
            mean_probability=divide_by_published(sum(self._first_probabilities.values())),
            true_withdrawn=withdrawn_count,
            withdrawn_ratio=divide_by_published(withdrawn_count),
            final_recall=final_count / len(self._true_pairs),
        )


def _get_pair(match: Match) -> Pair:
    return create_pair(AccountRef(match.network, match.account), AccountRef(match.other_network, match.other_account))
