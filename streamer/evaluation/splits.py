"""Splits known pairs into training labels and test pairs, by a ground truth file or by cross-validation."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.arrays import Array
from streamer.errors import UsageError
from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import Pair, create_pair
from streamer.state.attributes import decode_labels
from streamer.state.shard import SEGMENT_COUNT, Shard


class Split(NamedTuple):
    """The labels that a method is given, and the true pairs that it should find."""

    labels: set[Pair]
    test_pairs: list[Pair]
    is_fold: bool  # Whether `test_pairs` is one fold of the labels. Otherwise it is all remaining true pairs.

    def build_balanced_pairs(self) -> tuple[list[Pair], Array]:
        """Return the test pairs followed by false pairs of the same accounts, and a mask of the true ones.

        This is the pair classification protocol of the friends paper.
        """
        pairs_by_networks = defaultdict(list)
        for pair in self.test_pairs:
            pairs_by_networks[pair.first.network, pair.second.network].append(pair)

        false_pairs = []
        for _, true_pairs in sorted(pairs_by_networks.items()):
            if len(true_pairs) > 1:
                shuffled = _shuffle_pairs(true_pairs)
                false_pairs += [Pair(shuffled[index - 1].first, pair.second) for index, pair in enumerate(shuffled)]
        balanced_pairs = self.test_pairs + false_pairs
        return balanced_pairs, np.arange(len(balanced_pairs)) < len(self.test_pairs)


def get_accounts_by_key(shard: Shard) -> dict[int, AccountRef]:
    """Return the accounts of `shard` that are not erased."""
    accounts = {}
    for key, name in zip(shard.key_index.keys.tolist(), shard.get_names(shard.get_all_indices()), strict=True):
        network, _, account_id = name.partition("/")
        if account_id:
            accounts[key] = AccountRef(network, account_id)
    return accounts


def create_truth_split(shard: Shard, true_pairs: list[tuple[AccountRef, AccountRef]]) -> Split:
    """Return a split that is given the labels of `shard` and tested on the `true_pairs` that are not labels."""
    for account, other_account in true_pairs:
        if account.network == other_account.network:
            raise UsageError(f"the true pair {account} and {other_account} is not on two different networks")

    labels = _get_confirmed_labels(shard)
    test_pairs = sorted({create_pair(*pair) for pair in true_pairs} - labels)
    known_accounts = set(get_accounts_by_key(shard).values())
    if not any(known_accounts.issuperset(pair) for pair in test_pairs):
        raise UsageError("there is nothing to score: each true pair is a label already, or has an unknown account")
    return Split(labels, test_pairs, is_fold=False)


def create_folds(shard: Shard, fold_count: int) -> list[Split]:
    """Return the cross-validation splits of the confirmed labels of `shard`."""
    labels = _get_confirmed_labels(shard)
    if len(labels) < fold_count:
        raise UsageError(
            f"with no --truth, {fold_count} folds need {fold_count} confirmed labels or more, not {len(labels)}"
        )
    shuffled = _shuffle_pairs(sorted(labels))
    folds = [shuffled[index::fold_count] for index in range(fold_count)]
    return [Split(labels - set(test_pairs), test_pairs, is_fold=True) for test_pairs in folds]


def create_training_shard(shard: Shard, split: Split) -> Shard:
    """Return the input of the methods for `split`: for a fold, a copy of `shard` without the fold's labels."""
    if not split.is_fold:
        return shard
    keys_by_account = {account: key for key, account in get_accounts_by_key(shard).items()}
    held_out_key_pairs = {frozenset(keys_by_account[account] for account in pair) for pair in split.test_pairs}
    training_shard = Shard()
    for segment in map(shard.build_segment, range(SEGMENT_COUNT)):
        attributes = [
            attribute
            for attribute in segment.attribute_updates
            if frozenset((attribute.key, attribute.referenced_key)) not in held_out_key_pairs
        ]
        training_shard.apply_updates(replace(segment, attribute_updates=attributes))
    return training_shard


def _get_confirmed_labels(shard: Shard) -> set[Pair]:
    accounts = get_accounts_by_key(shard)
    labels = set()
    for account_index in shard.get_labelled_indices().tolist():
        for other_key, label in decode_labels(shard.attributes[account_index]).items():
            if label.is_same:
                account = accounts[int(shard.key_index.keys[account_index])]
                labels.add(create_pair(account, accounts[other_key]))
    return {pair for pair in labels if pair.first.network != pair.second.network}


def _shuffle_pairs(pairs: list[Pair]) -> list[Pair]:
    """Return `pairs` in a pseudorandom order that is the same in every run."""
    return [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]
