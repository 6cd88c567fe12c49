"""Account state is a function of the set of events."""

import random
from collections import defaultdict
from itertools import batched

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.arrays import Ragged
from streamer.decoding import DAY, SECOND, get_current_time
from streamer.state.attributes import decode_profile
from streamer.state.batch_merging import merge_batches
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import SEGMENT_COUNT, Shard
from streamer.state.update_batch import UpdateBatch
from streamer.state.window import DELETE, MAX_ENTRIES
from tests.events import (
    SECONDS_PER_DAY,
    build_event,
    build_follow,
    build_label,
    build_post,
    build_profile,
    encode_json_records,
    run_seeded_examples,
)

WINDOW_DAYS = 10
ANN = "forum/ann"
BOB = "forum/bob"

ACCOUNT_IDS = st.sampled_from(["ann", "bob", "cy"])
FORUM_ACCOUNTS = ACCOUNT_IDS.map("forum/{}".format)
CHAT_ACCOUNTS = ACCOUNT_IDS.map("chat/{}".format)
ENTRY_IDS = st.sampled_from("1234")
TEXTS = st.sampled_from(["oak", "elm", "ash yew"])
DAYS = st.sampled_from([0, 1, 1, 2, 9, 10, 11, 12, 25])
OPTIONAL_DAYS = DAYS | st.none()
OPTIONAL_BOOLEANS = st.booleans() | st.none()


def build_event_strategy(*event_types, day=OPTIONAL_DAYS, **fields):
    return st.builds(build_event, st.sampled_from(event_types), FORUM_ACCOUNTS, day, **fields)


ENTRY_EVENTS = (
    build_event_strategy("post", day=DAYS, id=ENTRY_IDS, text=TEXTS, mentions=st.lists(ACCOUNT_IDS, max_size=2))
    | build_event_strategy(
        "share", "comment", day=DAYS, id=ENTRY_IDS, text=TEXTS, target_account=ACCOUNT_IDS | st.none()
    )
    | build_event_strategy("like", day=DAYS, target=ENTRY_IDS, target_account=ACCOUNT_IDS, target_text=TEXTS)
    | build_event_strategy("delete", day=DAYS, id=ENTRY_IDS)
    | build_event_strategy("post", day=st.none(), id=st.just("undated"), text=TEXTS)
)
NON_EXPIRING_EVENTS = (
    build_event_strategy("profile", name=TEXTS | st.none())
    | build_event_strategy("profile", links=st.lists(TEXTS, max_size=2) | st.none(), active=OPTIONAL_BOOLEANS)
    | build_event_strategy("follow", "unfollow", target=ACCOUNT_IDS, mutual=st.booleans())
    | build_event_strategy("join", "leave", group=ENTRY_IDS, name=TEXTS | st.none())
    | st.builds(build_label, FORUM_ACCOUNTS, CHAT_ACCOUNTS, OPTIONAL_BOOLEANS, OPTIONAL_DAYS)
    | st.builds(build_label, CHAT_ACCOUNTS, FORUM_ACCOUNTS, OPTIONAL_BOOLEANS, OPTIONAL_DAYS)
)


class ShardHarness:
    """A shard and its encoder, with accessors by account name."""

    def __init__(self, *batches, max_age=None):
        self.encoder = EventEncoder()
        self.shard = Shard(WINDOW_DAYS * DAY, max_age)
        for batch in batches:
            self.apply_events(batch)

    def apply_events(self, events):
        updates, rejections = self.encoder.encode_records(encode_json_records(events))
        assert not rejections
        self.shard.apply_updates(UpdateBatch.decode(updates.encode()))
        self.shard.compute_training_size()  # Compacts, so that everything evictable is evicted before the next batch.

    def get_texts(self, name):
        entries, tokens, _ = self.shard.get_windows(self._get_indices(name))
        tokens_by_entry = Ragged.from_sizes(entries.data["tokens"], tokens.data)
        content_indices = np.flatnonzero(entries.data["kind"] < DELETE)
        return [" ".join(self.shard.term_dictionary.decode_tokens(tokens_by_entry.get_row(i))) for i in content_indices]

    def get_followed_names(self, name):
        followed_keys = self.shard.get_followed_keys(self._get_indices(name)).data
        return sorted(self.shard.get_names(self.shard.key_index.get(followed_keys)))

    def get_profile(self, name):
        (account_index,) = self._get_indices(name)
        return decode_profile(self.shard.attributes[account_index], include_groups=True)

    def _get_indices(self, name):
        return np.array([self.shard.get_names(self.shard.get_all_indices()).index(name)])


