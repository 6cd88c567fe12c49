"""Collects everything that a deployment stores about one account. It reads every shard and every table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from streamer.arrays import Ragged
from streamer.comparison.attributes.masking import mask_identifiers
from streamer.decoding import UNDATED
from streamer.errors import StreamerError
from streamer.outputs import TABLES, Candidates, DuplicateGroup, Identity, Match, Member, Similar, Value
from streamer.runtime.output.match_history import MatchHistory
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.deployment_settings import get_attribute_declarations
from streamer.runtime.storage.checkpoint import load_shard_snapshot
from streamer.runtime.storage.erasure_log import ErasureLog
from streamer.runtime.storage.shard_count import get_stored_count
from streamer.runtime.storage.store import StateStore
from streamer.settings import AttributeSettings, Settings
from streamer.state import window
from streamer.state.account_keys import build_key_hasher
from streamer.state.attributes import GROUP_PREFIX, StoredLabel, decode_attributes, decode_labels, decode_profile
from streamer.state.shard import Shard
from streamer.state.update_batch import UpdateBatch

_ENTRY_KINDS = {
    window.POST: "post",
    window.SHARE: "share",
    window.LIKE: "like",
    window.COMMENT: "comment",
    window.DELETE: "deleted",
    window.DELETED: "emptied",
}
_ROWS_PER_SCAN = 2000
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def collect_account_data(settings: Settings, network: str, account: str) -> dict[str, Any]:
    """Return the content of `account.json`. Raises StreamerError if nothing is stored about the account."""
    # Without a window, every entry that Redis still holds is included.
    with closing(StateStore(msgspec.structs.replace(settings, window="all", max_age="all"))) as store:
        shard_count = get_stored_count(store, bootstrap.read_existing_metadata(store))
        secret = bootstrap.get_hash_secret(store)
        name = f"{network}/{account}"
        key = build_key_hasher(secret)(name.encode())
        own_shard = load_shard_snapshot(store, key % shard_count)
        data: dict[str, Any] = {"network": network, "account": account, "erasure": _read_erasure(store, key)}
        account_index = own_shard.key_index.get_index(key)
        if account_index >= 0 and own_shard.get_names(np.array([account_index])) == [name]:
            collector = _StateCollector(own_shard, account_index)
            for shard_index in range(shard_count):
                is_own = shard_index == key % shard_count
                collector.scan_shard(own_shard if is_own else load_shard_snapshot(store, shard_index))
            data |= collector.build_sections(get_attribute_declarations(store))
        elif not data["erasure"]:
            raise StreamerError(f"nothing is stored about {name}. Give the id that the dashboard shows, not a handle")
        data |= _read_table_rows(store, Member(network, account))
        data["history"] = MatchHistory(store, secret).read_entries(name)
        return data


class _StateCollector:
    """Collects an account's own state, and from each shard the names and the references that concern it."""

    def __init__(self, shard: Shard, account_index: int) -> None:
        self._key = int(shard.key_index.keys[account_index])
        self._attributes = shard.attributes[account_index]
        self._updates: UpdateBatch = shard.export_accounts(np.array([account_index]))
        self._words = shard.term_dictionary.decode_tokens(self._updates.tokens)
        self._labels: dict[int, StoredLabel] = decode_labels(self._attributes)  # By the other account's key.
        self._names: dict[int, str] = {}  # By key.
        self._follower_names: list[str] = []
        self._interaction_counts = Counter[str]()  # By the name of the author.

    def scan_shard(self, shard: Shard) -> None:
        """Add the labels, follows and interactions of `shard` that refer to the account, and the names it needs."""
        for index in shard.get_labelled_indices().tolist():
            if label := decode_labels(shard.attributes[index]).get(self._key):
                self._labels[int(shard.key_index.keys[index])] = label
        all_indices = shard.get_all_indices()
        self._follower_names += self._list_referring_names(shard, shard.get_followed_keys(all_indices))
        self._interaction_counts.update(self._list_referring_names(shard, shard.get_interaction_targets(all_indices)))

        label_keys = np.array([*self._labels], np.int64)
        keys = np.concatenate([label_keys, self._updates.follows["target"], self._updates.interaction_targets])
        indices = np.setdiff1d(shard.key_index.get(keys), [-1])
        self._names.update(zip(shard.key_index.keys[indices].tolist(), shard.get_names(indices), strict=True))

    def build_sections(self, declarations: Mapping[str, AttributeSettings]) -> dict[str, Any]:
        """Return the sections of the file that come from the shards. Other accounts appear as "network/account"."""
        fields = decode_attributes(self._attributes)
        return {
            "profile": decode_profile(self._attributes),
            "attributes": mask_identifiers(self._attributes, declarations),
            "groups": [
                _describe_membership(field.removeprefix(GROUP_PREFIX), time, value)
                for field, (time, value) in fields.items()
                if field.startswith(GROUP_PREFIX)
            ],
            "entries": list(self._iterate_entries()),
            "follows": [
                {"account": self._names.get(target), "time": _convert_time(time), "ended": is_ended}
                for target, time, is_ended in self._updates.follows.tolist()
            ],
            "followers": sorted(self._follower_names),
            "interactions_received": dict(sorted(self._interaction_counts.items())),
            "labels": [
                {
                    "account": self._names.get(other_key),
                    "same": label.is_same,
                    "time": _convert_time(label.time),
                    "author": label.author or None,
                    "reason": label.reason or None,
                }
                for other_key, label in self._labels.items()
            ],
        }

    def _list_referring_names(self, shard: Shard, keys_by_account: Ragged) -> list[str]:
        return shard.get_names(keys_by_account.get_row_indices()[keys_by_account.data == self._key])

    def _iterate_entries(self) -> Iterator[dict[str, Any]]:
        words = iter(self._words)
        target_keys = iter(self._updates.interaction_targets.tolist())
        for entry in self._updates.entries:
            target_names = [self._names.get(key) for key in islice(target_keys, entry["contacts"])]
            yield {
                "kind": _ENTRY_KINDS[entry["kind"]],
                "time": _convert_time(int(entry["time"])),
                "words": " ".join(word for word in islice(words, entry["tokens"]) if word and word.strip()),
                "accounts": [name for name in target_names if name],
            }


