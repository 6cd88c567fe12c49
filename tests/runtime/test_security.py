"""TLS, SASL and ACLs, against a Kafka and a Redis that enforce them."""

import json
import re
import time
from base64 import urlsafe_b64encode
from contextlib import closing
from urllib.parse import parse_qsl

import msgspec
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import admin as kafka_admin

from streamer.client import Client
from streamer.errors import StreamerError
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.process import ChildProcess
from streamer.local.servers import KafkaServer, RedisServer
from streamer.runtime.admin import acl_rules
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka import clients, topics
from streamer.runtime.storage.client import connect_redis
from streamer.settings import Settings, build_environment
from tests.cluster import STREAMER_COMMAND
from tests.mappings.records import build_mapping, produce_values
from tests.mappings.registry import LoopbackService
from tests.redis_failover import run_sentinel
from tests.sample_events import SAMPLE_EVENTS
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live

PASSWORD = "hunter2"
USERS = ("service", "producer", "subscriber")
KAFKA_LISTENERS = ("SSL", "SASL_SSL", "SASL_PLAINTEXT")
PLAIN_LOGIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_LOGIN_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
OAUTH_LOGIN_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
EVENT_LINE = '{"type":"profile","network":"forum","account":"1"}\n'


class TokenEndpoint(LoopbackService):
    """Grants the client `service` unsigned JSON Web Tokens, with the scope that it asks for."""

    lifetime_seconds = 300
    last_expiry_time = 0

    def handle_request(self, method, url, body):
        form = dict(parse_qsl(body.decode()))
        if method != "POST" or form["grant_type"] != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        self.last_expiry_time = time.time() + self.lifetime_seconds
        claims = {"sub": "service", "scope": form.get("scope", "none"), "exp": self.last_expiry_time}
        parts = [
            urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({"alg": "none"}, claims)
        ]
        return 200, {"access_token": ".".join([*parts, ""]), "expires_in": self.lifetime_seconds}


@pytest.fixture(scope="module")
def pem_directory(tmp_path_factory):
    """A directory with the CA certificates `ca` and `untrusted-ca`, and the key pairs `server` and `client`."""
    directory = tmp_path_factory.mktemp("pems")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca")
    trustme.CA().cert_pem.write_to_path(directory / "untrusted-ca")
    for name in ("server", "client"):
        certificate = authority.issue_cert(LOOPBACK, common_name=name)
        key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
        # Kafka reads only PKCS #8 keys.
        key_pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (directory / name).write_bytes(key_pem + certificate.cert_chain_pems[0].bytes())
    return directory


@pytest.fixture(scope="module")
def ports():
    return {name: find_free_port() for name in (*KAFKA_LISTENERS, "redis")}


@pytest.fixture(scope="module")
def admin_settings(tmp_path_factory, pem_directory, ports):
    """Settings of a superuser of both servers. The other users have only the ACLs that `streamer topics` prints."""
    directory = tmp_path_factory.mktemp("secured")
    plain_users = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem_directory / "server",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem_directory / "ca",
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^.*CN=client.*$/service/,DEFAULT",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": f"{SCRAM_LOGIN_MODULE} required;",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 60_000,  # A session ends with its token.
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{OAUTH_LOGIN_MODULE} required unsecuredLoginStringClaim_sub="broker" '
            'unsecuredValidatorRequiredScope="kafka" unsecuredValidatorAllowableClockSkewMs="0";'
        ),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{PLAIN_LOGIN_MODULE} required {plain_users};",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{SCRAM_LOGIN_MODULE} required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    kafka = KafkaServer(directory / "kafka", 0, properties, {name: ports[name] for name in KAFKA_LISTENERS})
    redis_arguments = [
        *("--tls-port", str(ports["redis"])),
        *("--tls-cert-file", str(pem_directory / "server")),
        *("--tls-key-file", str(pem_directory / "server")),
        *("--tls-auth-clients", "no"),
    ]
    redis = RedisServer(directory / "redis", 0, redis_arguments)
    with redis, kafka:
        settings = Settings(kafka=kafka.address, redis=redis.url, shards=2)
        provision_users(settings)
        yield settings


def create_acls(settings, rules):
    with clients.connect_admin_client(settings) as client:
        acls = [
            kafka_admin.ACL(
                f"User:{rule.who}",
                "*",
                kafka_admin.ACLOperation[operation.replace("Configs", "_Configs").upper()],
                kafka_admin.ACLPermissionType.ALLOW,
                kafka_admin.ResourcePattern(kafka_admin.ResourceType[rule.resource.upper()], rule.name),
            )
            for rule in rules
            for operation in rule.operations
        ]
        assert not client.create_acls(acls)["failed"]


