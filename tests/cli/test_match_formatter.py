"""The lines that `watch` and `demo` print for match changes."""

from msgspec.structs import replace

from streamer.cli.match_formatter import print_match_change
from streamer.client import Change
from streamer.outputs import Match


def capture_lines(capsys, change_kind, match, previous_match=None, reason=None):
    """Return the lines printed for a change, without their timestamps and padding."""
    print_match_change(Change(change_kind, "", 1, match, previous_match, reason))
    return [" ".join(line.split()[1:]) for line in capsys.readouterr().out.splitlines()]


def build_match(other_account, probability=0.95, network="chat", other_network="forum"):
    return Match(network, "u3", other_network, other_account, probability, {"name": 3.14}, "m")


def test_a_pair_is_printed_in_one_direction_with_control_characters_escaped(capsys):
    assert capture_lines(capsys, "new", build_match("\x1b[2J")) == ["new chat/u3 = forum/\\x1b[2J 0.95 name +3.1"]
    assert capture_lines(capsys, "new", build_match("41", network="forum", other_network="chat")) == []


def test_a_change_of_the_other_account_is_a_withdrawal_and_a_new_match(capsys):
    assert capture_lines(capsys, "changed", build_match("42"), build_match("41")) == [
        "withdrawn chat/u3 = forum/41",
        "new chat/u3 = forum/42 0.95 name +3.1",
    ]


def test_a_probability_change_is_printed_only_above_the_minimum(capsys):
    assert capture_lines(capsys, "changed", build_match("41", 0.951), build_match("41")) == []
    assert capture_lines(capsys, "changed", build_match("41", 0.99), build_match("41")) == [
        "changed chat/u3 = forum/41 0.99 name +3.1"
    ]


def test_corroboration_and_the_reason_of_a_withdrawal_are_printed(capsys):
    assert capture_lines(capsys, "changed", replace(build_match("41"), corroborated=True), build_match("41")) == [
        "changed chat/u3 = forum/41 0.95 name +3.1 corroborated"
    ]
    assert capture_lines(capsys, "withdrawn", build_match("41"), reason="label") == [
        "withdrawn chat/u3 = forum/41 label"
    ]
