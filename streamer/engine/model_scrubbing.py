"""Removal from trained models of the terms, label words and network names that no stored account uses."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, KeyIndex, split_batches
from streamer.arrays.types import AccountIndices, Mask, TermHashes
from streamer.comparison.attributes.comparator import AttributeComparator
from streamer.comparison.attributes.extraction import extract_attribute_columns
from streamer.comparison.attributes.store import list_field_hashes
from streamer.comparison.index import document_frequencies
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.text_ngrams.entity_counts import count_entity_ngrams
from streamer.comparison.text_ngrams.model import ENTITY_GROUP
from streamer.comparison.translation.comparator import TranslationComparator
from streamer.comparison.translation.terms import extract_translation_terms
from streamer.duplicates.parameters import ATTRIBUTES_GROUP_NAME
from streamer.scoring.feature_extraction import read_profiles
from streamer.scoring.model import Model
from streamer.similarity.projection import hash_networks
from streamer.similarity.term_counts import count_behaviour_terms
from streamer.state.shard import ACCOUNT_BATCH_SIZE, Shard
from streamer.text.content_words import extract_content_terms
from streamer.text.term_dictionary import KIND_BITS
from streamer.topics import lda

TermExtractor = Callable[[Shard, AccountIndices], TermHashes]
"""A function from a shard and accounts in it to the terms that those accounts use."""
ParameterGroup = dict[str, Array]
"""The arrays of one entry of `Model.parameters`, by name."""


def _extract_name_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return NameComparator.count_terms(read_profiles(shard, account_indices)).terms.data


def _extract_translation_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return extract_translation_terms(read_profiles(shard, account_indices)).data


def _extract_profile_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return ProfileComparator.count_terms(read_profiles(shard, account_indices)).terms.data


def _extract_interest_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return InterestComparator.count_terms(shard, account_indices).terms.data


def _extract_entity_ngrams(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return count_entity_ngrams(shard, account_indices).terms.data


def _extract_similarity_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return count_behaviour_terms(shard, account_indices, shard.get_account_networks(account_indices))[0].data


def _extract_topic_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return extract_content_terms(shard.get_windows(account_indices).tokens).data


def _extract_attribute_terms(shard: Shard, account_indices: AccountIndices) -> TermHashes:
    return list_field_hashes(extract_attribute_columns([shard.attributes[index] for index in account_indices.tolist()]))


_TERM_EXTRACTORS: dict[str, TermExtractor] = {
    AttributeComparator.name: _extract_attribute_terms,
    ATTRIBUTES_GROUP_NAME: _extract_attribute_terms,
    NameComparator.name: _extract_name_terms,
    TranslationComparator.name: _extract_translation_terms,
    ProfileComparator.name: _extract_profile_terms,
    InterestComparator.name: _extract_interest_terms,
    "style": _extract_interest_terms,
    ENTITY_GROUP: _extract_entity_ngrams,
    "similarity": _extract_similarity_terms,
    "topics": _extract_topic_terms,
}
"""The parameter groups that hold terms, by name."""


def scrub_models(models: Sequence[Model], shards: Iterable[Shard]) -> list[Model]:
    """Return each model without the terms, label words and network names that no account in `shards` uses.

    A scrubbed model has the same id, and gives the same features and scores for those accounts. A model with nothing
    to remove is returned itself. `shards` is iterated once, so it can load one shard at a time.
    """
    usage = _TermUsage(models)
    for shard in shards:
        usage.add_shard(shard)
    return [_scrub_model(model, usage) for model in models]


class _TermUsage:
    """Which of some models' terms, label words and network names are in use."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.networks: set[str] = set()
        self._terms: dict[TermExtractor, KeyIndex] = {}
        for model in models:
            for name, extractor in _TERM_EXTRACTORS.items():
                if group := model.parameters.get(name):
                    self._terms.setdefault(extractor, KeyIndex()).add(_get_terms(group))
        self._is_term_used = {extractor: np.zeros(len(terms), bool) for extractor, terms in self._terms.items()}
        self._writer_counts = Counter[str]()

    def add_shard(self, shard: Shard) -> None:
        """Mark what the accounts in `shard` use."""
        for account_indices in split_batches(shard.get_all_indices(), ACCOUNT_BATCH_SIZE):
            self.networks.update(filter(None, shard.get_account_networks(account_indices)))
            for extractor, terms in self._terms.items():
                indices = terms.get(extractor(shard, account_indices))
                self._is_term_used[extractor][indices[indices >= 0]] = True
            if _extract_topic_terms in self._terms:
                self._count_writers(shard, account_indices)

    def is_used(self, group_name: str, terms: TermHashes) -> Mask:
        """Return a mask over `terms`, which must be those of a model's parameter group named `group_name`."""
        extractor = _TERM_EXTRACTORS[group_name]
        return self._is_term_used[extractor][self._terms[extractor].get(terms)]

    def get_label_words(self) -> set[str]:
        """Return the words that enough accounts write to be in a topic label."""
        return {word for word, count in self._writer_counts.items() if count >= lda.MIN_ACCOUNTS_PER_LABEL_WORD}

    def _count_writers(self, shard: Shard, account_indices: AccountIndices) -> None:
        terms = self._terms[_extract_topic_terms]
        counts = lda.count_lower_case_writers(terms, shard.get_windows(account_indices).tokens)
        words = shard.term_dictionary.decode_tokens(terms.keys[counts > 0] << KIND_BITS)
        for word, count in zip(words, counts[counts > 0].tolist(), strict=True):
            if word:
                self._writer_counts[word] += count


def _get_terms(group: ParameterGroup) -> Array:
    return document_frequencies.decode_terms(group) if "gaps" in group else group.get("terms", EMPTY_INDICES)


def _scrub_model(model: Model, usage: _TermUsage) -> Model:
    scrubbed_groups = {}
    for name, group in model.parameters.items():
        changes = _scrub_group(name, group, usage)
        if any(not np.array_equal(array, group[field]) for field, array in changes.items()):
            scrubbed_groups[name] = group | changes
    if not scrubbed_groups:
        return model
    return replace(model, parameters=model.parameters | scrubbed_groups, original_id=model.id)


def _scrub_group(name: str, group: ParameterGroup, usage: _TermUsage) -> ParameterGroup:
    """Return the scrubbed versions of the arrays of `group` that hold terms, words or network names."""
    changes: ParameterGroup = {}
    if "gaps" in group:
        changes |= document_frequencies.select_terms(group, usage.is_used(name, _get_terms(group)))
    if "terms" in group:
        changes["terms"] = _replace_unused_hashes(group["terms"], usage.is_used(name, group["terms"]))
    if "labels" in group:
        changes["labels"] = lda.filter_labels(group["labels"], usage.get_label_words())
    if "networks" in group:
        changes["networks"] = _replace_unused_networks(group["networks"], usage.networks)
    return changes


def _replace_unused_hashes(hashes: Array, is_used: Mask) -> Array:
    """Return `hashes` with distinct negative numbers, which no hash equals, where `is_used` is false.

    The entries are not deleted: their indices address rows of weights, and features depend on the number of rows.
    """
    return np.where(is_used, hashes.astype(np.int64), -1 - np.arange(len(hashes)))


def _replace_unused_networks(networks: Array, used_names: set[str]) -> Array:
    """Return `networks` without the unused ones. It holds either names, which become empty, or their hashes."""
    if networks.dtype.kind == "U":
        return np.array([name if name in used_names else "" for name in networks.tolist()], str)
    return _replace_unused_hashes(networks, np.isin(networks, hash_networks(list(used_names))))
