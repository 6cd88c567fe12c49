"""Pair classification by the friends method, with every known pair but the tested one as an anchor link.

This is the closest to the paper's experiment, whose crawl gives each friend's accounts on both networks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.arrays.types import FeatureMatrix, Indices, Mask, Scores
from streamer.engine.linker import Linker
from streamer.engine.training import load_accounts
from streamer.evaluation.metrics import compute_auc, compute_best_f1
from streamer.evaluation.pairs import Pair
from streamer.evaluation.splits import Split, get_accounts_by_key
from streamer.papers.friends.classifier import PairClassifier, build_training_set
from streamer.papers.friends.features import HOP_COUNTS, MAX_HOPS, FriendshipFeatures, compute_max_anchor_count
from streamer.papers.friends.method import FriendsMethod, NetworkPair
from streamer.papers.friends.weights import compute_weighted_similarity
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.shard import Shard


class PairMetrics(Struct):
    """One row of the table. `report.py` defines each column."""

    pair_auc: float
    pair_f1: float


def evaluate_anchored_pairs(
    shard: Shard, splits: list[Split], settings: Settings, include_variants: bool
) -> dict[str, PairMetrics]:
    """Return the metrics of the friends method and, if `include_variants`, of its variants, by name.

    The classifier is trained on each split's labels alone. Two networks are skipped if they have no label, or more
    known pairs than the method's memory limit allows.
    """
    linker = Linker(replace(settings, method="friends"), Model("friends", {}), similar=False)
    load_accounts(linker, shard, shard.get_all_indices())
    method = linker.method
    assert isinstance(method, FriendsMethod)
    method.build_graphs()
    key_index = method.registry.key_index
    index_by_account = {account: key_index.get_index(key) for key, account in get_accounts_by_key(shard).items()}

    def group_pairs(pairs: Iterable[Pair]) -> dict[NetworkPair, Indices]:
        index_pairs = [(index_by_account.get(first, -1), index_by_account.get(second, -1)) for first, second in pairs]
        return method.group_by_network_pair([pair for pair in index_pairs if min(pair) >= 0])

    scores_by_name = defaultdict(list)
    is_true = []
    for split in splits:
        balanced_pairs, _ = split.build_balanced_pairs()
        labels = group_pairs(split.labels)
        true_pairs = group_pairs(split.test_pairs)
        false_pairs = group_pairs(balanced_pairs[len(split.test_pairs) :])
        for networks in sorted(labels.keys() & true_pairs.keys() & false_pairs.keys()):
            graphs = (method.graphs[networks[0]], method.graphs[networks[1]])
            anchors = np.hstack([labels[networks], true_pairs[networks]])
            if anchors.shape[1] > compute_max_anchor_count(graphs):
                continue
            features = FriendshipFeatures(graphs, anchors)
            training_set = build_training_set(features, labels[networks], len(graphs[1].friends.size))
            test_rows = features.compute_features(*np.hstack([true_pairs[networks], false_pairs[networks]]))
            for name, scores in _score_variants(*training_set, test_rows, include_variants):
                scores_by_name[name].append(scores)
            is_true.append(np.arange(len(test_rows)) < true_pairs[networks].shape[1])
    return {
        name: _compute_metrics(np.concatenate(scores), np.concatenate(is_true))
        for name, scores in scores_by_name.items()
    }


def _score_variants(
    training_rows: FeatureMatrix, is_match: Mask, test_rows: FeatureMatrix, include_variants: bool
) -> Iterator[tuple[str, Scores]]:
    """Yield the name of the method, then of each variant, with its scores for `test_rows`."""
    classifier = PairClassifier(training_rows, is_match)
    yield "friends", classifier.compute_log_odds(test_rows)
    if not include_variants:
        return
    yield "friends, weighted similarity alone", compute_weighted_similarity(test_rows, classifier.weights)
    yield "friends, 1-hop overlap alone", test_rows[:, 0]
    for hop_count in range(1, MAX_HOPS):
        columns = hop_count >= HOP_COUNTS
        classifier = PairClassifier(training_rows[:, columns], is_match)
        yield f"friends, up to {hop_count}-hop sets", classifier.compute_log_odds(test_rows[:, columns])


def _compute_metrics(scores: Scores, is_true: Mask) -> PairMetrics:
    return PairMetrics(compute_auc(scores, is_true), compute_best_f1(scores, is_true))
