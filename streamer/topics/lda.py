"""An LDA topic model that is trained on a bounded sample, with deterministic inference.

The equations are those of "Behavioral Habits-Based User Identification Across Social Networks".
Training uses gensim if that is installed, and otherwise `variational_bayes.py`.
"""

from collections.abc import Container, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged, kernel
from streamer.arrays.ragged_operations import concatenate_ragged, count_distinct_items
from streamer.arrays.types import CountArray, Indices, Probabilities, TermHashes, Tokens
from streamer.decoding import DAY
from streamer.state.sampling import sample_accounts
from streamer.state.shard import Shard
from streamer.state.window import Windows
from streamer.text.content_words import extract_content_terms
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import KIND_MASK, WORD

TOPIC_COUNT = 20
ALPHA = 50 / TOPIC_COUNT
"""The Dirichlet prior on a document's topics."""
BETA = 0.01
"""The Dirichlet prior on a topic's words."""
PANE_DURATION = 3 * DAY

MAX_SAMPLED_ACCOUNTS = 2000
MAX_SAMPLED_TOKENS = 1_500_000
MAX_SAMPLED_PANES = 4000
_MIN_PREFERRED_PANE_TERMS = 10  # Panes with fewer distinct terms are sampled last.

MAX_VOCABULARY_SIZE = 3000
MIN_ACCOUNTS_PER_TERM = 3
"""A word enters the vocabulary, as a hash, if at least this many sampled accounts use it."""
# A word is too frequent for the vocabulary if its document frequency exceeds both of these.
_MAX_DOCUMENT_SHARE = 0.15
_MAX_DOCUMENT_COUNT = 100

MIN_ACCOUNTS_PER_LABEL_WORD = 5
"""A label shows a word only if this many accounts, and most of its uses, have it in lower case. This excludes names."""
WORDS_PER_LABEL = 4
_MIN_ASCII_LABEL_WORD_LENGTH = 3
_RELEVANCE_EXPONENT = 0.4

_MAX_TRAINING_DOCUMENTS = 12_000  # Over all passes.
_MAX_TRAINING_PASSES = 30
_INFERENCE_ITERATIONS = 15

# The columns of a bag of words.
_WORD_INDEX, _WORD_COUNT = range(2)


class TopicModel:
    """Infers topic distributions with the parameters from `fit_topics`. Empty parameters give no topics."""

    def __init__(self, parameters: dict[str, Array]) -> None:
        self._vocabulary = KeyIndex(parameters.get("terms"))
        self._word_probabilities = parameters.get("words", np.zeros((0, 0), np.float32))
        self.labels: list[str] = []
        if parameters:
            self.labels = [", ".join(words) for words in _decode_labels(parameters["labels"])]

    def __len__(self) -> int:
        return len(self.labels)

    def encode_documents(self, texts: Ragged) -> Ragged:
        """Return the vocabulary indices of the known words in `texts`, which are contiguous rows of tokens."""
        terms = extract_content_terms(texts)
        word_indices = self._vocabulary.get(terms.data)
        return Ragged(terms.start, terms.size, word_indices).filter_items(word_indices >= 0)

    def infer_distributions(self, documents: Ragged, alpha: float = ALPHA) -> Probabilities:
        """Return the topic distribution of each row of vocabulary indices. An empty row gets zeros."""
        return infer_topic_distributions(documents, self._word_probabilities, alpha)


def split_into_panes(windows: Windows) -> tuple[Ragged, Ragged]:
    """Group each account's entries by pane, omitting the panes that have no tokens.

    Returns a row of ascending pane numbers for each account, and a row of tokens for each of those panes.
    """
    entries = windows.entries.filter_items(windows.entries.data["tokens"] > 0)
    account_rows = entries.get_row_indices()
    pane_numbers = entries.data["time"] // PANE_DURATION
    is_pane_start = (np.diff(account_rows, prepend=-1) != 0) | (np.diff(pane_numbers, prepend=0) != 0)
    token_counts = np.bincount(np.cumsum(is_pane_start) - 1, entries.data["tokens"])
    pane_tokens = Ragged.from_sizes(token_counts, windows.tokens.data)
    return Ragged(entries.start, entries.size, pane_numbers).filter_items(is_pane_start), pane_tokens


