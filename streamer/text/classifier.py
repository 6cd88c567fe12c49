"""The behaviour paper's label-oriented text classifier, with pretrained models for category, sentiment and emotion.

`scripts/train_classifiers.py` builds `classifiers.npz`. `CREDITS.md` lists its training data and their licences.
"""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged
from streamer.arrays.ragged_operations import count_distinct_items
from streamer.arrays.types import Scores
from streamer.text.content_words import extract_content_terms
from streamer.text.term_dictionary import KIND_BITS, TermDictionary
from streamer.text.tokenizer import tokenize_texts

PRETRAINED_CLASSIFIERS_PATH = Path(__file__).with_name("classifiers.npz")
MIN_DOCUMENT_FREQUENCY = 3
ARRAY_NAMES = ("labels", "words", "totals", "counts", "neutral_thresholds")
"""The stored names of the arguments of `TextClassifier`."""

_ALL_TEXTS = -1
"""The last column of `totals` and `counts`, which covers all texts instead of those of one label."""


def compute_term_scores(
    positive_counts: Array, positive_total: Array, negative_counts: Array, negative_total: Array
) -> Scores:
    """Eq. 1: the score of each term for a label.

    A term occurs in `positive_counts` of the `positive_total` texts that have the label, and in `negative_counts` of
    the other `negative_total` texts. Add-one smoothing keeps zero out of the logarithms. It is not applied outside
    them, where it would favour the rarest label for every word.
    """
    positive_score = positive_counts / positive_total * np.log((negative_total + 1) / (negative_counts + 1))
    negative_score = negative_counts / negative_total * np.log((positive_total + 1) / (positive_counts + 1))
    return positive_score - negative_score


class TextClassifier:
    """A linear classifier over content words, whose weights come from document frequencies.

    Of the `totals[label]` training texts that have a label, `counts[word, label]` contain the word.

    A *neutral* label, such as "no emotion", is the absence of the others. No word is typical of it, so it seldom has
    the highest score. Instead it is given to each text whose highest score is below its item of `neutral_thresholds`,
    which is 0 for all other labels.
    """

    def __init__(self, labels: Array, words: Array, totals: Array, counts: Array, neutral_thresholds: Array) -> None:
        self.arrays = dict(zip(ARRAY_NAMES, (labels, words, totals, counts, neutral_thresholds), strict=True))
        self.labels: list[str] = labels.tolist()
        tokens, _ = tokenize_texts(words.tolist())
        self._term_index = KeyIndex(tokens.data >> KIND_BITS)
        positive_counts = counts[:, :_ALL_TEXTS].astype(float)
        positive_totals = totals[:_ALL_TEXTS]
        negative_counts = counts[:, _ALL_TEXTS:] - positive_counts
        negative_totals = totals[_ALL_TEXTS] - positive_totals
        self._term_scores = compute_term_scores(positive_counts, positive_totals, negative_counts, negative_totals)

    @staticmethod
    def fit(texts: Sequence[str], labels: Sequence[Collection[str]], neutral_label: str = "") -> TextClassifier:
        """Train a classifier on `texts`, each of which has a collection of `labels`.

        The threshold of `neutral_label` is the one that labels most of `texts` correctly.
        """
        label_names = sorted({label for text_labels in labels for label in text_labels})
        label_matrix = np.array(
            [[*(name in text_labels for name in label_names), True] for text_labels in labels], np.int64
        )
        tokens, term_strings = tokenize_texts(texts)
        documents, _ = count_distinct_items(extract_content_terms(tokens))
        terms, term_indices = np.unique(documents.data, return_inverse=True)
        counts = np.zeros((len(terms), len(label_names) + 1), np.int64)
        np.add.at(counts, term_indices, label_matrix[documents.get_row_indices()])

        # Words are stored instead of hashes, so that the file survives a change of hash function. A word is kept only
        # if tokenizing it gives its term back.
        words = np.array(TermDictionary(term_strings).decode_tokens(terms << KIND_BITS))
        word_tokens, _ = tokenize_texts(words.tolist())
        first_tokens = np.append(word_tokens.data, 0)[word_tokens.start]
        is_reversible = (word_tokens.size == 1) & (first_tokens >> KIND_BITS == terms)
        kept_indices = np.flatnonzero(is_reversible & (counts[:, _ALL_TEXTS] >= MIN_DOCUMENT_FREQUENCY))
        kept_indices = kept_indices[np.argsort(words[kept_indices])]
        classifier = TextClassifier(
            labels=np.array(label_names),
            words=np.array(words[kept_indices].tolist()),
            totals=label_matrix.sum(0),
            counts=counts[kept_indices].astype(np.int32),
            neutral_thresholds=np.zeros(len(label_names)),
        )
        if neutral_label in label_names:
            neutral_index = label_names.index(neutral_label)
            scores = classifier.compute_document_scores(tokens)
            classifier.arrays["neutral_thresholds"][neutral_index] = _fit_threshold(scores, label_matrix, neutral_index)
        return classifier

    def compute_document_scores(self, texts: Ragged) -> Scores:
        """Eq. 2: the mean term score, by text and label. `texts` are contiguous rows of tokens."""
        terms = extract_content_terms(texts)
        term_indices = self._term_index.get(terms.data)
        is_known = term_indices >= 0
        text_indices = terms.get_row_indices()[is_known]
        term_indices = term_indices[is_known]
        score_sums = [
            np.bincount(text_indices, scores[term_indices], len(terms.size)) for scores in self._term_scores.T
        ]
        return np.column_stack(score_sums) / np.maximum(terms.size, 1)[:, None]

    def predict_labels(self, texts: Ragged) -> Array:
        """Return the index of each text's highest-scoring or neutral label, or -1 if no score is positive."""
        scores = self.compute_document_scores(texts)
        best_scores = scores.max(1)
        thresholds = self.arrays["neutral_thresholds"]
        label_indices = np.where(best_scores < thresholds.max(), thresholds.argmax(), scores.argmax(1))
        return np.where(best_scores > 0, label_indices, -1)


def _fit_threshold(scores: Scores, label_matrix: Array, neutral_index: int) -> float:
    """Return the score below which the label `neutral_index` corrects most texts. Both arrays are by text and label."""
    best_scores = scores.max(1)
    rows = np.argsort(best_scores)
    gains = label_matrix[rows, neutral_index] - label_matrix[rows, scores.argmax(1)[rows]]
    cumulative_gains = gains.cumsum() - gains
    return float(best_scores[rows[cumulative_gains.argmax()]])


@cache
def load_pretrained_classifier(task: str) -> TextClassifier:
    """Return the bundled classifier for `task`, which is "category", "sentiment" or "emotion"."""
    with np.load(PRETRAINED_CLASSIFIERS_PATH) as arrays:
        return TextClassifier(*(arrays[f"{task}/{name}"] for name in ARRAY_NAMES))
