"""Content words: the words and hashtags of a text that are not stop words."""

from functools import cache

from streamer.arrays import KeyIndex, Ragged
from streamer.arrays.types import Mask, Tokens
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import HASHTAG, KIND_MASK, tokenize_texts

STOP_WORDS = """
a about after again all also am an and any are aren as at be because been before being between both but by can could
couldn d did didn do does doesn doing don down during each few for from had has have having he her here him his how i
if in into is isn it its just ll m me more most my no nor not now of off on once only or other our out over own re s
same she should so some such t than that the their them then there these they this those through to too under until up
us ve very was wasn we were what when where which while who whom why will with would you your
"""
"""English only. The frequent words of other languages are down-weighted instead."""


def extract_content_terms(texts: Ragged) -> Ragged:
    """Return the terms of the content words in each row of `texts`, which are contiguous rows of tokens."""
    terms = Ragged(texts.start, texts.size, texts.data >> KIND_BITS)
    return terms.filter_items(is_content_token(texts.data))


def is_content_token(tokens: Tokens) -> Mask:
    """Return whether each token is a word or hashtag, and not a stop word."""
    is_word_or_hashtag = (tokens & KIND_MASK) <= HASHTAG
    return is_word_or_hashtag & (_get_stop_term_index().get(tokens >> KIND_BITS) < 0)


@cache
def _get_stop_term_index() -> KeyIndex:
    tokens, _ = tokenize_texts([STOP_WORDS])
    return KeyIndex(tokens.data >> KIND_BITS)
