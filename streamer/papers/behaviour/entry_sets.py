"""The partition of an account's entries into the paper's sets: posts, likes, and entries approved and opposed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamer.arrays import Ragged
from streamer.arrays.types import AccountIndices, CountArray
from streamer.papers.behaviour.equations import APPROVED, ITEM_SET_COUNT, LIKES, OPPOSED, POSTS, compute_stance
from streamer.papers.behaviour.reply_targets import EntryReference, EntryVersion
from streamer.state.shard import Shard
from streamer.state.window import COMMENT, LIKE, SHARE
from streamer.text.classifier import load_pretrained_classifier
from streamer.text.tokenizer import BOUNDARY, KIND_MASK

_SIGN_BY_SENTIMENT = {"positive": 1, "negative": -1}


@dataclass
class _Discussion:
    """One account's part in the comments on one entry. See `compute_stance` for the balances."""

    text_row: int
    written_balance: int = 0
    liked_balance: int = 0


class EntryCollection:
    """All entries of some accounts, numbered from 0.

    Row `i` of `texts` holds all tokens of entry `i`, and row `entry count + i` those of the text that it quotes.
    """

    def __init__(
        self, shard: Shard, account_indices: AccountIndices, references: Mapping[EntryVersion, EntryReference]
    ) -> None:
        windows = shard.get_windows(account_indices)
        entries = windows.entries.filter_items(windows.entries.data["kind"] <= COMMENT)
        self._entries = entries
        self._kinds = entries.data["kind"].tolist()

        full_texts = Ragged.from_sizes(entries.data["tokens"], windows.tokens.data)
        own_sizes = _count_own_tokens(full_texts)
        self.texts = Ragged(
            np.concatenate([full_texts.start, full_texts.start + own_sizes]),
            np.concatenate([full_texts.size, full_texts.size - own_sizes]),
            full_texts.data,
        )
        own_texts = Ragged(full_texts.start, own_sizes, full_texts.data).take(np.arange(len(own_sizes)))
        self._sentiment_signs = _predict_sentiment_signs(own_texts)

        author_keys = shard.key_index.keys[account_indices][entries.get_row_indices()]
        versions = zip(author_keys.tolist(), entries.data["id"].tolist(), entries.data["time"].tolist(), strict=True)
        self._references = [references[version] for version in versions]
        self._entries_by_id: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._entry_by_author_and_id: dict[tuple[str, str, str], int] = {}
        for entry, reference in enumerate(self._references):
            if reference.id:
                self._entries_by_id[reference.network, reference.id].append(entry)
            self._entry_by_author_and_id[reference.network, reference.account, reference.id] = entry

    def build_item_sets(self, account_row: int) -> list[list[int]]:
        """Return one account's ITEM_SET_COUNT lists of rows of `texts`, oldest first, without the empty texts."""
        item_sets: list[list[int]] = [[] for _ in range(ITEM_SET_COUNT)]
        discussions: dict[str | int, _Discussion] = {}
        start = self._entries.start[account_row]
        for entry in range(start, start + self._entries.size[account_row]):
            kind = self._kinds[entry]
            target = self._find_target(entry)
            if kind == COMMENT:
                self._get_discussion(discussions, entry).written_balance += self._sentiment_signs[entry]
            elif kind == LIKE and target is not None and self._kinds[target] == COMMENT:
                self._get_discussion(discussions, target).liked_balance += self._sentiment_signs[target]
            else:
                is_textless_reaction = kind in (SHARE, LIKE) and not self.texts.size[entry]
                text_row = self._find_subject_text(entry) if is_textless_reaction else entry
                item_sets[LIKES if kind == LIKE else POSTS].append(text_row)
        for discussion in discussions.values():
            stance = compute_stance(discussion.written_balance, discussion.liked_balance)
            if stance:
                item_sets[APPROVED if stance > 0 else OPPOSED].append(discussion.text_row)
        return [[text_row for text_row in item_set if self.texts.size[text_row]] for item_set in item_sets]

    def _get_discussion(self, discussions: dict[str | int, _Discussion], comment: int) -> _Discussion:
        """Return the discussion of a comment's target, adding it if it is new. A comment with no target has its own."""
        key = self._references[comment].target or comment
        return discussions.setdefault(key, _Discussion(self._find_subject_text(comment)))

    def _find_target(self, entry: int) -> int | None:
        """Return the entry that `entry` reacts to, or None if it is not in the collection or is ambiguous."""
        reference = self._references[entry]
        if reference.target and reference.target_account:
            return self._entry_by_author_and_id.get((reference.network, reference.target_account, reference.target))
        candidates = self._entries_by_id.get((reference.network, reference.target), [])
        return candidates[0] if len(candidates) == 1 else None

    def _find_subject_text(self, entry: int) -> int:
        """Return the row of `texts` that a reaction is about: its quotation, else its target's text, else its own."""
        quotation_row = len(self._kinds) + entry
        if self.texts.size[quotation_row]:
            return quotation_row
        target = self._find_target(entry)
        return target if target is not None and self.texts.size[target] else entry


def _count_own_tokens(texts: Ragged) -> CountArray:
    """Return the number of tokens before the first BOUNDARY of each row. The quoted text follows that token."""
    boundaries = np.flatnonzero(texts.data & KIND_MASK == BOUNDARY)
    rows = texts.get_row_indices()[boundaries]
    counts = texts.size.copy()
    np.minimum.at(counts, rows, boundaries - texts.start[rows])
    return counts


def _predict_sentiment_signs(texts: Ragged) -> list[int]:
    """Return 1 for each positive text, -1 for each negative one, and otherwise 0."""
    classifier = load_pretrained_classifier("sentiment")
    # The last element serves label -1, which marks a text that cannot be classified.
    sign_by_label = np.array([*(_SIGN_BY_SENTIMENT.get(label, 0) for label in classifier.labels), 0])
    return sign_by_label[classifier.predict_labels(texts)].tolist()
