"""Generates the follows, posts, reactions and group memberships of a time interval."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.graph import GraphGenerator
from streamer.simulation.languages import KEYWORDS_PER_TOPIC, TOPIC_COUNT
from streamer.simulation.population import NO_ACCOUNT, SyntheticPopulation
from streamer.simulation.random import RandomStream, WeightedSampler, create_rng, hash_to_uniform, sample_zipf
from streamer.simulation.text import INTERESTS_PER_ACCOUNT, TextGenerator

_MENTION_PROBABILITY = 0.1
_REACTION_PROBABILITIES = {"share": 0.35, "like": 0.4, "comment": 0.25}
_MEAN_REACTION_DELAY_DAYS = 0.1
_MEAN_CROSS_POST_DELAY_DAYS = 0.003
_CROSS_POST_BY_OWNER_PROBABILITY = 0.9
_CROSS_POST_TRUNCATION_PROBABILITY = 0.5
_GROUP_DESCRIPTION_WORD_COUNT = 5
_HUB_ACCOUNT = 0


class _HashKey(IntEnum):
    PEAK_TIME_OF_DAY = 400
    GROUP = 401
    CROSS_POST_RATE = 402


class EventColumns(NamedTuple):
    """Events of one type, in columns."""

    event_type: str
    accounts: Array
    days: Array
    json_fields: list[str]  # The type-specific fields, as JSON members with leading commas.


class _Posts(NamedTuple):
    accounts: Array
    days: Array
    texts: list[str]
    ids: range


def sample_log_activity(config: Shape, population: SyntheticPopulation, rng: np.random.Generator) -> Array:
    """Return the logarithm of each account's relative posting rate."""
    # The coefficients give the sum of both terms a variance of about 1.
    owner_activity = 0.4 * population.prominence + 0.6 * rng.normal(size=population.owner_count)
    account_noise = 0.69 * rng.normal(size=config.accounts)
    return config.activity_spread * (owner_activity[population.owner] + account_noise)


