"""Each account's sets of entries and groups, with the features that the behaviour paper compares."""

from collections.abc import Mapping

import numpy as np

from streamer.arrays import Ragged
from streamer.arrays.ragged_operations import concatenate_ragged, count_distinct_items
from streamer.arrays.top_k import select_top_k
from streamer.arrays.types import AccountIndices, Scores
from streamer.papers.behaviour.entry_sets import EntryCollection
from streamer.papers.behaviour.equations import EXPRESSION_SET_COUNT, GROUPS, ITEM_SET_COUNT, ItemFeatures
from streamer.papers.behaviour.reply_targets import EntryReference, EntryVersion
from streamer.state.groups import GroupMembership, decode_groups
from streamer.state.shard import Shard
from streamer.text.classifier import load_pretrained_classifier
from streamer.text.content_words import extract_content_terms
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import HASHTAG, KIND_MASK, tokenize_texts

MAX_ITEMS_PER_SET = 40
"""Only this many of the newest items of each set are compared."""
_MAX_FALLBACK_TAGS = 3
"""An entry with no hashtag has up to this many of its highest-weighted terms as tags."""


def collect_items(
    shard: Shard, account_indices: AccountIndices, references: Mapping[EntryVersion, EntryReference]
) -> tuple[ItemFeatures, Ragged]:
    """Return the features of the accounts' items, and ITEM_SET_COUNT rows of item indices for each account.

    The entries are numbered first, and then the groups.
    """
    entries = EntryCollection(shard, account_indices, references)
    text_sets = [
        text_set[-MAX_ITEMS_PER_SET:]
        for account_row in range(len(account_indices))
        for text_set in entries.build_item_sets(account_row)
    ]
    text_rows = sorted({text_row for text_set in text_sets for text_row in text_set})
    item_by_text_row = {text_row: item for item, text_row in enumerate(text_rows)}
    item_sets = [[item_by_text_row[text_row] for text_row in text_set] for text_set in text_sets]

    groups: list[GroupMembership] = []
    for account_row, account_index in enumerate(account_indices.tolist()):
        account_groups = decode_groups(shard.attributes[account_index])[-MAX_ITEMS_PER_SET:]
        first_item = len(text_rows) + len(groups)
        item_sets[ITEM_SET_COUNT * account_row + GROUPS] = list(range(first_item, first_item + len(account_groups)))
        groups += account_groups

    entry_features = extract_entry_features(entries.texts.take(np.array(text_rows, np.int64)))
    group_terms = Ragged.empty(len(groups), entry_features.terms.data.dtype)
    items = ItemFeatures(
        terms=concatenate_ragged([entry_features.terms, group_terms]),
        tfidf=entry_features.tfidf,
        expression_sets=concatenate_ragged([entry_features.expression_sets, extract_group_features(groups)]),
    )
    return items, _build_ragged(item_sets)


def extract_entry_features(texts: Ragged) -> ItemFeatures:
    """Return the TF-IDF weights of tokenised `texts`, and their tags, emotion, sentiment and category as sets."""
    content_terms = extract_content_terms(texts)
    terms, counts = count_distinct_items(content_terms)
    _, term_indices, document_frequencies = np.unique(terms.data, return_inverse=True, return_counts=True)
    term_frequencies = counts / content_terms.size[terms.get_row_indices()]
    tfidf = term_frequencies * np.log(1 + len(texts.size) / document_frequencies[term_indices])

    expression_sets = [_extract_tags(texts, terms, tfidf)]
    for task in ("emotion", "sentiment", "category"):
        labels = load_pretrained_classifier(task).predict_labels(texts)
        has_label = labels >= 0
        expression_sets.append(Ragged.from_sizes(has_label, labels[has_label]))
    return ItemFeatures(Ragged(terms.start, terms.size, term_indices), tfidf, _interleave_rows(expression_sets))


def extract_group_features(groups: list[GroupMembership]) -> Ragged:
    """Return each group's expression sets: the words of its name, those of its description, and its categories.

    A group with none of the three has its id as its name. The fourth set is empty.
    """
    index_by_category: dict[str, int] = {}
    category_sets = []
    for group in groups:
        categories = [category.strip().casefold() for category in group.categories]
        indices = {index_by_category.setdefault(category, len(index_by_category)) for category in categories}
        category_sets.append(sorted(indices))
    names = [group.name or ("" if group.description or group.categories else group.id) for group in groups]
    descriptions = [group.description for group in groups]
    return _interleave_rows(
        [
            _extract_word_sets(names),
            _extract_word_sets(descriptions),
            _build_ragged(category_sets),
            Ragged.empty(len(groups), np.int64),
        ]
    )


def _extract_tags(texts: Ragged, terms: Ragged, tfidf: Scores) -> Ragged:
    """Return the hashtags of each text, or its highest-weighted `terms` if it has none."""
    word_hashes = Ragged(texts.start, texts.size, texts.data >> KIND_BITS)
    hashtags, _ = count_distinct_items(word_hashes.filter_items(texts.data & KIND_MASK == HASHTAG))
    is_top_term = np.zeros(len(tfidf), bool)
    is_top_term[select_top_k(terms.get_row_indices(), tfidf, _MAX_FALLBACK_TAGS)] = True
    hashtags_and_top_terms = concatenate_ragged([hashtags, terms.filter_items(is_top_term)])
    rows = np.arange(len(texts.size))
    return hashtags_and_top_terms.take(np.where(hashtags.size > 0, rows, len(rows) + rows))


def _extract_word_sets(texts: list[str]) -> Ragged:
    """Return the distinct content terms of each text."""
    tokens, _ = tokenize_texts(texts)
    terms, _ = count_distinct_items(extract_content_terms(tokens))
    return terms


def _interleave_rows(expression_sets: list[Ragged]) -> Ragged:
    """Return row 0 of each of `expression_sets`, then row 1 of each, and so on."""
    row_count = EXPRESSION_SET_COUNT * len(expression_sets[0].size)
    interleaved_rows = np.arange(row_count).reshape(EXPRESSION_SET_COUNT, -1).T.ravel()
    return concatenate_ragged(expression_sets).take(interleaved_rows)


def _build_ragged(rows: list[list[int]]) -> Ragged:
    sizes = np.array([len(row) for row in rows])
    return Ragged.from_sizes(sizes, np.array([value for row in rows for value in row], np.int64))
