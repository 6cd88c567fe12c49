"""The linking method `declared`."""

from streamer.arrays import Ragged
from streamer.arrays.types import AccountIndices
from streamer.assignment.constraints import AccountIndexPair
from streamer.comparison.declared_links.comparator import DeclaredLinkComparator
from streamer.explanation import Evidence
from streamer.partition.lockstep import LockstepTask
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.attributes import decode_profile
from streamer.state.shard import Shard


class DeclaredLinker(LinkingMethod):
    """Matches accounts only by confirmed labels and by links that both accounts declare. It infers nothing."""

    def __init__(self, model: Model, settings: Settings, task: LockstepTask | None = None) -> None:
        super().__init__(model, settings, task, max_degree=1)
        self._comparator = DeclaredLinkComparator(self.registry)

    @staticmethod
    def extract_features(shard: Shard, account_indices: AccountIndices, model: Model) -> dict[str, Ragged]:
        """Return each account's own addresses and those that it declares."""
        profiles = [decode_profile(shard.attributes[index]) for index in account_indices.tolist()]
        return DeclaredLinkComparator.extract_features(shard.get_names(account_indices), profiles)

    def update_features(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Index these accounts' addresses."""
        self._comparator.update_accounts(account_indices, features)

    def find_accounts_with_stale_links(self) -> AccountIndices:
        """Return the accounts with a mutual mention whose same-name accounts were in the latest update."""
        return self._comparator.find_affected_accounts()

    def find_mutual_links(self, account_indices: AccountIndices) -> list[AccountIndexPair]:
        """Return these accounts' links that both accounts declare."""
        return self._comparator.find_mutual_links(account_indices)

    def explain_match_weights(self, first_index: int, second_index: int) -> tuple[float, list[Evidence]]:
        """Return a prior of 0, and the links between the two accounts with no weight."""
        items = self._comparator.list_shared_items(first_index, second_index)
        return 0, [Evidence(DeclaredLinkComparator.name, None, {}, items)]
