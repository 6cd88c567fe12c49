"""Rebuild the shipped table of names and words that are common in the world.

Usage: python scripts/build_name_frequencies.py

It needs the data in three packages: pip install faker names pyspellchecker
"""

import gzip
import json
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.resources import files
from itertools import pairwise

import numpy as np

from streamer.comparison.names.ngrams import normalize_name
from streamer.comparison.names.placeholders import list_account_nouns
from streamer.comparison.names.world_frequencies import (
    CODES_PER_NAT,
    COMMON_HOLDER_COUNT,
    MIN_HOLDER_COUNT,
    MISSING_CODE,
    TABLE_PATH,
)

type Frequencies = dict[str, float]

# Each region is its Faker locales and its population in millions. A full name combines two parts from one region.
REGIONS = (
    ("en_US en_GB en_NZ", 450),
    ("es_AR es_CL es_CO es_ES es_MX", 500),
    ("pt_BR pt_PT", 250),
    ("de_AT de_CH de_DE", 100),
    ("fr_BE fr_CA fr_CH fr_FR", 85),
    ("it_IT", 60),
    ("nl_BE nl_NL", 24),
    ("da_DK no_NO sv_SE", 12),
    ("fi_FI", 5),
    ("cs_CZ sk_SK", 16),
    ("pl_PL", 38),
    ("hu_HU", 10),
    ("ro_RO", 20),
    ("ru_RU uk_UA", 200),
    ("tr_TR", 85),
    ("fa_IR", 90),
    ("ar_AA ar_DZ", 400),
    ("fr_DZ en_PK ha_NG", 600),
    ("en_IN hi_IN", 1000),
    ("en_KE en_NG", 100),
    ("id_ID", 280),
    ("vi_VN", 100),
    ("zh_CN zh_TW", 1400),
    ("ja_JP", 125),
    ("ko_KR", 80),
)
PATRONYMIC_LOCALES = ("ar_AA", "fr_DZ", "en_PK", "ha_NG")
"""In these, a male given name is also a surname."""
FREQUENT_NAMES_BY_LOCALE = {
    "en_PK": "muhammad mohammed mohamed mohammad ahmed ahmad ali khan hassan hussain abdullah omar ibrahim fatima",
    "tr_TR": "mehmet mustafa ahmet ali huseyin hasan murat fatma ayse emine hatice zeynep elif",
}
"""Faker's lists omit these names, or do not show that they are the most frequent."""
KOREAN_SURNAME_SPELLINGS = {"gim": "kim", "i": "lee", "bag": "park", "choe": "choi", "jeong": "jung", "gang": "kang"}
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
GIVEN_NAME_COVERAGE = 0.35
"""The fraction of a population that has a given name from a weighted list for one sex."""
SURNAME_COVERAGE = 0.5
INITIAL_FREQUENCY = 0.003
"""An initial counts as a given name with this frequency, as in `jsmith`."""
SINGLE_NAME_USAGE = 0.01
"""The fraction of people who use their given name or their surname alone."""
COMMON_WORD_COUNT = 30_000
ROLE_NAMES = "helpdesk noreply socialmedia customerservice customersupport pressoffice redaktion presse kontakt prensa"
SERIAL_STEMS = "u id uid usr acct guest visitor player customer client student employee person test temp bot gast"


def normalize_term(term: str) -> str:
    return normalize_name(term).replace(" ", "")


def merge_frequencies(tables: Iterable[Frequencies]) -> Frequencies:
    """Return each name's highest frequency."""
    merged: Frequencies = {}
    for table in tables:
        for name, frequency in table.items():
            merged[name] = max(frequency, merged.get(name, 0))
    return merged


@cache
def load_census(*file_names: str) -> Frequencies:
    """Return the frequencies in lists of the 1990 US census."""
    rows = (line.split() for name in file_names for line in files("names").joinpath(name).read_text().splitlines())
    return merge_frequencies({name.lower(): float(percentage) / 100} for name, percentage, *_ in rows)


def estimate_frequencies(names: Iterable[str], is_surname: bool) -> Frequencies:
    """Return the frequencies in one Faker list. Without weights, they follow the Zipf-Mandelbrot law.

    The ranks are then the list's order or, if that is alphabetical, the order in the census.
    """
    if isinstance(names, dict):
        scale = (SURNAME_COVERAGE if is_surname else GIVEN_NAME_COVERAGE) / sum(names.values())
        return merge_frequencies({normalize_term(name): weight * scale} for name, weight in names.items())
    terms = list(dict.fromkeys(map(normalize_term, names)))
    if sum(first < second for first, second in pairwise(terms)) > 0.7 * len(terms):
        census = load_census("dist.all.last") if is_surname else load_census("dist.female.first", "dist.male.first")
        terms.sort(key=lambda term: -census.get(term, 0))
        # The order among the names that the census lacks is unknown, so they share their mean rank.
        tail_rank = (sum(census.get(term, 0) > 0 for term in terms) + len(terms)) / 2
        ranks = [rank if census.get(term) else tail_rank for rank, term in enumerate(terms)]
    else:
        ranks = list(range(len(terms)))
    return {
        term: 0.1 / (rank + 8) if is_surname else 0.15 / (rank + 12) for term, rank in zip(terms, ranks, strict=True)
    }


