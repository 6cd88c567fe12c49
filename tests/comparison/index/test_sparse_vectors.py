"""Compares the construction and the cosines of sparse TF-IDF vectors with plain reference implementations."""

import math
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest

from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.index.sparse_vectors import SparseVectorStore, build_tfidf_vectors
from streamer.comparison.index.term_counts import TermCounts
from tests.comparison.candidates import create_ragged, get_network
from tests.comparison.index.vectors import (
    MAX_WEIGHT_CODE,
    TERM_BITS,
    WEIGHT_CODE_BITS,
    compute_norm,
    decode_weight,
    encode_vectors,
    encode_weight,
)

FIELD_COUNT = 3
FIELD_SHIFT = TERM_BITS - 3
MAX_TERMS_BY_FIELD = (10, 3, 0)
MAX_TERM_FREQUENCY = 255
SINGLE_NETWORK_DISCOUNT = 0.4
UNSEEN_DOCUMENT_FREQUENCY = math.exp(3 / 8)


def get_field(term):
    return term >> FIELD_SHIFT


def generate_terms(rng, count):
    """Return distinct terms whose low 13 bits take four values, so that they collide in the kernel's hash table."""
    hashes = [high_bits << 13 | low_bits for high_bits in range(1, 1000) for low_bits in (0, 1, 8190, 8191)]
    return [rng.randrange(FIELD_COUNT) << FIELD_SHIFT | term_hash for term_hash in rng.sample(hashes, count)]


def encode_term_frequencies(documents):
    rows = [[term << WEIGHT_CODE_BITS for term in sorted(document)] for document in documents]
    frequencies = [document[term] for document in documents for term in sorted(document)]
    return TermCounts(create_ragged(rows, np.uint32), np.array(frequencies, np.uint16))


def count_on_top_two_networks(accounts):
    return sum(count for _, count in Counter(map(get_network, accounts)).most_common(2))


def build_reference_vector(document, corpus):
    """Return the TF-IDF vector of `document`, which maps terms to frequencies, truncated field by field."""
    document_count = count_on_top_two_networks(account for account, terms in enumerate(corpus) if terms)
    weight_codes = {}
    single_network_terms = set()
    for term, term_frequency in document.items():
        accounts = [account for account, other_document in enumerate(corpus) if term in other_document]
        # The model stores the logarithm of a document frequency in multiples of 1/8.
        count = count_on_top_two_networks(accounts)
        document_frequency = math.exp(round(8 * math.log(count)) / 8) if accounts else UNSEEN_DOCUMENT_FREQUENCY
        idf = math.log(max((document_count + 8) / document_frequency, 1.01))
        if len(set(map(get_network, accounts))) == 1:
            single_network_terms.add(term)
            idf *= SINGLE_NETWORK_DISCOUNT
        weight_codes[term] = encode_weight(idf * (1 + math.log(min(term_frequency, MAX_TERM_FREQUENCY))))

    ranked_terms = sorted(document, key=lambda term: (term in single_network_terms, -weight_codes[term], term))
    vector = {}
    for field, max_terms in enumerate(MAX_TERMS_BY_FIELD):
        field_terms = [term for term in ranked_terms if get_field(term) == field]
        vector |= {term: weight_codes[term] for term in field_terms[:max_terms]}
    return vector


def compute_reference_cosine(first_vector, second_vector, field):
    first = {term: code for term, code in first_vector.items() if get_field(term) == field}
    second = {term: code for term, code in second_vector.items() if get_field(term) == field}
    if not first or not second:
        return 0
    dot_product = sum(decode_weight(first[term]) * decode_weight(second[term]) for term in first.keys() & second.keys())
    return dot_product / (compute_norm(first) * compute_norm(second))


@pytest.mark.parametrize("seed", range(3))
def test_tf_idf_vectors_equal_reference(seed):
    rng = Random(seed)
    terms = generate_terms(rng, 600)
    zipf_weights = [1 / rank for rank in range(1, len(terms) + 1)]
    documents = [
        {term: rng.choice([1, 1, 2, 7, 1000]) for term in rng.choices(terms, zipf_weights, k=rng.randrange(80))}
        for _ in range(90)
    ]
    corpus = documents[:60]  # The other documents have terms that are not in the model.
    networks = get_network(np.arange(len(corpus)))
    document_frequencies = DocumentFrequencies(
        DocumentFrequencies.fit([(encode_term_frequencies(corpus), networks)], is_complete=True)
    )

    actual = build_tfidf_vectors(encode_term_frequencies(documents), document_frequencies, MAX_TERMS_BY_FIELD)

    expected = encode_vectors([build_reference_vector(document, corpus) for document in documents])
    assert actual.size.tolist() == expected.size.tolist()
    assert actual.data.tolist() == expected.data.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_cosines_equal_reference_under_updates_and_removals(seed):
    rng = Random(seed)
    terms = generate_terms(rng, 60)
    store = SparseVectorStore(FIELD_COUNT)
    vectors = defaultdict(dict)
    for account_count in range(20, 60, 4):
        accounts = rng.sample(range(account_count), 15)
        new_vectors = []
        for account in accounts:
            random_vector = {term: rng.randint(0, MAX_WEIGHT_CODE) for term in rng.sample(terms, rng.randrange(40))}
            new_vectors.append(rng.choice([random_vector, random_vector, vectors[account], {}]))

        is_changed = store.update_accounts(np.array(accounts), encode_vectors(new_vectors), account_count)
        for account, vector, actual in zip(accounts, new_vectors, is_changed, strict=True):
            assert actual == (vector != vectors[account])
            vectors[account] = vector

        pairs = sorted((rng.randrange(account_count), rng.randrange(account_count)) for _ in range(150))
        expected = [
            [compute_reference_cosine(vectors[first], vectors[second], field) for field in range(FIELD_COUNT)]
            for first, second in pairs
        ]
        np.testing.assert_allclose(store.compute_cosines(*np.array(pairs).T.copy()), expected, rtol=1e-5)
