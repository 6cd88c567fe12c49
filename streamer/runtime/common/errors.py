"""The runtime's exceptions, and the translation of Kafka and Redis client errors into operator messages."""

from collections.abc import Iterator
from contextlib import contextmanager

import aiokafka.errors
import kafka.errors
import redis

from streamer.errors import StreamerError
from streamer.settings import Settings, mask_url

KAFKA_ERRORS = (kafka.errors.KafkaError, aiokafka.errors.KafkaError)


class FatalError(StreamerError):
    """A failure that a retry cannot resolve, so the worker exits."""


class StateConflictError(Exception):
    """The state in Redis differs from what the caller read. Nothing was written: read the state again and retry.

    Either another process changed the state, or Redis lost its latest writes.
    """


class PreconditionFailedError(StateConflictError):
    """A precondition of a transaction failed, and no more specific exception applies."""


class FenceLostError(StateConflictError):
    """The stored fencing token of a role is not this process's token."""


class OffsetMovedError(StateConflictError):
    """The stored offset of an input partition changed after it was read."""


class FormatChangedError(StateConflictError):
    """The state's format version is not the expected one: the state was created, migrated or deleted."""


class ModelNotFoundError(StateConflictError):
    """A model was evicted from the registry after its id was read."""


@contextmanager
def translate_errors(settings: Settings, error_type: type[StreamerError] = StreamerError) -> Iterator[None]:
    """Convert any Kafka or Redis client error into an `error_type` that names the server's address."""
    try:
        yield
    except (redis.RedisError, *KAFKA_ERRORS) as error:
        raise error_type(describe_error(settings, error)) from None


def describe_error(settings: Settings, error: BaseException) -> str:
    """Return the message for `error`. That of a Kafka or Redis client error names the server's address."""
    if isinstance(error, redis.RedisError):
        return _describe_redis_error(settings, error)
    if isinstance(error, KAFKA_ERRORS):
        return _describe_kafka_error(settings, error)
    return str(error)


def _describe_kafka_error(settings: Settings, error: BaseException) -> str:
    server = f"Kafka at {settings.kafka}"
    error_name = type(error).__name__  # kafka-python and aiokafka have separate classes with similar names.
    if "UnsupportedSaslMechanism" in error_name or "IllegalSaslState" in error_name:
        return f"{server} does not offer SASL {settings.kafka_sasl} on that listener: check `kafka_sasl` and the port"
    if "Authentication" in error_name:
        credential = "token" if settings.kafka_oauth_url else "password"
        return f"{server} refused the {credential} of user {settings.kafka_user!r} (SASL {settings.kafka_sasl})"
    if "Authorization" in error_name:
        return f"{server} denied access: {error}. `streamer topics` lists the ACLs needed"
    if "Timeout" in error_name or "Connection" in error_name or "NodeNotReady" in error_name:
        return f"cannot reach {server}, or a broker at the address that it advertises: {error}"
    return f"{server} failed: {error}"


def _describe_redis_error(settings: Settings, error: redis.RedisError) -> str:
    server = f"Redis at {mask_url(settings.redis)}"
    if isinstance(error, redis.AuthenticationError):
        return f"{server} refused the user name or password: give them in the URL, as redis://user:password@host"
    if isinstance(error, redis.exceptions.NoPermissionError):
        return f"{server} denied access: {error}. `streamer topics` lists the ACL needed"
    if isinstance(error, (redis.ConnectionError, redis.TimeoutError)):
        return f"cannot reach {server}: {error}"
    return f"{server} failed: {error}"