def provision_users(settings):
    """Create the topics, the users and their ACLs, and disable the default Redis user."""
    topics.ensure_topics(settings)
    with clients.connect_admin_client(settings) as client:
        for mechanism in (kafka_admin.ScramMechanism.SCRAM_SHA_256, kafka_admin.ScramMechanism.SCRAM_SHA_512):
            client.alter_user_scram_credentials(
                [kafka_admin.UserScramCredentialUpsertion(user, mechanism, PASSWORD) for user in USERS]
            )
    create_acls(settings, acl_rules.list_kafka_rules(settings))
    with closing(connect_redis(settings)) as redis:
        redis.execute_command("ACL", "SETUSER", "service", "on", f">{PASSWORD}", *acl_rules.list_redis_rules(settings))
        redis.execute_command("ACL", "SETUSER", "default", "off")


@pytest.fixture(scope="module")
def build_settings(admin_settings, pem_directory, ports):
    """A factory of settings that authenticate as the user `service` on one of the KAFKA_LISTENERS."""

    def build(listener="SASL_SSL", **overrides):
        ca_path = pem_directory / "ca"
        values = {
            "kafka": f"{LOOPBACK}:{ports[listener]}",
            "redis": f"rediss://service:{PASSWORD}@{LOOPBACK}:{ports['redis']}?ssl_ca_certs={ca_path}",
        }
        if listener != "SASL_PLAINTEXT":
            values["kafka_ca"] = str(ca_path)
        if listener == "SSL":
            values["kafka_cert"] = str(pem_directory / "client")
        else:
            values |= {"kafka_user": "service", "kafka_password": PASSWORD}
        return msgspec.structs.replace(admin_settings, **values | overrides)

    return build


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512"), ("SASL_PLAINTEXT", "SCRAM-SHA-256"), ("SSL", "PLAIN")],
)
def test_both_kafka_libraries_authenticate_with_every_mechanism(cli, build_settings, listener, mechanism):
    settings = build_settings(listener, kafka_sasl=mechanism)
    for command in (["send", "-"], ["dead-letters"], ["doctor"]):
        result = cli(settings, *command, text=EVENT_LINE)
        assert result.exit_code == 0, result.output


def test_printed_acls_suffice_for_a_worker_a_producer_and_a_subscriber(cli, build_settings, tmp_path):
    service_settings = build_settings()
    log_path = tmp_path / "worker.log"
    command = [*STREAMER_COMMAND, "worker", "--log-format", "json"]
    worker = ChildProcess("worker", command, log_path, build_environment(service_settings))
    with (
        worker,
        Client(build_settings(kafka_user="producer")) as producer,
        Client(build_settings(kafka_user="subscriber")) as subscriber,
    ):
        matches = subscriber.matches()
        producer.publish(SAMPLE_EVENTS)
        assert cli(service_settings, "send", "--wait").exit_code == 0, log_path.read_text()
        wait_until(lambda: matches.poll() and "forum/77/chat" in matches.table, SHORT_TIMEOUT_SECONDS)
        producer.publish([{"type": "erase", "network": "forum", "account": "77"}])
        wait_until(lambda: matches.poll() and "forum/77/chat" not in matches.table, SHORT_TIMEOUT_SECONDS)
        assert cli(service_settings, "send", "--wait").exit_code == 0
    assert PASSWORD not in log_path.read_text()
    assert {json.loads(line)["level"] for line in log_path.read_text().splitlines()} == {"info"}


@pytest.fixture
def token_endpoint():
    with TokenEndpoint(f"service:{PASSWORD}") as endpoint:
        yield endpoint


@pytest.fixture
def oauth_settings(build_settings, token_endpoint):
    oauth_options = {"kafka_oauth_url": token_endpoint.url, "kafka_oauth_scope": "kafka"}
    return build_settings(kafka_sasl="OAUTHBEARER", kafka_oauth_extensions=["logicalCluster=lkc-1"], **oauth_options)


