"""A caching, read-only client of the REST API of Confluent's Schema Registry."""

import re
import time
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from streamer.errors import StreamerError
from streamer.http_client import HttpEndpoint, HttpResponse, create_tls_context
from streamer.settings import Settings

UNKNOWN_ID_TTL_SECONDS = 10
"""How long the registry's answer that it lacks a schema id is reused."""
_SCHEMA_NOT_FOUND_CODE = 40403
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]*")
_BUILT_IN_PROTOBUF_PREFIXES = ("google/protobuf/", "google/type/", "confluent/")


class RegisteredSchema(NamedTuple):
    """A schema with all that it refers to. The text of a Protobuf schema is a FileDescriptorProto in Base64."""

    schema_type: str
    text: str
    references: dict[str, str]
    """The text of each schema that it needs, by name, each after those that it needs itself."""


class _Reference(Struct):
    name: str
    subject: str
    version: int


class _SchemaResponse(Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _ErrorResponse(Struct):
    error_code: int


class SchemaRegistry:
    """Reads schemas by id. Any failure, other than the answer that an id is unknown, raises StreamerError."""

    def __init__(self, endpoint: HttpEndpoint) -> None:
        self._endpoint = endpoint
        self._schemas: dict[int, RegisteredSchema] = {}
        self._unknown_id_expiries: dict[int, float] = {}

    def get_schema(self, schema_id: int) -> RegisteredSchema | None:
        """Return a schema, or None if the registry has none with that id. It blocks only if the id was never loaded."""
        if schema_id not in self._schemas and schema_id not in self._unknown_id_expiries:
            self.load_schemas([schema_id])
        return self._schemas.get(schema_id)

    def is_loaded(self, schema_id: int) -> bool:
        """Return whether the schema is cached, or has recently been found to be unknown."""
        return schema_id in self._schemas or self._unknown_id_expiries.get(schema_id, 0) > time.monotonic()

    def load_schemas(self, schema_ids: Iterable[int]) -> None:
        """Fetch those of `schema_ids` that are not loaded, so that all of them are."""
        unknown_ids = []
        for schema_id in schema_ids:
            schema = self._schemas.get(schema_id)
            if not self.is_loaded(schema_id):
                schema = self._fetch_schema(schema_id)
            if schema:
                self._schemas[schema_id] = schema
            else:
                unknown_ids.append(schema_id)
        now = time.monotonic()
        expiries = {schema_id: expiry for schema_id, expiry in self._unknown_id_expiries.items() if expiry > now}
        self._unknown_id_expiries = expiries | dict.fromkeys(unknown_ids, now + UNKNOWN_ID_TTL_SECONDS)

    def check_connection(self) -> None:
        """Raise StreamerError unless the registry answers, and accepts the credentials."""
        self._check_status(self._endpoint.send_request("/schemas/types"))

    def _fetch_schema(self, schema_id: int) -> RegisteredSchema | None:
        path = f"/schemas/ids/{schema_id}"
        http_response = self._endpoint.send_request(path)
        if _is_schema_not_found(http_response):
            return None
        response = self._parse_response(http_response)
        schema_type = response.schema_type or "AVRO"
        if schema_type == "PROTOBUF":
            response = self._fetch_descriptor(response, f"{path}?")
        references: dict[str, str] = {}
        if schema_type != "JSON":
            self._fetch_references(response, schema_type, references, set())
        return RegisteredSchema(schema_type, response.schema, references)

    def _fetch_descriptor(self, response: _SchemaResponse, path_prefix: str) -> _SchemaResponse:
        """Return the Protobuf schema of `response` as a descriptor. Some registries refuse to convert one that is."""
        if not _BASE64.fullmatch(response.schema):
            response = self._parse_response(self._endpoint.send_request(f"{path_prefix}format=serialized"))
        if not _BASE64.fullmatch(response.schema):
            raise StreamerError(f"{self._endpoint} ignores `format=serialized`, so Protobuf cannot be decoded")
        return response

    def _fetch_references(
        self, response: _SchemaResponse, schema_type: str, texts: dict[str, str], visited_names: set[str]
    ) -> None:
        for reference in response.references or ():
            if reference.name in visited_names or reference.name.startswith(_BUILT_IN_PROTOBUF_PREFIXES):
                continue
            visited_names.add(reference.name)
            path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
            referenced = self._parse_response(self._endpoint.send_request(path))
            if schema_type == "PROTOBUF":
                referenced = self._fetch_descriptor(referenced, f"{path}&")
            self._fetch_references(referenced, schema_type, texts, visited_names)
            texts[reference.name] = referenced.schema

    def _parse_response(self, response: HttpResponse) -> _SchemaResponse:
        self._check_status(response)
        try:
            return msgspec.json.decode(response.body, type=_SchemaResponse)
        except ValueError:
            raise StreamerError(f"{self._endpoint} did not answer with a schema: check `schema_registry`") from None

    def _check_status(self, response: HttpResponse) -> None:
        if response.status in (401, 403):
            raise StreamerError(
                f"{self._endpoint} refused the credentials (HTTP {response.status}): "
                "check `schema_registry_user` and `schema_registry_password`"
            )
        if response.status != 200:
            raise StreamerError(f"{self._endpoint} answered with HTTP {response.status}")


def get_schema_registry(settings: Settings) -> SchemaRegistry:
    """Return this process's client of the registry in `settings`, so that all its users share one cache."""
    return _create_registry(
        settings.schema_registry,
        settings.schema_registry_user,
        settings.schema_registry_password,
        settings.schema_registry_ca,
        settings.schema_registry_cert,
    )


@cache
def _create_registry(url: str, user: str, password: str, ca_path: str, certificate_path: str) -> SchemaRegistry:
    tls_context = create_tls_context(ca_path, certificate_path)
    endpoint = HttpEndpoint("the schema registry", url.rstrip("/"), user, password, tls_context, "schema_registry_ca")
    return SchemaRegistry(endpoint)


def _is_schema_not_found(response: HttpResponse) -> bool:
    """Return whether the registry itself denies the id. A proxy in front of a stopped one may also answer with 404."""
    try:
        return msgspec.json.decode(response.body, type=_ErrorResponse).error_code == _SCHEMA_NOT_FOUND_CODE
    except ValueError:
        return False
