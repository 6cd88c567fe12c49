"""Access tokens for SASL OAUTHBEARER, from the client credentials grant of OAuth 2.0 (RFC 6749, section 4.4)."""

import asyncio
import re
import threading
import time
from contextlib import suppress
from functools import cache
from urllib.parse import quote

import aiokafka.abc
import aiokafka.errors
import kafka.errors
import kafka.net.sasl.oauth
import msgspec
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.http_client import HttpEndpoint, create_tls_context
from streamer.settings import Settings

REFRESH_FRACTION = 0.75
"""A token is replaced once this share of its lifetime has passed."""
DEFAULT_LIFETIME_SECONDS = 60
RETRY_INTERVAL_SECONDS = 1
"""The minimum interval between requests after a failure. The Kafka clients reconnect more often."""
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")


class _TokenResponse(Struct):
    access_token: str = ""
    expires_in: float = DEFAULT_LIFETIME_SECONDS
    error: str = ""


class TokenSource:
    """Requests and caches the token of one client. It is thread-safe."""

    def __init__(self, endpoint: HttpEndpoint, scope: str) -> None:
        self._endpoint = endpoint
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._lock = threading.Lock()
        self._token = ""
        self._failure_message = ""
        self._next_request_time = 0.0
        self._expiry_time = 0.0

    def get_token(self) -> str:
        """Return an unexpired token. Raises StreamerError if there is none and the endpoint gives none."""
        with self._lock:
            if time.time() >= self._next_request_time:
                try:
                    self._request_token()
                except StreamerError as error:
                    self._failure_message = str(error)
                    self._next_request_time = time.time() + RETRY_INTERVAL_SECONDS
            if self._failure_message and time.time() >= self._expiry_time:
                raise StreamerError(self._failure_message)
            return self._token

    def expire_token(self) -> None:
        """Have the token replaced soon, as a broker may have refused it."""
        with self._lock:
            self._next_request_time = min(self._next_request_time, time.time() + RETRY_INTERVAL_SECONDS)

    def _request_token(self) -> None:
        request_time = time.time()  # Unlike the monotonic clock, it advances while the machine is suspended.
        status, body = self._endpoint.send_request(form=self._form)
        response = _TokenResponse()
        with suppress(ValueError):
            response = msgspec.json.decode(body, type=_TokenResponse, strict=False)
        if status != 200 or not response.access_token:
            code = f", {response.error}" if _ERROR_CODE.fullmatch(response.error) else ""
            raise StreamerError(
                f"{self._endpoint} gave no token (HTTP {status}{code}): "
                "check `kafka_oauth_url`, `kafka_user`, `kafka_password` and `kafka_oauth_scope`"
            )
        self._token = response.access_token
        self._failure_message = ""
        self._next_request_time = request_time + REFRESH_FRACTION * response.expires_in
        self._expiry_time = request_time + response.expires_in


def get_token_source(settings: Settings) -> TokenSource:
    """Return this process's source of tokens for `settings`, which all its Kafka clients share."""
    return _create_token_source(
        settings.kafka_oauth_url,
        settings.kafka_user,
        settings.kafka_password,
        settings.kafka_oauth_scope,
        settings.kafka_ca,
    )


@cache
def _create_token_source(url: str, client_id: str, client_secret: str, scope: str, ca_path: str) -> TokenSource:
    tls_context = create_tls_context(ca_path)
    tls_context.load_default_certs()  # An identity provider often has a public certificate where the brokers do not.
    user = quote(client_id, safe="")
    password = quote(client_secret, safe="")
    return TokenSource(HttpEndpoint("the token endpoint", url, user, password, tls_context, "kafka_ca"), scope)


class _ProviderBase:
    def __init__(self, settings: Settings) -> None:
        self._source = get_token_source(settings)
        self._extensions = dict(extension.split("=", 1) for extension in settings.kafka_oauth_extensions)

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions."""
        return self._extensions

    def _get_token(self, error_type: type[Exception]) -> str:
        """Return a token. A failure is raised as `error_type`, the one after which the Kafka client reconnects."""
        try:
            return self._source.get_token()
        except StreamerError as error:
            raise error_type(str(error)) from None


class TokenProvider(_ProviderBase, kafka.net.sasl.oauth.AbstractTokenProvider):
    """The token provider of kafka-python's clients."""

    def token(self) -> str:
        """Return an unexpired token."""
        return self._get_token(kafka.errors.KafkaConnectionError)


class AsyncTokenProvider(_ProviderBase, aiokafka.abc.AbstractTokenProvider):
    """The token provider of aiokafka's clients."""

    async def token(self) -> str:
        """Return an unexpired token."""
        return await asyncio.to_thread(self._get_token, aiokafka.errors.KafkaConnectionError)