def dump_state(shard):
    """Return every account's attributes, window and follows, by name."""
    state_by_name = {}
    for account_index, name in enumerate(shard.get_names(shard.get_all_indices())):
        if name:
            account_indices = np.array([account_index])
            columns = (*shard.get_windows(account_indices), shard.get_followed_keys(account_indices))
            state_by_name[name] = [shard.attributes[account_index], *(column.data.tolist() for column in columns)]
    return state_by_name


def apply_in_batches(events, batch_size):
    return ShardHarness(*batched(events, batch_size, strict=False))


def apply_in_each_order(*events):
    """Return three harnesses: with the events one by one, in reverse, and duplicated in one batch."""
    return [apply_in_batches(events, 1), apply_in_batches(events[::-1], 1), ShardHarness(events * 2)]


def has_delete(events):
    return any(event["type"] == "delete" for event in events)


@run_seeded_examples(150)
@given(
    st.lists(ENTRY_EVENTS | NON_EXPIRING_EVENTS | build_event_strategy("erase"), max_size=25),
    st.randoms(use_true_random=True),
)
def test_state_does_not_depend_on_order_batching_or_duplicates(events, rng):
    shuffled_events = events + rng.choices(events, k=len(events))
    rng.shuffle(shuffled_events)
    harness = apply_in_batches(shuffled_events, rng.choice([1, 1, 5]))
    if has_delete(events):
        harness.apply_events(events)  # Entries that a subsequently deleted one evicted return when they are resent.
    assert dump_state(harness.shard) == dump_state(ShardHarness(events).shard)


@run_seeded_examples(40)
@given(st.lists(ENTRY_EVENTS | NON_EXPIRING_EVENTS | build_event_strategy("erase", "restore"), max_size=25))
def test_state_is_preserved_by_snapshots_and_by_sharding(events):
    encoder = EventEncoder()
    single_shard = Shard(WINDOW_DAYS * DAY)
    shards = [Shard(WINDOW_DAYS * DAY) for _ in range(3)]
    for batch in batched(events, 5, strict=False):
        updates, _ = encoder.encode_records(encode_json_records(batch))
        single_shard.apply_updates(updates)
        for shard_number, shard_updates in updates.split_by_shard(len(shards)).items():
            shards[shard_number].apply_updates(shard_updates)
    restored_shard = Shard(WINDOW_DAYS * DAY)
    for segment_number in sorted({0, *single_shard.dirty_segments}, reverse=True):
        restored_shard.apply_updates(UpdateBatch.decode(single_shard.build_segment(segment_number).encode()))

    expected = dump_state(single_shard)
    assert dump_state(restored_shard) == expected
    assert dump_state(shards[0]) | dump_state(shards[1]) | dump_state(shards[2]) == expected
    keys = single_shard.key_index.keys
    assert np.array_equal(restored_shard.erasures.get_cutoffs(keys), single_shard.erasures.get_cutoffs(keys))


def compute_reference_window(events):
    """Return the texts of the window that one account's posts and deletes define, oldest first."""
    versions_by_id = defaultdict(list)
    delete_time_by_id = defaultdict(lambda: -1)
    for event in events:
        if event["type"] == "delete":
            delete_time_by_id[event["id"]] = max(delete_time_by_id[event["id"]], event["time"])
        else:
            versions_by_id[event["id"]].append((event["time"], event["text"]))
    entries = []
    for entry_id, versions in versions_by_id.items():
        time, text = max(versions)
        if time > delete_time_by_id[entry_id]:
            entries.append((time, text))
    window_end = max((time for time, _ in entries), default=0)
    return [text for time, text in sorted(entries) if time >= window_end - WINDOW_DAYS * SECONDS_PER_DAY]


@pytest.mark.parametrize("seed", range(10))
def test_window_equals_reference_after_every_batch(seed):
    rng = random.Random(seed)
    harness = ShardHarness()
    events = []
    for batch_number in range(40):
        batch = []
        for hour in rng.sample(range(24 * 15), rng.randint(1, 8)):
            entry_id = f"p{rng.randrange(batch_number + 20)}"
            day = batch_number // 2 + hour / 24 + batch_number / SECONDS_PER_DAY
            text = f"w{hour} " * rng.randint(0, 3) + entry_id
            if batch and rng.random() < 0.25:
                batch.append(build_event("delete", ANN, day, id=entry_id))
            else:
                batch.append(build_post(ANN, entry_id, text, day))
        events += batch
        harness.apply_events(events if has_delete(batch) else batch)
        assert harness.get_texts(ANN) == compute_reference_window(events)


