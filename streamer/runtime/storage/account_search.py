"""Account summaries (handle and name), and a prefix index for searching them.

The index is a sorted set in lexicographic order. Each entry is a term of `text/search_terms.py`, a NUL byte and
"network/account".
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamer.errors import UsageError
from streamer.runtime.storage.counters import CounterIncrements
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.text.search_queries import SearchQuery, TermFilter
from streamer.text.search_terms import build_id_term, build_terms

MAX_ENTRIES_PER_SEARCH = 4000
"""A page of results reads at most this many index entries, and as many again for near spellings."""
_SEPARATOR = "\0"

# Returns the size of each range in ARGV. For hundreds of ranges, a pipeline costs the client several times as much.
_COUNT_SCRIPT = """
local counts = {}
for i = 1, #ARGV, 2 do
    counts[#counts + 1] = redis.call('ZLEXCOUNT', KEYS[1], ARGV[i], ARGV[i + 1])
end
return counts
"""


class Card(Struct, frozen=True, gc=False):
    """The summary of an account that lists and search results show."""

    network: str
    account: str
    handle: str | None = None
    name: str | None = None

    @property
    def key(self) -> str:
        """The account's qualified name, "network/account"."""
        return f"{self.network}/{self.account}"

    def build_index_entries(self) -> list[str]:
        """Return the account's entries in the search index."""
        suffix = _SEPARATOR + self.key
        return [term + suffix for term in build_terms(self.account, self.handle, self.name)]


class _Position(NamedTuple):
    """An index entry that one of a query's filters reads. Results are in the order of their positions."""

    filter_index: int
    entry: str


class _EntryRange(NamedTuple):
    """The index entries that start with a prefix, with the bounds of ZRANGEBYLEX."""

    lower_bound: bytes
    upper_bound: bytes

    @staticmethod
    def from_prefix(prefix: str, previous_entry: str = "") -> _EntryRange:
        """Return the range of the entries that start with `prefix` and follow `previous_entry`."""
        # "(" marks an exclusive bound. No entry equals a prefix, as each has a separator.
        return _EntryRange(f"({max(prefix, previous_entry)}".encode(), f"({prefix}".encode() + b"\xff")


def read_summaries(store: StateStore, names: Sequence[str]) -> dict[str, Card]:
    """Return the summary of each of `names` ("network/account") that has one."""
    if not names:
        return {}
    summaries = {}
    for name, value in zip(names, store.redis.hmget(store.keys.account_summaries, names), strict=True):
        if value:
            network, account = name.split("/", 1)
            handle, display_name = msgspec.json.decode(value)
            summaries[name] = Card(network, account, handle, display_name)
    return summaries


def index_accounts(
    store: StateStore, transaction: Transaction, shard_index: int, summaries: dict[int, Card | None]
) -> None:
    """Update the stored `summaries`, given by account key, with their index entries and the account counts.

    A summary of None removes its account.
    """
    names_key = store.keys.get_account_names_key(shard_index)
    stored_names = [value.decode() if value else "" for value in store.redis.hmget(names_key, list(summaries))]
    stored_summaries = read_summaries(store, [name for name in stored_names if name])
    unindexed_names = _find_unindexed_names(store, stored_summaries)
    if unindexed_names:
        transaction.add_command("UNLINK", store.keys.previous_search_terms)

    removed_summaries = {}
    added_summaries = {}
    increments = CounterIncrements()
    for (account_key, new_summary), stored_name in zip(summaries.items(), stored_names, strict=True):
        old_summary = stored_summaries.get(stored_name)
        if old_summary == new_summary and stored_name not in unindexed_names:
            continue
        if old_summary:
            removed_summaries[account_key] = old_summary
            increments.increment_counter("accounts", old_summary.network, -1)
        if new_summary:
            added_summaries[account_key] = new_summary
            increments.increment_counter("accounts", new_summary.network, 1)

    _remove_summaries(store, transaction, names_key, removed_summaries)
    _add_summaries(store, transaction, names_key, added_summaries)
    increments.write_increments(store, transaction)


def search_accounts(store: StateStore, text: str, cursor: str, limit: int) -> tuple[list[Card], str]:
    """Return a page of up to `limit` accounts that match `text`, and the next page's cursor or "".

    If `text` is an account's qualified name, that account comes first. If nothing matches, the only page has the
    nearest spellings. A page can be short, or empty, and still have a next one.
    """
    query = SearchQuery(text)
    filters = query.build_filters()
    qualified_name = text.strip()
    last_position = _parse_cursor(cursor)
    positions, is_exhausted = _read_positions(store, filters, last_position)
    names = {} if cursor else dict.fromkeys(read_summaries(store, [qualified_name]), last_position)
    for position in positions:
        term, name = _split_entry(position.entry)
        if name != qualified_name and filters[position.filter_index].condition(term) and name not in names:
            if len(names) == limit:
                is_exhausted = False
                break
            names[name] = position
        last_position = position

    results = []
    for name, summary in read_summaries(store, list(names)).items():
        # An account is listed once, at the first of its positions.
        if name == qualified_name or names[name] == min(_list_positions(summary, filters), default=None):
            results.append(summary)
    if not results and not cursor and is_exhausted:
        return _search_near_spellings(store, query, limit), ""
    return results, "" if is_exhausted else _format_cursor(last_position)


def _read_positions(
    store: StateStore, filters: list[TermFilter], previous: _Position
) -> tuple[Iterator[_Position], bool]:
    """Return the next positions after `previous`, whether or not they satisfy a condition, and if no more follow."""
    filter_indices = []
    ranges = []
    for index, term_filter in enumerate(filters):
        if index >= previous.filter_index:
            previous_entry = previous.entry if index == previous.filter_index else ""
            ranges += [_EntryRange.from_prefix(prefix, previous_entry) for prefix in term_filter.prefixes]
            filter_indices += [index] * len(term_filter.prefixes)
    counts = _count_entries(store, ranges)
    positions = (
        _Position(index, entry)
        for index, entries in zip(filter_indices, _read_entries(store, zip(ranges, counts, strict=True)), strict=True)
        for entry in entries
    )
    return positions, sum(counts) <= MAX_ENTRIES_PER_SEARCH


def _search_near_spellings(store: StateStore, query: SearchQuery, limit: int) -> list[Card]:
    """Return the `limit` accounts whose terms are nearest to `query`. The rarest prefixes are read first."""
    ranges = [_EntryRange.from_prefix(prefix) for prefix in query.build_fuzzy_prefixes()]
    counted_ranges = sorted(zip(ranges, _count_entries(store, ranges), strict=True), key=lambda item: item[1])
    hits = [_split_entry(entry) for entries in _read_entries(store, counted_ranges) for entry in entries]
    if not hits:
        return []
    names = dict.fromkeys(hits[index][1] for index in query.rank_near_spellings([term for term, _ in hits]))
    return list(read_summaries(store, list(islice(names, limit))).values())


def _count_entries(store: StateStore, ranges: list[_EntryRange]) -> list[int]:
    run_script = store.redis.register_script(_COUNT_SCRIPT)
    return run_script([store.keys.search_terms], [*chain.from_iterable(ranges)])


def _read_entries(store: StateStore, counted_ranges: Iterable[tuple[_EntryRange, int]]) -> list[list[str]]:
    """Return the entries of each range, given their number, until there are MAX_ENTRIES_PER_SEARCH in all."""
    pipeline = store.redis.pipeline(transaction=False)
    remaining_count = MAX_ENTRIES_PER_SEARCH
    read_counts = []
    for entry_range, count in counted_ranges:
        read_count = min(count, remaining_count)
        if read_count:
            pipeline.zrangebylex(store.keys.search_terms, *entry_range, 0, read_count)
        remaining_count -= read_count
        read_counts.append(read_count)
    replies = iter(pipeline.execute())
    return [[entry.decode() for entry in next(replies)] if count else [] for count in read_counts]


def _list_positions(summary: Card, filters: list[TermFilter]) -> Iterator[_Position]:
    """Yield the positions at which `filters` accept an account."""
    for entry in summary.build_index_entries():
        term, _ = _split_entry(entry)
        yield from (_Position(index, entry) for index, item in enumerate(filters) if item.accepts_term(term))


def _format_cursor(position: _Position) -> str:
    return f"{position.filter_index}-{position.entry.encode().hex()}"


def _parse_cursor(cursor: str) -> _Position:
    filter_index, _, entry = (cursor or "0").partition("-")
    try:
        return _Position(int(filter_index), bytes.fromhex(entry).decode())
    except ValueError:
        raise UsageError("invalid cursor: pass the one that the previous page of this search returned") from None


def _find_unindexed_names(store: StateStore, summaries: dict[str, Card]) -> set[str]:
    """Return the names of those stored `summaries` that the index lacks, as an earlier release stored them."""
    if not summaries:
        return set()
    entries = [build_id_term(summary.account) + _SEPARATOR + name for name, summary in summaries.items()]
    scores = store.redis.zmscore(store.keys.search_terms, entries)
    return {name for name, score in zip(summaries, scores, strict=True) if score is None}


def _remove_summaries(store: StateStore, transaction: Transaction, names_key: str, summaries: dict[int, Card]) -> None:
    names = [summary.key for summary in summaries.values()]
    transaction.add_variadic_command("HDEL", names_key, list(summaries))
    transaction.add_variadic_command("HDEL", store.keys.account_summaries, names)
    transaction.add_variadic_command("ZREM", store.keys.search_terms, _build_index_entries(summaries.values()))


def _add_summaries(store: StateStore, transaction: Transaction, names_key: str, summaries: dict[int, Card]) -> None:
    transaction.set_hash_fields(names_key, ((account_key, summary.key) for account_key, summary in summaries.items()))
    transaction.set_hash_fields(
        store.keys.account_summaries,
        ((summary.key, msgspec.json.encode([summary.handle, summary.name])) for summary in summaries.values()),
    )
    scores_and_entries: list[bytes] = []
    for entry in _build_index_entries(summaries.values()):
        scores_and_entries += (b"0", entry)  # Equal scores make the order lexicographic.
    transaction.add_variadic_command("ZADD", store.keys.search_terms, scores_and_entries)


def _build_index_entries(summaries: Iterable[Card]) -> list[bytes]:
    """Return the entries in order, in which Redis inserts them faster."""
    return sorted(entry.encode() for summary in summaries for entry in summary.build_index_entries())


def _split_entry(entry: str) -> tuple[str, str]:
    """Return the term and the account's qualified name."""
    term, _, name = entry.partition(_SEPARATOR)
    return term, name
