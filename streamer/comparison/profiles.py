"""The comparison of profile fields: bio, location, links and groups."""

import numpy as np

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, Mask, NetworkMasks
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import SparseVectorStore, build_tfidf_vectors
from streamer.comparison.index.term_counts import TermCounts, encode_occurrence, encode_term
from streamer.comparison.names.placeholders import remove_placeholders
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import ProfileAttributes
from streamer.text.term_dictionary import KIND_BITS, TermDictionary
from streamer.text.tokenizer import KIND_MASK, LINK, PUNCTUATION, tokenize_texts

_FIELD_NAMES = ("bio", "location", "links", "groups")
_FIELD_COUNT = len(_FIELD_NAMES)
_BIO_FIELD = _FIELD_NAMES.index("bio")
_LOCATION_FIELD = _FIELD_NAMES.index("location")
_MAX_TERMS_BY_FIELD = (48, 8, 16, 32)
_INDEXED_TERM_COUNT = 12
_MAX_DOCUMENT_FREQUENCY = 32


class ProfileComparator(Comparator):
    """Compares the TF-IDF vectors of profiles, field by field. See `Comparator` for the methods' contracts."""

    name = "profile"
    feature_names = (*_FIELD_NAMES, *(f"both have {field}" for field in _FIELD_NAMES), "shorter bio")
    relative_feature_count = _FIELD_COUNT
    overlap_feature_count = _FIELD_COUNT

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._vectors = SparseVectorStore(_FIELD_COUNT)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)

    @staticmethod
    def count_terms(profiles: list[ProfileAttributes]) -> TermCounts:
        """Return the terms of each profile."""
        text_ids, texts = _collect_field_texts(profiles)
        occurrences = _list_occurrences(tokenize_texts(texts)[0], text_ids) if texts else np.zeros(0, np.int64)
        return TermCounts.from_occurrences(occurrences, len(profiles))

    @staticmethod
    def extract_features(
        profiles: list[ProfileAttributes], document_frequencies: DocumentFrequencies
    ) -> dict[str, Ragged]:
        """Return the account features that `update_accounts` reads: each profile's TF-IDF vector."""
        term_counts = ProfileComparator.count_terms(profiles)
        return {"profile": build_tfidf_vectors(term_counts, document_frequencies, _MAX_TERMS_BY_FIELD)}

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index the accounts' profile vectors."""
        vectors = features["profile"]
        is_changed = self._vectors.update_accounts(account_indices, vectors, len(self._registry))
        changed_indices = account_indices[is_changed]
        self._index.update_accounts(changed_indices, vectors.take(is_changed), _INDEXED_TERM_COUNT)
        return ChangedAccounts(changed_indices)

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account's profile has any term."""
        return self._vectors.has_terms(account_indices)

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates with the most similar profile vectors."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        first_norms = self._vectors.norms.take(first_indices, axis=0)
        second_norms = self._vectors.norms.take(second_indices, axis=0)
        smaller_norms = np.minimum(first_norms, second_norms)
        cosines = self._vectors.compute_cosines(first_indices, second_indices)
        # The cosine is scaled by the norms, because one shared rare word is stronger evidence than one frequent word.
        shared_weights = np.sqrt(cosines**2 * first_norms * second_norms)
        return np.column_stack(
            [np.log1p(shared_weights / 2), smaller_norms > 0, np.log1p(smaller_norms[:, _BIO_FIELD]) / 2]
        )

    @staticmethod
    def remove_locations(vectors: FeatureMatrix, is_selected: Mask) -> None:
        """Change the selected `vectors` as if an account had no location. One with no other field becomes NaN."""
        vectors[is_selected, _LOCATION_FIELD] = 0
        vectors[is_selected, _FIELD_COUNT + _LOCATION_FIELD] = 0
        vectors[is_selected & ~vectors[:, _FIELD_COUNT : 2 * _FIELD_COUNT].any(axis=1)] = np.nan

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the words that both profiles have in the same field."""
        fields, texts = _collect_field_texts([self._registry.get_profile(first_index)])
        tokens, term_strings = tokenize_texts(texts)
        dictionary = TermDictionary(term_strings)
        items = []
        for row, field in enumerate(fields.tolist()):
            word_hashes = np.unique(tokens.get_row(row) >> KIND_BITS).astype(np.int64)
            terms = np.array([encode_term(field, word_hash) for word_hash in word_hashes.tolist()], np.int64)
            weights = self._vectors.compute_weight_products(first_index, second_index, terms)
            words = dictionary.decode_tokens(word_hashes << KIND_BITS)
            for word, weight in zip(words, weights.tolist(), strict=True):
                if weight:
                    items.append(Item(f"{_FIELD_NAMES[field]}: {word}", round(weight, 1)))
        return items


def _collect_field_texts(profiles: list[ProfileAttributes]) -> tuple[Indices, list[str]]:
    """Return the id and the text of each non-empty field. The id is `profile_row * _FIELD_COUNT + field`."""
    text_ids = []
    texts = []
    for row, profile in enumerate(profiles):
        for text_id, field_name in enumerate(_FIELD_NAMES, row * _FIELD_COUNT):
            value = profile.get(field_name)
            if not value:
                continue
            if field_name == "links":
                links = [link for link in value if "." in link]
                value = [(link if "://" in link else "http://" + link).rstrip("/") for link in links]
            text_ids.append(text_id)
            texts.append(remove_placeholders(value) if isinstance(value, str) else " ".join(value))
    return np.array(text_ids, np.int64), texts


@kernel
def _list_occurrences(tokens: Ragged, text_ids: Indices) -> Array:
    """Return the term occurrences of the tokenised texts. Punctuation counts only in a bio."""
    occurrences = np.empty(len(tokens.data) + 1, np.int64)
    count = 0
    for row in range(len(text_ids)):
        profile_row = text_ids[row] // _FIELD_COUNT
        field = text_ids[row] % _FIELD_COUNT
        for i in range(tokens.start[row], tokens.start[row] + tokens.size[row]):
            kind = tokens.data[i] & KIND_MASK
            word_hash = np.int64(tokens.data[i] >> KIND_BITS)
            occurrences[count] = encode_occurrence(profile_row, field, word_hash, 0)
            count += kind <= LINK or (kind == PUNCTUATION and field == _BIO_FIELD)
    return occurrences[:count]