def test_window_ends_at_accounts_newest_entry_and_only_entries_expire():
    for harness in apply_in_each_order(
        build_profile(ANN, name="Ann"),
        build_follow(ANN, "bob"),
        build_event("join", ANN, group="g", name="Bonsai"),
        build_post(ANN, "1", "old", 0),
        build_post(ANN, "2", "edge", 290),
        build_post(ANN, "3", "new", 300),
        build_post(BOB, "1", "quiet"),
        build_profile(BOB, 600, name="Bob"),
        build_event("delete", BOB, 600, id="other"),
    ):
        assert harness.get_texts(ANN) == ["edge", "new"]
        assert harness.get_texts(BOB) == ["quiet"]
        assert harness.get_profile(ANN) == {"name": "Ann", "groups": ["Bonsai"]}
        assert harness.get_followed_names(ANN) == [BOB]


def test_events_dated_1970_or_2099_do_not_change_state():
    harness = ShardHarness([build_post(ANN, "1", "oak"), build_profile(ANN, name="Ann")])
    expected = dump_state(harness.shard)
    events = [build_post(ANN, "2", "elm"), build_profile(ANN, name="X")]
    outliers = [event | {"time": time} for event in events for time in (0, 4.08e9)]
    updates, rejections = harness.encoder.encode_records(encode_json_records(outliers))
    harness.shard.apply_updates(updates)
    assert [position for position, _ in rejections] == [1, 3]
    assert dump_state(harness.shard) == expected


def test_entry_limit_keeps_newest_entries_and_excludes_deleted_ones():
    posts = [build_post(ANN, str(i), f"w{i}", i / 1000) for i in range(MAX_ENTRIES + 500)]
    events = [build_post(ANN, "u", "undated", None), *posts, build_event("delete", ANN, 2, id="1400")]
    for ordered_events in (events * 2, events[::-1]):
        harness = apply_in_batches(ordered_events, 100)
        assert harness.get_texts(ANN) == [f"w{i}" for i in range(499, 1500) if i != 1400]


def test_undated_event_is_superseded_by_dated_one_and_does_not_expire():
    for harness in apply_in_each_order(
        build_post(ANN, "1", "zzz", None),
        build_post(ANN, "2", "stays", None),
        build_profile(ANN, None, name="Zed", bio="Kept"),
        build_event("unfollow", ANN, None, target="bob"),
        build_post(ANN, "1", "dated", 500),
        build_profile(ANN, name="Ann"),
        build_follow(ANN, "bob"),
    ):
        assert harness.get_texts(ANN) == ["stays", "dated"]
        assert harness.get_followed_names(ANN) == [BOB]
        assert harness.get_profile(ANN) == {"name": "Ann", "bio": "Kept"}


def test_max_age_expires_entries_by_wall_clock(monkeypatch):
    current_time = get_current_time()
    current_seconds = current_time / SECOND
    posts = [
        build_post(ANN, "old", "old") | {"time": current_seconds - 7200},
        build_post(ANN, "new", "new") | {"time": current_seconds - 60},
    ]
    harness = ShardHarness(posts, max_age=3600 * SECOND)
    harness.shard.expire_entries()
    assert harness.get_texts(ANN) == ["new"]

    monkeypatch.setattr("streamer.state.shard.get_current_time", lambda: current_time + 3600 * SECOND)
    harness.shard.expire_entries()
    assert harness.get_texts(ANN) == []


def test_absent_field_keeps_its_value_and_null_clears_it():
    for harness in apply_in_each_order(
        build_profile(ANN, name="Zed", bio="Trees", handle="ann"),
        build_profile(ANN, 1, name="Ann", bio=None),
    ):
        assert harness.get_profile(ANN) == {"name": "Ann", "handle": "ann", "groups": []}


def test_at_equal_times_removal_wins_and_then_greater_value():
    for harness in apply_in_each_order(
        build_profile(ANN, name="Ann", bio="Trees"),
        build_post(ANN, "1", "oak"),
        build_follow(ANN, "bob"),
        build_event("join", ANN, group="g", name="G"),
        build_profile(ANN, name="Zed", bio=None),
        build_event("delete", ANN, id="1"),
        build_event("unfollow", ANN, target="bob"),
        build_event("leave", ANN, group="g"),
    ):
        assert harness.get_texts(ANN) == []
        assert harness.get_followed_names(ANN) == []
        assert harness.get_profile(ANN) == {"name": "Zed", "groups": []}


