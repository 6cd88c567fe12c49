"""Equations 3 to 26 of the behaviour paper. NaN marks a similarity whose inputs are both empty, and is left out."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Ragged, kernel_no_alloc
from streamer.arrays.types import FeatureMatrix, Indices, Scores

EXPRESSION_SET_COUNT = 4
ITEM_SET_COUNT = 5
POSTS, APPROVED, OPPOSED, LIKES, GROUPS = range(ITEM_SET_COUNT)
"""An account's sets of items. APPROVED and OPPOSED are the entries on which it commented for and against."""


class ItemFeatures(NamedTuple):
    """The features of items, which are entries and groups."""

    terms: Ragged
    """A row for each item's text. The terms are numbered from 0 without gaps."""
    tfidf: Scores
    """The weight of each element of `terms.data`."""
    expression_sets: Ragged
    """EXPRESSION_SET_COUNT sorted rows for each item."""


@kernel_no_alloc
def compute_expression_similarity(sets: Ragged, first_row: int, second_row: int) -> float:
    """Eq. 3: return the Dice coefficient of two sorted rows of `sets`."""
    i = sets.start[first_row]
    j = sets.start[second_row]
    first_end = i + sets.size[first_row]
    second_end = j + sets.size[second_row]
    shared_count = 0
    while i < first_end and j < second_end:
        first = sets.data[i]
        second = sets.data[j]
        shared_count += first == second
        i += first <= second
        j += first >= second
    return 2 * shared_count / (sets.size[first_row] + sets.size[second_row])


@kernel_no_alloc
def compute_text_similarity(items: ItemFeatures, first_item: int, first_tfidf: Scores, second_item: int) -> float:
    """Eq. 5-7: return the similarity of two items' texts. `first_tfidf` holds the first text's weights by term.

    The distance on a shared term is 1 - smaller weight / larger weight.
    """
    terms = items.terms
    shared_count = 0
    ratio_sum = 0.0
    for i in range(terms.start[second_item], terms.start[second_item] + terms.size[second_item]):
        first_weight = first_tfidf[terms.data[i]]
        if first_weight:
            shared_count += 1
            ratio_sum += min(first_weight, items.tfidf[i]) / max(first_weight, items.tfidf[i])
    return ratio_sum / (terms.size[first_item] + terms.size[second_item] - shared_count)


@kernel_no_alloc
def compute_item_similarity(
    items: ItemFeatures, first_item: int, first_tfidf: Scores, second_item: int, weights: Scores
) -> float:
    """Eq. 8-13 for entries and eq. 15 for groups: return the weighted mean of two items' feature similarities.

    `weights` holds the weight of the text, and then that of each expression set.
    """
    weighted_sum = 0.0
    weight_sum = 0.0
    for feature in range(1 + EXPRESSION_SET_COUNT):
        if not weights[feature]:
            continue
        if feature:
            first_row = EXPRESSION_SET_COUNT * first_item + feature - 1
            second_row = EXPRESSION_SET_COUNT * second_item + feature - 1
            similarity = compute_expression_similarity(items.expression_sets, first_row, second_row)
        else:
            similarity = compute_text_similarity(items, first_item, first_tfidf, second_item)
        if not np.isnan(similarity):
            weighted_sum += weights[feature] * similarity
            weight_sum += weights[feature]
    return weighted_sum / weight_sum if weight_sum else 0.0


@kernel_no_alloc
def compute_set_similarity(
    items: ItemFeatures,
    item_sets: Ragged,
    first_row: int,
    second_row: int,
    weights: Scores,
    scratch_tfidf: Scores,
    second_maxima: Scores,
) -> float:
    """Eq. 16-21: return the mean, over two rows of `item_sets`, of each item's best similarity in the other row.

    `scratch_tfidf` is indexed by term, and is all zero before and after. `second_maxima` is scratch space for one row.
    """
    terms = items.terms
    second_size = item_sets.size[second_row]
    for j in range(second_size):
        second_maxima[j] = 0
    total = 0.0
    for i in range(item_sets.size[first_row] if second_size else 0):
        first_item = item_sets.data[item_sets.start[first_row] + i]
        term_start = terms.start[first_item]
        term_end = term_start + terms.size[first_item]
        for k in range(term_start, term_end):
            scratch_tfidf[terms.data[k]] = items.tfidf[k]
        first_maximum = 0.0
        for j in range(second_size):
            second_item = item_sets.data[item_sets.start[second_row] + j]
            similarity = compute_item_similarity(items, first_item, scratch_tfidf, second_item, weights)
            first_maximum = max(first_maximum, similarity)
            second_maxima[j] = max(second_maxima[j], similarity)
        for k in range(term_start, term_end):
            scratch_tfidf[terms.data[k]] = 0
        total += first_maximum
    for j in range(second_size):
        total += second_maxima[j]
    return total / (item_sets.size[first_row] + second_size)


@kernel_no_alloc
def write_set_similarities(
    items: ItemFeatures,
    item_sets: Ragged,
    first_rows: Indices,
    second_rows: Indices,
    weights: Scores,
    scratch_tfidf: Scores,
    second_maxima: Scores,
    similarities: Scores,
) -> None:
    """Write `compute_set_similarity` of each pair of rows to `similarities`."""
    for i in range(len(first_rows)):
        similarities[i] = compute_set_similarity(
            items, item_sets, first_rows[i], second_rows[i], weights, scratch_tfidf, second_maxima
        )


def compute_stance(written_balance: int, liked_balance: int) -> int:
    """Section 2.5.4: return 1 if an account approves of an entry, -1 if it opposes it, and otherwise 0.

    A balance is the number of positive minus negative comments on the entry that the account wrote, or liked.
    """
    return int(np.sign(written_balance or liked_balance))


def compute_comment_similarity(
    both_approved: Scores, both_opposed: Scores, approved_opposed: Scores, opposed_approved: Scores
) -> Scores:
    """Eq. 25: return the set similarities of equal stances minus those of opposite stances, clipped to [0, 1]."""
    summands = np.array([both_approved, both_opposed, -approved_opposed, -opposed_approved])
    is_missing = np.isnan(summands).all(axis=0)
    return np.where(is_missing, np.nan, np.clip(np.nansum(summands, axis=0), 0, 1))


def compute_user_similarity(behaviour_similarities: FeatureMatrix, weights: Scores) -> Scores:
    """Eq. 26: return the weighted mean of each pair's row of `behaviour_similarities`, for each column of `weights`."""
    weight_sums = ~np.isnan(behaviour_similarities) @ weights
    return np.nan_to_num(behaviour_similarities) @ weights / np.maximum(weight_sums, 1e-12)
