"""The interface to a running deployment, for the web server and the commands."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, Self

import msgspec
from kafka import KafkaAdminClient

from streamer.errors import StreamerError, UsageError
from streamer.explanation import LabelQuery
from streamer.outputs import TABLES, HistoryEntry, Value
from streamer.resolution import Resolution
from streamer.runtime.admin import status
from streamer.runtime.admin.input_lag import compute_input_lag, read_input_ranges
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.execution.rpc import RpcClient
from streamer.runtime.ingest import rejection_log
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.output.match_history import MatchHistory
from streamer.runtime.output.metadata_fields import LIVE_MODEL_FIELD
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.deployment_settings import get_duplicate_networks
from streamer.runtime.storage import account_search, match_changes, model_registry, network_registry
from streamer.runtime.storage.account_search import Card
from streamer.runtime.storage.notifications import MATCH_CHANNEL, SHARD_CHANNEL
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings

KAFKA_TIMEOUT_SECONDS = 3
_MAX_CURSOR_DIGITS = 19
"""Any number of this length fits in the unsigned 64-bit cursor of HSCAN."""

type _DeploymentMethod[**Parameters, Result] = Callable[Concatenate[Deployment, Parameters], Result]


def _translate_method_errors[**Parameters, Result](
    method: _DeploymentMethod[Parameters, Result],
) -> _DeploymentMethod[Parameters, Result]:
    """Decorate a Deployment method, so that it raises Kafka's and Redis's errors as StreamerError."""

    @wraps(method)
    def call_method(self: Deployment, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with translate_errors(self.settings):
            return method(self, *args, **kwargs)

    return call_method


class Deployment:
    """A client for a deployment's tables, models, status and RPC methods.

    Every call blocks, is thread-safe, and raises only StreamerError. An account's name is "network/account".
    The RPC methods return decoded JSON values.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = StateStore(settings)
        self._rpc_client = RpcClient(self.store)
        self._keys = self.store.keys
        self._admin_client: KafkaAdminClient | None = None
        self._admin_client_lock = threading.Lock()

    @_translate_method_errors
    def get_rows(self, table: str, keys: Sequence[str]) -> dict[str, Value]:
        """Return the rows of those `keys` that `table` contains."""
        rows = self.store.redis.hmget(self._keys.get_table_key(table), keys) if keys else []
        return {key: _decode_row(table, row) for key, row in zip(keys, rows, strict=True) if row}

    @_translate_method_errors
    def get_account_rows(self, table: str, account_name: str) -> list[Value]:
        """Return an account's matches or candidates: at most one row for each other network."""
        keys = [f"{account_name}/{network}" for network in self.list_networks()]
        return list(self.get_rows(table, keys).values())

    @_translate_method_errors
    def scan_table(self, table: str, cursor: str = "", count: int = 50) -> tuple[dict[str, Value], str]:
        """Return about `count` rows, unordered, and the cursor of the next page, or "" after the last page."""
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) <= _MAX_CURSOR_DIGITS):
            raise UsageError("the cursor is not one that a previous page returned")
        next_cursor, rows = self.store.redis.hscan(self._keys.get_table_key(table), int(cursor or 0), count=count)
        return {key.decode(): _decode_row(table, row) for key, row in rows.items()}, str(next_cursor or "")

    @_translate_method_errors
    def count_rows(self, table: str) -> int:
        """Return the number of keys in `table`."""
        return self.store.redis.hlen(self._keys.get_table_key(table))

    @_translate_method_errors
    def read_table(self, table: str) -> dict[str, Value]:
        """Return an atomic snapshot of `table`, sorted by key."""
        rows = self.store.redis.hgetall(self._keys.get_table_key(table))
        return {key.decode(): _decode_row(table, row) for key, row in sorted(rows.items())}

    @_translate_method_errors
    def list_networks(self) -> list[str]:
        """Return the registered networks, sorted."""
        return sorted(network_registry.get_networks(self.store))

    @_translate_method_errors
    def list_duplicate_networks(self) -> list[str]:
        """Return the workers' value of the setting `duplicates`."""
        return get_duplicate_networks(self.store)

    @_translate_method_errors
    def get_account_summaries(self, account_names: Sequence[str]) -> dict[str, Card]:
        """Return the summaries of `account_names`, omitting accounts that are unknown, inactive or erased."""
        return account_search.read_summaries(self.store, account_names)

    @_translate_method_errors
    def search_accounts(self, text: str, cursor: str = "", count: int = 20) -> tuple[list[Card], str]:
        """Return a page of the accounts whose id, handle or name matches `text`, and the next cursor."""
        return account_search.search_accounts(self.store, text, cursor, count)

    @_translate_method_errors
    def list_match_changes(self, count: int = 50, after: str = "") -> list[match_changes.MatchChange]:
        """Return the latest `count` match changes that follow the change id `after`, oldest first."""
        return match_changes.read_latest_changes(self.store, count, after)

    @_translate_method_errors
    def read_history(self, account_name: str) -> list[HistoryEntry]:
        """Return the changes to an account's matches, newest first, without pairs that have an inactive account."""
        entries = MatchHistory(self.store, bootstrap.get_hash_secret(self.store)).read_entries(account_name)
        other_names = [f"{entry.other_network}/{entry.other_account}" for entry in entries]
        summaries = self.get_account_summaries([account_name, *set(other_names)])
        if account_name not in summaries:
            return []
        return [entry for entry, other_name in zip(entries, other_names, strict=True) if other_name in summaries]

    @_translate_method_errors
    def list_rejections(self) -> list[rejection_log.Rejection]:
        """Return the most recent rejections, newest first."""
        return rejection_log.read_rejections(self.store)

    @_translate_method_errors
    def list_rejection_causes(self) -> list[rejection_log.RejectionCause]:
        """Return the causes of all rejections, the most frequent first."""
        return rejection_log.read_causes(self.store)

    @_translate_method_errors
    def describe_account(self, account_name: str) -> Any:
        """Return the engine's Description of an account, or None if it is unknown."""
        return self._rpc_client.call_method(MATCH_CHANNEL, "describe", account_name)

    @_translate_method_errors
    def explain_pair(self, account_name: str, other_account_name: str) -> Any:
        """Return the engine's Explanation of a pair, or None if it has none."""
        return self._rpc_client.call_method(MATCH_CHANNEL, "explain", account_name, other_account_name)

    @_translate_method_errors
    def resolve_account(self, records: Iterable[bytes]) -> Resolution:
        """Return the accounts that look like the one of these JSON events. Raises UsageError if they are refused."""
        response = self._rpc_client.call_method(MATCH_CHANNEL, "resolve", *map(bytes.decode, records))
        if isinstance(response, str):
            raise UsageError(response)
        # An account that is being erased loses its summary before the match processor learns of it.
        candidates = {f"{row['network']}/{row['account']}": row for row in response["candidates"]}
        summaries = self.get_account_summaries([*candidates])
        return Resolution(candidates=[row for name, row in candidates.items() if name in summaries])

    @_translate_method_errors
    def list_review_pairs(self, count: int) -> Any:
        """Return the `count` pairs whose labels would be most informative to the model."""
        return self._rpc_client.call_method(MATCH_CHANNEL, "review", count)

    @_translate_method_errors
    def list_labels(self, query: LabelQuery) -> Any:
        """Return the engine's LabelPage for `query`, or None while it is loading the accounts."""
        return self._rpc_client.call_method(MATCH_CHANNEL, "labels", query)

    @_translate_method_errors
    def get_interests(self, account_name: str) -> Any:
        """Return an account's interests in each pane of its window."""
        return self._rpc_client.call_method(SHARD_CHANNEL, "interests", account_name)

    @_translate_method_errors
    def list_models(self) -> list[model_registry.ModelInfo]:
        """Return the stored models, newest first."""
        return model_registry.list_models(self.store)

    @_translate_method_errors
    def read_live_model(self) -> bytes:
        """Return the live model, encoded as in a model file."""
        model_id = self.store.read_metadata().get(LIVE_MODEL_FIELD, "")
        encoded_model = self.store.redis.get(self._keys.get_model_key(model_id))
        if not encoded_model:
            raise StreamerError("no model is live yet")
        return encoded_model

    @_translate_method_errors
    def pin_model(self, model_id: str) -> None:
        """Make `model_id` the live model, or with "" follow the newest model again."""
        model_registry.pin_model(self.store, model_id)

    @_translate_method_errors
    def roll_back_model(self) -> model_registry.ModelInfo:
        """Pin and return the model that precedes the live one."""
        return model_registry.roll_back_model(self.store)

    @_translate_method_errors
    def list_workers(self) -> list[status.Worker]:
        """Return the workers that have a recent heartbeat."""
        return status.list_live_workers(self.store)

    @_translate_method_errors
    def get_status(self) -> status.Status:
        """Return the deployment's current status."""
        with self._acquire_admin_client() as admin_client:
            input_ranges = read_input_ranges(admin_client, self.store)
        return status.get_status(self.store, compute_input_lag(self.store, input_ranges))

    @_translate_method_errors
    def ping_redis(self) -> None:
        """Return once Redis has responded."""
        self.store.redis.ping()

    def get_readiness_error(self) -> str:
        """Return why events cannot currently be sent, or "" if they can."""
        input_topics = topics.list_event_topics(self.settings)
        try:
            with translate_errors(self.settings), self._acquire_admin_client() as admin_client:
                if write_error := status.get_write_error(self.store):
                    return write_error
                partitions = offsets.list_partitions(admin_client, input_topics)
                existing_topics = {partition.topic for partition in offsets.get_end_offsets(admin_client, partitions)}
        except StreamerError as error:
            return str(error)
        missing_topics = [topic for topic in input_topics if topic not in existing_topics]
        return f"Kafka has no topic {missing_topics[0]} yet: a worker creates it" if missing_topics else ""

    def close(self) -> None:
        """Close the Kafka and Redis connections."""
        if self._admin_client:
            self._admin_client.close()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @contextmanager
    def _acquire_admin_client(self) -> Iterator[KafkaAdminClient]:
        """Lock and yield the shared admin client. It is created on demand, and discarded after any error."""
        with self._admin_client_lock:
            admin_client = self._admin_client
            if not admin_client:
                admin_client = connect_admin_client(self.settings, request_timeout_ms=KAFKA_TIMEOUT_SECONDS * 1000)
                self._admin_client = admin_client
            try:
                yield admin_client
            except BaseException:
                self._admin_client = None
                admin_client.close()
                raise


def _decode_row(table: str, row: bytes) -> Value:
    return msgspec.json.decode(row, type=TABLES[table])
