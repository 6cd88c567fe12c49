"""A running deployment, tested through its commands and through `Deployment`."""

import json
import os
import random
import signal
import time
from collections import defaultdict

import pytest
from msgspec.structs import replace

from streamer.engine import Engine
from streamer.outputs import REQUIRED_TABLES
from streamer.runtime.kafka import clients, topics
from tests.cluster import ClusterFixture
from tests.events import SECONDS_PER_DAY
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live


def get_pairs(matches):
    """Return the account pairs of match rows, in the form of `World.pairs`."""
    return {(match["network"], match["account"], match["other_network"], match["other_account"]) for match in matches}


def compute_f1(predicted_pairs, world):
    """Return the F1 score of `predicted_pairs`, which has each pair in both directions."""
    true_pairs = set()
    for network, account, other_network, other_account in world.pairs():
        true_pairs.add((network, account, other_network, other_account))
        true_pairs.add((other_network, other_account, network, account))
    return 2 * len(predicted_pairs & true_pairs) / (len(predicted_pairs) + len(true_pairs))


def compute_batch_f1(settings, records, world):
    """Return the F1 score of the in-process engine on `records`."""
    engine = Engine(settings)
    engine.add(records)
    engine.settle()
    matches = engine.tables["matches"].values()
    pairs = {(match.network, match.account, match.other_network, match.other_account) for match in matches}
    return compute_f1(pairs, world)


def test_two_workers_reach_batch_accuracy_with_arbitrary_keys_and_partitions(create_settings, world, tmp_path):
    records = world.labels() + world.records()
    rng = random.Random(0)
    settings = create_settings(shards=3)
    settings = replace(settings, inputs=(f"{settings.prefix}-a", f"{settings.prefix}-b"))
    with clients.connect_admin_client(settings) as admin:
        admin.create_topics({settings.inputs[0]: {"num_partitions": 1}, settings.inputs[1]: {"num_partitions": 5}})
        admin.create_topics({topics.get_topic_name(settings, "matches"): {"num_partitions": 3}})

    with ClusterFixture(settings, tmp_path) as cluster, clients.connect_producer(settings, linger_ms=50) as producer:
        cluster.start_worker()
        cluster.start_worker()
        wait_until(cluster.has_stable_group)
        for batch in (records[0::2], records[1::2]):
            for record in batch:
                producer.send(rng.choice(settings.inputs), record, key=rng.choice([None, b"x", record[-20:]]))
            producer.flush()
            cluster.wait_for_barrier()
        assert sorted(len(worker.shards) for worker in cluster.deployment.list_workers()) == [1, 2]
        assert cluster.count_ingested_records() == len(records)
        cluster.check_state([records])
        cluster.check_outputs()
        assert not cluster.find_version_regressions("matches")

        batch_f1 = compute_batch_f1(settings, records, world)
        live_f1 = compute_f1(get_pairs(cluster.read_stored_table("matches").values()), world)
        assert live_f1 > max(0.5, batch_f1 - 0.04)

        cluster.stop_worker(cluster.get_leader(), gracefully=True)
        cluster.send_events([encode_label("forum/late", "chat/late")], wait=True)
        assert cluster.read_stored_table("matches")["forum/late/chat"]["probability"] == 1
        cluster.check_outputs()
        assert not cluster.find_version_regressions("matches")


def test_no_output_is_published_after_convergence(running_cluster):
    def count_output_records():
        return [len(running_cluster.read_records(table)) for table in REQUIRED_TABLES]

    running_cluster.wait_for_barrier()
    record_counts = count_output_records()
    running_cluster.wait_for_barrier()
    assert count_output_records() == record_counts
    running_cluster.check_outputs()
    assert min(record_counts) > 0


def test_status_counts_agree_with_the_matches_table(running_cluster):
    running_cluster.wait_for_barrier()
    status = running_cluster.deployment.get_status()
    matches = running_cluster.read_stored_table("matches")
    pair_count = len(matches) // 2
    assert status.matches["new"] - status.matches["withdrawn"] == pair_count
    assert status.probabilities.counts[-1] == pair_count
    assert status.lag["ingest"] == status.lag["publish"] == 0
    assert status.accounts["forum"] >= 200
    assert status.state_bytes > 0
    assert status.model.labels > 0
    assert status.model.id == next(iter(matches.values()))["model"]

    output = running_cluster.run_cli("status").output
    assert f"{pair_count} pairs" in output
    assert status.model.id in output
    assert json.loads(running_cluster.run_cli("status", "--json").output)["rows"]["matches"] == len(matches)


