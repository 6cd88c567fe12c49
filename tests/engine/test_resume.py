"""A rebuilt Linker that starts from the matches of an earlier one."""

import pytest
from msgspec.structs import replace

from streamer.engine.linker import Linker
from streamer.engine.reconciliation import resume_from_matches
from streamer.engine.training import load_accounts
from streamer.partition.threads import start_tasks
from streamer.scoring import anchor_propagation
from streamer.state.event_encoder import EventEncoder
from tests.engine.harness import EngineHarness


@pytest.fixture(scope="module")
def engine():
    return EngineHarness().engine


def rebuild_matches(engine, previous_matches, shard_owners=(0,)):
    """Return the key and the partner of each match of a new Linker."""
    with start_tasks(shard_owners, lambda task: Linker(engine.settings, engine.model, False, task)) as (linker, *_):
        load_accounts(linker, engine.shard, engine.shard.get_all_indices())
        resume_from_matches(linker, EventEncoder().compute_account_key, previous_matches)
        while not linker.is_converged:
            linker.run_step()
        outputs = linker.pop_outputs()
    return {(key, row.other_account) for table, key, row in outputs if table == "matches" and row}


@pytest.mark.parametrize("shard_owners", [(0,), (1, 2)])
def test_matches_beyond_the_iteration_limit_are_found_again(engine, monkeypatch, shard_owners):
    matches = engine.tables["matches"]
    expected = {(key, match.other_account) for key, match in matches.items() if match.probability > 0.93}
    monkeypatch.setattr(anchor_propagation, "MAX_ITERATION_DEPTH", 0)
    assert expected - rebuild_matches(engine, [], shard_owners)
    assert expected <= rebuild_matches(engine, matches.values(), shard_owners)


def test_previous_matches_without_evidence_are_dropped(engine):
    matches = [match for match in engine.tables["matches"].values() if match.network == "chat" and match.evidence]
    false_matches = [
        replace(matches[0], other_account=matches[1].other_account),
        replace(matches[1], other_account=matches[0].other_account, probability=1, evidence={}),
        replace(matches[2], other_account="unknown"),
    ]
    rebuilt_matches = rebuild_matches(engine, false_matches)
    assert rebuilt_matches
    assert not rebuilt_matches & {(f"chat/{match.account}/forum", match.other_account) for match in false_matches}
