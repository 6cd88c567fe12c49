"""Generates the fields of profile events."""

from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.simulation.attributes import generate_attributes
from streamer.simulation.config import Shape
from streamer.simulation.names import AccountNames, NameGenerator
from streamer.simulation.placeholders import generate_placeholder_names
from streamer.simulation.population import NO_ACCOUNT, SyntheticPopulation
from streamer.simulation.random import RandomStream, ScalarRandom, create_rng, hash_to_uniform, sample_zipf
from streamer.simulation.text import TextGenerator
from streamer.simulation.vocabulary import generate_pseudowords, load_word_lists

_TOWN_COUNT = 2000
_MIN_RARE_WORD_COUNT = 5000
_INTERESTS_PER_BIO = 3
_BIO_SEPARATORS = (", ", " | ", ". ")
_CLONED_FIELDS = ("handle", "name", "bio")
_OWNER_WORD_STRIDE = 7919
"""A prime, which maps consecutive owners to distant rare words."""


class _HashKey(IntEnum):
    COMMUNITY_TOWN = 300
    LIVES_IN_COMMUNITY_TOWN = 301


class ProfileFields(NamedTuple):
    """By account, the fields of its first profile event and of any rename, as JSON members with leading commas."""

    initial: dict[int, str]
    renames: dict[int, str]
    placeholder_accounts: list[int]  # The accounts whose handle or display name is a placeholder.


def generate_profiles(config: Shape, population: SyntheticPopulation, text_generator: TextGenerator) -> ProfileFields:
    if not config.profiles:
        return ProfileFields({}, {}, [])
    return _ProfileGenerator(config, population, text_generator).generate_profiles()


