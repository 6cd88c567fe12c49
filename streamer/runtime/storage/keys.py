"""The layout of a deployment's state in Redis: its keys, and the type and content of each."""

from typing import NamedTuple

STATE_FORMAT = 3
"""The version of the layout. Increment it with any change that an older release would misread."""
FORMAT_FIELD = "format"
"""A field of the metadata hash: the STATE_FORMAT of the stored state. The state exists if and only if it does."""
COMPACTION_REQUEST_PREFIX = "nudge/"
"""The prefix of a metadata field that ends in a Unix time, at which the table topics need a compaction trigger."""
SCORING_CHANGED_FIELD = "scoring_changed"
"""A field of the metadata hash: present from a change of the settings or of the format until the next cutover."""
SCRUBBED_MODELS_FIELD = "scrubbed_models"
"""A field of the metadata hash: the length of the erasure log up to which the stored models are scrubbed."""


class RedisKeys:
    """Every Redis key of a deployment.

    The changelogs, the snapshot segments, `input_offsets`, `erasures` and `history` are primary data. The rest can be
    derived.
    """

    def __init__(self, deployment_prefix: str) -> None:
        prefix = f"{deployment_prefix}:"
        self.prefix = prefix

        self.metadata = prefix + "meta"
        """Hash: the format, the shard count, the hash secret, and requests with their progress."""
        self.fences = prefix + "fences"
        """Hash: by role, the fencing token of its owner's last commit."""
        self.workers = prefix + "workers"
        """Hash: by worker name, the times of its start and of its last heartbeat, and then its roles."""
        self.task_statuses = prefix + "reports"
        """Hash: by role, a ShardTaskStatus or the MatchTaskStatus."""
        self.stalls = prefix + "stalls"
        """Hash: by reporting thread, a StallReport. The key expires with its last report."""
        self.counters = prefix + "counters"
        """Hash: by "family/label", a total."""

        self.input_offsets = prefix + "cursors"
        """Hash: by input partition, a StoredOffset."""
        self.mapping_cursors = prefix + "mapping-cursors"
        """Hash: by partition of a mapped topic, the offset of its last record and a PartitionCursor."""
        self.row_deletions = prefix + "row-deletions"
        """Hash: by the keyed hash of a deleted row of a mapped table, the time of the delete."""
        self.networks = prefix + "networks"
        """Set: the names of the networks that have accounts."""
        self.network_census = prefix + "network-census"
        """Set: the networks seen since the last census began."""
        self.erasures = prefix + "erasures"
        """String: the erasure log, as concatenated ERASURE_DTYPE rows."""
        self.restores = prefix + "restores"
        """List: the send time, in milliseconds, of each restore that lifted an erase."""
        self.rejections = prefix + "rejections"
        """List: the position and the reason of the latest rejected records."""
        self.rejection_causes = prefix + "rejection-causes"
        """Sorted set: the causes of rejections, each scored by its number of records."""
        self.backlog = prefix + "backlog"
        """String with a short expiry: it exists while an input consumer has a large lag."""

        self.control_state = prefix + "plan"
        """String: the match stage's instructions to the shard processors."""
        self.feature_queue = prefix + "inbox"
        """List: batches of account features, from the shard processors to the match stage."""
        self.models = prefix + "models"
        """Hash: by model id, a ModelInfo."""
        self.model_changes = prefix + "model-changes"
        """Hash: by "model id/kind of change", the number of matches that the model changed when it went live."""
        self.training_samples = prefix + "training-samples"
        """Hash: by "request id/shard index", a sample that the training process has yet to read."""

        self.account_summaries = prefix + "cards"
        """Hash: by "network/account", the account's handle and name."""
        self.search_terms = prefix + "search"
        """Sorted set: the prefix index of the account search."""
        self.previous_search_terms = prefix + "terms"
        """Sorted set: the index of release 0.1.0, which is deleted when its accounts are first indexed again."""
        self.match_changes = prefix + "changes"
        """Stream: the latest changes to matches."""
        self.history = prefix + "history"
        """Hash: by the keys of a pair's two accounts, the changes to their match within `history_retention`."""
        self.history_index = prefix + "history-index"
        """Sorted set: the fields of `history`, with the two keys in both orders."""
        self.tombstone_reasons = prefix + "tombstone-reasons"
        """Hash: by the keyed hash of a key of the matches table, the reason of its latest tombstone."""
        self.identity_merges = prefix + "identity-merges"
        """Hash: by the keyed hash of a merged identity's id, the surviving id. Each erasure deletes the whole key."""
        self.outbox = prefix + "outbox"
        """List: batches of records that Kafka has not acknowledged."""
        self.verified_offsets = prefix + "sent"
        """Hash: by output partition, the offset up to which its records are verified."""
        self.divergent_keys = prefix + "suspects"
        """Set: each "table/key" whose record in Kafka differs from the table."""

        self.unused = prefix + "nothing"
        """A key that never exists. Deleting it is a write that changes nothing."""

    def get_changelog_key(self, shard_index: int) -> str:
        """Return the key of a stream: the shard's update batches since its last checkpoint."""
        return f"{self.prefix}journal:{shard_index}"

    def get_segments_key(self, shard_index: int) -> str:
        """Return the key of a hash: by segment index, a segment of the shard's snapshot."""
        return f"{self.prefix}pages:{shard_index}"

    def get_account_names_key(self, shard_index: int) -> str:
        """Return the key of a hash: by account key, the account's field in `account_summaries`."""
        return f"{self.prefix}names:{shard_index}"

    def get_table_key(self, table: str) -> str:
        """Return the key of a hash: the published rows of an output table."""
        return f"{self.prefix}table:{table}"

    def get_model_key(self, model_id: str) -> str:
        """Return the key of a string: an encoded model."""
        return f"{self.prefix}model:{model_id}"


class StoredOffset(NamedTuple):
    """The progress of ingestion on one input partition."""

    offset: int
    """The offset of the next record to read."""
    counted_offset: int
    """Earlier records have been counted and, if invalid, dead-lettered. A replay must not repeat that."""
    restore_count: int
    """The number of items in `RedisKeys.restores` for which the partition has been rewound."""

    def __str__(self) -> str:
        return f"{self.offset} {self.counted_offset} {self.restore_count}"

    @staticmethod
    def from_value(value: bytes) -> StoredOffset:
        """Parse a value of the `input_offsets` hash, which has the form that `str` returns."""
        return StoredOffset(*map(int, value.split()))
