"""Generates post texts from a table of tokens: words, phrases, place names, hashtags and links."""

from enum import IntEnum
from itertools import pairwise

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.languages import TOPIC_COUNT, WORDS_PER_TOPIC, Language, generate_languages
from streamer.simulation.population import SyntheticPopulation
from streamer.simulation.random import hash_to_uniform, sample_zipf
from streamer.simulation.spam import SpamGenerator
from streamer.simulation.vocabulary import load_word_lists

INTERESTS_PER_ACCOUNT = 5
_TOPICS_PER_COMMUNITY = 6
_PHRASES_PER_OWNER = 60
_PHRASES_PER_EPISODE = 6
_PHRASES_PER_COMMUNITY = 300
_PHRASES_PER_NEWS_CYCLE = 40
_PHRASES_PER_NETWORK = 100
_FILLERS_PER_OWNER = 3
_EPISODE_DAYS = 5
_NEWS_CYCLE_DAYS = 2

# The fractions of a post's tokens by source. `Shape` sets two more, and the remaining tokens are common words.
_TOPIC_FRACTION = 0.22
_NEWS_FRACTION = 0.04
_NETWORK_FRACTION = 0.02
_FILLER_FRACTION = 0.015

_MEAN_WORDS_PER_PHRASE = 1.65


class _HashKey(IntEnum):
    IS_NETWORK_SPECIFIC = 200
    DRIFT_PHASE = 201
    INTEREST = 202
    IS_COMMUNITY_TOPIC = 203
    COMMUNITY_TOPIC = 204
    PERSONAL_PHRASE = 205
    JARGON = 206
    NEWS = 207
    NETWORK_PHRASE = 208
    STYLE = 209
    EPISODE = 210


class _StyleTrait(IntEnum):
    VERBOSITY = 0
    FIRST_FILLER = 1  # There are `_FILLERS_PER_OWNER` consecutive filler traits.
    ENDING = 4
    CAPITALISATION = 5


