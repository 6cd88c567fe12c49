"""The translation table, and the features of the vectors that it builds."""

import numpy as np
import pytest

from streamer.comparison.translation.table import TranslationTable, fit_translation_table
from streamer.comparison.translation.terms import extract_translation_terms
from streamer.comparison.translation.vectors import SHARED_COSINE, TRANSLATED_COSINE, compare_vectors

NAME_PAIRS = [
    ("北京大学", "Beijing University"),
    ("东京大学", "Tokyo University"),
    ("开罗大学", "Cairo University"),
    ("开罗机场", "Cairo Airport"),
    ("开罗塔", "Cairo Tower"),
    ("里斯本机场", "Lisbon Airport"),
    ("利马机场", "Lima Airport"),
    ("橡树", "Oak"),
]


def extract_terms(names):
    return extract_translation_terms([{"name": name} for name in names])


def compare_names(first_name, second_name):
    table = TranslationTable(fit_translation_table(*map(extract_terms, zip(*NAME_PAIRS, strict=True))))
    vectors = table.build_vectors(extract_terms([first_name, second_name]))
    return compare_vectors(vectors, np.array([0]), np.array([1]))[0]


def test_terms_are_words_bigrams_and_trigrams():
    # "ab", "12", "ab 12", " ab" and "ab ".
    assert extract_terms(["Ab 12", "", "ab ab"]).size.tolist() == [5, 0, 4]


def test_table_translates_repeated_terms_in_both_directions():
    features = compare_names("奥斯陆大学", "Oslo University")
    assert features[TRANSLATED_COSINE] > 2 * compare_names("奥斯陆大学", "Oslo Airport")[TRANSLATED_COSINE] + 0.2
    assert compare_names("Oslo University", "奥斯陆大学") == pytest.approx(features)


def test_training_pair_is_no_evidence_for_itself():
    assert compare_names("橡树", "Oak")[TRANSLATED_COSINE] == 0


def test_equal_names_have_no_translated_terms_in_common():
    features = compare_names("开罗大学 Cairo", "开罗大学 Cairo")
    assert features[TRANSLATED_COSINE] == 0
    assert features[SHARED_COSINE] == pytest.approx(1)
