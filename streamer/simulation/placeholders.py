"""Generates the handles and display names that stand for a missing or removed value."""

from collections import Counter

from streamer.simulation.config import Shape
from streamer.simulation.names import AccountNames
from streamer.simulation.random import RandomStream, create_scalar_rng
from streamer.simulation.vocabulary import load_word_lists

_FIRST_USER_NUMBER = 10_000
_NUMBERED_HANDLE_PROBABILITY = 0.7


def generate_placeholder_names(config: Shape, networks_by_account: dict[int, int]) -> dict[int, AccountNames]:
    """Return names for the fraction `config.placeholders` of the given accounts, by account index.

    Every network numbers its handles from the same start, so unrelated accounts on different networks share them.
    """
    rng = create_scalar_rng(config.seed, RandomStream.PLACEHOLDERS)
    word_lists = load_word_lists()
    numbered_counts: Counter[int] = Counter()
    names = {}
    for account in rng.sample(list(networks_by_account), round(config.placeholders * len(networks_by_account))):
        if rng.sample_bool(_NUMBERED_HANDLE_PROBABILITY):
            network = networks_by_account[account]
            handle = f"user{_FIRST_USER_NUMBER + numbered_counts[network]}"
            numbered_counts[network] += 1
            display_name = rng.choice([handle, *word_lists.placeholder_names])
        else:
            handle = rng.choice(word_lists.placeholder_handles)
            display_name = handle
        names[account] = AccountNames(handle, display_name)
    return names
