"""Requests to the HTTP services that a deployment relies on, with basic authentication and TLS."""

import ssl
import urllib.error
import urllib.request
from base64 import b64encode
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

from streamer.errors import StreamerError, UsageError

TIMEOUT_SECONDS = 10


class HttpResponse(NamedTuple):
    """The status and the body of a response."""

    status: int
    body: bytes


class HttpEndpoint:
    """A service at a URL. Its string, which is the subject of error messages, has no credentials."""

    def __init__(
        self, name: str, url: str, user: str, password: str, tls_context: ssl.SSLContext, ca_setting_name: str
    ) -> None:
        """Credentials in `url` apply if `user` is empty."""
        parts = urlsplit(url)
        self._name = name
        self._url_parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        self._ca_setting_name = ca_setting_name
        self._tls_context = tls_context
        self._credentials = f"{user}:{password}" if user else ""
        if not user and parts.username:
            self._credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"

    def __str__(self) -> str:
        return f"{self._name} at {self._url_parts._replace(query='').geturl()}"

    def send_request(self, path: str = "", form: dict[str, str] | None = None) -> HttpResponse:
        """GET `path` under the URL, or POST `form` to it. Raises StreamerError if there is no response."""
        body = None if form is None else urlencode(form).encode()
        request = urllib.request.Request(self._url_parts.geturl() + path, body, {"Accept": "application/json"})
        if self._credentials:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(self._credentials.encode()).decode()}")
        try:
            try:
                response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS, context=self._tls_context)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return HttpResponse(response.status, response.read())
        except (OSError, HTTPException) as error:
            raise StreamerError(f"cannot reach {self}: {self._describe_failure(error)}") from None

    def _describe_failure(self, error: Exception) -> str:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message} (see `{self._ca_setting_name}`)"
        if isinstance(cause, TimeoutError):
            return f"no response in {TIMEOUT_SECONDS} s"
        return getattr(cause, "strerror", None) or str(cause)


def create_tls_context(ca_path: str, certificate_path: str = "", key_path: str = "") -> ssl.SSLContext:
    """Return a client's TLS context. An empty `ca_path` means the system's CAs. Raises UsageError for a wrong file."""
    current_paths = ca_path
    try:
        context = ssl.create_default_context(cafile=ca_path or None)
        if certificate_path:
            current_paths = f"{certificate_path} {key_path}".strip()
            context.load_cert_chain(certificate_path, key_path or None)
    except OSError as error:
        raise UsageError(f"cannot load {current_paths} as PEM: {error.strerror}") from None
    return context
