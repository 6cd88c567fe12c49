"""Each event takes effect, or `streamer send` reports that it was ignored or rejected."""

import json
import time

import pytest

from streamer.limits import MAX_NETWORKS
from streamer.runtime.kafka import clients, topics
from tests.cluster import ClusterFixture
from tests.sample_events import encode_event, encode_label

pytestmark = pytest.mark.live

PAST_TIME = "2026-03-01T09:00:00Z"


@pytest.fixture(scope="module")
def shared_cluster(create_settings, tmp_path_factory):
    with ClusterFixture(create_settings(method="declared"), tmp_path_factory.mktemp("effects")) as cluster:
        cluster.start_worker()
        yield cluster


def remove_time(record):
    event = json.loads(record)
    del event["time"]
    return json.dumps(event).encode()


def run_send_command(cluster, *records):
    """Run `streamer send --wait` on a file of `records`, and return click's Result."""
    path = cluster.directory / "events.jsonl"
    path.write_bytes(b"\n".join(records))
    return cluster.run_cli("send", path, "--wait")


def get_display_name(cluster, account):
    """Return the name in the profile of `account`, or None if the account is not active."""
    summary = cluster.deployment.get_account_summaries([account]).get(account)
    return summary and summary.name


def test_undated_events_override_dated_events_and_earlier_lines(shared_cluster):
    names = ("renamed", "hidden", "erased")
    shared_cluster.send_events(
        [
            *(
                encode_event("profile", f"forum/{name}", name="Before", discoverable=True, time=PAST_TIME)
                for name in names
            ),
            encode_event("post", "forum/renamed", id="p1", text="withdrawnword", time=PAST_TIME),
        ],
        wait=True,
    )
    updates = [
        encode_event("profile", "forum/renamed", name="Zed"),
        encode_event("profile", "forum/renamed", name="After"),
        encode_event("profile", "forum/hidden", discoverable=False),
        encode_event("delete", "forum/renamed", id="p1"),
        encode_event("erase", "forum/erased"),
        encode_label("forum/labelled", "chat/labelled", False),
        encode_label("forum/labelled", "chat/labelled", True),
    ]
    assert run_send_command(shared_cluster, *map(remove_time, updates)).exit_code == 0
    assert get_display_name(shared_cluster, "forum/renamed") == "After"
    assert "'discoverable': False" in repr(shared_cluster.deployment.describe_account("forum/hidden"))
    assert shared_cluster.read_stored_table("matches")["forum/labelled/chat"]["probability"] == 1
    redis_content = shared_cluster.dump_redis_as_text()
    assert "withdrawnword" not in redis_content
    assert "forum/erased" not in redis_content


def test_opt_out_overrides_an_earlier_future_dated_opt_in(shared_cluster):
    opt_in = encode_event("profile", "forum/ahead", name="Ahead", active=True, time=time.time() + 3600)
    shared_cluster.send_events([opt_in], wait=True)
    assert get_display_name(shared_cluster, "forum/ahead") == "Ahead"
    run_send_command(shared_cluster, remove_time(encode_event("profile", "forum/ahead", active=False)))
    assert get_display_name(shared_cluster, "forum/ahead") is None


@pytest.mark.parametrize("erase_time", ["2207-01-01T00:00:00Z", None])
def test_restore_reverts_an_undated_or_future_dated_erase(shared_cluster, erase_time):
    account = f"forum/restored{bool(erase_time)}"
    shared_cluster.send_events([encode_event("erase", account, time=erase_time)])
    time.sleep(0.002)  # Kafka's timestamps, which order the two commands, are in milliseconds.
    shared_cluster.send_events([encode_event("restore", account)])
    shared_cluster.send_events([encode_event("profile", account, name="Returned")], wait=True)
    assert get_display_name(shared_cluster, account) == "Returned"


