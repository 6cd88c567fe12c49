"""The adapter between a typed handler and an aiohttp endpoint."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec
from aiohttp import web

from streamer.errors import UsageError
from streamer.web.auth import Role, check_role
from streamer.web.errors import HttpError, build_json_response
from streamer.web.responses import Accepted

MAX_ERROR_MESSAGE_LENGTH = 200


class Route:
    """A JSON endpoint at /api/`name`.

    `handler` has one parameter, `request`, whose annotation is the type to decode: from the query string for GET,
    and from the JSON body for POST. An endpoint that publishes an event returns `Accepted`, and requires the role
    `write_role`. The others are reads, which every role may call.
    """

    def __init__(
        self,
        method: str,
        name: str,
        handler: Callable[[Any], Any],
        write_role: Role = Role.ADMIN,
        operation_id: str = "",
    ) -> None:
        type_hints = get_type_hints(handler)
        self.method = method
        self.operation_id = operation_id or name
        self.path = f"/api/{name}"
        self.handler = handler
        self.request_type = type_hints["request"]
        self.response_type = type_hints["return"]
        is_write = self.response_type is Accepted
        self.required_role = write_role if is_write else Role.READ
        self.success_status = 202 if is_write else 200

    async def handle_request(self, request: web.Request) -> web.Response:
        """Decode `request`, call the handler, and encode its result. A blocking handler runs in a thread."""
        check_role(request, self.required_role)
        decoded_request = await self._decode_request(request)
        try:
            if inspect.iscoroutinefunction(self.handler):
                result = await self.handler(decoded_request)
            else:
                result = await asyncio.to_thread(self.handler, decoded_request)
        except UsageError as error:
            raise HttpError(400, str(error)) from None
        return build_json_response(result, self.success_status)

    async def _decode_request(self, request: web.Request) -> Any:
        try:
            if self.method == "GET":
                return msgspec.convert(dict(request.query), self.request_type, strict=False)
            # An HTML form can send any body, but this content type requires a CORS preflight, which is never granted.
            if request.content_type != "application/json":
                raise HttpError(415, "send the body as `Content-Type: application/json`")
            return msgspec.json.decode(await request.read(), type=self.request_type)
        except msgspec.DecodeError as error:
            message = str(error).replace("$.", "").replace("Object missing", "missing").replace("Object", "the request")
            raise HttpError(400, message[:MAX_ERROR_MESSAGE_LENGTH]) from None