class TextGenerator:
    """Generates the text of a post by any account at any time. Times are in days after `Shape.start`.

    The token table has a row for each language: common words, topic words, phrases, fillers and endings, in that order.
    """

    def __init__(self, config: Shape, population: SyntheticPopulation) -> None:
        self._config = config
        self._population = population
        self._salt = population.salt
        self._languages = generate_languages(config)
        self._spam_generator = SpamGenerator(config, population)

        word_lists = load_word_lists()
        endings = word_lists.punctuation_endings + word_lists.emoji_endings
        default_language = self._languages[0]
        self._common_word_count = len(default_language.common_words)
        self._phrase_count = len(default_language.phrases)
        self._filler_count = len(default_language.fillers)
        self._ending_count = len(endings)
        self._topic_offset = self._common_word_count
        self._phrase_offset = self._topic_offset + default_language.topic_words.size
        self._filler_offset = self._phrase_offset + self._phrase_count
        self._ending_offset = self._filler_offset + self._filler_count
        self._tokens = np.array([_list_tokens(language, endings) for language in self._languages], object)

    def get_language(self, account: int) -> Language:
        return self._languages[self._population.language[account]]

    def generate_texts(self, accounts: Array, days: Array, rng: np.random.Generator) -> list[str]:
        """Return the text of one post for each of `accounts`. No text needs escaping in JSON."""
        lengths = self._sample_lengths(accounts, rng)
        tokens = self._sample_tokens(accounts, days, lengths, rng)
        tokens[np.cumsum(lengths) - 1] = self._sample_endings(accounts, rng)
        tokens += np.repeat(self._population.language[accounts] * self._tokens.shape[1], lengths)

        lines = "".join(self._tokens.take(tokens).tolist()).splitlines()
        capitalisation_flags = (self._compute_style(accounts, _StyleTrait.CAPITALISATION) < 0.75).tolist()
        texts = []
        for line, is_capitalised in zip(lines, capitalisation_flags, strict=True):
            text = line.removeprefix(" ")
            texts.append(text[0].upper() + text[1:] if is_capitalised else text)
        self._spam_generator.replace_texts(texts, accounts, days)
        return texts

    def compute_topics(self, accounts: Array, ranks: Array | int, days: Array | float) -> Array:
        """Return the topic that has the given rank among each account's interests. Most are its community's topics."""
        owners = self._population.owner[accounts]
        network_keys = self._compute_network_keys(accounts, ranks, _HashKey.INTEREST)
        epochs = self._compute_drift_epochs(owners, ranks, days)
        own_draws = hash_to_uniform(self._salt, owners, ranks, network_keys, epochs, _HashKey.INTEREST)

        communities = self._population.communities.group[owners]
        community_ranks = sample_zipf(own_draws, _TOPICS_PER_COMMUNITY)
        community_draws = hash_to_uniform(self._salt, communities, community_ranks, _HashKey.COMMUNITY_TOPIC)
        source_draws = hash_to_uniform(self._salt, owners, ranks, network_keys, epochs, _HashKey.IS_COMMUNITY_TOPIC)
        return sample_zipf(np.where(source_draws < 0.6, community_draws, own_draws), TOPIC_COUNT, offset=15)

    def _sample_lengths(self, accounts: Array, rng: np.random.Generator) -> Array:
        """Return the number of tokens in each post, including its ending."""
        config = self._config
        phrase_fraction = config.personal + config.jargon + _NEWS_FRACTION + _NETWORK_FRACTION
        mean_length = config.words / (1 + phrase_fraction * (_MEAN_WORDS_PER_PHRASE - 1))
        verbosity = 0.6 + 0.8 * self._compute_style(accounts, _StyleTrait.VERBOSITY)
        return 2 + rng.poisson(max(mean_length - 1, 0) * verbosity * rng.gamma(4, 1 / 4, len(accounts)))

    def _sample_tokens(self, accounts: Array, days: Array, lengths: Array, rng: np.random.Generator) -> Array:
        """Return the token indices of all posts, concatenated."""
        config = self._config
        posts = np.repeat(np.arange(len(accounts)), lengths)
        source_draws = rng.random(len(posts), np.float32)
        uniform = rng.random(len(posts))
        tokens = sample_zipf(uniform * (0.4 + 0.6 * uniform), self._common_word_count, offset=2)

        fractions = [_TOPIC_FRACTION, config.personal, config.jargon, _NEWS_FRACTION, _NETWORK_FRACTION]
        boundaries = np.cumsum([0, *fractions, _FILLER_FRACTION])
        topical, personal, jargon, news, network, filler = (
            np.flatnonzero((source_draws >= low) & (source_draws < high)) for low, high in pairwise(boundaries)
        )
        topics = self.compute_topics(accounts, sample_zipf(rng.random(len(accounts)), INTERESTS_PER_ACCOUNT), days)
        tokens[topical] = self._sample_topic_words(topics[posts[topical]], uniform[topical])
        tokens[personal] = self._sample_personal_phrases(
            accounts[posts[personal]], days[posts[personal]], uniform[personal], rng
        )
        tokens[jargon] = self._sample_jargon(accounts[posts[jargon]], days[posts[jargon]], uniform[jargon])
        tokens[news] = self._sample_news(days[posts[news]], uniform[news])
        tokens[network] = self._sample_network_phrases(accounts[posts[network]], uniform[network])
        tokens[filler] = self._sample_fillers(accounts[posts[filler]], uniform[filler])
        return tokens

    def _sample_topic_words(self, topics: Array, uniform: Array) -> Array:
        return self._topic_offset + topics * WORDS_PER_TOPIC + sample_zipf(uniform, WORDS_PER_TOPIC, offset=2)

    def _sample_personal_phrases(self, accounts: Array, days: Array, uniform: Array, rng: np.random.Generator) -> Array:
        """Return long-term phrases of each owner or the owner's circle, mixed with phrases of the current episode."""
        owners = self._population.owner[accounts]
        ranks = sample_zipf(uniform, _PHRASES_PER_OWNER, offset=2)
        network_keys = self._compute_network_keys(accounts, ranks, _HashKey.PERSONAL_PHRASE)

        is_shared_in_circle = ranks % 4 == 1
        sources = np.where(is_shared_in_circle, self._population.circles.start[owners], owners)
        epochs = self._compute_drift_epochs(sources, ranks, days)
        long_term_draws = hash_to_uniform(self._salt, sources, ranks, network_keys, epochs, _HashKey.PERSONAL_PHRASE)

        episodes = days / _EPISODE_DAYS + hash_to_uniform(self._salt, owners, _HashKey.EPISODE)
        episode_ranks = ranks % _PHRASES_PER_EPISODE
        episode_draws = hash_to_uniform(self._salt, owners, episode_ranks, network_keys, episodes, _HashKey.EPISODE)
        return self._sample_phrases(np.where(rng.random(len(owners)) < 0.4, episode_draws, long_term_draws))

    def _sample_jargon(self, accounts: Array, days: Array, uniform: Array) -> Array:
        communities = self._population.communities.group[self._population.owner[accounts]]
        ranks = sample_zipf(uniform, _PHRASES_PER_COMMUNITY, offset=5)
        epochs = self._compute_drift_epochs(communities, ranks, days)
        return self._sample_phrases(hash_to_uniform(self._salt, communities, ranks, epochs, _HashKey.JARGON))

    def _sample_news(self, days: Array, uniform: Array) -> Array:
        ranks = sample_zipf(uniform, _PHRASES_PER_NEWS_CYCLE)
        return self._sample_phrases(hash_to_uniform(self._salt, days // _NEWS_CYCLE_DAYS, ranks, _HashKey.NEWS))

    def _sample_network_phrases(self, accounts: Array, uniform: Array) -> Array:
        networks = self._population.network[accounts]
        ranks = sample_zipf(uniform, _PHRASES_PER_NETWORK)
        return self._sample_phrases(hash_to_uniform(self._salt, networks, ranks, _HashKey.NETWORK_PHRASE))

    def _sample_phrases(self, uniform: Array) -> Array:
        return self._phrase_offset + sample_zipf(uniform, self._phrase_count, offset=self._phrase_count / 100)

    def _sample_fillers(self, accounts: Array, uniform: Array) -> Array:
        traits = _StyleTrait.FIRST_FILLER + sample_zipf(uniform, _FILLERS_PER_OWNER)
        return self._filler_offset + sample_zipf(self._compute_style(accounts, traits), self._filler_count, offset=3)

    def _sample_endings(self, accounts: Array, rng: np.random.Generator) -> Array:
        is_preferred = rng.random(len(accounts)) < 0.5
        uniform = np.where(is_preferred, self._compute_style(accounts, _StyleTrait.ENDING), rng.random(len(accounts)))
        return self._ending_offset + sample_zipf(uniform, self._ending_count)

    def _compute_style(self, accounts: Array, traits: Array | int) -> Array:
        """Return each account's constant value in [0, 1) for a `_StyleTrait`."""
        network_keys = self._compute_network_keys(accounts, traits, _HashKey.STYLE)
        return hash_to_uniform(self._salt, self._population.owner[accounts], traits, network_keys, _HashKey.STYLE)

    def _compute_network_keys(self, accounts: Array, ranks: Array | int, trait_key: _HashKey) -> Array:
        """Return hash keys: 0 for a trait that all accounts of the owner share, else the network index plus 1."""
        owners = self._population.owner[accounts]
        draws = hash_to_uniform(self._salt, owners, ranks, trait_key, _HashKey.IS_NETWORK_SPECIFIC)
        return np.where(draws < self._config.facets, self._population.network[accounts] + 1, 0)

    def _compute_drift_epochs(self, sources: Array, ranks: Array | int, days: Array | float) -> Array:
        """Return how many times each trait of the owners or communities in `sources` has been replaced by `days`."""
        phases = hash_to_uniform(self._salt, sources, ranks, _HashKey.DRIFT_PHASE)
        return np.floor(phases + self._config.drift * days / self._config.days)


def _list_tokens(language: Language, endings: list[str]) -> list[str]:
    """Return a row of the token table. Tokens include separators, so one join and one split build a batch of texts."""
    words = (*language.common_words, *language.topic_words.ravel().tolist(), *language.phrases, *language.fillers)
    return [" " + word for word in words] + [ending + "\n" for ending in endings]