def fit_topics(shards: Sequence[Shard]) -> dict[str, Array]:
    """Return the parameters of a `TopicModel`, which are empty if too few accounts share words.

    A training document is one pane of one account.
    """
    windows = _sample_windows(shards)
    _, pane_tokens = split_into_panes(windows)
    documents, term_counts = count_distinct_items(extract_content_terms(pane_tokens))
    terms = _select_vocabulary(windows.tokens, documents)
    if not len(terms):
        return {}

    word_indices = KeyIndex(terms).get(documents.data)
    bags = Ragged(documents.start, documents.size, np.column_stack([word_indices, term_counts]))
    bags = bags.filter_items(word_indices >= 0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(bags.size))
    is_short = bags.size[rows] < _MIN_PREFERRED_PANE_TERMS
    rows = rows[np.argsort(is_short, kind="stable")[:MAX_SAMPLED_PANES]]

    word_probabilities = np.ascontiguousarray(_train_lda(bags, rows, len(terms)).T, np.float32)
    labels = _select_label_words(word_probabilities, terms, windows.tokens, shards)
    return {"terms": terms, "words": word_probabilities, "labels": _encode_labels(labels)}


def count_lower_case_writers(vocabulary: KeyIndex, texts: Ragged) -> CountArray:
    """Return, for each term of `vocabulary`, the number of token rows in `texts` that have it as a lower-case word."""
    lower_case_words = texts.filter_items((texts.data & KIND_MASK) == WORD)
    distinct_words, _ = count_distinct_items(lower_case_words)
    return _count_occurrences(vocabulary, distinct_words.data)


def filter_labels(labels: Array, allowed_words: Container[str]) -> Array:
    """Return the "labels" parameter of `fit_topics` with only the words in `allowed_words`."""
    return _encode_labels([[word for word in label if word in allowed_words] for label in _decode_labels(labels)])


@kernel
def infer_topic_distributions(documents: Ragged, word_probabilities: Array, alpha: float) -> Probabilities:
    """Eq. 11: the topic distribution of each document, given `word_probabilities[word, topic]`.

    Each topic's expected word count replaces a Gibbs sample, and iteration starts from the uniform distribution.
    """
    topic_count = word_probabilities.shape[1]
    distributions = np.zeros((len(documents.size), topic_count), np.float32)
    likelihood_sums = np.empty(topic_count, np.float32)
    for row in range(len(distributions)):
        start = documents.start[row]
        length = documents.size[row]
        if not length:
            continue
        for topic in range(topic_count):
            distributions[row, topic] = 1 / topic_count
        for _ in range(_INFERENCE_ITERATIONS):
            likelihood_sums[:] = 0
            for offset in range(start, start + length):
                word = documents.data[offset]
                marginal_probability = np.float32(1e-30)
                for topic in range(topic_count):
                    marginal_probability += distributions[row, topic] * word_probabilities[word, topic]
                normalizer = np.float32(1) / marginal_probability
                for topic in range(topic_count):
                    likelihood_sums[topic] += word_probabilities[word, topic] * normalizer
            for topic in range(topic_count):
                expected_count = likelihood_sums[topic] * distributions[row, topic]
                distributions[row, topic] = (expected_count + alpha) / (length + topic_count * alpha)
    return distributions


def _sample_windows(shards: Sequence[Shard]) -> Windows:
    """Return the windows of a bounded sample of accounts, in key order."""
    sample = sample_accounts(shards, MAX_SAMPLED_ACCOUNTS, MAX_SAMPLED_TOKENS)
    windows_by_shard = [shard.get_windows(account_indices) for shard, account_indices in sample.indices_by_shard]
    columns = zip(*windows_by_shard, strict=True)
    return Windows(*map(concatenate_ragged, columns)).take(sample.key_order)


def _select_vocabulary(account_tokens: Ragged, documents: Ragged) -> TermHashes:
    """Return the terms that are neither too rare nor too frequent, by descending document frequency."""
    account_terms, _ = count_distinct_items(extract_content_terms(account_tokens))
    terms, account_counts = np.unique(account_terms.data, return_counts=True)
    _, document_frequencies = np.unique(documents.data, return_counts=True)
    max_document_frequency = max(_MAX_DOCUMENT_SHARE * len(documents.size), _MAX_DOCUMENT_COUNT)
    is_eligible = (account_counts >= MIN_ACCOUNTS_PER_TERM) & (document_frequencies <= max_document_frequency)
    ranking = np.argsort(-document_frequencies[is_eligible], kind="stable")
    return terms[is_eligible][ranking[:MAX_VOCABULARY_SIZE]]


