"""The friends method on two networks: fit the classifier, score candidates, and add confident matches as anchors."""

import numpy as np

from streamer.arrays import Ragged, kernel
from streamer.arrays.top_k import insert_top_k
from streamer.arrays.types import CountArray, Indices, LogOdds
from streamer.papers.calibration import (
    compute_calibrated_probabilities,
    compute_competitor_scores,
    compute_top_two_scores,
    fit_score_calibration,
)
from streamer.papers.friends.classifier import PairClassifier, build_training_set
from streamer.papers.friends.features import FriendshipFeatures, compute_max_anchor_count
from streamer.papers.friends.graph import FriendshipGraph
from streamer.training.logistic_regression import fit_logistic_regression

CANDIDATES_PER_NODE = 30
MAX_ANCHOR_DEGREE = 2000
"""An anchor target with more neighbours generates no candidates, though it counts in every feature."""
MAX_ITERATIONS = 5
MIN_ANCHOR_PROBABILITY = 0.5
"""Two nodes that are each other's best candidate with at least this probability are an anchor in the next iteration."""
_MIN_ANCHOR_GROWTH = 1.02
"""The iterations stop once the number of inferred anchors grows by no more than this factor."""
_PRIOR_COEFFICIENTS = np.array([-6.0, 1.0])
"""The intercept and the slope that map the classifier's score to the log-odds of a candidate."""
_MIN_SLOPE = 0.02
_BATCH_SIZE = 100_000
_FIXED_POINT_SCALE = 1e9


class NetworkAlignment:
    """The result of the friends method on two graphs.

    Every array of pairs has two rows: nodes of the first graph, and of the second. `name_anchors` are anchor links and
    training examples like `labels`, but are scored like any other pair. They share no node with `labels`.

    Attributes:
        pairs: The candidate pairs among the unlabelled nodes.
        log_odds: Their scores, which are `intercept + slope * classify_pairs(*pairs)`.
        calibration: The parameters for `compute_calibrated_probabilities`.
    """

    def __init__(
        self,
        graphs: tuple[FriendshipGraph, FriendshipGraph],
        labels: Indices,
        name_anchors: Indices,
        rejected_pairs: Indices,
    ) -> None:
        self._graphs = graphs
        self._labels = labels
        self._seeds = np.hstack([labels, name_anchors])
        self._rejected_pairs = rejected_pairs
        self._second_node_count = len(graphs[1].friends.size)

        max_inferred_count = compute_max_anchor_count(graphs) - self._seeds.shape[1]
        inferred_anchors = labels[:, :0]
        for iteration in range(1, MAX_ITERATIONS + 1):
            anchors = np.hstack([self._seeds, inferred_anchors])
            self._features = FriendshipFeatures(graphs, anchors)
            self._classifier = PairClassifier(*build_training_set(self._features, self._seeds, self._second_node_count))
            self._score_candidates(anchors)
            confident_pairs = self._select_confident_pairs()[:, :max_inferred_count]
            has_converged = confident_pairs.shape[1] <= _MIN_ANCHOR_GROWTH * inferred_anchors.shape[1]
            if has_converged or iteration == MAX_ITERATIONS:
                break
            inferred_anchors = confident_pairs
            del self._features  # Building the next bitmaps beside these would double the memory.

    def classify_pairs(self, first_nodes: Indices, second_nodes: Indices) -> LogOdds:
        """Return the classifier's score of any pairs."""
        scores = []
        for start in range(0, len(first_nodes) + 1, _BATCH_SIZE):  # With no pairs, there is one empty batch.
            batch = slice(start, start + _BATCH_SIZE)
            features = self._features.compute_features(first_nodes[batch], second_nodes[batch])
            scores.append(self._classifier.compute_log_odds(features))
        return np.concatenate(scores)

    def _score_candidates(self, anchors: Indices) -> None:
        """Generate candidates, fit the calibration on those of the seeds, and score those of the unlabelled nodes."""
        pair_keys = np.setdiff1d(
            self._encode_pairs(self._find_pairs(anchors)), self._encode_pairs(self._rejected_pairs)
        )
        first_nodes, second_nodes = np.divmod(pair_keys, self._second_node_count)
        classifier_scores = self.classify_pairs(first_nodes, second_nodes)
        is_match = np.isin(pair_keys, self._encode_pairs(self._seeds))

        # Each node of a seed is an example with all its candidates, so a pair of two such nodes counts twice.
        pairs = np.array([first_nodes, second_nodes])
        examples = np.repeat(np.arange(len(pair_keys)), count_shared_nodes(pairs, self._seeds))
        design_matrix = np.column_stack([np.ones(len(examples)), classifier_scores[examples]])
        self.intercept, slope = fit_logistic_regression(design_matrix, is_match[examples], _PRIOR_COEFFICIENTS).tolist()
        self.slope = max(slope, _MIN_SLOPE)

        scores = self.intercept + self.slope * classifier_scores
        competitor_scores = _find_competitor_scores(first_nodes, second_nodes, scores)
        self.calibration = fit_score_calibration(scores[examples], competitor_scores[examples], is_match[examples])
        is_unlabelled = count_shared_nodes(pairs, self._labels) == 0
        self.pairs = pairs[:, is_unlabelled]
        self.log_odds = scores[is_unlabelled]

    def _find_pairs(self, anchors: Indices) -> Indices:
        """Return the candidate pairs of the nodes of both graphs. A pair may occur twice."""
        first_graph, second_graph = self._graphs
        first_anchors, second_anchors = anchors
        forward_pairs = _find_candidates(first_graph.friends, second_graph.friends, first_anchors, second_anchors)
        backward_pairs = _find_candidates(second_graph.friends, first_graph.friends, second_anchors, first_anchors)
        return np.hstack([forward_pairs, backward_pairs[::-1]])

    def _encode_pairs(self, pairs: Indices) -> Indices:
        """Return one integer key for each pair."""
        first_nodes, second_nodes = pairs
        return first_nodes * self._second_node_count + second_nodes

    def _select_confident_pairs(self) -> Indices:
        """Return the mutually best pairs outside the seeds that reach MIN_ANCHOR_PROBABILITY, most probable first."""
        first_nodes, second_nodes = self.pairs
        competitor_scores = _find_competitor_scores(first_nodes, second_nodes, self.log_odds)
        is_mutual_best = self.log_odds > competitor_scores
        probabilities = compute_calibrated_probabilities(self.log_odds, competitor_scores, self.calibration)
        probabilities = probabilities * (is_mutual_best & (count_shared_nodes(self.pairs, self._seeds) == 0))
        confident_count = np.count_nonzero(probabilities >= MIN_ANCHOR_PROBABILITY)
        return self.pairs[:, np.argsort(-probabilities, kind="stable")[:confident_count]]


