"""Small synthetic populations in which each account has one known interest."""

import random

from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from tests.events import SECONDS_PER_DAY, encode_json_records

WORDS_BY_INTEREST = {
    "garden": "bonsai compost seedling pruning trellis mulch tomato orchid greenhouse watering",
    "football": "striker penalty offside keeper league corner midfield derby referee stadium",
    "baking": "sourdough flour oven crumb yeast pastry glaze butter kneading crust",
}
FIRST_POST_TIME = 1_700_000_000
POSTS_PER_ACCOUNT = 8


def generate_posts(network, account, interest, post_count=POSTS_PER_ACCOUNT, first_day=0):
    """Return one post a day, each with four words of `interest`."""
    rng = random.Random(f"{network}/{account}/{first_day}")
    return [
        {
            "type": "post",
            "network": network,
            "account": account,
            "id": f"p{day}",
            "time": FIRST_POST_TIME + SECONDS_PER_DAY * day,
            "text": "the " + " and ".join(rng.sample(WORDS_BY_INTEREST[interest].split(), 4)),
        }
        for day in range(first_day, first_day + post_count)
    ]


def generate_population(accounts_per_interest=6, networks=("forum", "chat")):
    """Return the posts of accounts with ids like "garden3", for every interest on every network."""
    return [
        event
        for network in networks
        for interest in WORDS_BY_INTEREST
        for number in range(accounts_per_interest)
        for event in generate_posts(network, f"{interest}{number}", interest)
    ]


def build_shard(events):
    shard = Shard()
    updates, rejections = EventEncoder().encode_records(encode_json_records(events))
    assert not rejections
    shard.apply_updates(updates)
    return shard