class _ProfileGenerator:
    def __init__(self, config: Shape, population: SyntheticPopulation, text_generator: TextGenerator) -> None:
        self._config = config
        self._population = population
        self._words = load_word_lists()
        self._text_generator = text_generator
        self._rng = ScalarRandom(config.seed + 1)

        array_rng = create_rng(config.seed, RandomStream.PROFILES)
        self._rare_words = generate_pseudowords(array_rng, max(config.accounts // 2, _MIN_RARE_WORD_COUNT))
        owners = np.arange(population.owner_count)
        is_local = hash_to_uniform(population.salt, owners, _HashKey.LIVES_IN_COMMUNITY_TOWN) < 0.5
        community_draws = hash_to_uniform(population.salt, population.communities.group, _HashKey.COMMUNITY_TOWN)
        town_draws = np.where(is_local, community_draws, array_rng.random(len(owners)))
        self._towns = sample_zipf(town_draws, _TOWN_COUNT, offset=3)
        self._acquaintances = population.circles.sample_members(owners, array_rng.random(len(owners)))
        self._has_profile = array_rng.random(config.accounts) < config.profiles
        self._has_profile[list(population.roles.victims.values())] = True

        accounts = np.arange(config.accounts)
        self._topics = np.column_stack(
            [text_generator.compute_topics(accounts, rank, days=0) for rank in range(_INTERESTS_PER_BIO)]
        )
        self._reserved_handles: set[tuple[int, str]] = set()
        self._names = self._generate_names()

    def generate_profiles(self) -> ProfileFields:
        profiles = ProfileFields({}, {}, [])
        for account in np.flatnonzero(self._has_profile).tolist():
            fields = self._generate_fields(account)
            profiles.initial[account] = _encode_json_members(fields)
            if "handle" in fields and self._rng.sample_bool(self._config.churn):
                new_handle = self._reserve_handle(int(self._population.network[account]), self._names[account].handle)
                profiles.renames[account] = _encode_json_members({"handle": new_handle})
        self._insert_placeholders(profiles)
        self._insert_clones(profiles)
        self._insert_attributes(profiles)
        return profiles

    def _insert_placeholders(self, profiles: ProfileFields) -> None:
        """Overwrite the handle and display name in some of `profiles`, other than those of clones and their victims."""
        if not self._config.placeholders:
            return
        victims = self._population.roles.victims
        excluded_accounts = {*victims, *victims.values()}
        networks = self._population.network.tolist()
        candidates = {account: networks[account] for account in profiles.initial if account not in excluded_accounts}
        for account, names in generate_placeholder_names(self._config, candidates).items():
            fields = decode_json_members(profiles.initial[account])
            placeholder_fields = {"handle": names.handle, "name": names.display_name}
            replacements = {key: value for key, value in placeholder_fields.items() if key in fields}
            if replacements:
                profiles.initial[account] = _encode_json_members(fields | replacements)
                profiles.renames.pop(account, None)
                profiles.placeholder_accounts.append(account)

    def _insert_clones(self, profiles: ProfileFields) -> None:
        """Set each clone's profile in `profiles` to a copy of its victim's. A handle that is in use gets digits."""
        for clone, victim in self._population.roles.victims.items():
            victim_fields = decode_json_members(profiles.initial[victim])
            fields = {key: victim_fields[key] for key in _CLONED_FIELDS if key in victim_fields}
            if "handle" in fields:
                fields["handle"] = self._reserve_handle(int(self._population.network[clone]), str(fields["handle"]))
            profiles.initial[clone] = _encode_json_members(fields)
            profiles.renames.pop(clone, None)

    def _insert_attributes(self, profiles: ProfileFields) -> None:
        """Add attributes to some of `profiles`. Those of a clone are its own, as they are not public."""
        if not self._config.attributes:
            return
        for account in profiles.initial:
            if attributes := generate_attributes(self._config, account, int(self._population.owner[account])):
                profiles.initial[account] += _encode_json_members({"attributes": attributes})

    def _generate_names(self) -> dict[int, AccountNames]:
        """Return the names of every account, by account index."""
        generator = NameGenerator(self._config, self._rare_words)
        names = {}
        for owner_accounts in self._population.account.tolist():
            owner = generator.generate_owner()
            default_names = generator.generate_default_names(owner)
            for network, account in enumerate(owner_accounts):
                if account != NO_ACCOUNT:
                    handle, display_name = generator.generate_account_names(owner, default_names, network)
                    names[account] = AccountNames(self._reserve_handle(network, handle), display_name)
        return names

    def _reserve_handle(self, network: int, handle: str) -> str:
        """Append random digits to `handle` until it is unique on `network`, and reserve and return the result."""
        while (network, handle.lower()) in self._reserved_handles:
            handle += str(self._rng.randrange(10))
        self._reserved_handles.add((network, handle.lower()))
        return handle

    def _generate_fields(self, account: int) -> dict[str, object]:
        config = self._config
        owner = int(self._population.owner[account])
        town_index = self._towns[owner] if self._rng.sample_bool(0.85) else self._rng.randrange(_TOWN_COUNT)
        town = self._rare_words[town_index].title()

        fields: dict[str, object] = {}
        links = []
        if self._rng.sample_bool(config.handles):
            fields["handle"] = self._names[account].handle
        if self._rng.sample_bool(config.names):
            fields["name"] = self._names[account].display_name
        if self._rng.sample_bool(config.bios):
            fields["bio"] = self._generate_bio(account, owner, town)
            if self._rng.sample_bool(0.25):
                links.append(self._generate_website(owner))
        if self._rng.sample_bool(config.locations):
            fields["location"] = self._generate_location(town)
        if self._rng.sample_bool(config.declared):
            links += self._generate_declared_links(account, owner)
        if links:
            fields["links"] = links
        return fields

    def _generate_bio(self, account: int, owner: int, town: str) -> str:
        language = self._text_generator.get_language(account)
        roles = self._words.roles
        role = roles[owner % len(roles)] if self._rng.sample_bool(0.6) else self._rng.choice(roles)
        main_interest, *other_interests = (
            self._rng.choice(language.topic_keywords[topic]) for topic in self._topics[account]
        )
        employer = self._get_owner_word(owner).title()
        separator = self._rng.choice(_BIO_SEPARATORS)
        parts = [f"{main_interest.title()} {language.translate_text(role)}"]
        optional_parts = (
            *other_interests,
            f"{language.translate_text('at')} {employer}",
            f"{language.translate_text('from')} {town}",
            language.translate_text("views my own"),
        )
        for optional_part in optional_parts:
            if self._rng.sample_bool(0.4):
                parts.append(optional_part)
        return separator.join(parts)

    def _generate_website(self, owner: int) -> str:
        """Return the URL of the website of `owner`, or of one that the owner's circle shares."""
        site_owner = owner if self._rng.sample_bool(0.7) else self._population.circles.start[owner]
        return f"https://{self._get_owner_word(site_owner)}{site_owner % 97}.example/"

    def _generate_location(self, town: str) -> str:
        countries = self._words.countries
        town_hash = len(town) * ord(town[0])
        country_code = countries[town_hash % len(countries)][:2].upper()
        return self._rng.choice((town, town, f"{town}, {country_code}", town.lower(), country_code))

    def _generate_declared_links(self, account: int, owner: int) -> list[str]:
        """Return the URLs of the accounts that `owner`, or an acquaintance, has on the other networks."""
        population = self._population
        linked_owner = owner if self._rng.sample_bool(0.9) else self._acquaintances[owner]
        return [
            f"https://{population.network_names[network]}.example/@{self._names[linked_account].handle}"
            for network, linked_account in enumerate(population.account[linked_owner].tolist())
            if linked_account != NO_ACCOUNT and network != population.network[account]
        ]

    def _get_owner_word(self, owner: int) -> str:
        return self._rare_words[owner * _OWNER_WORD_STRIDE % len(self._rare_words)]


def _encode_json_members(fields: dict[str, object]) -> str:
    """Return `fields` as JSON without the braces and with a leading comma, to append to an event."""
    if not fields:
        return ""
    return "," + msgspec.json.encode(fields).decode()[1:-1]


def decode_json_members(json_members: str) -> dict[str, object]:
    """Return the fields that a value of `ProfileFields.initial` encodes."""
    return msgspec.json.decode("{" + json_members.removeprefix(",") + "}", type=dict[str, object])
