"""The timeline of an account's topics and most frequent words, for display."""

from typing import Protocol

import numpy as np

from streamer.arrays import Array, Ragged
from streamer.arrays.types import Tokens
from streamer.decoding import SECOND, UNDATED
from streamer.explanation import Period
from streamer.state.shard import Shard
from streamer.text.content_words import is_content_token
from streamer.text.term_dictionary import KIND_BITS, TermDictionary
from streamer.topics.lda import BETA, PANE_DURATION, TopicModel

MAX_PERIODS = 20
MAX_WORDS_PER_PERIOD = 6
_MIN_TOPIC_SHARE = 0.005
_UNDATED_PERIOD = -1


class HasParameters(Protocol):
    """A trained model, whose "topics" parameters, if it has any, are those of a `TopicModel`."""

    @property
    def parameters(self) -> dict[str, dict[str, Array]]: ...


def build_timeline(shard: Shard, account_index: int, model: HasParameters) -> list[Period]:
    """Return the periods in which an account wrote, oldest first. All have the same whole number of panes."""
    window = shard.get_windows(np.array([account_index]))
    entries = window.entries.data[window.entries.data["tokens"] > 0]
    is_dated = entries["time"] != UNDATED
    panes = entries["time"] // PANE_DURATION
    first_pane = int(panes[is_dated].min()) if is_dated.any() else 0
    last_pane = int(panes[is_dated].max(initial=first_pane))
    panes_per_period = (last_pane - first_pane) // MAX_PERIODS + 1
    entry_periods = np.where(is_dated, (panes - first_pane) // panes_per_period, _UNDATED_PERIOD)
    period_numbers, entry_rows, entry_counts = np.unique(entry_periods, return_inverse=True, return_counts=True)

    texts = Ragged.from_sizes(np.bincount(entry_rows, entries["tokens"]), window.tokens.data)
    content_tokens = texts.filter_items(is_content_token(texts.data))
    topic_model = TopicModel(model.parameters.get("topics", {}))
    if len(topic_model):
        distributions = topic_model.infer_distributions(topic_model.encode_documents(texts), BETA)
    else:
        distributions = np.zeros((len(period_numbers), 0))

    def get_start_seconds(period_number: int) -> int:
        return (first_pane + period_number * panes_per_period) * PANE_DURATION // SECOND

    periods = []
    for row, period_number in enumerate(period_numbers.tolist()):
        has_dates = period_number != _UNDATED_PERIOD
        period = Period(
            start=get_start_seconds(period_number) if has_dates else None,
            end=get_start_seconds(period_number + 1) if has_dates else None,
            entries=int(entry_counts[row]),
            topics=_sum_shares_by_label(topic_model.labels, distributions[row].tolist()),
            words=_find_top_words(content_tokens.get_row(row), shard.term_dictionary),
        )
        periods.append(period)
    return periods


def _sum_shares_by_label(labels: list[str], shares: list[float]) -> dict[str, float]:
    """Return the shares of at least _MIN_TOPIC_SHARE, adding up those of topics that have the same label."""
    share_by_label: dict[str, float] = {}
    for label, share in zip(labels, shares, strict=True):
        if share >= _MIN_TOPIC_SHARE:
            share_by_label[label] = round(share_by_label.get(label, 0) + share, 3)
    return share_by_label


def _find_top_words(tokens: Tokens, term_dictionary: TermDictionary) -> list[str]:
    terms, counts = np.unique(tokens >> KIND_BITS, return_counts=True)
    top_terms = terms[np.argsort(-counts, kind="stable")[:MAX_WORDS_PER_PERIOD]]
    return [word for word in term_dictionary.decode_tokens(top_terms << KIND_BITS) if word]
