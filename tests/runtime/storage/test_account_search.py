"""The account search, on a real Redis."""

import random

import pytest

from streamer.errors import UsageError
from streamer.runtime.storage import account_search
from streamer.runtime.storage.account_search import Card, index_accounts, search_accounts
from streamer.runtime.storage.counters import read_counters
from streamer.runtime.storage.transaction import Transaction

pytestmark = pytest.mark.live

SUMMARIES = [
    Card("forum", "0", "MayorVantreeck", "Odile Marguerite Vantreeck"),
    Card("forum", "1", None, "Inés Paz-Korhonen"),
    Card("forum", "2", None, "Finn O'Doherty"),
    Card("forum", "3", "zk_tundra42", None),
    Card("forum", "4", None, "LucaBrandt"),
    Card("forum", "5", None, "Ирина Орлова"),
    Card("forum", "6", "zk_tundra43", "Odile Vantreek"),
    Card("forum", "!?", None, "..."),
]


@pytest.fixture
def store(store):
    """A state that has SUMMARIES."""
    write_summaries(store, dict(enumerate(SUMMARIES)))
    return store


def write_summaries(store, summaries):
    transaction = Transaction()
    index_accounts(store, transaction, 0, summaries)
    store.commit(transaction)


def search_ids(store, text, limit=20):
    """Return the ids on all pages."""
    ids = []
    cursor = ""
    while True:
        summaries, cursor = search_accounts(store, text, cursor, limit)
        assert len(summaries) <= limit
        ids += [summary.account for summary in summaries]
        if not cursor:
            return ids


def test_search_finds_words_in_any_order_parts_of_handles_and_near_spellings(store):
    expected_ids_by_text = {
        "korhonen": ["1"],
        "paz ines": ["1"],
        "InesPazKorhonen": ["1"],
        "inespazkorhonen": ["1"],
        "doherty": ["2"],
        "odoherty": ["2"],
        "vantreeck marg odi": ["0"],
        "odile vantreeck": ["0"],
        "brandt luca": ["4"],
        "орлова": ["5"],
        "orlova": ["5"],
        "zktundra42": ["3"],
        "@ZK.tundra": ["3", "6"],
        "forum/!?": ["!?"],
        "korhnoen": ["1"],
        "gorhonen ines": ["1"],
        "fin dohertty": ["2"],
        "zk_tandra42": ["3"],
        "vantreik": ["6", "0"],
        "zk_tundra44": [],
        "finn korhonen": [],
        "?": [],
    }
    assert {text: search_ids(store, text) for text in expected_ids_by_text} == expected_ids_by_text


@pytest.mark.parametrize("max_entries", [7, 4000])
def test_pages_list_each_handle_that_contains_the_text_once(store, monkeypatch, max_entries):
    monkeypatch.setattr(account_search, "MAX_ENTRIES_PER_SEARCH", max_entries)
    rng = random.Random(0)
    handles = ["".join(rng.choices("qwx", k=rng.randint(3, 12))) for _ in range(60)]
    write_summaries(store, {100 + index: Card("chat", str(index), handle) for index, handle in enumerate(handles)})
    for text in {handle[start : start + length] for handle in handles[:9] for start in (0, 1) for length in (3, 4, 9)}:
        if len(text) >= 3:
            ids = search_ids(store, text, limit=3)
            assert sorted(map(int, ids)) == [index for index, handle in enumerate(handles) if text in handle]
            assert ids == search_ids(store, text, limit=100)


def test_removed_and_renamed_accounts_leave_no_entry(store):
    write_summaries(store, {0: Card("forum", "0", "other")})
    assert search_ids(store, "marguerite") == []
    write_summaries(store, dict.fromkeys(range(len(SUMMARIES))))
    assert not store.redis.exists(store.keys.search_terms, store.keys.account_summaries)


def test_summaries_of_an_earlier_index_are_indexed_again_and_that_index_is_deleted(store):
    store.redis.rename(store.keys.search_terms, store.keys.previous_search_terms)
    write_summaries(store, dict(enumerate(SUMMARIES)))
    assert search_ids(store, "tundra") == ["3", "6"]
    assert not store.redis.exists(store.keys.previous_search_terms)
    assert read_counters(store)["accounts"] == {"forum": len(SUMMARIES)}


def test_invalid_cursor_is_rejected(store):
    with pytest.raises(UsageError, match="invalid cursor"):
        search_accounts(store, "odile", "0-ff", 20)