def test_erase_overrides_a_future_dated_restore(shared_cluster):
    account = "forum/restoredearly"
    future_restore = encode_event("restore", account, time=time.time() + 3600)
    shared_cluster.send_events([encode_event("profile", account, name="Early"), future_restore])
    assert shared_cluster.run_cli("erase", account).exit_code == 0
    assert not shared_cluster.deployment.search_accounts("restoredearly")[0]
    assert "restoredearly" not in shared_cluster.dump_redis_as_text()


def test_send_reports_events_ignored_because_of_an_erase(shared_cluster):
    assert "No active account had the id forum/absent" in shared_cluster.run_cli("erase", "Forum/absent").output
    result = run_send_command(shared_cluster, encode_event("post", "forum/absent", id="p1"))
    assert "The workers ignored 1 event" in result.output


def test_erase_clears_quotes_that_reference_only_the_entry_id_in_every_shard(shared_cluster):
    def encode_quotes(first_index, target, text):
        accounts = [f"forum/quoter{index}" for index in range(first_index, first_index + 12)]
        return [encode_event("share", name, id=f"s-{target}", target=target, target_text=text) for name in accounts]

    original = encode_event("post", "forum/quoted", id="q1", text="zebrawood")
    quotes = [*encode_quotes(0, "q1", "zebrawood"), *encode_quotes(0, "q2", "rosewood")]
    shared_cluster.send_events([original, *quotes], wait=True)
    assert shared_cluster.run_cli("erase", "forum/quoted").exit_code == 0
    assert "zebrawood" not in shared_cluster.dump_redis_as_text()

    late_original = encode_event("post", "forum/quoted", id="q3", text="boxwood", time=PAST_TIME)
    late_quotes = [*encode_quotes(12, "q1", "zebrawood"), *encode_quotes(0, "q3", "boxwood")]
    shared_cluster.send_events([late_original, *late_quotes], wait=True)
    redis_content = shared_cluster.dump_redis_as_text()
    assert "zebrawood" not in redis_content
    assert "boxwood" not in redis_content
    assert "rosewood" in redis_content


def test_worker_rejections_are_reported_and_erasure_releases_network_names(shared_cluster):
    shared_cluster.send_events([encode_label("forum/first", "chat/first")], wait=True)
    junk_accounts = [f"junk{index}/1" for index in range(70)]
    profile_topic = topics.get_topics_by_event_type(shared_cluster.settings)["profile"]
    with clients.connect_producer(shared_cluster.settings) as producer:
        for account in junk_accounts:
            producer.send(profile_topic, encode_event("profile", account, name="Junk"))
        producer.flush()
    shared_cluster.wait_for_barrier()
    assert len(shared_cluster.deployment.list_networks()) == MAX_NETWORKS

    valid_label = encode_label("forum/second", "photos/second")
    result = run_send_command(shared_cluster, valid_label, encode_event("post", "forum/second", id="p1"))
    assert result.exit_code == 3
    assert "The workers rejected 1 record of those sent" in result.output
    assert "MAX_NETWORKS" in result.output

    assert shared_cluster.run_cli("erase", *junk_accounts).exit_code == 0
    assert shared_cluster.deployment.list_networks() == ["chat", "forum"]
    result = run_send_command(shared_cluster, valid_label, encode_event("profile", junk_accounts[0], name="Junk"))
    assert result.exit_code == 0
    assert shared_cluster.read_stored_table("matches")["forum/second/photos"]["probability"] == 1
    assert shared_cluster.deployment.list_networks() == ["chat", "forum", "photos"]


def test_waiting_on_a_topic_that_no_worker_consumes_is_a_usage_error(shared_cluster, cli, create_settings):
    shared_cluster.wait_for_barrier()
    prefix = shared_cluster.settings.prefix
    settings = create_settings(prefix=prefix, inputs=(f"{prefix}.unread",))
    result = cli(settings, "send", "-", "--wait", text=encode_event("erase", "forum/41"))
    assert result.exit_code == 2
    assert f"do not read the topic {prefix}.unread" in result.output