def test_later_write_supersedes_tombstone():
    for harness in apply_in_each_order(
        build_post(ANN, "1", "oak"),
        build_event("delete", ANN, 1, id="1"),
        build_event("unfollow", ANN, 1, target="bob"),
        build_post(ANN, "1", "elm", 2),
        build_follow(ANN, "bob", 2),
    ):
        assert harness.get_texts(ANN) == ["elm"]
        assert harness.get_followed_names(ANN) == [BOB]


def test_mutual_follow_creates_two_independent_edges():
    for harness in apply_in_each_order(
        build_follow(ANN, "bob", mutual=True),
        build_event("unfollow", ANN, 1, target="bob"),
    ):
        assert harness.get_followed_names(ANN) == []
        assert harness.get_followed_names(BOB) == [ANN]


def test_entry_ids_are_scoped_to_account_and_default_to_type_and_target():
    for harness in apply_in_each_order(
        build_post(ANN, "1", "oak"),
        build_post(BOB, "1", "elm"),
        build_event("delete", BOB, id="1"),
        build_event("like", ANN, 1, target="1", text="like"),
        build_event("like", ANN, 2, target="1", text="like"),
        build_event("share", ANN, 3, target="1", text="share"),
    ):
        assert harness.get_texts(ANN) == ["oak", "like", "share"]
        assert harness.get_texts(BOB) == []


def test_account_is_created_by_any_event_that_references_it():
    events = [
        build_follow(ANN, "a"),
        build_post(ANN, "1", "", mentions=["b"]),
        build_event("like", ANN, target="1", target_account="c"),
        build_label(ANN, "chat/d", False),
    ]
    assert dump_state(ShardHarness(events).shard).keys() == {ANN, "forum/a", "forum/b", "forum/c", "chat/d"}


def build_events_involving_ann(day):
    return [
        build_profile(ANN, day, name="Annabel"),
        build_post(ANN, "1", "juniper", day),
        build_follow(ANN, "bob", day, mutual=True),
        build_post(BOB, "1", "hello", day, mentions=["ann"]),
        build_event("share", BOB, day, target="1", target_account="ann", target_text="juniper"),
        build_label("chat/cy", ANN, True, day),
    ]


@pytest.mark.parametrize("day", [0, 9, None])
def test_erase_removes_all_data_by_or_about_account_regardless_of_time(day):
    erase = build_event("erase", ANN, 5)
    for harness in apply_in_each_order(*build_events_involving_ann(day), erase, erase):
        shard = harness.shard
        assert dump_state(shard).keys() == {BOB, "chat/cy"}
        assert harness.get_texts(BOB) == ["hello"]

        key = harness.encoder.compute_account_key("forum", "ann")
        account_segments = b"".join(shard.build_segment(number).encode() for number in range(1, SEGMENT_COUNT))
        assert key.to_bytes(8, "little") not in account_segments
        assert str(key).encode() not in account_segments

        snapshot = account_segments + shard.build_segment(0).encode()
        assert b"hello" in snapshot
        assert not any(string in snapshot for string in (b"forum/ann", b"Annabel", b"juniper"))


def test_restore_accepts_only_events_dated_and_sent_after_it():
    old_events = build_events_involving_ann(0)
    erase = build_event("erase", ANN, 1)
    restore = build_event("restore", ANN, 2)
    harness = apply_in_batches([*old_events, erase, build_post(ANN, "2", "early", 5), restore], 1)
    harness.apply_events(
        [*old_events, build_post(ANN, "3", "undated", None), build_post(ANN, "4", "welcome", 3), erase]
    )
    assert harness.get_texts(ANN) == ["welcome"]
    assert harness.get_profile(ANN) == {}
    assert harness.get_followed_names(BOB) == []


def test_deleted_entry_does_not_end_window_and_resending_restores_evicted_entries():
    old_posts = [build_post(ANN, str(i), f"w{i}", i / 10) for i in range(30)]
    new_post = build_post(ANN, "today", "oak", 130)
    delete = build_event("delete", ANN, 131, id="today")
    harness = ShardHarness(old_posts, [new_post], [delete], old_posts)
    assert harness.get_texts(ANN) == [f"w{i}" for i in range(30)]


@pytest.mark.parametrize("later_post_count", [1, MAX_ENTRIES + 1])
def test_undated_post_stays_deleted_after_its_delete_leaves_window(later_post_count):
    undated_post = build_post(ANN, "1", "withdrawn", None)
    delete = build_event("delete", ANN, 1, id="1")
    later_posts = [build_post(ANN, f"later{i}", "oak", 200) for i in range(later_post_count)]
    later_deletes = [build_event("delete", ANN, 201, id=post["id"]) for post in later_posts[1:]]
    harness = ShardHarness([undated_post], [delete], later_posts, later_deletes, [undated_post])
    assert "withdrawn" not in harness.get_texts(ANN)


