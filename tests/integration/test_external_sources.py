"""Mapped topics that real third-party servers write. `make test-integration` runs these tests."""

import pytest
from msgspec.structs import replace

from streamer.local.ports import LOOPBACK
from streamer.runtime.admin.dead_letters import read_dead_letters
from streamer.scoring.model import Model
from tests.cluster import ClusterFixture
from tests.integration.servers import run_apicurio, run_kafka_connect, run_postgres, wait_while_running
from tests.mappings.records import build_mapping
from tests.mappings.serializers import build_user_mappings, check_formats_give_equal_matches

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]

TABLES_SQL = """
    CREATE TABLE users (id bigint PRIMARY KEY, login text NOT NULL, name text, updated timestamp DEFAULT now());
    CREATE TABLE members (uid numeric(12) PRIMARY KEY, nick text NOT NULL, name text, joined timestamptz DEFAULT now());
    CREATE TABLE posts (id serial PRIMARY KEY, author bigint NOT NULL, body text, day date DEFAULT current_date);
"""
INSERT_USER_SQL = "INSERT INTO users VALUES (41, 'ottoline_vexley', 'Ottoline Vexley');"
INSERT_MEMBER_SQL = "INSERT INTO members VALUES (300, 'ottoline_vexley', 'Ottoline Vexley');"
FLATTENING_PROPERTIES = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
}


@pytest.fixture
def settings(create_settings, tmp_path):
    model_path = tmp_path / "prior.npz"
    model_path.write_bytes(Model.load_pretrained().encode())
    return create_settings(model=model_path, staleness=1)


def build_connector(name, settings, postgres, tables):
    return {
        "name": name,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": LOOPBACK,
        "database.port": postgres.port,
        "database.user": "postgres",
        "database.password": "unused",
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "slot.name": name,
        "publication.name": name,
        "table.include.list": tables,
        "topic.prefix": f"{settings.prefix}-{name}",
        "topic.creation.default.partitions": 2,
        "topic.creation.default.replication.factor": 1,
    }


def test_rows_of_two_tables_match_until_one_is_deleted(settings, tmp_path):
    mappings = [
        build_mapping(
            fields={"account": "id", "handle": "login", "name": "name", "time": "updated"},
            topic=f"{settings.prefix}-forum.public.users",
            envelope="debezium",
        ),
        build_mapping(
            "post",
            {"account": "author", "id": "id", "text": "body", "time": "day"},
            topic=f"{settings.prefix}-forum.public.posts",
            envelope="debezium",
        ),
        build_mapping(
            fields={"account": "uid", "handle": "nick", "name": "name", "time": "joined"},
            topic=f"{settings.prefix}-chat.public.members",
            envelope="debezium",
            network="chat",
        ),
    ]
    settings = replace(settings, mappings=mappings)
    with run_postgres(tmp_path / "postgres.log") as postgres, ClusterFixture(settings, tmp_path) as cluster:
        postgres.run_sql(TABLES_SQL + INSERT_USER_SQL)  # This row is in the snapshot.
        worker = cluster.start_worker()
        connectors = [
            build_connector("forum", settings, postgres, "public.users,public.posts"),
            build_connector("chat", settings, postgres, "public.members") | FLATTENING_PROPERTIES,
        ]
        with run_kafka_connect(tmp_path, settings.kafka, connectors) as connect:

            def wait_for_state(account_names, is_matched):
                def has_state():
                    assert worker.is_running
                    stored_names = set(cluster.deployment.get_account_summaries(["forum/41", "chat/300"]))
                    has_match = bool(cluster.deployment.get_rows("matches", ["forum/41/chat"]))
                    return stored_names == account_names and has_match == is_matched

                wait_while_running(connect, has_state)
                cluster.wait_for_barrier()
                match = cluster.read_published_table("matches").get("forum/41/chat")
                assert (match and match["other_account"]) == ("300" if is_matched else None)

            wait_for_state({"forum/41"}, is_matched=False)
            postgres.run_sql(INSERT_MEMBER_SQL)
            wait_for_state({"forum/41", "chat/300"}, is_matched=True)

            postgres.run_sql("DELETE FROM users")
            wait_for_state({"chat/300"}, is_matched=False)
            assert cluster.deployment.get_status().events["erase"]["accepted"] == 1
            postgres.run_sql(INSERT_USER_SQL)
            wait_for_state({"forum/41", "chat/300"}, is_matched=True)

            postgres.run_sql("DELETE FROM members")
            wait_for_state({"forum/41"}, is_matched=False)
            postgres.run_sql(f"{INSERT_MEMBER_SQL} DELETE FROM members; {INSERT_MEMBER_SQL}")
            wait_while_running(connect, lambda: cluster.deployment.get_status().events["restore"]["accepted"] == 3)
            wait_for_state({"forum/41", "chat/300"}, is_matched=True)

            insert_and_delete_sql = "INSERT INTO posts (author, body) VALUES (41, 'Hello'); DELETE FROM posts"
            postgres.run_sql(insert_and_delete_sql)
            postgres.run_sql(f"ALTER TABLE posts REPLICA IDENTITY FULL; {insert_and_delete_sql}")
            wait_while_running(
                connect, lambda: cluster.deployment.get_status().events.get("delete", {}).get("accepted")
            )
            wait_while_running(connect, cluster.deployment.list_rejections)
            cluster.wait_for_barrier()
            [dead_letter] = read_dead_letters(settings)
            assert "REPLICA IDENTITY FULL" in dead_letter.reason


def test_every_format_gives_the_same_matches_with_a_real_registry(settings, tmp_path):
    with run_apicurio(tmp_path) as registry_url:
        settings = replace(settings, schema_registry=registry_url, mappings=build_user_mappings(settings.prefix))
        with ClusterFixture(settings, tmp_path) as cluster:
            cluster.start_worker()
            check_formats_give_equal_matches(cluster, {"url": registry_url, "timeout": 120})
            assert "the schema registry at" in cluster.run_cli("doctor").output
