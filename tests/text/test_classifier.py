"""The text classifier, its pretrained models and the script that trains them."""

import gzip
import json
import runpy
from math import log
from pathlib import Path

import numpy as np
import pytest

from streamer.text.classifier import TextClassifier, compute_term_scores, load_pretrained_classifier
from streamer.text.tokenizer import tokenize_texts

TRAINING_SCRIPT = Path(__file__).parents[2] / "scripts/train_classifiers.py"


def test_term_score_equals_manual_calculation():
    # The term occurs in 3 of a label's 4 texts, and in 1 of the 9 others.
    assert compute_term_scores(*np.array([3, 4, 1, 9])) == pytest.approx(3 / 4 * log(10 / 2) - 1 / 9 * log(5 / 4))


def test_document_score_is_mean_of_term_scores():
    classifier = TextClassifier.fit(["the sun sun"] * 3 + ["rain"] * 4, [["fair"]] * 3 + [["foul"]] * 4)
    tokens, _ = tokenize_texts(["Sun, the sun and rain, unheard", "unheard", ""])
    fair_score = (2 * log(5) - log(4)) / 4
    np.testing.assert_allclose(classifier.compute_document_scores(tokens), [[fair_score, -fair_score], [0, 0], [0, 0]])
    assert classifier.predict_labels(tokens).tolist() == [0, -1, -1]


def test_neutral_label_is_given_to_texts_with_only_weak_words():
    weak_texts = [f"sun {' '.join(f'word{number}x{index}' for index in range(9))}" for number in range(3)]
    texts = ["sun"] * 4 + weak_texts + [f"other{number}" for number in range(20)]
    labels = [["fair"]] * 4 + [["none"]] * 23
    tokens, _ = tokenize_texts(["sun", "sun desk lamp door"])
    assert TextClassifier.fit(texts, labels).predict_labels(tokens).tolist() == [0, 0]
    assert TextClassifier.fit(texts, labels, "none").predict_labels(tokens).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("task", "text", "expected_label"),
    [
        ("emotion", "Thank you @apple for Find My Mac - just located and wiped my stolen Air", "gratitude"),
        ("sentiment", "I love this, it is great", "positive"),
        ("sentiment", "I hate this awful, stupid idea", "negative"),
        ("category", "Ten chocolate cake recipes", "food"),
    ],
)
def test_pretrained_classifiers_label_unambiguous_texts(task, text, expected_label):
    classifier = load_pretrained_classifier(task)
    tokens, _ = tokenize_texts([text])
    (label_index,) = classifier.predict_labels(tokens)
    assert classifier.labels[label_index] == expected_label


def test_training_script_fits_classifiers_on_training_split_only(tmp_path, capsys):
    emotion_examples = [("wonderful", "joy", "positive"), ("dreadful", "anger", "negative")]
    rows_by_dataset = {
        "goemotions": [
            {"split": split, "text": f"{word} {split}word", "labels": [emotion], "sentiment": sentiment}
            for split in ("train", "train", "train", "test", "test")
            for word, emotion, sentiment in emotion_examples
        ],
        "news-categories": [
            {"text": f"{word} {number}", "label": label}
            for number in range(30)
            for word, label in (("soup", "TASTE"), ("stew", "FOOD DRINK"), ("goal", "SPORTS"))
        ],
    }
    for dataset, rows in rows_by_dataset.items():
        json_lines = "\n".join(map(json.dumps, rows))
        (tmp_path / f"{dataset}.jsonl.gz").write_bytes(gzip.compress(json_lines.encode()))

    output_path = tmp_path / "out.npz"
    runpy.run_path(str(TRAINING_SCRIPT))["main"](tmp_path, output_path)
    assert "| emotion | 2 | 4 | 1.000 | 0.500 | 1.000 |" in capsys.readouterr().out
    with np.load(output_path) as arrays:
        assert arrays["category/labels"].tolist() == ["food", "sports"]
        assert arrays["emotion/words"].tolist() == ["dreadful", "trainword", "wonderful"]