def test_undated_post_stays_superseded_after_its_edit_leaves_window():
    undated_post = build_post(ANN, "1", "draft", None)
    edit = build_post(ANN, "1", "edited", 1)
    harness = apply_in_batches([undated_post, edit, build_post(ANN, "2", "oak", 200), undated_post], 1)
    assert harness.get_texts(ANN) == ["oak"]


def test_tombstone_is_exempt_from_max_age():
    undated_post = build_post(ANN, "1", "withdrawn", None)
    harness = ShardHarness([undated_post, build_event("delete", ANN, 1, id="1")], max_age=3600 * SECOND)
    harness.shard.expire_entries()
    harness.apply_events([undated_post])
    assert harness.get_texts(ANN) == []


@pytest.mark.parametrize("field", ["discoverable", "active"])
def test_undated_opt_out_is_never_superseded(field):
    for harness in apply_in_each_order(
        build_profile(ANN, 1, name="Ann", **{field: True}),
        build_profile(ANN, None, name="Zed", **{field: False}),
        build_profile(ANN, 2, **{field: None}),
    ):
        assert harness.get_profile(ANN) == {"name": "Ann", field: False}


def test_undated_delete_is_never_superseded():
    for harness in apply_in_each_order(
        build_post(ANN, "1", "oak", 1),
        build_event("delete", ANN, None, id="1"),
        build_post(ANN, "1", "elm", 2),
    ):
        assert harness.get_texts(ANN) == []


def test_undated_erase_is_never_superseded():
    for harness in apply_in_each_order(
        build_event("erase", ANN, None),
        build_event("restore", ANN, 2),
        build_post(ANN, "1", "oak", 3),
    ):
        assert dump_state(harness.shard) == {}


@pytest.mark.parametrize("day", [0, 1, None])
def test_restore_not_later_than_erase_has_no_effect(day):
    for harness in apply_in_each_order(
        build_event("erase", ANN, 1),
        build_event("restore", ANN, day),
        build_post(ANN, "1", "oak", 3),
    ):
        assert dump_state(harness.shard) == {}


@run_seeded_examples(30)
@given(st.lists(st.lists(ENTRY_EVENTS | NON_EXPIRING_EVENTS, max_size=6), min_size=1, max_size=5))
def test_merged_batch_equals_one_batch_of_the_same_events(batches):
    harness = ShardHarness()
    updates = [harness.encoder.encode_records(encode_json_records(events))[0] for events in batches]
    harness.shard.apply_updates(merge_batches(updates))
    expected_shard = ShardHarness([event for events in batches for event in events]).shard
    assert dump_state(harness.shard) == dump_state(expected_shard)
    assert harness.shard.compute_training_size() == expected_shard.compute_training_size()


def test_sliding_window_keeps_its_tombstones_and_the_content_of_the_other_entries():
    harness = ShardHarness()
    events = []
    for day in range(3 * WINDOW_DAYS):
        batch = [build_post(ANN, str(day), f"word{day} oak", day, mentions=[f"friend{day}"])]
        if day % 3 == 0:
            batch.append(build_event("delete", ANN, day + 0.5, id=f"unknown{day}"))
        harness.apply_events(batch)
        events += batch
    assert dump_state(harness.shard) == dump_state(ShardHarness(events[::-1]).shard)
    assert harness.get_texts(ANN)[0] == f"word{2 * WINDOW_DAYS - 1} oak"


def test_restore_without_erase_has_no_effect():
    events = build_events_involving_ann(0)
    harness = ShardHarness(events, [build_event("restore", ANN, 5)])
    assert dump_state(harness.shard) == dump_state(ShardHarness(events).shard)


@pytest.mark.parametrize(
    ("event", "is_high_priority"),
    [
        (build_profile(ANN, 1, name="Annabel"), True),
        (build_event("erase", ANN), True),
        (build_post(ANN, "new", "oak"), False),
        (build_follow(ANN, "ann"), False),
        (build_event("join", ANN, group="g"), False),
    ],
)
def test_high_priority_change_is_due_immediately_and_others_after_max_delay(event, is_high_priority):
    harness = ShardHarness([build_post(ANN, str(i), "elm") for i in range(20)])
    shard = harness.shard
    shard.pop_changes(shard.get_all_indices())
    shard.change_tracker.accept_time = 100
    harness.apply_events([event])
    assert len(shard.change_tracker.get_due_indices(max_accept_time=99)) == (1 if is_high_priority else 0)
    assert len(shard.change_tracker.get_due_indices(max_accept_time=100)) == 1