def _describe_membership(group_id: str, time: int, value: list[Any] | None) -> dict[str, Any]:
    details = dict(zip(("name", "description", "categories"), value, strict=True)) if value else {}
    return {"group": group_id, "time": _convert_time(time), "ended": value is None} | details


def _read_erasure(store: StateStore, key: int) -> dict[str, datetime | None] | None:
    """Return the times of the account's latest erase and restore, or None if it has had neither."""
    erasure_log = ErasureLog(store)
    erasure_log.read_new_rows()
    if key not in erasure_log.erasures.rows["key"]:
        return None
    [(_, erase_time, restore_time)] = erasure_log.erasures.get_rows(np.array([key])).tolist()
    return {"erased": _convert_time(erase_time), "restored": _convert_time(restore_time)}


def _read_table_rows(store: StateStore, member: Member) -> dict[str, list[Value]]:
    """Return the rows of each table that concern the account `member`."""
    encoded_id = msgspec.json.encode(member.account)
    rows_by_table = {}
    for table, row_type in TABLES.items():
        encoded_rows = store.redis.hscan_iter(store.keys.get_table_key(table), count=_ROWS_PER_SCAN)
        rows = {key: msgspec.json.decode(row, type=row_type) for key, row in encoded_rows if encoded_id in row}
        selected_rows = [_select_account(rows[key], member) for key in sorted(rows)]
        rows_by_table[table] = [row for row in selected_rows if row]
    return rows_by_table


def _select_account(row: Value, member: Member) -> Value | None:
    """Return `row` if it is about `member`, another account's list with only the item of `member`, or else None."""
    match row:
        case Identity():
            return row if member in row.accounts else None
        case DuplicateGroup():
            return row if row.network == member.network and member.account in row.accounts else None
        case Match() | Candidates() | Similar() if Member(row.network, row.account) == member:
            return row
        case Candidates():
            row.candidates = [item for item in row.candidates if Member(row.other_network, item.account) == member]
            return row if row.candidates else None
        case Similar():
            row.similar = [item for item in row.similar if Member(item.network, item.account) == member]
            return row if row.similar else None
    return None


def _convert_time(microseconds: int) -> datetime | None:
    """Return a stored time, or None for one of the constants that stand for an undated event."""
    return _UNIX_EPOCH + timedelta(microseconds=microseconds) if abs(microseconds) < -UNDATED else None
