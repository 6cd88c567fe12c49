"""The bounded samples that the shard tasks give the training process, so that it loads no whole shard."""

import time

from streamer.arrays import deserialize_arrays, serialize_arrays
from streamer.runtime.storage.checkpoint import create_empty_shard
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.sampling import sample_accounts
from streamer.state.shard import Shard
from streamer.state.update_batch import UpdateBatch
from streamer.training.shard_summary import MAX_SAMPLED_PROFILES, MAX_SAMPLED_TOKENS, ShardSummary, summarize_shard

SAMPLE_MARGIN = 1.2
"""A shard sends this multiple of its even share of each sample, so that the smallest keys of all shards are there."""
EXTRA_PROFILE_COUNT = 100
EXTRA_TOKEN_COUNT = 100_000
"""It sends this much more, because a small share varies more."""
EXPIRY_SECONDS = 600
"""The lifetime of samples that no training process reads."""
POLL_INTERVAL_SECONDS = 0.02


def write_sample(store: StateStore, transaction: Transaction, request_id: int, shard_index: int, shard: Shard) -> None:
    """Add the summary of `shard`, and its authors with the smallest keys, to `transaction`."""
    share = SAMPLE_MARGIN / store.settings.shards
    summary = summarize_shard(shard, round(share * MAX_SAMPLED_PROFILES) + EXTRA_PROFILE_COUNT)
    sample = sample_accounts([shard], len(shard), round(share * MAX_SAMPLED_TOKENS) + EXTRA_TOKEN_COUNT)
    [(_, account_indices)] = sample.indices_by_shard
    encoded_sample = serialize_arrays({"summary": summary, "authors": shard.export_accounts(account_indices).encode()})
    transaction.add_command("HSET", store.keys.training_samples, f"{request_id}/{shard_index}", encoded_sample)
    transaction.add_command("EXPIRE", store.keys.training_samples, EXPIRY_SECONDS)


def pop_samples(store: StateStore, request_id: int) -> tuple[list[ShardSummary], list[Shard]]:
    """Wait for every shard's sample, and delete it. Returns the summaries, and the sampled authors of each shard."""
    summaries = []
    shards = []
    for shard_index in range(store.settings.shards):
        field = f"{request_id}/{shard_index}"
        while not (encoded_sample := store.redis.hget(store.keys.training_samples, field)):
            time.sleep(POLL_INTERVAL_SECONDS)
        store.redis.hdel(store.keys.training_samples, field)
        sample = deserialize_arrays(encoded_sample)
        summaries.append(ShardSummary(*sample["summary"]))
        shard = create_empty_shard(store.settings)
        shard.apply_updates(UpdateBatch.decode(sample["authors"]))
        shards.append(shard)
    return summaries, shards
