"""Tests which profile values are placeholders, and that they give no evidence."""

import pytest

from streamer.comparison.names.placeholders import remove_placeholders
from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness
from tests.events import build_profile


@pytest.mark.parametrize(
    "text",
    [
        *("nan", "NaN NaN", "None", "N/A", "(null)", "\\N", "#REF!", "undefined", "[object Object]", "handle.invalid"),
        *("[deleted]", "Deleted User", "deleted_user_3fa9c1", "Anonymous 417", "admin", "LinkedIn Member"),
        *("Gelöschter Benutzer", "Compte supprimé", "Удалённый аккаунт", "已注销用户", ":verified:", ":a_1::blobcat:"),
    ],
)
def test_placeholder_is_removed(text):
    assert remove_placeholders(text).strip() == ""


@pytest.mark.parametrize("text", ["Nan Goldin", "Chris Null", "Nan Na", "Nana", "nan1985", "Anona", "at 10:30:45"])
def test_real_value_is_kept(text):
    assert remove_placeholders(text) == text


def test_shortcode_is_removed_from_a_name():
    assert remove_placeholders("Ivo Brandt :verified:").strip() == "Ivo Brandt"


@pytest.mark.parametrize("value", ["None", "Deleted User 81c2", ":verified:"])
def test_equal_placeholders_give_no_candidate(value):
    fields = dict.fromkeys(["handle", "name", "bio", "location"], value) | {"links": ["nan"]}
    harness = EngineHarness(build_profile(FORUM_ACCOUNT, **fields), build_profile(CHAT_ACCOUNT, **fields))
    assert harness.get_candidates() == {}
