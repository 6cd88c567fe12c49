"""Generates handles and display names, and their variation between the accounts of one owner."""

import re
from typing import NamedTuple

from anyascii import anyascii

from streamer.simulation.config import Shape
from streamer.simulation.random import RandomStream, ScalarRandom, create_scalar_rng
from streamer.simulation.vocabulary import load_word_lists

_MAX_HANDLE_LENGTHS = (50, 15, 30)
"""By network index, cyclically."""
_TITLES = ("Dr.", "Prof.", "Rep.", "DJ", "Coach")
_NUMBER_RANGES = ((1, 10), (70, 100), (1970, 2008), (100, 1000))
_BRAND_STEM_WORD_COUNTS = (1, 1, 1, 2, 2, 3)


class AccountNames(NamedTuple):
    handle: str
    display_name: str


class Person(NamedTuple):
    """The parts from which a person's handles and display names are built."""

    given_names: list[str]  # The full form, then any short forms.
    middle_initial: str
    surname: str
    digits: str
    alias_words: list[str]


class Brand(NamedTuple):
    """The parts from which an organisation's handles and display names are built."""

    stem_words: list[str]
    sector: str
    country_spellings: list[str]  # The country code, then other spellings. Empty if the brand has no country.


class SiblingBrand(NamedTuple):
    """A brand whose handles and display names are always another brand's stem plus a suffix."""

    stem_words: list[str]
    suffix_spellings: list[str]  # A product, or the spellings of a country.


type Owner = Person | Brand | SiblingBrand


