"""Adapts a `ComparatorPlugin` to the `Comparator` protocol."""

import logging
import math
import traceback
from collections.abc import Callable
from importlib.metadata import EntryPoint
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh32_intdigest

from streamer.arrays import Ragged, RaggedBuffer
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks
from streamer.comparison.comparator import WEIGHT_UNIT, ChangedAccounts, Comparator
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import WEIGHT_CODE_MASK
from streamer.errors import UsageError
from streamer.explanation import Item
from streamer.plugins import MAX_BLOCKING_KEYS, MAX_FEATURE_BYTES, MAX_WEIGHT, Account, ComparatorPlugin
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import EMPTY_ATTRIBUTES, decode_attributes, decode_profile
from streamer.state.custom_attributes import select_custom_attributes

_MAX_DOCUMENT_FREQUENCY = 64

log = logging.getLogger(__name__)


class LoadedPlugin:
    """A plugin whose errors count as missing evidence, so that one account cannot stop a worker."""

    def __init__(self, entry_point: EntryPoint) -> None:
        """Raises UsageError unless `entry_point` is a subclass of `ComparatorPlugin` that can be instantiated."""
        self.name = entry_point.name
        self.features_column = f"{self.name}/features"
        self.keys_column = f"{self.name}/keys"
        self.first_error = ""
        subject = f"the comparator `{self.name}` ({entry_point.value})"
        try:
            self.plugin = entry_point.load()()
        except Exception as error:
            raise UsageError(f"{subject} cannot be loaded: {type(error).__name__}: {error}") from error
        if not isinstance(self.plugin, ComparatorPlugin):
            raise UsageError(f"{subject} is not a subclass of streamer.plugins.ComparatorPlugin")

    def extract_columns(self, names: list[str], encoded_accounts: list[bytes]) -> dict[str, Ragged]:
        """Return the features and the blocking keys of accounts, given each "network/account" and its stored fields."""
        rows = []
        for name, encoded_account in zip(names, encoded_accounts, strict=True):
            row = self.call_safely(self._extract_account, name, encoded_account)
            rows.append(row or (b"", []))
        keys = np.array([key for _, row_keys in rows for key in row_keys], np.uint32)
        return {
            self.features_column: Ragged.from_bytes([features for features, _ in rows]),
            self.keys_column: Ragged.from_sizes(np.array([len(row_keys) for _, row_keys in rows]), keys),
        }

    def call_safely[Result](self, function: Callable[..., Result], *arguments: Any) -> Result | None:
        """Return `function(*arguments)`, or None if it raises. The log omits the message, which may hold a value."""
        try:
            return function(*arguments)
        except Exception as error:
            if not self.first_error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                self.first_error = f"{type(error).__name__} in {frame.name}, {frame.filename} line {frame.lineno}"
                log.error("The comparator `%s` raised %s. Such evidence counts as missing", self.name, self.first_error)
            return None

    def _extract_account(self, name: str, encoded_account: bytes) -> tuple[bytes, list[int]] | None:
        if encoded_account == EMPTY_ATTRIBUTES:
            return None
        profile = decode_profile(encoded_account, include_groups=True)
        if not (profile.get("active", True) and profile.get("discoverable", True)):
            return None
        attributes = select_custom_attributes(decode_attributes(encoded_account))
        features = self.plugin.extract_features(Account(name.partition("/")[0], profile, attributes))
        if features is None:
            return None
        encoded_features = msgspec.msgpack.encode(features, order="deterministic")
        _check_max_feature_bytes(encoded_features)
        keys = islice(self.plugin.list_blocking_keys(features), MAX_BLOCKING_KEYS)
        return encoded_features, sorted({xxh32_intdigest(key.encode()) | WEIGHT_CODE_MASK for key in keys})


class PluginComparator(Comparator):
    """Stores and indexes a plugin's features. See `Comparator` for the methods' contracts."""

    feature_names = ("quarter weight",)
    relative_feature_count = 0
    overlap_feature_count = 0
    has_mlp = False

    def __init__(self, registry: AccountRegistry, loaded_plugin: LoadedPlugin) -> None:
        self.name = loaded_plugin.name
        self.can_corroborate = loaded_plugin.plugin.can_corroborate
        self.loaded_plugin = loaded_plugin
        self._registry = registry
        self._features = RaggedBuffer(np.uint8)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store the features that changed, and index their blocking keys."""
        self._features.ensure_row_count(len(self._registry))
        is_changed = self._features.update_rows(account_indices, features[self.loaded_plugin.features_column])
        keys = features[self.loaded_plugin.keys_column].take(is_changed)
        self._index.update_accounts(account_indices[is_changed], keys, MAX_BLOCKING_KEYS)
        return ChangedAccounts(account_indices[is_changed])

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether the plugin gave features for each account."""
        return self._features.size[account_indices] > 0

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates that share the most blocking keys."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return each pair's match weight in units of WEIGHT_UNIT."""
        pairs = zip(first_indices.tolist(), second_indices.tolist(), strict=True)
        weights = [self.loaded_plugin.call_safely(self._compute_finite_weight, *pair) for pair in pairs]
        return np.array(weights, np.float32).reshape(-1, 1) / WEIGHT_UNIT

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return the match weights that the comparison vectors hold."""
        return WEIGHT_UNIT * vectors[:, 0]

    def detect_corroboration(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return true for each pair, as any positive weight corroborates."""
        return np.ones(len(first_indices), bool)

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the plugin's lines, in its order."""

        def list_items() -> list[Item]:
            pair = (self._decode_features(first_index), self._decode_features(second_index))
            return [Item(str(text), 1) for text in self.loaded_plugin.plugin.list_shared_items(*pair)]

        return self.loaded_plugin.call_safely(list_items) or []

    def _decode_features(self, account_index: int) -> Any:
        return msgspec.msgpack.decode(self._features.view.get_row(account_index).data)

    def _compute_finite_weight(self, first_index: int, second_index: int) -> float | None:
        pair = (self._decode_features(first_index), self._decode_features(second_index))
        weight = self.loaded_plugin.plugin.compute_weight(*pair)
        if weight is None:
            return None
        if not math.isfinite(weight):
            raise ArithmeticError(f"the weight is {weight}")
        return min(max(weight, -MAX_WEIGHT), MAX_WEIGHT)


def _check_max_feature_bytes(encoded_features: bytes) -> None:
    if len(encoded_features) > MAX_FEATURE_BYTES:
        raise OverflowError(f"the features have {len(encoded_features):,} bytes")