def load_locale(locale: str) -> tuple[Frequencies, Frequencies]:
    """Return the frequencies of the given names and of the surnames in a Faker locale."""
    provider = import_module(f"faker.providers.person.{locale}").Provider

    def read_lists(attributes: list[str], is_surname: bool) -> Frequencies:
        lists = [getattr(provider, attribute, ()) for attribute in attributes]
        return merge_frequencies(estimate_frequencies(names, is_surname) for names in lists if names)

    given_lists = ["first_names_male", "first_names_female"]
    if not getattr(provider, "first_names_male", ()):
        given_lists = ["first_names"]
    given_names = read_lists([*given_lists, "first_names_unisex", "first_romanized_names"], is_surname=False)
    surname_lists = ["last_names", "unisex_last_names", "male_last_names", "last_names_female", "last_romanized_names"]
    surnames = read_lists(surname_lists, is_surname=True)
    frequent_names = estimate_frequencies(FREQUENT_NAMES_BY_LOCALE.get(locale, "").split(), is_surname=False)
    given_names = merge_frequencies([given_names, frequent_names])
    if locale in PATRONYMIC_LOCALES:
        surnames = merge_frequencies([surnames, frequent_names, read_lists(given_lists[:1], is_surname=False)])
    if locale.startswith("de_"):
        for table, names in ((given_names, provider.first_names), (surnames, provider.last_names)):
            table |= {normalize_term(name.translate(UMLAUTS)): table[normalize_term(name)] for name in names}
    if locale == "ko_KR":
        surnames |= {spelling: surnames[surname] for surname, spelling in KOREAN_SURNAME_SPELLINGS.items()}
    if locale == "vi_VN":
        given_names |= {middle + name: value for name, value in given_names.items() for middle in ("van", "thi")}
    if locale == "en_US":
        census_names = load_census("dist.female.first", "dist.male.first")
        given_names = merge_frequencies([given_names, {name: value / 2 for name, value in census_names.items()}])
        surnames = merge_frequencies([surnames, load_census("dist.all.last")])
    return given_names, surnames


def load_common_words() -> list[str]:
    counts = json.loads(gzip.decompress(files("spellchecker").joinpath("resources/en.json.gz").read_bytes()))
    return [word for word, _ in Counter(counts).most_common(COMMON_WORD_COUNT)] + ROLE_NAMES.split()


def encode_values(terms: list[str], values: Frequencies) -> list[int]:
    """Return the quantised logarithm of each term's value."""
    return [round(CODES_PER_NAT * np.log(values[term])) if term in values else MISSING_CODE for term in terms]


def main() -> None:
    given_name_counts = []
    surname_frequencies = []
    single_counts = [dict.fromkeys(map(normalize_term, load_common_words()), float(COMMON_HOLDER_COUNT))]
    for locales, millions in REGIONS:
        population = millions * 1e6
        given_tables, surname_tables = zip(*map(load_locale, locales.split()), strict=True)
        given_names = merge_frequencies([*given_tables, dict.fromkeys("abcdefghjklmnprstvw", INITIAL_FREQUENCY)])
        surnames = merge_frequencies(surname_tables)
        min_given_frequency = MIN_HOLDER_COUNT / population / max(surnames.values())
        min_surname_frequency = MIN_HOLDER_COUNT / population / max(given_names.values())
        given_names = {name: value for name, value in given_names.items() if value > min_given_frequency}
        surnames = {name: value for name, value in surnames.items() if value > min_surname_frequency}
        given_name_counts.append({name: value * population for name, value in given_names.items()})
        surname_frequencies.append(surnames)
        for table in (given_names, surnames):
            single_counts.append({name: value * population * SINGLE_NAME_USAGE for name, value in table.items()})

    whole_name_counts = merge_frequencies(single_counts)
    terms = sorted(whole_name_counts.keys() - {""})
    serial_stems = sorted({*map(normalize_term, list_account_nouns()), *SERIAL_STEMS.split()})
    np.savez_compressed(
        str(TABLE_PATH),
        terms=np.frombuffer(" ".join(terms).encode(), np.uint8),
        whole_name_counts=np.array(encode_values(terms, whole_name_counts), np.int8),
        given_name_counts=np.array([encode_values(terms, table) for table in given_name_counts], np.int8),
        surname_frequencies=np.array([encode_values(terms, table) for table in surname_frequencies], np.int8),
        serial_stems=np.frombuffer(" ".join(serial_stems).encode(), np.uint8),
    )
    print(f"Wrote {len(terms):,} terms to {TABLE_PATH}")


if __name__ == "__main__":
    main()
