"""The text of accounts' windows, as far as it is stored: tokens and their strings, without accents or white space."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged
from streamer.arrays.types import AccountIndices, Mask, Tokens
from streamer.state.shard import Shard
from streamer.text.term_dictionary import KIND_BITS


class WindowText(NamedTuple):
    """The entries of some accounts, with the tokens of all of them in order."""

    entries: Ragged  # A row for each account. It is contiguous.
    tokens: Tokens
    strings: Ragged  # A row of UTF-8 for each token, which is empty if its term is unknown.
    first_bytes: Array  # By token, the first byte of its string, or 0.
    is_number: Mask  # By token, whether its string starts with an ASCII digit.


def read_window_text(shard: Shard, account_indices: AccountIndices) -> WindowText:
    """Return the text of these accounts' windows."""
    windows = shard.get_windows(account_indices)
    tokens = windows.tokens.data
    terms, strings = shard.term_dictionary.select_terms(tokens)
    rows = KeyIndex(terms).get(tokens >> KIND_BITS)  # -1 selects the element that is appended below.
    starts = np.append(strings.start, len(strings.data))
    first_bytes = np.append(strings.data, np.uint8(0))[starts][rows]
    return WindowText(
        entries=windows.entries,
        tokens=tokens,
        strings=Ragged(starts[rows], np.append(strings.size, 0)[rows], strings.data),
        first_bytes=first_bytes,
        is_number=(first_bytes >= ord("0")) & (first_bytes <= ord("9")),
    )