def count_shared_nodes(pairs: Indices, other_pairs: Indices) -> CountArray:
    """Return how many of the two nodes of each of `pairs` are in any of `other_pairs`."""
    return np.isin(pairs[0], other_pairs[0]).astype(int) + np.isin(pairs[1], other_pairs[1])


def _find_competitor_scores(first_nodes: Indices, second_nodes: Indices, scores: LogOdds) -> LogOdds:
    """Return, for each pair, the best score of another pair with either of its nodes."""
    first_top_two = compute_top_two_scores(first_nodes, scores, first_nodes.max(initial=0) + 1)
    second_top_two = compute_top_two_scores(second_nodes, scores, second_nodes.max(initial=0) + 1)
    return compute_competitor_scores(scores, first_top_two[first_nodes], second_top_two[second_nodes])


@kernel
def _find_candidates(
    query_friends: Ragged, target_friends: Ragged, anchor_sources: Indices, anchor_targets: Indices
) -> Indices:
    """Return two rows: the nodes of the query graph, and their CANDIDATES_PER_NODE best nodes of the target graph.

    A candidate's score is its number of common neighbours with the query, divided by the square root of its degree.
    """
    query_count = len(query_friends.size)
    target_by_source = np.full(query_count, -1)
    for i in range(len(anchor_sources)):
        target_by_source[anchor_sources[i]] = anchor_targets[i]
    common_counts = np.zeros(len(target_friends.size))
    scored_nodes = np.empty(len(target_friends.size), np.int64)
    top_scores = np.zeros(CANDIDATES_PER_NODE, np.int64)
    top_nodes = np.empty(CANDIDATES_PER_NODE, np.int64)
    pairs = np.empty((2, query_count * CANDIDATES_PER_NODE), np.int64)
    pair_count = 0
    for query in range(query_count):
        scored_count = 0
        for i in range(query_friends.start[query], query_friends.start[query] + query_friends.size[query]):
            target = target_by_source[query_friends.data[i]]
            if target >= 0 and target_friends.size[target] <= MAX_ANCHOR_DEGREE:
                for j in range(
                    target_friends.start[target], target_friends.start[target] + target_friends.size[target]
                ):
                    candidate = target_friends.data[j]
                    if not common_counts[candidate]:
                        scored_nodes[scored_count] = candidate
                        scored_count += 1
                    common_counts[candidate] += 1
        for i in range(scored_count):
            candidate = scored_nodes[i]
            score = np.int64(_FIXED_POINT_SCALE * common_counts[candidate] / np.sqrt(target_friends.size[candidate]))
            insert_top_k(top_scores, top_nodes, score, candidate)
            common_counts[candidate] = 0
        for rank in range(min(scored_count, CANDIDATES_PER_NODE)):
            pairs[0, pair_count] = query
            pairs[1, pair_count] = top_nodes[rank]
            top_scores[rank] = 0
            pair_count += 1
    return pairs[:, :pair_count]
