"""The base class of the linking methods."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, NamedTuple

from streamer.arrays import EMPTY_INDICES, Ragged, union_sorted
from streamer.arrays.types import AccountIndices, Mask, Probabilities
from streamer.assignment.constraints import AccountIndexPair
from streamer.assignment.matcher import DEFAULT_MAX_DEGREE, Invalidation, Matcher
from streamer.explanation import Evidence
from streamer.partition.lockstep import LockstepTask, collective
from streamer.scoring.model import Model, ModelParameters
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.shard import Shard


class PreviousMatches(NamedTuple):
    """The matches of an earlier instance of a method with the same model, as parallel arrays with each pair once."""

    first_indices: AccountIndices
    second_indices: AccountIndices
    probabilities: Probabilities
    is_constraint: Mask


class LinkingMethod:
    """Maintains the account registry and applies the constraints.

    A method that infers matches overrides the other members, and gives `matcher` its candidates and probabilities.
    """

    evidence_kinds: tuple[str, ...] = ()
    """The names of the kinds of evidence in a match."""
    accepts_partial_features: ClassVar[bool] = False
    """Whether it implements `update_partial_features`. Otherwise every change extracts an account whole."""
    payload_columns: ClassVar[tuple[str, ...]] = ()
    """The feature columns that only an account's owner needs. A method that has none must run as a single task."""

    def __init__(
        self, model: Model, settings: Settings, task: LockstepTask | None = None, max_degree: int = DEFAULT_MAX_DEGREE
    ) -> None:
        self.task = task or LockstepTask()
        self.task.register_instance(self)
        self.model = model
        self.registry = AccountRegistry()
        self.matcher = Matcher(self.registry, settings.threshold, self.evidence_kinds, max_degree, self.task)
        self.matcher.policy.apply_settings(settings)
        # It gets the name of a kind of evidence, and the accounts for which an update has changed that evidence.
        self.change_listener: Callable[[str, AccountIndices], None] | None = None
        # The low-priority rounds so far. A change has been scored once when `pending_count` is 0, or when
        # `finished_round_count` exceeds the value that `started_round_count` had after the change was applied.
        self.started_round_count = 0
        self.finished_round_count = 0

    @staticmethod
    def extract_features(shard: Shard, account_indices: AccountIndices, model: Model) -> dict[str, Ragged]:
        """Return the columns that the method needs for these accounts, for `AccountFeatures.features`."""
        return {}

    def apply_features(self, batch: AccountFeatures, is_high_priority: bool = False) -> AccountIndices:
        """Apply a batch of account features, with its labels and declared links. Returns the accounts' indices."""
        constraints = self.matcher.constraints
        account_indices = self.registry.register_keys(batch.keys)
        changed_indices = self.registry.update_accounts(account_indices, batch)
        changed_labels = constraints.read_labels(changed_indices)
        self.update_features(account_indices, batch.features, is_high_priority)
        linking_indices = union_sorted(changed_indices, self.find_accounts_with_stale_links())
        changed_links = constraints.replace_declared_links(linking_indices, self.find_mutual_links(linking_indices))
        self.apply_constraints(changed_indices, changed_labels | changed_links, is_high_priority)
        return account_indices

    def apply_partial_features(self, batch: AccountFeatures, is_high_priority: bool = False) -> None:
        """Apply the partial updates of a batch, except to accounts that were omitted because of a limit."""
        for kind_name, keys in batch.partial_keys.items():
            features = batch.partial_features[kind_name]
            account_indices = self.registry.find_account_indices(keys)
            is_known = account_indices >= 0
            if not is_known.all():
                features = {name: column.take(is_known) for name, column in features.items()}
            if is_known.any():
                self.update_partial_features(kind_name, account_indices[is_known], features, is_high_priority)

    def update_parameters(self, parameters: ModelParameters) -> None:
        """Replace groups of model parameters. Account features must not depend on those groups."""
        self.model = self.model.with_parameters(parameters)

    def hold_out_labels(self, labels: set[AccountIndexPair], excluded_labels: set[AccountIndexPair]) -> None:
        """Treat `labels` as not given, and all others as given. The pairs in `excluded_labels` are never candidates."""
        self._hold_out_labels([*labels], [*excluded_labels])

    def load_accounts(self, account_indices: AccountIndices) -> AbstractContextManager[None]:
        """Return a context in which the resolver has all that any task holds of these accounts."""
        return nullcontext()

    def suppress_pairs(self, pairs: set[AccountIndexPair], is_high_priority: bool) -> None:
        """Replace the cross-network pairs that are no candidates because a duplicate's pair is one."""
        if changed_pairs := pairs ^ self.matcher.constraints.suppressed_pairs:
            self._toggle_suppressed_pairs([*changed_pairs], is_high_priority)

    def apply_constraints(
        self, account_indices: AccountIndices, account_pairs: set[AccountIndexPair], is_high_priority: bool
    ) -> None:
        """Apply the current constraints on `account_pairs`, and the current visibility of `account_indices`."""
        if len(account_indices) or account_pairs:
            invalidation = self.matcher.apply_constraints(account_indices, account_pairs, is_high_priority)
            self.handle_invalidation(invalidation, is_high_priority)

    def update_features(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Store these accounts' features, and record which accounts to score. An erased account's rows are empty."""

    def update_partial_features(
        self, kind_name: str, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Do what `update_features` does, with the features of only one kind of evidence."""
        raise NotImplementedError

    def find_accounts_with_stale_links(self) -> AccountIndices:
        """Return the other accounts whose mutual links the latest `update_features` may have changed."""
        return EMPTY_INDICES

    def find_mutual_links(self, account_indices: AccountIndices) -> list[AccountIndexPair]:
        """Return these accounts' links that both accounts declare."""
        return []

    def handle_invalidation(self, invalidation: Invalidation, is_high_priority: bool) -> None:
        """Record which accounts to score after a change of constraints or of visibility."""

    def resume_from_matches(self, matches: PreviousMatches) -> None:
        """Start an iterative method from `matches`. Call it once every account is applied, before the first round."""

    def run_step(self, batch_size: int) -> None:
        """Do about as much work as scoring `batch_size` accounts, high-priority accounts first."""

    @property
    def pending_count(self) -> int:
        """The approximate number of accounts to score. It is 0 only when no work remains."""
        return 0

    @property
    def has_high_priority_work(self) -> bool:
        """Whether any high-priority account is still to be scored."""
        return False

    def explain_match_weights(self, first_index: int, second_index: int) -> tuple[float, list[Evidence]]:
        """Return the prior log-odds and the evidence for any two accounts on different networks."""
        return 0, []

    def get_top_words(self, account_index: int) -> list[str]:
        """Return the words that characterise the account's posts."""
        return []

    def get_neighbours(self, account_index: int) -> AccountIndices:
        """Return the account's neighbours in the social graph."""
        return EMPTY_INDICES

    @collective
    def _hold_out_labels(self, label_rows: list[AccountIndexPair], excluded_rows: list[AccountIndexPair]) -> None:
        constraints = self.matcher.constraints
        labels = {(first_index, second_index) for first_index, second_index in label_rows}
        excluded_labels = {(first_index, second_index) for first_index, second_index in excluded_rows}
        changed_pairs = (labels ^ constraints.held_out_labels) | (excluded_labels ^ constraints.excluded_labels)
        constraints.held_out_labels = labels
        constraints.excluded_labels = excluded_labels
        self.apply_constraints(EMPTY_INDICES, changed_pairs, is_high_priority=False)

    @collective
    def _toggle_suppressed_pairs(self, rows: list[AccountIndexPair], is_high_priority: bool) -> None:
        changed_pairs = {(first_index, second_index) for first_index, second_index in rows}
        self.matcher.constraints.suppressed_pairs ^= changed_pairs
        self.apply_constraints(EMPTY_INDICES, changed_pairs, is_high_priority)
