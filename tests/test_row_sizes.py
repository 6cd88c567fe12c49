"""Any accepted events give rows that fit the message limit of a topic with Kafka's defaults."""

import sys

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamer import limits
from streamer.clustering.identities import IdentityClusterer, compute_possible_ids
from streamer.engine import Engine
from streamer.network_names import normalize_network_name
from streamer.outputs import REQUIRED_TABLES, Match, Output
from streamer.scoring.model import Model
from streamer.settings import Settings
from tests.events import build_label, build_post, build_profile, run_seeded_examples

KAFKA_DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
LONGEST_NORMALIZED_CHARACTER = "\ufdfa"
LONGEST_ESCAPED_CHARACTER = "\x01"


@pytest.fixture(scope="module")
def prior_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "prior.npz"
    path.write_bytes(Model.load_pretrained().encode())
    return path


def measure_batch_bytes(key, row):
    """Return the size of a record batch that holds only this row, with a version as long as a worker's."""
    version = 2**63
    value = msgspec.json.encode(msgspec.structs.replace(row, version=version))
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 0)
    builder.append(0, 0, key.encode(), value, [("version", b"%d" % version)])
    return builder.size()


def build_name(character, length, index):
    return character * (length - 2) + f"{index:02}"


def measure_normalized_bytes(character):
    try:
        return len(msgspec.json.encode(normalize_network_name(character)))
    except ValueError:
        return 0


def test_strategies_use_the_characters_with_the_largest_encoding():
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]
    assert max(characters, key=measure_normalized_bytes) == LONGEST_NORMALIZED_CHARACTER
    assert max(map(len, map(msgspec.json.encode, characters))) == len(msgspec.json.encode(LONGEST_ESCAPED_CHARACTER))


LENGTHS = st.sampled_from([limits.MAX_ID_LENGTH, 2000, 300]) | st.integers(3, limits.MAX_ID_LENGTH)


@run_seeded_examples(12)
@given(
    network_character=st.sampled_from([LONGEST_NORMALIZED_CHARACTER, "\U0001f600", '"', "n"]),
    network_length=LENGTHS,
    id_character=st.sampled_from([LONGEST_ESCAPED_CHARACTER, "\U0001f600", "\\", "a"]),
    id_length=LENGTHS,
    network_count=st.integers(2, limits.MAX_NETWORKS),
    conflicting_pairs=st.lists(st.tuples(st.integers(0, 63), st.integers(0, 63)), min_size=40, max_size=200),
)
@example(
    network_character=LONGEST_NORMALIZED_CHARACTER,
    network_length=limits.MAX_ID_LENGTH,
    id_character=LONGEST_ESCAPED_CHARACTER,
    id_length=limits.MAX_ID_LENGTH,
    network_count=limits.MAX_NETWORKS,
    conflicting_pairs=[(1, 2), (2, 1)],
)
@example(
    network_character="n",
    network_length=3,
    id_character="a",
    id_length=2000,
    network_count=24,
    conflicting_pairs=[(i, j) for i in range(24) for j in range(24)],
)
def test_every_row_fits_the_default_message_limit(
    prior_path, network_character, network_length, id_character, id_length, network_count, conflicting_pairs
):
    def get_name(network_index, account_index):
        network = build_name(network_character, network_length, network_index % network_count)
        return f"{network}/{build_name(id_character, id_length, account_index)}"

    # One identity on every network, matches that conflict with it, and full lists of candidates and similar accounts.
    events = [build_label(get_name(index - 1, 0), get_name(index, 0), True) for index in range(1, network_count)]
    events += [
        build_label(get_name(i, 1), get_name(j, 2), True) for i, j in conflicting_pairs if (i - j) % network_count
    ]
    for network_index in range(2):
        for account_index in range(3, 15):
            name = get_name(network_index, account_index)
            events.append(build_profile(name, name="Ottoline Vasquez", handle="ovasquez"))
            events.append(build_post(name, "1", "grafting heirloom apple trees in the orchard"))
    engine = Engine(Settings(model=prior_path), similar=True)
    assert engine.add(events) == []
    engine.settle()

    assert max(len(row.candidates) for row in engine.tables["candidates"].values()) == 10
    assert max(len(row.similar) for row in engine.tables["similar"].values()) == 10
    for table in REQUIRED_TABLES:
        largest_bytes = max(measure_batch_bytes(key, row) for key, row in engine.tables[table].items())
        assert largest_bytes <= KAFKA_DEFAULT_MAX_MESSAGE_BYTES, table


def build_matches(name, other_name):
    return [
        Output("matches", f"{a}/{b.split('/')[0]}", Match(*a.split("/"), *b.split("/"), 1.0, {}, "m"))
        for a, b in ((name, other_name), (other_name, name))
    ]


def test_truncated_identity_counts_omissions_and_is_found_after_a_restart():
    names = [f"{build_name('n', 60_000, index)}/1" for index in range(40)]
    identities = IdentityClusterer()
    [created] = identities.apply_outputs(build_matches(names[-2], names[-1]))
    matches = [output for name in names[:-1] for output in build_matches(name, names[-1])]
    [(_, key, row)] = identities.apply_outputs(matches)

    kept_names = [f"{member.network}/{member.account}" for member in row.accounts]
    assert kept_names == [*names[:15], names[-2]]
    assert row.omitted_accounts == 24
    assert key == created.key
    assert key in compute_possible_ids(kept_names)
    for current_matches, expected in ((matches, []), ([], [Output("identities", key, None)])):
        restarted = IdentityClusterer()
        restarted.load_identities([row])
        assert restarted.apply_outputs(current_matches) == expected
