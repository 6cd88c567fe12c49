"""Generates the texts that bots and scam clones post."""

from math import ceil

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.population import SyntheticPopulation
from streamer.simulation.random import RandomStream, create_rng, hash_to_uniform, sample_zipf
from streamer.simulation.vocabulary import generate_pseudowords, load_word_lists

_ACCOUNTS_PER_CAMPAIGN = 10
_MESSAGES_PER_CAMPAIGN = 12
_MESSAGE_HASH_KEY = 500
_MILLISECONDS_PER_DAY = 86_400_000


class SpamGenerator:
    """Divides the bots, and the scam clones, into campaigns. The accounts of a campaign post the same few messages."""

    def __init__(self, config: Shape, population: SyntheticPopulation) -> None:
        rng = create_rng(config.seed, RandomStream.SPAM)
        word_lists = load_word_lists()
        roles = population.roles
        self._salt = population.salt
        self._is_spammer = roles.is_spammer
        self._campaigns = np.zeros(config.accounts, np.int32)

        messages: list[list[str]] = []
        for mask, openings in ((roles.is_bot, word_lists.spam_openings), (roles.is_scammer, word_lists.scam_openings)):
            accounts = rng.permutation(np.flatnonzero(mask))
            campaign_count = ceil(len(accounts) / _ACCOUNTS_PER_CAMPAIGN)
            self._campaigns[accounts] = len(messages) + np.arange(len(accounts)) % max(campaign_count, 1)
            messages += [
                _generate_messages(rng, product, openings, word_lists.spam_closings)
                for product in generate_pseudowords(rng, campaign_count)
            ]
        self._messages = np.array(messages, object).reshape(-1, _MESSAGES_PER_CAMPAIGN)

    def replace_texts(self, texts: list[str], accounts: Array, days: Array) -> None:
        """Overwrite each of `texts` whose author in `accounts` is a bot or a scam clone."""
        indices = np.flatnonzero(self._is_spammer[accounts])
        spammers = accounts[indices]
        draws = hash_to_uniform(self._salt, spammers, days[indices] * _MILLISECONDS_PER_DAY, _MESSAGE_HASH_KEY)
        messages = self._messages[self._campaigns[spammers], sample_zipf(draws, _MESSAGES_PER_CAMPAIGN, offset=3)]
        for index, message in zip(indices.tolist(), messages.tolist(), strict=True):
            texts[index] = message


def _generate_messages(rng: np.random.Generator, product: str, openings: list[str], closings: list[str]) -> list[str]:
    """Return the messages of the campaign for `product`."""
    parts = zip(rng.choice(openings, _MESSAGES_PER_CAMPAIGN), rng.choice(closings, _MESSAGES_PER_CAMPAIGN), strict=True)
    return [
        f"{opening} {closing}".format(product=product.title(), url=f"https://{product}.example/offer")
        for opening, closing in parts
    ]
