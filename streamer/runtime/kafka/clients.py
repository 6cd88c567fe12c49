"""Factories for Kafka clients, with the deployment's broker addresses and security options."""

import asyncio
import logging
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import aiokafka.client
import aiokafka.errors
import kafka
import kafka.errors
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamer.errors import StreamerError
from streamer.http_client import create_tls_context
from streamer.runtime.common.errors import KAFKA_ERRORS, translate_errors
from streamer.runtime.kafka.oauth import AsyncTokenProvider, TokenProvider, get_token_source
from streamer.settings import Settings, parse_brokers

if TYPE_CHECKING:
    from faust.types.auth import CredentialsT

CONNECT_TIMEOUT_SECONDS = 10
_PRODUCER_STOP_TIMEOUT_SECONDS = 2
_CONSUMER_OPTIONS = {"isolation_level": "read_committed", "enable_auto_commit": False}
_PRODUCER_OPTIONS = {"enable_idempotence": True, "max_request_size": 4 << 20}
_NO_AUTO_CREATION = {"allow_auto_create_topics": False}
_TIMEOUT_OPTIONS = {"bootstrap_timeout_ms": CONNECT_TIMEOUT_SECONDS * 1000, "reconnect_backoff_max_ms": 1000}

# Without a handler, Python would print each of aiokafka's retries in addition to the translated error.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def build_kafka_options(settings: Settings, *, is_async: bool = True) -> dict[str, Any]:
    """Return the address and security options of aiokafka or, unless `is_async`, of kafka-python."""
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in settings.kafka.split(",")],
        "client_id": settings.prefix,
        "ssl_context": _create_tls_context(settings),
    }
    options["security_protocol"] = "SSL" if options["ssl_context"] else "PLAINTEXT"
    if settings.kafka_user:
        options["security_protocol"] = f"SASL_{options['security_protocol']}"
        options["sasl_mechanism"] = settings.kafka_sasl
    if settings.kafka_oauth_url:
        options["sasl_oauth_token_provider"] = (AsyncTokenProvider if is_async else TokenProvider)(settings)
    elif settings.kafka_user:
        options["sasl_plain_username"] = settings.kafka_user
        options["sasl_plain_password"] = settings.kafka_password
    return options


def build_faust_options(settings: Settings) -> dict[str, Any]:
    """Return the address and security options as arguments of `faust.App`. Brokers have the scheme `kafka://`."""
    from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials

    options = build_kafka_options(settings)
    credentials: CredentialsT | None = None
    if settings.kafka_oauth_url:
        credentials = OAuthCredentials(oauth_cb=AsyncTokenProvider(settings), ssl_context=options["ssl_context"])
    elif settings.kafka_user:
        credentials = SASLCredentials(
            username=settings.kafka_user,
            password=settings.kafka_password,
            mechanism=settings.kafka_sasl,
            ssl_context=options["ssl_context"],
        )
    elif options["ssl_context"]:
        credentials = SSLCredentials(options["ssl_context"])
    return {
        "broker": [f"kafka://{broker}" for broker in options["bootstrap_servers"]],
        "broker_credentials": credentials,
    }


def connect_admin_client(settings: Settings, **options: Any) -> kafka.KafkaAdminClient:
    """Return a connected admin client. It also serves to check the connection before an asynchronous client starts."""
    return _connect_client(kafka.KafkaAdminClient, settings, options)


def connect_consumer(settings: Settings, **options: Any) -> kafka.KafkaConsumer:
    """Return a connected consumer that belongs to no group and reads only committed records."""
    return _connect_client(kafka.KafkaConsumer, settings, _CONSUMER_OPTIONS | _NO_AUTO_CREATION | options)


def connect_producer(settings: Settings, **options: Any) -> kafka.KafkaProducer:
    """Return a connected producer, which is idempotent unless `options` override that."""
    return _connect_client(kafka.KafkaProducer, settings, _PRODUCER_OPTIONS | _NO_AUTO_CREATION | options)


def create_async_consumer(settings: Settings, **options: Any) -> aiokafka.AIOKafkaConsumer:
    """Return an aiokafka consumer that reads only committed records. The caller starts it."""
    _disable_topic_auto_creation()
    return aiokafka.AIOKafkaConsumer(**build_kafka_options(settings) | _CONSUMER_OPTIONS | options)


async def start_async_producer(settings: Settings, **options: Any) -> Any:
    """Return a started aiokafka producer, which is idempotent unless `options` override that."""
    _disable_topic_auto_creation()
    producer = aiokafka.AIOKafkaProducer(**build_kafka_options(settings) | _PRODUCER_OPTIONS | options)
    try:
        await producer.start()
    except BaseException:
        await producer.stop()
        raise
    return producer


async def stop_async_producer(producer: Any) -> None:
    """Stop an aiokafka producer. After a failed delivery its flush would block indefinitely, so it has a timeout."""
    with suppress(TimeoutError, *KAFKA_ERRORS):
        await asyncio.wait_for(producer.stop(), _PRODUCER_STOP_TIMEOUT_SECONDS)


def _disable_topic_auto_creation() -> None:
    """Keep this process's aiokafka clients from having a broker create a missing topic. They have no option for it."""
    client_module: Any = aiokafka.client
    client_module.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


def _connect_client(client_class: Any, settings: Settings, options: dict[str, Any]) -> Any:
    common_options = build_kafka_options(settings, is_async=False)
    with translate_errors(settings):
        with ThreadPoolExecutor(1) as executor:  # The calling thread may be running an event loop.
            executor.submit(asyncio.run, _probe_brokers(settings)).result()
        return client_class(**common_options | _TIMEOUT_OPTIONS | options)


async def _probe_brokers(settings: Settings) -> None:
    """Send one metadata request, and raise a StreamerError with the cause if no bootstrap broker responds.

    The clients themselves retry until their timeout, and then report no cause.
    """
    connection_options = build_kafka_options(settings)
    del connection_options["bootstrap_servers"]
    if settings.kafka_oauth_url:
        get_token_source(settings).get_token()
    for host, port in parse_brokers(settings.kafka):
        try:
            connection = await create_conn(
                host, port, request_timeout_ms=CONNECT_TIMEOUT_SECONDS * 1000, **connection_options
            )
            try:
                response = await connection.send(MetadataRequest([]))
            finally:
                connection.close()
            if response.brokers or not settings.kafka_oauth_url:
                return
            # aiokafka ignores the response that refuses a token, after which the broker's answers are empty.
            get_token_source(settings).expire_token()
            cause = "the broker refused the token. Check that it accepts the token's issuer, audience and scope"
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted: {error.verify_message} (see `kafka_ca`)"
        except TimeoutError:
            cause = f"no response in {CONNECT_TIMEOUT_SECONDS} s"
        except ssl.SSLError, ConnectionResetError, aiokafka.errors.KafkaConnectionError:
            cause = (
                "the broker closed the connection. "
                "Check the port, and that `kafka_tls`, `kafka_cert` and `kafka_user` match its listener"
            )
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            cause = f"{reason}. Start it (`streamer up` runs one), or set STREAMER_KAFKA"
    raise StreamerError(f"cannot reach Kafka at {settings.kafka}: {cause}")


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the TLS context for the broker connections, or None if no TLS setting is given."""
    if not (settings.kafka_tls or settings.kafka_ca or settings.kafka_cert):
        return None
    return create_tls_context(settings.kafka_ca, settings.kafka_cert, settings.kafka_key)
