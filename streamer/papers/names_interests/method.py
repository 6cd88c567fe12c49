"""The linking method of `--method names-interests`, for files and for streams."""

from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, Ragged, split_batches, union_sorted
from streamer.arrays.types import AccountIndices, LogOdds
from streamer.assignment.matcher import Invalidation
from streamer.explanation import Evidence, Item
from streamer.papers.calibration import DEFAULT_CALIBRATION, CalibratedAssignment
from streamer.papers.names_interests.accounts import AblationScheme, NameInterestStore, extract_stable_interests
from streamer.papers.names_interests.training import INTERCEPT, PRIOR_COEFFICIENTS, compute_log_odds, train_classifier
from streamer.partition.lockstep import LockstepTask
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model, ModelParameters
from streamer.settings import Settings
from streamer.state.shard import Shard
from streamer.topics.lda import TopicModel, fit_topics

_PARAMETER_GROUP = "names-interests"
_QUERY_BATCH_SIZE = 200


def fit_model_parameters(
    shards: Sequence[Shard], topic_parameters: dict[str, Array], scheme: AblationScheme
) -> ModelParameters:
    """Train the classifier for `scheme` with a fitted topic model, and return the parameters of both."""
    classifier_parameters = train_classifier(shards, TopicModel(topic_parameters), scheme)
    return {"topics": topic_parameters, _PARAMETER_GROUP: {**classifier_parameters, "scheme": np.array(scheme)}}