class ActivityGenerator:
    """Generates events, one interval after another. Times are in days after `Shape.start`.

    `follow_count` is the number of follows and unfollows in all intervals together.
    """

    def __init__(
        self, config: Shape, population: SyntheticPopulation, text_generator: TextGenerator, follow_count: int
    ) -> None:
        self._rng = create_rng(config.seed, RandomStream.ACTIVITY)
        self._config = config
        self._population = population
        self._text_generator = text_generator
        self._graph_generator = GraphGenerator(config, population, round(follow_count / (1 + config.churn)))

        activity = np.exp(sample_log_activity(config, population, self._rng))
        mean_activity = activity.mean()
        activity[population.roles.is_clone] = 0
        activity[population.roles.is_spammer] = mean_activity
        self._author_sampler = WeightedSampler(activity)
        self._is_genuine = ~(population.roles.is_clone | population.roles.is_bot)

        self._active_period_days = config.days / (1 + (config.networks - 1) * (1 - config.period_overlap))
        self._active_period_starts = np.linspace(0, config.days - self._active_period_days, config.networks)
        self._next_entry_id = 1
        self.is_followed = np.zeros(config.accounts, bool)

    def generate_follows(self, count: int, start: float, end: float) -> Iterator[EventColumns]:
        """Yield exactly `count` follows and unfollows between `start` and `end`."""
        config = self._config
        unfollow_count = self._rng.binomial(count // 2, 2 * config.churn / (1 + config.churn))
        accounts, targets = self._graph_generator.generate_follows(count - unfollow_count).T
        self.is_followed[targets] = True
        days = self._rng.uniform(start, end, len(accounts))
        mutual_fields = np.where(self._rng.random(len(accounts)) < config.mutual, ',"mutual":true', "").tolist()
        json_fields = [
            f',"target":"{target_id}"{mutual_field}'
            for target_id, mutual_field in zip(self._population.account_ids[targets], mutual_fields, strict=True)
        ]
        follows = EventColumns("follow", accounts, days, json_fields)
        yield follows
        yield self._generate_reversals("unfollow", follows, unfollow_count, end)

    def generate_content(self, count: int, start: float, end: float) -> Iterator[EventColumns]:
        """Yield exactly `count` posts, deletes, reactions, joins and leaves between `start` and `end`."""
        config = self._config
        delete_fraction = config.churn / (1 + config.churn) * (1 - (config.reactions + config.joins))
        fractions = [config.reactions, config.joins, delete_fraction]
        post_fraction = 1 - np.sum(fractions)
        reaction_count, join_count, delete_count, post_count = self._rng.multinomial(count, [*fractions, post_fraction])
        if not post_count or delete_count > post_count:
            reaction_count = 0
            delete_count = 0
            post_count = count - join_count

        posts = self._generate_posts(post_count, start, end)
        yield self._encode_posts(posts)
        yield self._generate_deletes(posts, delete_count, end)
        counts_by_type = self._rng.multinomial(reaction_count, list(_REACTION_PROBABILITIES.values()))
        for event_type, type_count in zip(_REACTION_PROBABILITIES, counts_by_type, strict=True):
            yield self._generate_reactions(event_type, posts, type_count, end)
        yield from self._generate_memberships(join_count, start, end)

    def _generate_posts(self, count: int, start: float, end: float) -> _Posts:
        config = self._config
        days = self._rng.uniform(start, end, count)
        is_active = self._is_network_active(np.arange(config.networks), days[:, None])
        networks = np.argmax(is_active + self._rng.random((count, config.networks)), axis=1)

        # Of two sampled authors, the one nearer to its daily peak posts.
        first_authors = self._sample_authors(networks)
        second_authors = self._sample_authors(networks)
        first_activity = self._compute_daily_activity(first_authors, days)
        second_activity = self._compute_daily_activity(second_authors, days)
        accounts = np.where(first_activity > second_activity, first_authors, second_authors)
        accounts[self._rng.random(count) < config.hub_posts] = _HUB_ACCOUNT

        texts = self._text_generator.generate_texts(accounts, days, self._rng)
        posts = _Posts(accounts, days, texts, self._allocate_entry_ids(count))
        self._insert_cross_posts(posts, end)
        return posts

    def _insert_cross_posts(self, posts: _Posts, end: float) -> None:
        """Overwrite some posts in the second half of `posts` with copies, on another network, from the first half."""
        config = self._config
        population = self._population
        half_count = len(posts.accounts) // 2
        owners = population.owner[posts.accounts[:half_count]]
        relative_rates = 5 * hash_to_uniform(population.salt, owners, _HashKey.CROSS_POST_RATE) ** 4  # The mean is 1.
        originals = np.flatnonzero(self._rng.random(half_count) < 2 * config.cross_posts * relative_rates)

        is_by_owner = self._rng.random(len(originals)) < _CROSS_POST_BY_OWNER_PROBABILITY
        community_members = population.communities.sample_members(owners[originals], self._rng.random(len(originals)))
        copy_owners = np.where(is_by_owner, owners[originals], community_members)
        network_offsets = self._rng.integers(1, max(config.networks, 2), len(originals))
        copy_networks = (population.network[posts.accounts[originals]] + network_offsets) % config.networks
        copy_accounts = population.account[copy_owners, copy_networks]

        is_possible = (copy_accounts != NO_ACCOUNT) & self._is_network_active(copy_networks, posts.days[originals])
        authors = posts.accounts[originals]
        is_possible &= self._is_genuine[authors] & self._is_genuine[copy_accounts]
        is_possible &= population.language[authors] == population.language[copy_accounts]
        originals = originals[is_possible]
        copies = half_count + originals
        posts.accounts[copies] = copy_accounts[is_possible]
        posts.days[copies] = self._add_random_delay(posts.days[originals], _MEAN_CROSS_POST_DELAY_DAYS, end)

        truncation_flags = self._rng.random(len(originals)) < _CROSS_POST_TRUNCATION_PROBABILITY
        max_words = round(config.words * 0.7)
        for original, copy, is_truncated in zip(originals, copies, truncation_flags, strict=True):
            text = posts.texts[original]
            posts.texts[copy] = " ".join(text.split()[:max_words]) if is_truncated else text

    def _encode_posts(self, posts: _Posts) -> EventColumns:
        """Return `posts` as events, some with a mention of a random neighbour."""
        json_fields = [
            f',"id":"p{post_id}","text":"{text}"' for post_id, text in zip(posts.ids, posts.texts, strict=True)
        ]
        indices = np.flatnonzero(self._rng.random(len(json_fields)) < _MENTION_PROBABILITY)
        neighbours = self._graph_generator.sample_neighbours(posts.accounts[indices], self._rng.random(len(indices)))
        for index, neighbour in zip(indices.tolist(), neighbours.tolist(), strict=True):
            if neighbour != NO_ACCOUNT:
                json_fields[index] += f',"mentions":["{self._population.account_ids[neighbour]}"]'
        return EventColumns("post", posts.accounts, posts.days, json_fields)

    def _generate_deletes(self, posts: _Posts, count: int, end: float) -> EventColumns:
        indices = self._rng.choice(len(posts.ids), count, replace=False)
        days = self._rng.uniform(posts.days[indices], end)
        json_fields = [f',"id":"p{posts.ids[index]}"' for index in indices]
        return EventColumns("delete", posts.accounts[indices], days, json_fields)

    def _generate_reactions(self, event_type: str, posts: _Posts, count: int, end: float) -> EventColumns:
        """Return `count` reactions to `posts`, each by a neighbour of the author if one is found."""
        indices = self._rng.choice(len(posts.ids), count)
        authors = posts.accounts[indices]
        neighbours = self._graph_generator.sample_neighbours(authors, self._rng.random(count))
        fallback_accounts = self._sample_authors(self._population.network[authors])
        accounts = np.where(neighbours != NO_ACCOUNT, neighbours, fallback_accounts)
        days = self._add_random_delay(posts.days[indices], _MEAN_REACTION_DELAY_DAYS, end)

        author_ids = self._population.account_ids[authors]
        json_fields = [
            f',"id":"p{reaction_id}","target":"p{posts.ids[index]}"'
            f',"target_account":"{author_id}","target_text":"{posts.texts[index]}"'
            for reaction_id, index, author_id in zip(self._allocate_entry_ids(count), indices, author_ids, strict=True)
        ]
        if event_type == "comment":
            for index, text in enumerate(self._text_generator.generate_texts(accounts, days, self._rng)):
                json_fields[index] += f',"text":"{text}"'
        return EventColumns(event_type, accounts, days, json_fields)

    def _generate_memberships(self, count: int, start: float, end: float) -> Iterator[EventColumns]:
        """Yield `count` joins and leaves. The members of a community join the same group for a topic and language."""
        population = self._population
        leave_count = self._rng.binomial(count // 2, self._config.churn)
        accounts = self._sample_authors(self._rng.integers(self._config.networks, size=count - leave_count))
        days = self._rng.uniform(start, end, len(accounts))
        interest_ranks = sample_zipf(self._rng.random(len(accounts)), INTERESTS_PER_ACCOUNT)
        topics = self._text_generator.compute_topics(accounts, interest_ranks, days)
        communities = population.communities.group[population.owner[accounts]]
        group_draws = hash_to_uniform(population.salt, communities, topics, _HashKey.GROUP)
        group_numbers = sample_zipf(group_draws, KEYWORDS_PER_TOPIC)

        json_fields = []
        for account, topic, group_number in zip(
            accounts.tolist(), topics.tolist(), group_numbers.tolist(), strict=True
        ):
            language = self._text_generator.get_language(account)
            keywords = language.topic_keywords[topic]
            group_id = f"g{population.language[account] * TOPIC_COUNT + topic}-{group_number}"
            name = f"{keywords[group_number].title()} {language.translate_text('club')}"
            subject = " ".join(keywords[group_number // 2 :][:_GROUP_DESCRIPTION_WORD_COUNT])
            description = f"{language.translate_text('All about')} {subject}"
            json_fields.append(f',"group":"{group_id}","name":"{name}","description":"{description}"')
        joins = EventColumns("join", accounts, days, json_fields)
        yield joins
        yield self._generate_reversals("leave", joins, leave_count, end)

    def _generate_reversals(self, event_type: str, events: EventColumns, count: int, end: float) -> EventColumns:
        """Return events of `event_type` that undo the first `count` of `events` before `end`."""
        days = self._rng.uniform(events.days[:count], end)
        return EventColumns(event_type, events.accounts[:count], days, events.json_fields[:count])

    def _sample_authors(self, networks: Array) -> Array:
        """Return one account on each of `networks`, with probability proportional to its activity."""
        starts = self._population.network_starts
        uniform = self._rng.random(len(networks))
        return self._author_sampler.sample_indices(uniform, starts[networks], starts[networks + 1])

    def _is_network_active(self, networks: Array, days: Array) -> Array:
        starts = self._active_period_starts[networks]
        return (starts <= days) & (days <= starts + self._active_period_days)

    def _compute_daily_activity(self, accounts: Array, days: Array) -> Array:
        """Return a value from -1 to 1 that peaks once a day, at a time that depends on the account's owner."""
        peaks = hash_to_uniform(self._population.salt, self._population.owner[accounts], _HashKey.PEAK_TIME_OF_DAY)
        return np.cos(2 * np.pi * (days - peaks))

    def _add_random_delay(self, days: Array, mean_delay: float, end: float) -> Array:
        return np.minimum(days + self._rng.exponential(mean_delay, len(days)), end)

    def _allocate_entry_ids(self, count: int) -> range:
        ids = range(self._next_entry_id, self._next_entry_id + count)
        self._next_entry_id += count
        return ids
