"""JSON responses, and the conversion of exceptions to error responses that name the cause."""

import logging
import traceback

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct

from streamer.errors import StreamerError

_log = logging.getLogger(__name__)


class Failure(Struct):
    """The body of an error response."""

    error: str


class HttpError(Exception):
    """An error that is returned to the client with the HTTP status code `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def build_json_response(value: object, status: int = 200) -> web.Response:
    """Return a response whose body is `value` as JSON."""
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Call `handler`, and convert any exception to a response with a `Failure` body."""
    try:
        return await handler(request)
    except HttpError as error:
        response = _build_error_response(error.status, str(error))
        if error.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response
    except web.HTTPMethodNotAllowed as error:
        allowed_methods = error.headers["Allow"]
        response = _build_error_response(error.status, f"this path accepts {allowed_methods}, not {request.method}")
        response.headers["Allow"] = allowed_methods
        return response
    except web.HTTPNotFound:
        return _build_error_response(404, "no such path: /api/openapi.json lists them")
    except web.HTTPError as error:
        return _build_error_response(error.status, error.text or error.reason)
    except StreamerError as error:
        return _build_error_response(503, str(error))
    except Exception as error:
        # The message may contain an account id or a name, so only the type and the traceback are logged.
        formatted_traceback = "".join(traceback.format_tb(error.__traceback__))
        _log.error("A request failed with %s\n%s", type(error).__name__, formatted_traceback)
        return _build_error_response(500, "an internal error: the web server's log has the details")


def _build_error_response(status: int, message: str) -> web.Response:
    return build_json_response(Failure(message), status)
