"""The `reason` or `merged_into` header of each key's latest tombstone, for tombstones that are published again.

A key is stored as its keyed hash. The reason "removed" is the default and is never stored, so that an erasure adds no
record of the account.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamer.outputs import MERGED_INTO_HEADER, REASON_HEADER, TombstoneReason
from streamer.runtime.storage.outbox import Headers
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.account_keys import build_key_hasher

DEFAULT_REASON: TombstoneReason = "removed"


class _HeaderSpec(NamedTuple):
    """The header of one table's tombstones. An empty value means that a tombstone has no such header."""

    name: str
    default_value: str
    redis_key: str


class TombstoneHeaderStore:
    """Reads and writes the headers. `secret` is the deployment's hash secret."""

    def __init__(self, store: StateStore, secret: bytes) -> None:
        self._store = store
        self._hash_key = build_key_hasher(secret)
        self._specs = {
            "matches": _HeaderSpec(REASON_HEADER, DEFAULT_REASON, store.keys.tombstone_reasons),
            "identities": _HeaderSpec(MERGED_INTO_HEADER, "", store.keys.identity_merges),
        }

    def write_headers(
        self, transaction: Transaction, table: str, values: Mapping[str, str | None]
    ) -> dict[str, Headers]:
        """Store the header value of each key of `table` in `values`, where None is the default. Returns the headers."""
        spec = self._specs.get(table)
        if not spec:
            return dict.fromkeys(values, ())
        fields = [(self._hash_key(key.encode()), value or spec.default_value) for key, value in values.items()]
        default_fields = [field for field, value in fields if value == spec.default_value]
        transaction.add_variadic_command("HDEL", spec.redis_key, default_fields)
        transaction.set_hash_fields(spec.redis_key, [item for item in fields if item[1] != spec.default_value])
        return {key: _build_headers(spec, (value or "").encode()) for key, value in values.items()}

    def read_headers(self, table: str, keys: Sequence[str]) -> dict[str, Headers]:
        """Return the headers of the tombstone of each of `keys` of `table`, apart from the version."""
        spec = self._specs.get(table)
        if not spec or not keys:
            return dict.fromkeys(keys, ())
        values = self._store.redis.hmget(spec.redis_key, [self._hash_key(key.encode()) for key in keys])
        return {key: _build_headers(spec, value) for key, value in zip(keys, values, strict=True)}


def _build_headers(spec: _HeaderSpec, value: bytes | None) -> Headers:
    value = value or spec.default_value.encode()
    return ((spec.name, value),) if value else ()
