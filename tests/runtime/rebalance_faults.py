"""The faults of the fault suite that change owners in the shard group. None of them may withdraw a true match."""

import os
import re
import signal
from contextlib import contextmanager

import psutil

from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.output.metadata_fields import COMPLETED_BARRIER_FIELD, LIVE_MODEL_FIELD
from streamer.runtime.storage.task_status import read_match_status
from streamer.runtime.tasks.messages import request_barrier
from tests.cluster import get_worker_pid
from tests.kafka_admin import delete_topic
from tests.waiting import wait_until

REBALANCE_FAULTS = (
    "rebalance_during_scoring",
    "rebalance_during_training",
    "freeze_leader",
    "freeze_match_process",
    "delete_internal_topics",
)
BARRIER_TIMEOUT_SECONDS = 1200


class RebalanceFaults:
    """The methods of ChaosTest for REBALANCE_FAULTS. They send no new event, so only owners change meanwhile."""

    def rebalance_during_scoring(self):
        """Stop one of three workers, and kill the leader while the other two rebuild their indexes."""
        with self.check_that_matches_remain(worker_count=3):
            old_count = self.count_rebalances()
            self.cluster.stop_worker(self.rng.choice(self.cluster.workers), gracefully=True)
            wait_until(lambda: self.count_rebalances() > old_count)
            self.cluster.stop_worker(wait_until(self.cluster.get_leader))

    def rebalance_during_training(self):
        """Stop a random worker while a model is trained."""
        store = self.cluster.store
        with self.check_that_matches_remain(worker_count=2):
            barrier_id = 0

            def is_training():
                nonlocal barrier_id
                if int(store.read_metadata().get(COMPLETED_BARRIER_FIELD, 0)) >= barrier_id:
                    barrier_id = request_barrier(store, refit=True)
                return read_match_status(store).state == "training"

            wait_until(is_training)
            self.cluster.stop_worker(self.rng.choice(self.cluster.workers), gracefully=True)

    def freeze_leader(self):
        """Suspend all of the leader's processes until the others have its roles and have completed a barrier."""
        with self.check_that_matches_remain(worker_count=2):
            leader = wait_until(self.cluster.get_leader)
            os.killpg(leader.pid, signal.SIGSTOP)
            try:
                self.wait_for_takeover(leader)
            finally:
                os.killpg(leader.pid, signal.SIGCONT)

    def freeze_match_process(self):
        """Suspend only a worker's member of the group. Its other processes keep their stale roles, and must yield."""
        with self.check_that_matches_remain(worker_count=2):
            worker = wait_until(self.cluster.get_leader)
            process = psutil.Process(int(re.findall(r"group\.session\[(\d+)\]", worker.log_path.read_text())[-1]))
            process.suspend()
            try:
                self.wait_for_takeover(worker)
            finally:
                process.resume()

    def delete_internal_topics(self):
        """Delete two internal topics, and wait until the workers have a new assignment."""
        with self.check_that_matches_remain(worker_count=2):
            old_count = self.count_rebalances()
            for topic in self.rng.sample(topics.list_internal_topics(self.cluster.settings), 2):
                delete_topic(self.cluster.settings, topic.name)
            wait_until(lambda: self.count_rebalances() > old_count)
            names = [topic.name for topic in topics.list_internal_topics(self.cluster.settings)]
            with connect_admin_client(self.cluster.settings) as client:
                wait_until(lambda: len(topics.get_partition_counts(client, names)) == len(names))

    def count_rebalances(self):
        """Return the total of the shard group's assignments."""
        return self.cluster.deployment.get_status().rebalances

    def wait_for_takeover(self, frozen_worker):
        """Wait until the workers other than `frozen_worker` have all roles, and have completed a barrier."""

        def has_new_owners():
            workers = self.cluster.deployment.list_workers()
            workers = [worker for worker in workers if get_worker_pid(worker.name) != frozen_worker.pid]
            shard_count = sum(len(worker.shards) for worker in workers)
            return shard_count == self.cluster.settings.shards and any(worker.leads for worker in workers)

        wait_until(has_new_owners)
        self.cluster.wait_for_barrier(BARRIER_TIMEOUT_SECONDS)

    @contextmanager
    def check_that_matches_remain(self, worker_count):
        """Run the block with at least `worker_count` idle workers, and assert that it withdraws no true match.

        A new model may withdraw one, but then the match must not return.
        """
        cluster = self.cluster
        while len(cluster.workers) < worker_count:
            cluster.start_worker()
        self.ensure_workers()
        cluster.wait_for_barrier(BARRIER_TIMEOUT_SECONDS)
        old_model_id = cluster.store.read_metadata()[LIVE_MODEL_FIELD]
        old_keys = self.get_true_match_keys()
        old_positions = {(record.partition, record.offset) for record in cluster.read_records("matches")}

        yield

        wait_until(cluster.has_stable_group)
        cluster.wait_for_barrier(BARRIER_TIMEOUT_SECONDS)
        withdrawn_keys = old_keys & {
            record.key.decode()
            for record in cluster.read_records("matches")
            if not record.value and (record.partition, record.offset) not in old_positions
        }
        if cluster.store.read_metadata()[LIVE_MODEL_FIELD] != old_model_id:
            withdrawn_keys &= self.get_true_match_keys()
        assert not withdrawn_keys, f"{len(withdrawn_keys)} of {len(old_keys)} rows: {sorted(withdrawn_keys)[:10]}"

    def get_true_match_keys(self):
        """Return the keys of the stored matches that are in `true_pairs`."""
        keys = set()
        for key, match in self.cluster.read_stored_table("matches").items():
            first = (match["network"], match["account"])
            second = (match["other_network"], match["other_account"])
            if (*first, *second) in self.true_pairs or (*second, *first) in self.true_pairs:
                keys.add(key)
        return keys