def test_search_finds_accounts_by_id_handle_or_any_word_of_the_name(running_cluster):
    def search_ids(text, cursor="", count=20):
        summaries, next_cursor = running_cluster.deployment.search_accounts(text, cursor, count)
        return [summary.account for summary in summaries], next_cursor

    profiles = [
        encode_event("profile", f"forum/zq{index}", handle=f"@Zqhandle{index}", name="José Zqñez")
        for index in range(25)
    ]
    inactive_profile = encode_event("profile", "forum/zq-off", name="Zqnez", active=False)
    running_cluster.send_events([*profiles, inactive_profile], wait=True)

    found_ids, cursor = search_ids("ZQ", count=10)
    while cursor:
        page_ids, cursor = search_ids("ZQ", cursor, count=10)
        found_ids += page_ids
    assert sorted(found_ids) == sorted(f"zq{index}" for index in range(25))
    assert search_ids("zqhandle24")[0] == ["zq24"]
    assert search_ids("forum/zq24")[0] == ["zq24"]
    assert len(search_ids("jose zqn", count=50)[0]) == 25

    running_cluster.send_events([encode_event("profile", "forum/zq24", handle="other", name=None)], wait=True)
    assert search_ids("zqhandle24")[0] == []


def test_workers_serve_rpc_queries(running_cluster):
    deployment = running_cluster.deployment
    matches = running_cluster.read_stored_table("matches")
    match = next(match for match in matches.values() if match["probability"] < 0.999)
    name = f"{match['network']}/{match['account']}"
    other_name = f"{match['other_network']}/{match['other_account']}"
    assert deployment.explain_pair(name, other_name)["probability"] == pytest.approx(match["probability"], abs=0.02)
    assert deployment.describe_account(name)
    assert deployment.describe_account("forum/nobody") is None
    assert len(deployment.list_review_pairs(3)) == 3
    matched_names = [key.rpartition("/")[0] for key in matches]
    assert any(deployment.get_interests(matched_name) for matched_name in matched_names[:10])


def test_new_model_is_deployed_without_a_restart_and_can_be_rolled_back(running_cluster):
    cluster = running_cluster

    def get_published_model_ids():
        return {match["model"] for match in cluster.read_published_table("matches").values()}

    [first_model_id] = get_published_model_ids()
    [worker] = cluster.deployment.list_workers()
    cluster.send_events([encode_label(f"forum/m{index}", f"chat/m{index}") for index in range(3)])
    assert cluster.run_cli("train").exit_code == 0
    [second_model_id] = get_published_model_ids()
    assert second_model_id != first_model_id
    assert f"{second_model_id:<16}" in cluster.run_cli("models").output

    def get_first_model():
        return next(model for model in cluster.deployment.list_models() if model.id == first_model_id)

    def get_pairs():
        rows = cluster.read_stored_table("matches").items()
        return {(key, row["other_account"]) for key, row in rows if row["network"] < row["other_network"]}

    previous_info = get_first_model()
    previous_pairs = get_pairs()
    assert previous_info.added_match_count > 0
    assert cluster.run_cli("models", "--rollback").exit_code == 0
    cluster.wait_for_barrier()
    assert get_published_model_ids() == {first_model_id}
    pairs = get_pairs()
    cluster.send_events([encode_label("forum/m3", "chat/m3")], wait=True)  # The model does not cause this match.
    info = get_first_model()
    assert info.added_match_count - previous_info.added_match_count == len(pairs - previous_pairs)
    assert info.withdrawn_match_count - previous_info.withdrawn_match_count == len(previous_pairs - pairs)

    saved_path = cluster.directory / "saved.npz"
    assert cluster.run_cli("models", "--pin", "nothing").exit_code == 2
    assert cluster.run_cli("models", "--unpin", "--save", saved_path).exit_code == 0
    cluster.wait_for_barrier()
    assert get_published_model_ids() == {second_model_id}
    assert saved_path.stat().st_size
    assert cluster.deployment.list_workers()[0].name == worker.name
    assert not cluster.find_version_regressions("matches")
    cluster.check_outputs()


