"""The similarity method of `streamer similar --method behaviour`, and the parsing of its weights."""

import math

import numpy as np

from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, Scores
from streamer.errors import UsageError
from streamer.papers.behaviour import equations
from streamer.papers.behaviour.equations import APPROVED, GROUPS, ITEM_SET_COUNT, LIKES, OPPOSED, POSTS
from streamer.papers.behaviour.features import MAX_ITEMS_PER_SET, collect_items
from streamer.papers.behaviour.reply_targets import EntryReference, EntryVersion
from streamer.settings import Settings
from streamer.state.shard import Shard

ENTRY_FEATURES = ("content", "tags", "emotion", "sentiment", "category")
BEHAVIOURS = ("post", "comment", "like", "join")
_GROUP_WEIGHTS = np.array([0, 1, 1, 1, 0]) / 3
"""A group has no text. Its name, description and categories have equal weights."""


def parse_weight_settings(settings: Settings) -> tuple[Scores, Scores]:
    """Return the normalised weights of ENTRY_FEATURES and of BEHAVIOURS. A name that a setting omits has weight 0.

    Raises:
        UsageError: If `settings.entry_weights` or `settings.behaviour_weights` is invalid.
    """
    entry_weights = _parse_weights(settings.entry_weights, ENTRY_FEATURES)
    behaviour_weights = _parse_weights(settings.behaviour_weights, BEHAVIOURS)
    return entry_weights, behaviour_weights


def _parse_weights(text: str, names: tuple[str, ...]) -> Scores:
    message = f"{text!r} is not a list of weights such as {names[0]}=0.6,{names[1]}=0.4"
    assignments = [assignment.split("=") for assignment in text.split(",")]
    try:
        weight_by_name = {name.strip(): float(value) for name, value in assignments}
    except ValueError:
        raise UsageError(message) from None
    unknown_names = weight_by_name.keys() - names
    if unknown_names:
        raise UsageError(f"{message}: {min(unknown_names)!r} is not one of {', '.join(names)}")
    weight_sum = sum(weight_by_name.values())
    if not 0 < weight_sum < math.inf or min(weight_by_name.values()) < 0:
        raise UsageError(f"{message}: every weight must be finite and non-negative, and at least one must be positive")
    return np.array([weight_by_name.get(name, 0) for name in names]) / weight_sum


class BehaviourMethod:
    """Computes the behaviour paper's similarity among some accounts of a shard.

    An account is identified by its row: its position in `account_indices`.
    """

    def __init__(
        self, shard: Shard, account_indices: AccountIndices, references: dict[EntryVersion, EntryReference]
    ) -> None:
        self._items, self._item_sets = collect_items(shard, account_indices, references)
        self._scratch_tfidf = np.zeros(self._items.terms.data.max(initial=0) + 1)
        self.has_items = self._item_sets.size.reshape(-1, ITEM_SET_COUNT).any(axis=1)

    def compute_similarities(self, first_rows: Indices, second_rows: Indices, settings: Settings) -> Scores:
        """Return the similarity of each pair of accounts, from 0 to 1, with the weights in `settings`."""
        entry_weights, behaviour_weights = parse_weight_settings(settings)
        similarities = self.compare_behaviours(first_rows, second_rows, entry_weights)
        return equations.compute_user_similarity(similarities, behaviour_weights)

    def compare_behaviours(self, first_rows: Indices, second_rows: Indices, entry_weights: Scores) -> FeatureMatrix:
        """Return each pair's similarity in each of BEHAVIOURS, which is NaN if neither account has the behaviour."""

        def compare_sets(first_set: int, second_set: int, weights: Scores = entry_weights) -> Scores:
            similarities = np.empty(len(first_rows))
            equations.write_set_similarities(
                self._items,
                self._item_sets,
                ITEM_SET_COUNT * first_rows + first_set,
                ITEM_SET_COUNT * second_rows + second_set,
                weights,
                self._scratch_tfidf,
                np.empty(MAX_ITEMS_PER_SET),
                similarities,
            )
            return similarities

        comment_similarities = equations.compute_comment_similarity(
            both_approved=compare_sets(APPROVED, APPROVED),
            both_opposed=compare_sets(OPPOSED, OPPOSED),
            approved_opposed=compare_sets(APPROVED, OPPOSED),
            opposed_approved=compare_sets(OPPOSED, APPROVED),
        )
        return np.column_stack(
            [
                compare_sets(POSTS, POSTS),
                comment_similarities,
                compare_sets(LIKES, LIKES),
                compare_sets(GROUPS, GROUPS, _GROUP_WEIGHTS),
            ]
        )
