"""Responses of X's API."""

import json

import pytest

USERS = [{"id": "1", "username": "ann", "name": "Ann"}, {"id": "3", "username": "cy", "name": "Cy", "protected": True}]


def test_a_page_of_tweets_produces_entries_and_profiles(read_input):
    data = [
        {"id": "4", "author_id": "1", "text": "RT @bob: Cut…", "referenced_tweets": [{"type": "retweeted", "id": "9"}]},
        {"id": "5", "author_id": "1", "text": "See", "referenced_tweets": [{"type": "quoted", "id": "9"}]},
        {"id": "6", "author_id": "1", "text": "No", "referenced_tweets": [{"type": "replied_to", "id": "9"}]},
        {"id": "7", "author_id": "1", "text": "Long…", "note_tweet": {"text": "Long and whole"}},
        {"id": "8", "author_id": "3", "text": "Secret"},
        {"id": "10", "text": "Whose?"},
    ]
    includes = {"users": USERS, "tweets": [{"id": "9", "author_id": "2", "text": "Whole"}]}
    result = read_input(files={"page.json": {"data": data, "includes": includes, "errors": [{"title": "Not Found"}]}})
    assert result.select_fields("type", "account", "text", "target_account", "target_text", "discoverable") == [
        ("share", "1", None, "2", "Whole", None),
        ("share", "1", "See", "2", "Whole", None),
        ("comment", "1", "No", "2", "Whole", None),
        ("post", "1", "Long and whole", None, None, None),
        ("profile", "1", None, None, None, None),
        ("profile", "3", None, None, None, False),
        ("post", "2", "Whole", None, None, None),
    ]
    assert "Read 10 records: 7 used, 2 skipped by design, 1 rejected" in result.stderr
    assert "--account" in result.stderr


def test_flags_mark_a_page_as_the_follows_or_likes_of_an_account(read_input):
    files = {"f.json": {"data": USERS[:1]}, "l.json": {"data": {"id": "9", "author_id": "2", "text": "Liked"}}}
    result = read_input("--account", "7", "--type", "follow", "f.json", "--type", "like", "l.json", files=files)
    assert result.select_fields("type", "account", "target") == [
        ("profile", "1", None),
        ("follow", "7", "1"),
        ("like", "7", "9"),
    ]


def test_a_page_of_direct_messages_is_not_read(read_input):
    page = {"data": [{"id": "1", "event_type": "MessageCreate", "text": "Secret"}], "includes": {"users": USERS}}
    result = read_input("--account", "7", "p.json", files={"p.json": page})
    assert not result.events
    assert "1 skipped: a direct message" in result.stderr


def test_both_spellings_of_the_api_give_the_same_events(read_input):
    page = {
        "data": [
            {
                "id": "4",
                "author_id": "1",
                "text": "RT @bob: Cut…",
                "referenced_tweets": [{"type": "retweeted", "id": "9"}],
            },
            {"id": "7", "author_id": "1", "text": "Long…", "note_tweet": {"text": "Long and whole", "entities": None}},
        ],
        "includes": {"tweets": [{"id": "9", "author_id": "2", "text": "Whole", "entities": {"urls": None}}]},
    }
    expected = read_input(files={"old.json": page})
    result = read_input(files={"new.json": json.dumps(page).replace("tweet", "post")})
    assert (result.events, len(result.events), result.exit_code) == (expected.events, 3, 0)


@pytest.mark.parametrize("flags", [(), ("--network", "x")])
def test_a_username_on_a_post_is_its_authors_handle(read_input, flags):
    post = {"id": "7", "author_id": "1", "username": "ann", "text": "Hi", "edit_history_post_ids": ["7"]}
    for content in (post, {"data": [post]}):
        assert read_input(*flags, "p.json", files={"p.json": content}).select_fields("type", "account", "handle") == [
            ("post", "1", None),
            ("profile", "1", "ann"),
        ]


def test_flattened_lines_give_the_events_of_the_page(read_input):
    ann, cy = USERS
    bob = {"id": "2", "username": "bob", "name": "Bob", "description": "Potter"}
    original = {"id": "9", "author_id": "2", "text": "Whole"}
    reference = {"type": "quoted", "id": "9"}
    quote = {"id": "5", "author_id": "1", "text": "See", "referenced_tweets": [reference]}
    protected = {"id": "8", "author_id": "3", "text": "Secret"}
    orphan = {"id": "6", "author_id": "4", "text": "Alone"}
    page = {"data": [quote, protected, orphan], "includes": {"users": [ann, bob, cy], "tweets": [original]}}
    lines = [
        quote | {"author": ann, "referenced_tweets": [reference | original | {"author": bob}]},
        protected | {"author": cy},
        orphan | {"author": {}},
    ]
    expected = read_input(files={"page.json": page})
    result = read_input(files={"flat.jsonl": "\n".join(map(json.dumps, lines))})
    assert sorted(map(json.dumps, result.events)) == sorted(map(json.dumps, expected.events))
    assert len(result.events) == 6
