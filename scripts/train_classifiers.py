"""Rebuild the shipped category, sentiment and emotion classifiers, and print their accuracy on held-out examples.

Usage: python scripts/train_classifiers.py DATA_DIRECTORY [OUTPUT_PATH]

DATA_DIRECTORY holds goemotions.jsonl.gz (split, text, labels, sentiment) and news-categories.jsonl.gz (text, label).
"""

import gzip
import json
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from streamer.text.classifier import PRETRAINED_CLASSIFIERS_PATH, TextClassifier
from streamer.text.tokenizer import tokenize_texts

# The paper's "happy for" and "regret" have no counterpart in GoEmotions.
SOURCE_LABELS_BY_EMOTION = {
    "enjoy": ["amusement", "excitement", "joy"],
    "love": ["love"],
    "gratitude": ["gratitude"],
    "admiration": ["admiration"],
    "pride": ["pride"],
    "hope": ["desire", "optimism"],
    "sad": ["grief", "sadness"],
    "sorry": ["remorse"],
    "disappointed": ["disappointment"],
    "disgust": ["disgust"],
    "angry": ["anger", "annoyance"],
    "confused": ["confusion"],
    "no emotion": ["neutral"],
}
SENTIMENTS = {"positive", "negative", "neutral"}
NEUTRAL_LABEL_BY_TASK = {"category": "", "sentiment": "neutral", "emotion": "no emotion"}
CATEGORY_ALIASES = {
    "culture": "arts",
    "college": "education",
    "green": "environment",
    "healthy": "wellness",
    "parents": "parenting",
    "taste": "food",
}
HOLDOUT_MODULUS = 10
"""One news headline in this many is held out."""


class LabelledText(NamedTuple):
    """One example of a classification task."""

    text: str
    labels: set[str]
    is_held_out: bool


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the objects in a gzipped JSON Lines file."""
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def load_examples(data_directory: Path) -> dict[str, list[LabelledText]]:
    """Return, by task, the examples that have at least one of its labels."""
    examples_by_task: dict[str, list[LabelledText]] = {"category": [], "sentiment": [], "emotion": []}
    for row in read_json_lines(data_directory / "news-categories.jsonl.gz"):
        section = row["label"].lower().split()[0]
        category = CATEGORY_ALIASES.get(section, section)
        is_held_out = zlib.crc32(row["text"].encode()) % HOLDOUT_MODULUS == 0
        examples_by_task["category"].append(LabelledText(row["text"], {category}, is_held_out))
    for row in read_json_lines(data_directory / "goemotions.jsonl.gz"):
        source_labels = set(row["labels"])
        emotions = {emotion for emotion, sources in SOURCE_LABELS_BY_EMOTION.items() if source_labels & set(sources)}
        is_held_out = row["split"] == "test"
        examples_by_task["sentiment"].append(LabelledText(row["text"], SENTIMENTS & {row["sentiment"]}, is_held_out))
        examples_by_task["emotion"].append(LabelledText(row["text"], emotions, is_held_out))
    return {task: [example for example in examples if example.labels] for task, examples in examples_by_task.items()}


def compute_accuracies(
    classifier: TextClassifier, training_set: list[LabelledText], test_set: list[LabelledText]
) -> list[float]:
    """Return the accuracies of `classifier`, of the majority class and of logistic regression.

    Any of an example's labels is a correct prediction, and no prediction is incorrect.
    """
    training_rows = [(example.text, label) for example in training_set for label in sorted(example.labels)]
    training_texts, training_labels = zip(*training_rows, strict=True)
    test_texts = [example.text for example in test_set]

    label_names = [*classifier.labels, None]  # The index -1 means no prediction.
    label_indices = classifier.predict_labels(tokenize_texts(test_texts)[0])
    [(majority_label, _)] = Counter(training_labels).most_common(1)
    regression = make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression(max_iter=300))
    predictions_by_model = [
        [label_names[index] for index in label_indices],
        [majority_label] * len(test_texts),
        regression.fit(training_texts, training_labels).predict(test_texts),
    ]
    return [
        float(np.mean([label in example.labels for label, example in zip(predictions, test_set, strict=True)]))
        for predictions in predictions_by_model
    ]


def main(data_directory: Path, output_path: Path = PRETRAINED_CLASSIFIERS_PATH) -> None:
    """Train a classifier for each task, print a Markdown table of accuracies, and write the classifiers."""
    arrays: dict[str, Any] = {}
    print("| Task | Classes | Held-out lines | Label-oriented | Majority class | Logistic regression |")
    for task, examples in load_examples(data_directory).items():
        training_set = [example for example in examples if not example.is_held_out]
        test_set = [example for example in examples if example.is_held_out]
        classifier = TextClassifier.fit(
            [example.text for example in training_set],
            [example.labels for example in training_set],
            NEUTRAL_LABEL_BY_TASK[task],
        )
        arrays |= {f"{task}/{name}": array for name, array in classifier.arrays.items()}
        cells = " | ".join(f"{accuracy:.3f}" for accuracy in compute_accuracies(classifier, training_set, test_set))
        print(f"| {task} | {len(classifier.labels)} | {len(test_set):,} | {cells} |")
    np.savez_compressed(output_path, **arrays)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