def test_similar_accounts_follow_topic_drift_and_exclude_an_erased_account(running_cluster, world):
    texts_by_author = defaultdict(list)
    for event in map(json.loads, world.records()):
        if event["type"] == "post" and event["network"] == "forum":
            texts_by_author[event["account"]].append(event.get("text", ""))
    first_texts, second_texts = sorted(texts_by_author.values(), key=len, reverse=True)[:2]

    def encode_posts(account_name, texts, post_time):
        return [
            encode_event("post", account_name, id=f"{post_time}-{index}", text=text, time=post_time)
            for index, text in enumerate(texts)
        ]

    def get_nearest_ids():
        rows = running_cluster.deployment.get_rows("similar", ["chat/drifter"])
        return {neighbour.account for neighbour in rows["chat/drifter"].similar[:2]} if rows else set()

    running_cluster.send_events(
        [
            *encode_posts("chat/early", first_texts, 1e9),
            *encode_posts("chat/later", second_texts, 1e9),
            *encode_posts("chat/drifter", first_texts, 1e9),
        ]
    )
    wait_until(lambda: get_nearest_ids() & {"early", "later"} == {"early"})
    running_cluster.send_events(encode_posts("chat/drifter", second_texts, 1.1e9))
    wait_until(lambda: get_nearest_ids() & {"early", "later"} == {"later"})

    running_cluster.send_events([encode_event("erase", "chat/later")])
    wait_until(lambda: "later" not in get_nearest_ids())
    running_cluster.wait_for_barrier()
    published_rows = running_cluster.read_published_table("similar").values()
    assert "later" not in {neighbour["account"] for row in published_rows for neighbour in row["similar"]}


def test_lag_rises_while_the_worker_is_suspended(running_cluster):
    running_cluster.wait_for_barrier()
    worker_pid = running_cluster.workers[0].pid
    os.killpg(worker_pid, signal.SIGSTOP)
    try:
        running_cluster.send_events([encode_event("post", "forum/lagging", id=str(index)) for index in range(7)])
        assert running_cluster.deployment.get_status().lag["ingest"] == 7
    finally:
        os.killpg(worker_pid, signal.SIGCONT)
    running_cluster.wait_for_barrier()
    assert running_cluster.deployment.get_status().lag["ingest"] == 0


def test_aborted_transaction_has_no_effect_and_lag_reaches_zero(running_cluster):
    settings = running_cluster.settings
    topic = topics.get_topics_by_event_type(settings)["label"]
    with clients.connect_producer(settings, transactional_id=settings.prefix) as producer:
        producer.init_transactions()
        for account, end_transaction in (
            ("committed", producer.commit_transaction),
            ("aborted", producer.abort_transaction),
        ):
            producer.begin_transaction()
            producer.send(topic, encode_label(f"forum/{account}", f"chat/{account}"), partition=0).get(30)
            end_transaction()

    def has_committed_match():
        running_cluster.wait_for_barrier()
        return "forum/committed/chat" in running_cluster.read_stored_table("matches")

    wait_until(has_committed_match)
    wait_until(lambda: running_cluster.deployment.get_status().lag["ingest"] == 0)
    assert "aborted" not in running_cluster.dump_redis_as_text()


def test_compressed_records_are_consumed(running_cluster):
    topic = topics.get_topics_by_event_type(running_cluster.settings)["label"]
    with clients.connect_producer(running_cluster.settings, compression_type="gzip") as producer:
        producer.send(topic, encode_label("forum/compressed", "chat/compressed").ljust(1000), partition=0).get(30)
    running_cluster.wait_for_barrier()
    assert "forum/compressed/chat" in running_cluster.read_stored_table("matches")


