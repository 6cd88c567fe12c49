"""Extracts the account features that the collective linker's comparators need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from streamer.arrays import Ragged
from streamer.arrays.types import AccountIndices
from streamer.comparison.attributes.extraction import extract_attribute_columns
from streamer.comparison.declared_links.comparator import DeclaredLinkComparator
from streamer.comparison.graph.adjacency import extract_outgoing_edges
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.stylometry import StylometryModel
from streamer.comparison.text_ngrams.model import TextNgramModel
from streamer.scoring.model import Model
from streamer.scoring.resource_limits import ResourceLimits
from streamer.state.attributes import EMPTY_ATTRIBUTES, ProfileAttributes, decode_profile
from streamer.state.dirty_set import EDGES, NEW_ENTRIES, Changes
from streamer.state.shard import Shard


@dataclass
class AccountBatch:
    """The accounts of a shard whose features are extracted, and the model whose statistics weight them."""

    shard: Shard
    account_indices: AccountIndices
    model: Model

    @cached_property
    def encoded_accounts(self) -> list[bytes]:
        """Each account's stored fields, for `decode_attributes`."""
        return [self.shard.attributes[index] for index in self.account_indices.tolist()]

    @cached_property
    def profiles(self) -> list[ProfileAttributes]:
        """Each account's profile, with its groups."""
        return read_profiles(self.shard, self.account_indices)


def extract_name_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the columns that `NameComparator` reads."""
    frequencies = _load_document_frequencies(batch.model)[NameComparator.name]
    return NameComparator.extract_features(batch.profiles, frequencies)


def extract_profile_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the columns that `ProfileComparator` reads."""
    frequencies = _load_document_frequencies(batch.model)[ProfileComparator.name]
    return ProfileComparator.extract_features(batch.profiles, frequencies)


def extract_interest_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the columns that `InterestComparator` reads."""
    return InterestComparator.extract_features(
        batch.shard,
        batch.account_indices,
        _load_document_frequencies(batch.model)[InterestComparator.name],
        _load_stylometry_model(batch.model),
        _load_ngram_model(batch.model),
        _load_max_terms(batch.model),
    )


def extract_graph_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the accounts' edges, and their evidence levels, which a follow can change."""
    levels = batch.shard.get_evidence_levels(batch.account_indices)
    return {
        "ties": extract_outgoing_edges(batch.shard, batch.account_indices),
        "evidence_level": Ragged.from_sizes(np.ones(len(levels), np.int64), levels),
    }


def extract_link_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the columns that `DeclaredLinkComparator` reads."""
    return DeclaredLinkComparator.extract_features(batch.shard.get_names(batch.account_indices), batch.profiles)


def extract_attribute_features(batch: AccountBatch) -> dict[str, Ragged]:
    """Return the columns that `AttributeComparator` reads."""
    return extract_attribute_columns(batch.encoded_accounts)


def extract_partial_features(
    shard: Shard, account_indices: AccountIndices, changes: Changes, model: Model
) -> Iterator[tuple[str, AccountIndices, dict[str, Ragged]]]:
    """Yield each kind of evidence that `changes` affect, with the affected accounts and their feature columns."""
    has_new_entries = changes["flags"] & NEW_ENTRIES > 0
    if has_new_entries.any():
        author_indices = account_indices[has_new_entries]
        features = InterestComparator.extract_new_entry_features(
            shard,
            author_indices,
            changes["min_entry_time"][has_new_entries],
            _load_document_frequencies(model)[InterestComparator.name],
            _load_ngram_model(model),
            _load_max_terms(model),
        )
        yield InterestComparator.name, author_indices, features
    source_indices = account_indices[changes["flags"] & EDGES > 0]
    if len(source_indices):
        yield GraphComparator.name, source_indices, extract_graph_features(AccountBatch(shard, source_indices, model))


def read_profiles(shard: Shard, account_indices: AccountIndices) -> list[ProfileAttributes]:
    """Return each account's profile, with its groups."""
    attributes = shard.attributes
    return [
        {} if attributes[index] is EMPTY_ATTRIBUTES else decode_profile(attributes[index], include_groups=True)
        for index in account_indices.tolist()
    ]


@lru_cache(2)
def _load_max_terms(model: Model) -> list[int]:
    return ResourceLimits.from_model(model).max_terms


@lru_cache(2)
def _load_document_frequencies(model: Model) -> dict[str, DocumentFrequencies]:
    kinds = (NameComparator.name, ProfileComparator.name, InterestComparator.name)
    return {kind: DocumentFrequencies(model.parameters.get(kind, {})) for kind in kinds}


@lru_cache(2)
def _load_stylometry_model(model: Model) -> StylometryModel:
    return StylometryModel(model.parameters.get("style", {}))


@lru_cache(2)
def _load_ngram_model(model: Model) -> TextNgramModel:
    return TextNgramModel(model.parameters)