class NameGenerator:
    """Generates owners and the names of their accounts."""

    def __init__(self, config: Shape, rare_words: list[str]) -> None:
        self._config = config
        self._rare_words = rare_words
        self._words = load_word_lists()
        self._rng = ScalarRandom(config.seed)
        self._brands: list[Brand] = []
        self._sibling_rng = create_scalar_rng(config.seed, RandomStream.SIBLINGS)
        self._unused_suffixes: list[str] = []
        """The suffixes that the last of `_brands` and its siblings do not have."""

    def generate_owner(self) -> Owner:
        if self._rng.sample_bool(self._config.organisations):
            if self._unused_suffixes and self._sibling_rng.sample_bool(self._config.siblings):
                return self._generate_sibling_brand()
            return self._generate_brand()
        return self._generate_person()

    def generate_default_names(self, owner: Owner) -> AccountNames:
        """Return the names that the accounts of `owner` have unless they are altered."""
        if not isinstance(owner, Person):
            return AccountNames(self._generate_handle(owner), self._generate_display_name(owner))
        return AccountNames(self._generate_person_handle(owner), self._format_name(owner.given_names[0], owner.surname))

    def generate_account_names(self, owner: Owner, default_names: AccountNames, network: int) -> AccountNames:
        """Return the names of the account of `owner` on `network`: a pseudonym, or a variant of `default_names`."""
        handle, display_name = default_names
        is_brand = not isinstance(owner, Person)
        if self._rng.sample_bool(self._config.pseudonyms / (3 if is_brand else 1)):
            handle, display_name = self._generate_pseudonym()
        else:
            if self._rng.sample_bool(self._config.alteration):
                handle = self._alter_handle(owner, handle)
            if self._rng.sample_bool(self._config.alteration):
                display_name = self._generate_display_name(owner)
        handle = handle[: _MAX_HANDLE_LENGTHS[network % len(_MAX_HANDLE_LENGTHS)]]
        if self._rng.sample_bool(0.4):
            handle = handle.lower()
        return AccountNames(handle, display_name)

    def _generate_pseudonym(self) -> AccountNames:
        alias_words = self._sample_nouns(2)
        digits = self._keep_with_probability(self._generate_digits(), 0.4)
        return AccountNames(self._join_handle([*alias_words, digits]), " ".join(alias_words).title())

    def _generate_handle(self, owner: Owner) -> str:
        if isinstance(owner, SiblingBrand):
            return self._join_handle([*owner.stem_words, self._rng.choice(owner.suffix_spellings)])
        return self._generate_brand_handle(owner) if isinstance(owner, Brand) else self._generate_person_handle(owner)

    def _generate_display_name(self, owner: Owner) -> str:
        if isinstance(owner, SiblingBrand):
            return " ".join([*owner.stem_words, self._rng.choice(owner.suffix_spellings)]).title()
        return self._generate_brand_name(owner) if isinstance(owner, Brand) else self._generate_person_name(owner)

    def _generate_person(self) -> Person:
        script_draw = self._rng.random()
        if script_draw < 0.03:
            given_names = [self._rng.choice(self._words.cyrillic_given_names)]
            surname = self._rng.choice(self._words.cyrillic_surnames)
        elif script_draw < 0.06:
            given_names = ["".join(self._rng.sample(self._words.han_given_characters, 2))]
            surname = self._rng.choice(self._words.han_surnames)
        else:
            if self._rng.sample_bool(0.85):
                given_names = self._sample_common_word(self._words.given_names).split("/")
            else:
                given_names = [self._rng.choice(self._rare_words).title()]
            surname = self._sample_word(self._words.surnames).title()
        alias_words = self._sample_nouns(2)
        middle_initial = self._sample_common_word(self._words.given_names)[0]
        return Person(given_names, middle_initial, surname, self._generate_digits(), alias_words)

    def _generate_person_handle(self, person: Person) -> str:
        given_name = _transliterate_letters(self._rng.choice(person.given_names))
        surname = _transliterate_letters(person.surname)
        variants = (
            [given_name, surname],
            [given_name, surname],
            [given_name[0], surname],
            [given_name, surname[0]],
            [given_name, person.middle_initial, surname],
            [surname, given_name],
            [given_name, person.alias_words[0]],
            person.alias_words,
        )
        digits = person.digits if self._rng.sample_bool(0.7) else self._generate_digits()
        suffix = self._keep_with_probability(digits, 0.3)
        return self._join_handle([*self._rng.choice(variants), suffix])

    def _generate_person_name(self, person: Person) -> str:
        given_name = person.given_names[0]
        short_name = person.given_names[-1]
        surname = person.surname
        variants = (
            self._format_name(self._rng.choice(person.given_names), surname),
            self._format_name(short_name, surname),
            anyascii(self._format_name(given_name, surname)),
            f"{given_name} {person.middle_initial}. {surname}",
            f"{given_name} {surname[0]}.",
            f"{surname}, {given_name}",
            f"{self._rng.choice(_TITLES)} {given_name} {surname}",
            f"{given_name} {surname}{self._rng.choice(self._words.emoji_endings)}",
            f"{given_name} {surname}-{self._sample_word(self._words.surnames).title()}",
            short_name.lower(),
            self._insert_typo(f"{given_name} {surname}"),
        )
        return self._rng.choice(variants)

    def _generate_brand(self) -> Brand:
        sector = self._sample_common_word(self._words.sectors)
        country_spellings = self._sample_common_word(self._words.countries).split("/")
        if self._brands and self._rng.sample_bool(0.3):
            sibling = self._rng.choice(self._brands)
            stem_words = sibling.stem_words
            if self._rng.sample_bool(0.7):
                sector = sibling.sector
        else:
            stem_words = self._sample_nouns(self._rng.choice(_BRAND_STEM_WORD_COUNTS))
            if len(stem_words) == 1 and stem_words[0] in self._words.nouns:
                stem_words += self._sample_nouns(1)
            if not self._rng.sample_bool(0.25):
                country_spellings = []
        brand = Brand(stem_words, sector, country_spellings)
        self._brands.append(brand)
        if self._config.siblings:
            suffixes = self._words.countries + self._words.products
            self._unused_suffixes = [
                suffix for suffix in suffixes if suffix not in ("/".join(country_spellings), sector)
            ]
        return brand

    def _generate_sibling_brand(self) -> SiblingBrand:
        suffix = self._unused_suffixes.pop(self._sibling_rng.randrange(len(self._unused_suffixes)))
        return SiblingBrand(self._brands[-1].stem_words, suffix.split("/"))

    def _generate_brand_handle(self, brand: Brand) -> str:
        parts = list(brand.stem_words)
        if self._rng.sample_bool(0.45):
            parts.append(brand.sector)

        if len(parts) > 2 and self._rng.sample_bool(0.3):
            acronym = "".join(part[0] for part in parts).upper()
            keeps_last_word = self._rng.sample_bool(0.5)
            parts = [acronym[:-1], parts[-1]] if keeps_last_word else [acronym]
        elif self._rng.sample_bool(0.06):
            parts[0] = _remove_inner_vowels(parts[0])

        if brand.country_spellings and self._rng.sample_bool(0.8):
            parts.append(self._rng.choice(brand.country_spellings))
        if self._rng.sample_bool(0.12):
            parts.append(self._sample_common_word(self._words.affixes))
        elif self._rng.sample_bool(0.06):
            parts.insert(0, self._sample_common_word(self._words.prefixes))
        return self._join_handle(parts)

    def _generate_brand_name(self, brand: Brand) -> str:
        parts = list(brand.stem_words)
        if self._rng.sample_bool(0.7):
            parts.append(brand.sector)
        if self._rng.sample_bool(0.7):
            parts += brand.country_spellings[1:2]  # The first spelling after the code, if there is one.
        return " ".join(parts).title()

    def _alter_handle(self, owner: Owner, handle: str) -> str:
        alteration_draw = self._rng.random()
        if alteration_draw < 0.65:
            return self._generate_handle(owner)
        if alteration_draw < 0.8:
            is_brand = not isinstance(owner, Person)
            suffix = self._sample_common_word(self._words.affixes) if is_brand else self._generate_digits()
            return self._join_handle([handle, suffix])
        if alteration_draw < 0.9:
            return self._join_handle([self._sample_common_word(self._words.prefixes), handle])
        if alteration_draw < 0.95:
            return self._insert_typo(handle)
        return handle + "_"

    def _join_handle(self, parts: list[str]) -> str:
        """Join the non-empty `parts` with a random capitalisation and separator."""
        style_draw = self._rng.random()
        if style_draw < 0.4:
            parts = [part[0].upper() + part[1:] for part in parts if part]
        else:
            parts = [part.lower() for part in parts if part]
        if 0.3 < style_draw < 0.55:
            return "_".join(parts)
        if style_draw > 0.92:
            return ".".join(parts)
        return "".join(parts)

    def _format_name(self, given_name: str, surname: str) -> str:
        return surname + given_name if surname in self._words.han_surnames else f"{given_name} {surname}"

    def _insert_typo(self, text: str) -> str:
        """Duplicate or delete one character of `text`."""
        index = self._rng.randrange(1, max(len(text), 2))
        return text[:index] + text[index + self._rng.choice((-1, 1)) :]

    def _generate_digits(self) -> str:
        start, stop = self._rng.choice(_NUMBER_RANGES)
        return str(self._rng.randrange(start, stop))

    def _keep_with_probability(self, text: str, probability: float) -> str:
        return text if self._rng.sample_bool(probability) else ""

    def _sample_nouns(self, count: int) -> list[str]:
        return [self._sample_word(self._words.nouns) for _ in range(count)]

    def _sample_word(self, common_words: list[str]) -> str:
        """Return one of `common_words` with probability `Shape.common_names`, and otherwise a rare word."""
        if self._rng.sample_bool(self._config.common_names):
            return self._sample_common_word(common_words)
        return self._rng.choice(self._rare_words)

    def _sample_common_word(self, words: list[str]) -> str:
        """Return one of `words`, with a higher probability for the first ones."""
        return words[int(len(words) * self._rng.random() ** 2)]


def _transliterate_letters(name: str) -> str:
    return re.sub("[^A-Za-z]", "", anyascii(name))


def _remove_inner_vowels(word: str) -> str:
    return word[0] + re.sub("[aeiou]", "", word[1:])