def test_added_input_partition_is_consumed(running_cluster):
    topic = topics.get_topics_by_event_type(running_cluster.settings)["follow"]
    with clients.connect_admin_client(running_cluster.settings) as admin:
        admin.create_partitions({topic: 3})
    with clients.connect_producer(running_cluster.settings) as producer:
        producer.send(topic, encode_label("forum/added", "chat/added"), partition=2).get(30)
    running_cluster.wait_for_barrier()
    assert "forum/added/chat" in running_cluster.read_stored_table("matches")
    assert f"input {topic}/2 was added" in running_cluster.read_worker_logs()


def test_foreign_records_on_an_output_topic_are_overwritten(running_cluster):
    topic = topics.get_topic_name(running_cluster.settings, "candidates")
    existing_key, row = next(iter(running_cluster.read_stored_table("matches").items()))
    foreign_records = {existing_key: None, "forum/nonexistent/chat": json.dumps(row | {"version": 1}).encode()}
    with clients.connect_producer(running_cluster.settings) as producer:
        for key, value in foreign_records.items():
            producer.send(topic, value, key.encode(), [("version", b"1")]).get(30)
    running_cluster.wait_for_barrier()
    assert running_cluster.read_published_table("candidates") == running_cluster.read_stored_table("candidates")


@pytest.mark.parametrize("method", ["declared", "names-interests"])
def test_worker_runs_the_non_default_methods(method, cluster, world):
    cluster.start_worker(method=method)
    linked_profiles = [
        encode_event("profile", "forum/one", handle="ann@forum.example", bio="also @lee@chat.example"),
        encode_event("profile", "chat/two", handle="lee@chat.example", links=["https://forum.example/@ann"]),
    ]
    cluster.send_events(linked_profiles + world.labels() + world.records(), wait=True)
    cluster.check_outputs()
    matches = cluster.read_stored_table("matches")
    inferred_matches = [match for match in matches.values() if match["evidence"].keys() - {"declared"}]
    if method == "declared":
        assert matches["forum/one/chat"]["other_account"] == "two"
        assert not inferred_matches
    else:
        assert len(get_pairs(inferred_matches) & set(world.pairs())) > 5


def measure_state_bytes(store):
    """Return the memory usage of the deployment's Redis keys, without the models."""
    keys = [key for key in store.redis.scan_iter(f"{store.keys.prefix}*", 10_000) if b":model" not in key]
    return sum(store.redis.memory_usage(key, samples=0) or 0 for key in keys)


def test_state_size_is_bounded_over_many_windows_and_old_entries_expire(cluster):
    """No word is repeated, so terms that the dictionary does not reclaim would increase the size."""
    posts_per_window = 2000
    start_time = time.time() - 20 * SECONDS_PER_DAY
    cluster.start_worker(method="declared", window="1d", max_age="30d")
    expired_time = start_time - 20 * SECONDS_PER_DAY
    cluster.send_events([encode_event("post", "forum/silent", id="old", text="ancientword", time=expired_time)])

    state_sizes = []
    for window in range(10):
        posts = []
        for index in range(posts_per_window):
            post_time = start_time + (window + index / posts_per_window) * SECONDS_PER_DAY
            text = f"w{window}x{index} and w{window}y{index}"
            posts.append(encode_event("post", f"forum/{index % 50}", id=f"{window}-{index}", text=text, time=post_time))
        cluster.send_events(posts, wait=True)
        state_sizes.append(measure_state_bytes(cluster.store))

    assert max(state_sizes[2:]) < 1.1 * state_sizes[1]
    redis_content = cluster.dump_redis_as_text()
    assert "w9x1999" in redis_content
    assert "w7x1999" not in redis_content
    assert "ancientword" not in redis_content


def test_worker_rejects_the_friends_method(cluster):
    result = cluster.run_cli("worker", "--method", "friends")
    assert result.exit_code == 2
    assert "streamer link" in result.output


def test_rejections_include_the_record_position_and_the_reason(running_cluster):
    topic = topics.get_topics_by_event_type(running_cluster.settings)["post"]
    with clients.connect_producer(running_cluster.settings) as producer:
        offset = producer.send(topic, encode_event("post", "forum/idless"), partition=1).get(30).offset
    running_cluster.wait_for_barrier()
    rejection = running_cluster.deployment.list_rejections()[0]
    assert (rejection.topic, rejection.partition, rejection.offset) == (topic, 1, offset)
    assert "`id`" in rejection.reason
