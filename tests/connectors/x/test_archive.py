"""X account archives."""

import json

import pytest

from tests.connectors.archives import build_zip


def build_archive_file(name, *items):
    wrapped_items = [{name.removesuffix("s"): item} for item in items]
    return f"window.YTD.{name}.part0 = {json.dumps(wrapped_items, indent=2)}"


def build_tweet(number, text, **fields):
    return {"id_str": str(number), "full_text": text, "created_at": "Thu Jan 01 00:00:00 +0000 2026"} | fields


MENTION_ENTITIES = {"user_mentions": [{"screen_name": "Bob", "id_str": "2"}]}
URL_ENTITIES = {"urls": [{"url": "https://t.co/a", "expanded_url": "https://a.example/"}]}
ARCHIVE = {
    "data/account.js": build_archive_file(
        "account", {"accountId": "1", "username": "ann", "email": "secret", "phoneNumber": "secret"}
    ),
    "data/direct-messages.js": build_archive_file("direct_messages", {"text": "secret"}),
    "data/follower.js": build_archive_file("follower", {"accountId": "3"}),
    "data/following.js": build_archive_file("following", {"accountId": "2"}),
    "data/like.js": build_archive_file("like", {"tweetId": "9", "fullText": "Liked"}),
    "data/manifest.js": 'window.__THAR_CONFIG = {"secret": 1}',
    "data/profile.js": build_archive_file(
        "profile", {"description": {"bio": "Trees", "website": "https://t.co/x", "location": ""}}
    ),
    "data/tweets.js": build_archive_file(
        "tweets",
        build_tweet(4, "Tea &amp; trees https://t.co/a https://t.co/photo", entities=URL_ENTITIES),
        build_tweet(5, "RT @bob: Theirs", entities=MENTION_ENTITIES),
        build_tweet(
            6, "@Bob Yes", entities=MENTION_ENTITIES, in_reply_to_user_id_str="2", in_reply_to_status_id_str="8"
        ),
    ),
    "assets/js/main.js": "secret()",
}


@pytest.mark.parametrize("as_zip", [True, False])
def test_only_the_public_files_and_fields_of_an_archive_are_read(read_input, as_zip):
    files = {"x": build_zip(ARCHIVE)} if as_zip else {f"x/{name}": text for name, text in ARCHIVE.items()}
    result = read_input("--account", "7", "x", files=files)
    assert result.select_fields("type", "account", "target", "target_account", "text", "target_text") == [
        ("profile", "1", None, None, None, None),
        ("follow", "3", "1", None, None, None),
        ("follow", "1", "2", None, None, None),
        ("like", "1", "9", None, None, "Liked"),
        ("profile", "1", None, None, None, None),
        ("post", "1", None, None, "Tea & trees https://a.example/", None),
        ("share", "1", None, "2", None, "Theirs"),
        ("comment", "1", "8", "2", "@Bob Yes", None),
    ]
    assert result.events[-1]["time"] == 1767225600
    assert result.exit_code == 0
    assert "secret" not in f"{result.events} {result.stderr}"


def test_direct_messages_are_not_read_even_when_named(read_input):
    result = read_input(files={"dm.js": ARCHIVE["data/direct-messages.js"]})
    assert not result.events
    assert "not a public part" in result.stderr


def test_a_file_without_account_js_requires_the_account_flag(read_input):
    result = read_input(files={"following.js": ARCHIVE["data/following.js"]})
    assert result.exit_code == 2
    assert "--account" in result.stderr
    assert read_input("--account", "7", "following.js").select_fields("account", "target") == [("7", "2")]


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_long_post_is_completed_from_its_note(read_input, as_zip):
    def build_note(text, **core):
        return {
            "noteTweet": {"noteTweetId": "70", "createdAt": "2025-12-31T23:59:59.000Z", "core": {"text": text} | core}
        }

    notes = [
        build_note("A deleted post"),
        build_note(
            "Tea & trees need patience, @Cy https://t.co/b",
            urls=[{"shortUrl": "https://t.co/b", "expandedUrl": "https://b.example/"}],
            mentions=[{"screenName": "Cy", "userId": "3"}],
        ),
    ]
    archive = {
        "account.js": ARCHIVE["data/account.js"],
        "note-tweet.js": f"window.YTD.note_tweet.part0 = {json.dumps(notes)}",
        "tweets.js": build_archive_file(
            "tweets",
            build_tweet(4, "@Bob Tea &amp; trees ne… https://t.co/a", entities=MENTION_ENTITIES),
            build_tweet(5, "Another post…"),
        ),
    }
    files = {"x": build_zip(archive)} if as_zip else {f"x/{name}": text for name, text in archive.items()}
    assert read_input("x", files=files).select_fields("id", "text", "mentions")[1:] == [
        ("4", "Tea & trees need patience, @Cy https://b.example/", ["2", "3"]),
        ("5", "Another post…", None),
    ]
