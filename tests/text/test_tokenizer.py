"""The tokenizer, with a regular expression as the reference implementation."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.text.term_dictionary import TermDictionary
from streamer.text.tokenizer import (
    CAPITALISED,
    HASHTAG,
    HOST,
    KIND_MASK,
    LINK,
    MAX_TOKENS,
    MENTION,
    PUNCTUATION,
    WORD,
    tokenize_texts,
)
from tests.events import run_seeded_examples

FRAGMENTS = ["ann", "Ann", "É", "ñ", "x_1", "7", " ", " ", "\n", "#", "@", ".", "!", "盆", "栽", "🌸", "Иван"]
KIND_BY_SIGIL = {"#": HASHTAG, "@": MENTION}


def tokenize_and_decode(*texts):
    """Return, for each text, the kind and the string of each token."""
    tokens, term_strings = tokenize_texts(texts)
    term_dictionary = TermDictionary(term_strings)
    rows = map(tokens.get_row, range(len(texts)))
    return [list(zip((row & KIND_MASK).tolist(), term_dictionary.decode_tokens(row), strict=True)) for row in rows]


def tokenize_with_regex(text):
    """Return the kind and the string of each token of a text that consists of FRAGMENTS."""
    tokens = []
    for sigil, word, character in re.findall(r"([#@]?)([^\W盆栽]+)|(\S)", text):
        if word:
            kind = KIND_BY_SIGIL.get(sigil, CAPITALISED if word[0].isupper() else WORD)
            folded_word = "".join(unicodedata.normalize("NFD", letter)[0] for letter in word).lower()
            tokens.append((kind, folded_word))
        else:
            tokens.append((WORD if character.isalpha() else PUNCTUATION, character))
    return tokens


def list_tokens(text):
    tokens, _ = tokenize_texts([text])
    return tokens.data.tolist()


@run_seeded_examples(200)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join), max_size=4))
def test_tokenizer_agrees_with_regex_reference(texts):
    assert tokenize_and_decode(*texts) == [tokenize_with_regex(text) for text in texts]


@run_seeded_examples(200)
@given(st.lists(st.text(), max_size=4))
def test_tokens_do_not_depend_on_batching(texts):
    tokens, _ = tokenize_texts(texts)
    assert [tokens.get_row(i).tolist() for i in range(len(texts))] == [list_tokens(text) for text in texts]


@pytest.mark.parametrize("variant", ["cafe\u0301", "café", "ｃａｆｅ", "ca\u200dfe"])
def test_accents_widths_and_invisible_characters_are_folded(variant):
    assert list_tokens(variant) == list_tokens("cafe")


@pytest.mark.parametrize("prefix", ["https://", "http://www.", "HTTPS://", "www."])
def test_url_yields_host_and_link_tokens_without_its_prefix(prefix):
    (tokens,) = tokenize_and_decode(f"see {prefix}a.example/x?y=1 now")
    assert tokens == [(WORD, "see"), (HOST, "a.example"), (LINK, "a.example/x?y=1"), (WORD, "now")]


@pytest.mark.parametrize("word", ["word ", "www.a ", "盆"])
def test_long_text_is_truncated_without_affecting_the_next(word):
    long_tokens, short_tokens = tokenize_and_decode(word * 1000, "the end")
    assert len(long_tokens) == MAX_TOKENS
    assert short_tokens == [(WORD, "the"), (WORD, "end")]
