"""The scoring, assignment and similarity stages of one model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np
from msgspec.structs import astuple

from streamer.duplicates.stage import DuplicateStage
from streamer.engine.duplicate_explanation import revise_explanation
from streamer.engine.explain import describe_account, explain_pair
from streamer.engine.feature_routing import SIMILARITY_COLUMN, OwnColumns, join_features, split_features
from streamer.engine.labels import list_labels, measure_precision
from streamer.engine.methods import fit_scoring_parameters, get_method_class
from streamer.engine.output_collector import OutputCollector, OutputPosition
from streamer.engine.review import select_review_pairs
from streamer.explanation import Description, Explanation, LabelPage, LabelQuery, Question
from streamer.outputs import Output
from streamer.partition.lockstep import LockstepTask, collective
from streamer.precision import Precision
from streamer.scoring.model import Model, ModelParameters
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures

_MIN_CONCURRENT_BATCH_SIZE = 1000


class Linker:
    """Turns account features into output rows. All of its state is derived from those features.

    With `similar`, it also maintains the `similar` table. With several tasks, each has a Linker, and only the
    resolver's is called: the other tasks run `serve_commands`.
    """

    def __init__(
        self, settings: Settings, model: Model, similar: bool = True, task: LockstepTask | None = None
    ) -> None:
        self.task = task or LockstepTask()
        self.task.register_instance(self)
        self.model = model
        self.has_similarity = similar
        self._feature_model_id = model.id  # Its features stay valid after `complete_model`.
        self.method = get_method_class(model.method)(model, settings, self.task)
        self.registry = self.method.registry
        self._outputs = OutputCollector(self.method.matcher, model.id, similar)
        has_duplicates = settings.duplicates and self.task.is_resolver
        self._duplicates = DuplicateStage(self.method, settings) if has_duplicates else None

    def apply_features(self, batch: AccountFeatures, is_high_priority: bool = True) -> None:
        """Replace the features of the accounts in `batch`. High-priority accounts are scored and emitted first."""
        if batch.model_id not in (self.model.id, self._feature_model_id):
            raise ValueError(f"the features are for model {batch.model_id}, but the linker has model {self.model.id}")
        self._outputs.record_update(has_vectors=bool(batch.names))
        if self.task.is_alone:
            self._apply_own_features(batch, is_high_priority)
        else:
            shared_batch, own_columns = split_features(batch, self.method.payload_columns, self.task)
            self._distribute_features(astuple(shared_batch), is_high_priority, own_columns=own_columns)
        if self._duplicates:
            self._duplicates.apply_features(batch, is_high_priority)

    def fit_parameters(self, live_model: Model) -> ModelParameters:
        """Return the parameters learned by linking the accounts, which keep their candidates and scores.

        The MLPs of `live_model` are kept if they do better on held-out labels. The similarity search runs meanwhile.
        """
        with ThreadPoolExecutor(1) as executor:
            search = executor.submit(self._finish_similarity_search)
            parameters = fit_scoring_parameters(self.method, live_model)
            if self._duplicates:
                parameters = parameters | self._duplicates.fit_parameters()
            search.result()
        return parameters

    @collective
    def complete_model(self, parameters: ModelParameters) -> None:
        """Add `parameters` to the model: the result of `fit_parameters`, and any that scoring does not use.

        Call it before any output is popped.
        """
        self.model = self.model.with_parameters(parameters)
        self._outputs.restart_outputs(self.model.id)

    def run_step(self, batch_size: int = 2000) -> None:
        """Do about as much work as scoring `batch_size` accounts.

        The similarity search shares no mutable state with scoring, so in a large step it runs concurrently.
        """
        with self._duplicates.run_step(batch_size) if self._duplicates else nullcontext():
            self._run_scoring_step(batch_size)

    def _run_scoring_step(self, batch_size: int) -> None:
        outputs = self._outputs
        outputs.record_update()
        search_count = batch_size // 8 + 1
        if outputs.is_similarity_converged or self.has_high_priority_work:
            self.method.run_step(batch_size)
        elif not self.pending_count:
            outputs.search_similar(batch_size, True)
        elif batch_size < _MIN_CONCURRENT_BATCH_SIZE or not outputs.similarity:
            outputs.search_similar(search_count, False)
            self.method.run_step(batch_size)
        else:
            with ThreadPoolExecutor(1) as executor:
                search = executor.submit(outputs.similarity.search_neighbours, search_count)
                self.method.run_step(batch_size)
                search.result()

    @property
    def pending_count(self) -> int:
        """The approximate number of accounts to score."""
        return self.method.pending_count + (self._duplicates.pending_count if self._duplicates else 0)

    @property
    def has_high_priority_work(self) -> bool:
        """Whether any high-priority account is still to be scored."""
        return self.method.has_high_priority_work or bool(self._duplicates and self._duplicates.has_high_priority_work)

    @property
    def is_converged(self) -> bool:
        """Whether neither scoring nor similarity has work left."""
        return not self.pending_count and self._outputs.is_similarity_converged

    def pop_outputs(
        self, limit: int | None = None, high_priority_only: bool = False, defer_minor: bool = False
    ) -> list[Output]:
        """Return about `limit` of the rows that changed and were not yet returned. It is empty only if none remain.

        With `defer_minor`, a minor change waits for `schedule_minor_changes`, or for a call without that option.
        """
        outputs = self._outputs.pop_outputs(limit, high_priority_only, defer_minor)
        return outputs + self._duplicates.pop_outputs(limit, high_priority_only) if self._duplicates else outputs

    @property
    def minor_change_count(self) -> int:
        """The number of vertices whose rows may have a deferred minor change."""
        return self._outputs.minor_change_count

    def schedule_minor_changes(self, count: int) -> None:
        """Have `pop_outputs` return the minor changes of the `count` vertices that have waited longest."""
        self._outputs.schedule_minor_changes(count)

    @property
    def output_position(self) -> OutputPosition:
        """The position that follows every change so far, for `has_output_up_to`."""
        return self._outputs.position

    def has_output_up_to(self, position: OutputPosition) -> bool:
        """Return whether `pop_outputs` has returned or deferred every change before `position`."""
        return self._outputs.has_output_up_to(position)

    def get_threshold(self, network: str, other_network: str) -> float:
        """Return the minimum probability of a match between two networks, named as in an output row."""
        return self.method.matcher.policy.get_threshold(network, other_network)

    def get_rejected_pairs(self) -> set[tuple[str, str]]:
        """Return the names of the pairs that a label rejects. The caller must not modify the set."""
        return self.method.matcher.constraints.cannot_link_names

    def explain(self, key: int, other: int) -> Explanation | None:
        """Return why the accounts with these two keys match or do not, or None if either is unknown or inactive."""
        first_index = self._find_active_account(key)
        second_index = self._find_active_account(other)
        if first_index is None or second_index is None:
            return None
        with self.method.load_accounts(np.array([first_index, second_index])):
            explanation = explain_pair(self.method, first_index, second_index)
        if self._duplicates:
            return revise_explanation(self._duplicates.finder, explanation, first_index, second_index)
        return explanation

    def describe(self, key: int) -> Description | None:
        """Return an account's profile, words, neighbours and candidates, or None if it is unknown or inactive."""
        index = self._find_active_account(key)
        if index is None:
            return None
        with self.method.load_accounts(np.array([index])):
            description = describe_account(self.method, index)
        description.duplicates = self._duplicates.build_group_row(index) if self._duplicates else None
        return description

    def review(self, count: int) -> list[Question]:
        """Return up to `count` pairs of which the model is most uncertain. Every fifth is a random match instead."""
        return select_review_pairs(self.method.matcher, count)

    def list_labels(self, query: LabelQuery) -> LabelPage:
        """Return a page of the labels that `query` selects, newest first."""
        return list_labels(self.method.matcher, query)

    def measure_precision(self) -> Precision | None:
        """Return the precision by the labels of the random matches from `review`, or None if there is none."""
        return measure_precision(self.method.matcher)

    @collective
    def _distribute_features(
        self, shared_fields: tuple[Any, ...], is_high_priority: bool, *, own_columns: Sequence[OwnColumns] = ()
    ) -> None:
        """Apply the results of `split_features` on every task."""
        batch = join_features(AccountFeatures(*shared_fields), self.task.scatter(own_columns))
        self._apply_own_features(batch, is_high_priority)

    def _apply_own_features(self, batch: AccountFeatures, is_high_priority: bool) -> None:
        outputs = self._outputs
        if "" in batch.names:  # An erased account has no name.
            erased_indices = self.registry.key_index.get(batch.keys[np.array(batch.names, object) == ""])
            outputs.emitter.remove_accounts(erased_indices[erased_indices >= 0])
        if batch.names:
            account_indices = self.method.apply_features(batch, is_high_priority)
            outputs.emitter.delist_hidden_accounts(account_indices)
            if outputs.similarity:
                outputs.similarity.apply_vectors(account_indices, batch.features[SIMILARITY_COLUMN])
        self.method.apply_partial_features(batch, is_high_priority)

    def _finish_similarity_search(self) -> None:
        similarity = self._outputs.similarity
        while similarity and not similarity.is_converged:
            similarity.search_neighbours()

    def _find_active_account(self, key: int) -> int | None:
        index = self.registry.find_account_index(key)
        return index if index is not None and self.registry.is_active[index] else None