class NamesInterestsMethod(LinkingMethod):
    """Links accounts by the names-and-interests paper's method.

    An iteration updates the name weights of all its accounts before it scores any, because a pair uses both accounts'.
    """

    evidence_kinds = ("name", "interests")

    def __init__(self, model: Model, settings: Settings, task: LockstepTask | None = None) -> None:
        super().__init__(model, settings, task)
        parameters = model.parameters.get(_PARAMETER_GROUP, {})
        scheme = cast(AblationScheme, str(parameters.get("scheme", "published")))
        self._coefficients = parameters.get("coefficients", PRIOR_COEFFICIENTS)
        self._calibration = parameters.get("calibration", DEFAULT_CALIBRATION)
        self._assignment = CalibratedAssignment(self.matcher)
        self._store = NameInterestStore(self.registry, scheme)
        self._dirty_accounts: set[int] = set()
        self._high_priority_accounts: set[int] = set()
        # The accounts that remain in the two phases of the current iteration.
        self._weight_queue = EMPTY_INDICES
        self._score_queue = EMPTY_INDICES

    @classmethod
    def fit(cls, shards: Sequence[Shard]) -> ModelParameters:
        """Fit the topic model and the published method's classifier."""
        return fit_model_parameters(shards, fit_topics(shards), "published")

    @staticmethod
    def extract_features(shard: Shard, account_indices: AccountIndices, model: Model) -> dict[str, Ragged]:
        """Return each account's stable interests."""
        return {"panes": extract_stable_interests(shard, account_indices, _load_topic_model(model))}

    def update_features(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Store the accounts' names and interests, and mark those that changed as dirty."""
        self._mark_dirty(self._store.update_accounts(account_indices, features["panes"]), is_high_priority)

    def handle_invalidation(self, invalidation: Invalidation, is_high_priority: bool) -> None:
        """Mark the accounts that became eligible, or that lost a pair, as dirty."""
        self._mark_dirty(invalidation.newly_eligible_accounts, is_high_priority)
        self._mark_dirty(self.matcher.graph.get_accounts(invalidation.affected_vertices), is_high_priority=False)

    @property
    def pending_count(self) -> int:
        """The number of accounts that remain to be scored."""
        return len(self._high_priority_accounts) + len(self._dirty_accounts) + len(self._score_queue)

    @property
    def has_high_priority_work(self) -> bool:
        """Whether any high-priority account remains to be scored."""
        return bool(self._high_priority_accounts)

    def run_step(self, batch_size: int) -> None:
        """Process up to `batch_size` accounts: those of high priority, or else the next of the current iteration."""
        if self._high_priority_accounts:
            count = min(batch_size, len(self._high_priority_accounts))
            batch = np.array([self._high_priority_accounts.pop() for _ in range(count)])
            self._update_name_weights(batch)
            self._score_accounts(batch, is_high_priority=True)
            return
        if not len(self._score_queue):
            self._score_queue = np.array(sorted(self._dirty_accounts), np.int64)
            self._weight_queue = self._score_queue
            self._dirty_accounts.clear()
        if len(self._weight_queue):
            batch, self._weight_queue = np.split(self._weight_queue, [batch_size])
            self._update_name_weights(batch)
        else:
            batch, self._score_queue = np.split(self._score_queue, [batch_size])
            self._score_accounts(batch, is_high_priority=False)

    def score_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> LogOdds:
        """Return the classifier's log-odds of any pairs."""
        log_odds, _ = self._classify_pairs(first_indices, second_indices)
        return log_odds

    def explain_match_weights(self, first_index: int, second_index: int) -> tuple[float, list[Evidence]]:
        """Return the prior log-odds of a pair, and the match weights of its names and of its interests."""
        similarities = self._store.compute_similarities(np.array([first_index]), np.array([second_index]))
        _, match_weights = compute_log_odds(similarities, self._coefficients)
        descriptions = (
            f"“{self._store.get_name(first_index)}” and “{self._store.get_name(second_index)}”",
            "topics, pane by pane",
        )
        evidence = []
        for kind, description, weight, similarity in zip(
            self.evidence_kinds, descriptions, match_weights[0].tolist(), similarities[0].tolist(), strict=True
        ):
            if np.isnan(weight):
                evidence.append(Evidence(kind, None, {}, []))
            else:
                rounded = round(similarity, 2)
                evidence.append(Evidence(kind, round(weight, 2), {"similarity": rounded}, [Item(description, rounded)]))
        return float(self._coefficients[INTERCEPT]), evidence

    def _mark_dirty(self, account_indices: AccountIndices, is_high_priority: bool) -> None:
        accounts = self._high_priority_accounts if is_high_priority else self._dirty_accounts
        accounts.update(account_indices.tolist())

    def _update_name_weights(self, account_indices: AccountIndices) -> None:
        """Update the weights over the candidates on all enabled networks, labelled or not, as training does."""
        disabled_masks = self.matcher.policy.disabled_network_masks[self.registry.network_indices]
        masks = self._store.build_unconstrained_masks() & ~disabled_masks
        for batch in split_batches(account_indices, _QUERY_BATCH_SIZE):
            self._store.update_name_weights(batch, masks)

    def _score_accounts(self, account_indices: AccountIndices, is_high_priority: bool) -> None:
        """Replace the accounts' candidates, and score all their pairs."""
        graph = self.matcher.graph
        for batch in split_batches(account_indices, _QUERY_BATCH_SIZE):
            queries, candidates = self._store.find_candidates(batch, self.matcher.eligible_network_masks)
            scores = self.score_pairs(queries, candidates)
            affected_vertices = self._assignment.replace_candidates(batch, queries, candidates, scores)

            vertices = graph.get_account_vertices(batch)
            pairs = graph.get_pairs_at(vertices)  # This includes the pairs that only the other account proposed.
            first_indices, second_indices = graph.get_accounts(graph.get_endpoints(pairs)).T.copy()
            log_odds, match_weights = self._classify_pairs(first_indices, second_indices)
            graph.match_weights[pairs] = match_weights
            affected_vertices = union_sorted(affected_vertices, vertices)
            self._assignment.set_scores(pairs, log_odds, affected_vertices, self._calibration, is_high_priority)

    def _classify_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> tuple[LogOdds, LogOdds]:
        return compute_log_odds(self._store.compute_similarities(first_indices, second_indices), self._coefficients)


@lru_cache(2)
def _load_topic_model(model: Model) -> TopicModel:
    return TopicModel(model.parameters.get("topics", {}))
