"""The OpenAPI description, generated from the routes."""

import inspect
import json
from collections import defaultdict
from importlib.metadata import version
from typing import Any

import msgspec

from streamer import explanation
from streamer.runtime.storage import account_search
from streamer.runtime.storage.match_changes import MatchChange
from streamer.web.errors import Failure
from streamer.web.routes import Route

type JsonObject = dict[str, Any]

_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_COMPONENT_NAMES = {
    explanation.Card: "streamer.explanation.Card",
    account_search.Card: "streamer.live.cards.Card",
}
"""The component names of classes that share a name.

msgspec qualifies those by module. Generated clients depend on the names, so they must not follow the package layout.
"""


def build_description(routes: list[Route]) -> JsonObject:
    """Return the OpenAPI description of `routes`, the event stream, the metrics and the probes."""
    body_types = [route.request_type for route in routes if route.method == "POST"]
    types = [Failure, MatchChange, *body_types, *(route.response_type for route in routes)]
    references, components = msgspec.json.schema_components(types, ref_template=_REFERENCE_TEMPLATE)
    schemas_by_type = dict(zip(types, references, strict=True))
    failure_response = _describe_content("The cause of the failure.", schemas_by_type[Failure])

    paths: dict[str, JsonObject] = defaultdict(dict)
    for route in routes:
        paths[route.path][route.method.lower()] = _describe_route(route, schemas_by_type, failure_response)

    def describe_get(summary: str, success_response: JsonObject, **extra_fields: Any) -> JsonObject:
        responses = {"200": success_response, "default": failure_response}
        return {"get": {"summary": summary, "responses": responses} | extra_fields}

    stream_response = _describe_content(
        "Each event's `data` has this schema.", schemas_by_type[MatchChange], "text/event-stream"
    )
    metrics_response = _describe_content("Success.", {"type": "string"}, "text/plain")
    probe_response = _describe_content("Success.", {"type": "object"})
    paths["/api/stream"] = describe_get("Stream the changes to matches as server-sent events.", stream_response)
    paths["/metrics"] = describe_get("Get the Prometheus metrics.", metrics_response)
    paths["/healthz"] = describe_get("Check that the server is running.", probe_response, security=[])
    paths["/readyz"] = describe_get("Check that events can be sent.", probe_response, security=[])

    description = {
        "openapi": "3.1.0",
        "info": {"title": "streamer", "version": version("streamer")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}, {}],
    }
    return _apply_component_names(description)


def _describe_route(route: Route, schemas_by_type: dict[Any, JsonObject], failure_response: JsonObject) -> JsonObject:
    """Return the Operation Object of `route`."""
    success_response = _describe_content("Success.", schemas_by_type[route.response_type])
    operation: JsonObject = {
        "operationId": route.operation_id,
        "summary": inspect.getdoc(route.handler),
        "responses": {str(route.success_status): success_response, "default": failure_response},
    }
    if route.method == "POST":
        body = _describe_content("The event's fields.", schemas_by_type[route.request_type])
        operation["requestBody"] = body | {"required": True}
    else:
        operation["parameters"] = _describe_query_parameters(route.request_type)
    return operation


def _describe_query_parameters(request_type: type) -> list[JsonObject]:
    """Return a Parameter Object for each field of `request_type`."""
    _, components = msgspec.json.schema_components([request_type])
    [request_schema] = components.values()
    return [
        {"name": name, "in": "query", "required": name in request_schema["required"], "schema": field_schema}
        for name, field_schema in request_schema["properties"].items()
    ]


def _describe_content(description: str, schema: JsonObject, media_type: str = "application/json") -> JsonObject:
    """Return a Response Object or a Request Body Object."""
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _apply_component_names(description: JsonObject) -> JsonObject:
    """Return `description` with _COMPONENT_NAMES applied to the components and to the references to them."""
    text = json.dumps(description)
    for component_type, name in _COMPONENT_NAMES.items():
        text = text.replace(f"{component_type.__module__}.{component_type.__qualname__}", name)
    return json.loads(text)