def test_oauth_clients_outlive_their_tokens_and_read_a_mapped_topic(
    cli, admin_settings, oauth_settings, token_endpoint, tmp_path
):
    token_endpoint.lifetime_seconds = 10
    settings = msgspec.structs.replace(oauth_settings, mappings=[build_mapping()])
    create_acls(admin_settings, acl_rules.list_kafka_rules(settings))
    log_path = tmp_path / "worker.log"
    with ChildProcess("worker", [*STREAMER_COMMAND, "worker"], log_path, build_environment(settings)):
        with Client(settings) as client:
            matches = client.matches()
            client.publish([{"type": "profile", "network": "chat", "account": "5", "handle": "ida_fenwright"}])
            assert cli(settings, "send", "-", "--wait", text=EVENT_LINE).exit_code == 0, log_path.read_text()

            token_endpoint.is_available = False
            wait_until(lambda: time.time() > token_endpoint.last_expiry_time + 2)
            token_endpoint.is_available = True
            produce_values(admin_settings, "users", [{"id": 5, "login": "ida_fenwright"}])
            wait_until(lambda: matches.poll() and "forum/5/chat" in matches.table)
        for command in (["mappings", "test"], ["dead-letters"], ["doctor"]):
            assert cli(settings, *command).exit_code == 0
    assert PASSWORD not in log_path.read_text()
    assert "eyJ" not in log_path.read_text()  # How a token starts.


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"kafka_password": "hunter3"}, "HTTP 401, invalid_client"), ({"kafka_oauth_scope": "mail"}, "token's issuer")],
)
def test_invalid_oauth_settings_give_a_one_line_error(cli, oauth_settings, overrides, cause):
    result = cli(msgspec.structs.replace(oauth_settings, **overrides), "send", "-", text=EVENT_LINE)
    [line] = result.stderr.splitlines()
    assert cause in line
    assert "hunter" not in line


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"kafka_password": "hunter3", "kafka_sasl": "PLAIN"}, "refused the password of user 'service'"),
        ({"kafka_password": "hunter3"}, "refused the password of user 'service'"),
        ({"kafka_user": "nobody"}, "refused the password of user 'nobody'"),
        ({"kafka_sasl": "SCRAM-SHA-256"}, "does not offer SASL SCRAM-SHA-256"),
        ({"kafka_ca": "", "kafka_tls": True}, "certificate is not trusted"),
        ({"listener": "SASL_PLAINTEXT", "kafka_tls": True}, "`kafka_tls`"),
        ({"kafka_ca": ""}, "`kafka_tls`"),
        ({"kafka_user": "", "kafka_password": ""}, "`kafka_user`"),
        ({"listener": "SSL", "kafka_cert": ""}, "`kafka_cert`"),
        ({"kafka_user": "subscriber"}, "denied access"),
        ({"prefix": "other"}, "denied access"),
    ],
)
def test_invalid_kafka_credentials_give_a_one_line_error(cli, build_settings, overrides, cause):
    settings = build_settings(**overrides)
    result = cli(settings, "send", "-", text=EVENT_LINE)
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert cause in line
    assert settings.kafka in line
    assert "hunter" not in line


def test_subscribing_without_permission_names_the_denied_topic(build_settings):
    with (
        Client(build_settings(kafka_user="producer")) as client,
        pytest.raises(StreamerError, match=r"denied access.*matches"),
    ):
        client.matches()


def test_doctor_names_the_shard_group_if_it_is_denied(cli, build_settings):
    result = cli(build_settings(group="denied"), "doctor")
    assert result.exit_code == 1
    assert re.search(r"fault .* denied access.*denied\.shards", result.stdout)


def test_missing_topic_without_create_permission_is_named_in_the_error(admin_settings, build_settings):
    pattern = kafka_admin.ResourcePattern(kafka_admin.ResourceType.TOPIC, "absent")
    allow_read = kafka_admin.ACL(
        "User:service", "*", kafka_admin.ACLOperation.READ, kafka_admin.ACLPermissionType.ALLOW, pattern
    )
    with clients.connect_admin_client(admin_settings) as client:
        client.create_acls([allow_read])
    with pytest.raises(StreamerError, match=r"lacks absent .*`streamer topics`"):
        topics.ensure_topics(build_settings(inputs=("absent",)))


@pytest.mark.parametrize(
    ("old_text", "new_text", "cause"),
    [
        (PASSWORD, "hunter3", "refused the user name or password"),
        (f"service:{PASSWORD}@", "", "refused the user name or password"),
        ("/ca", "/untrusted-ca", "certificate verify failed"),
        ("ssl_ca_certs", "ca", "wrong option"),
    ],
)
def test_invalid_redis_credentials_give_an_error_with_the_cause(build_settings, ports, old_text, new_text, cause):
    with pytest.raises(StreamerError, match=cause) as raised:
        connect_redis(build_settings(redis=build_settings().redis.replace(old_text, new_text)))
    assert f"{LOOPBACK}:{ports['redis']}" in str(raised.value)
    assert "hunter" not in str(raised.value)


def test_sentinel_url_uses_tls_with_the_sentinel_and_with_the_primary(build_settings, pem_directory, ports, tmp_path):
    config_lines = [
        "port 0",
        "tls-port {port}",
        "tls-replication yes",
        "tls-auth-clients no",
        f"tls-cert-file {pem_directory / 'server'}",
        f"tls-key-file {pem_directory / 'server'}",
        f"tls-ca-cert-file {pem_directory / 'ca'}",
        "sentinel auth-user main service",
        f"sentinel auth-pass main {PASSWORD}",
        "requirepass hunter4",
    ]
    with run_sentinel(tmp_path / "sentinel", "main", ports["redis"], config_lines) as port:
        query = f"ssl_ca_certs={pem_directory / 'ca'}&sentinel_password=hunter4"
        settings = build_settings(redis=f"rediss+sentinel://service:{PASSWORD}@{LOOPBACK}:{port}/main?{query}")
        with closing(connect_redis(settings)) as redis:
            assert redis.set(f"{settings.prefix}:sentinel-test", "", px=1)


def test_redis_user_cannot_access_keys_of_another_prefix(build_settings):
    settings = build_settings()
    with (
        closing(connect_redis(settings)) as redis,
        pytest.raises(StreamerError, match="denied access"),
        translate_errors(settings),
    ):
        redis.get("other:meta")