def _train_lda(bags: Ragged, rows: Indices, vocabulary_size: int) -> Array:
    """Eq. 12: each topic's distribution over words, by online variational Bayes on `rows` of the bags of words."""
    from scipy.sparse import csr_array

    from streamer.topics.variational_bayes import fit_word_distributions

    coordinates = (bags.get_row_indices(), bags.data[:, _WORD_INDEX])
    corpus = csr_array((bags.data[:, _WORD_COUNT], coordinates), (len(bags.size), vocabulary_size), float)[rows]
    pass_count = min(_MAX_TRAINING_PASSES, _MAX_TRAINING_DOCUMENTS // len(rows))
    if find_spec("gensim"):
        return _train_with_gensim(corpus, pass_count)
    return fit_word_distributions(corpus, TOPIC_COUNT, ALPHA, BETA, pass_count)


def _train_with_gensim(corpus: Any, pass_count: int) -> Array:
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel

    from streamer.topics.variational_bayes import BATCH_SIZE, MAX_ITERATIONS_PER_BATCH

    model = LdaModel(
        list(Sparse2Corpus(corpus, documents_columns=False)),
        TOPIC_COUNT,
        alpha=ALPHA,
        eta=BETA,
        chunksize=BATCH_SIZE,
        passes=pass_count,
        iterations=MAX_ITERATIONS_PER_BATCH,
        eval_every=None,
        random_state=0,
    )
    return model.get_topics()


def _select_label_words(
    word_probabilities: Array, terms: TermHashes, account_tokens: Ragged, shards: Sequence[Shard]
) -> list[list[str]]:
    """Return each topic's most relevant words (Sievert and Shirley, 2014): probable in it, and more than in others."""
    vocabulary = KeyIndex(terms)
    tokens = account_tokens.data
    lower_case_counts = _count_occurrences(vocabulary, tokens[(tokens & KIND_MASK) == WORD])
    is_common_word = count_lower_case_writers(vocabulary, account_tokens) >= MIN_ACCOUNTS_PER_LABEL_WORD
    is_common_word &= 2 * lower_case_counts > _count_occurrences(vocabulary, tokens)

    strings_by_shard = [shard.term_dictionary.decode_tokens(terms[is_common_word] << KIND_BITS) for shard in shards]
    strings_by_term = zip(*strings_by_shard, strict=True)
    words = np.array([max(string or "" for string in strings) for strings in strings_by_term], object)
    is_readable = np.array([_is_readable_word(word) for word in words], bool)
    words = words[is_readable]

    probabilities = word_probabilities[is_common_word][is_readable]
    relevance = probabilities / probabilities.mean(1, keepdims=True) ** _RELEVANCE_EXPONENT
    top_indices = np.argsort(-relevance, axis=0, kind="stable")[:WORDS_PER_LABEL]
    return [words[word_indices].tolist() for word_indices in top_indices.T]


def _is_readable_word(word: str) -> bool:
    return word[:1].isalpha() and (len(word) >= _MIN_ASCII_LABEL_WORD_LENGTH or not word.isascii())


def _count_occurrences(vocabulary: KeyIndex, tokens: Tokens) -> CountArray:
    """Return the number of `tokens` of each term of `vocabulary`."""
    return np.bincount(vocabulary.get(tokens >> KIND_BITS) + 1, minlength=len(vocabulary) + 1)[1:]


def _encode_labels(labels: list[list[str]]) -> Array:
    """Return each topic's words as a line of UTF-8. A topic with no words is labelled by its number."""
    lines = [", ".join(words) or f"topic {number}" for number, words in enumerate(labels, 1)]
    return np.frombuffer("\n".join(lines).encode(), np.uint8)


def _decode_labels(labels: Array) -> list[list[str]]:
    return [line.split(", ") for line in labels.tobytes().decode().split("\n")]
