"""The web server: the API, the dashboard, the metrics and the probes."""

import asyncio
import gc
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CollectorRegistry, Histogram, disable_created_metrics

from streamer import limits
from streamer.errors import StreamerError
from streamer.runtime.admin.deployment import Deployment
from streamer.settings import Settings
from streamer.web import auth, metrics, openapi
from streamer.web.api import Api
from streamer.web.errors import HttpError, build_json_response, handle_errors
from streamer.web.monitor import StatusMonitor
from streamer.web.sse import MatchChangeStream

DASHBOARD_DIRECTORY = Path(__file__).parent / "dashboard"
HANDLER_THREAD_COUNT = 32
"""Nearly all of a handler's time is spent waiting for Redis or a worker."""
MAX_BODY_BYTES = limits.MAX_RECORD_BYTES
MAX_REQUEST_LINE_BYTES = 128 << 10  # Four ids of the maximum length, percent-encoded.
_log = logging.getLogger(__name__)


def run_web_server(settings: Settings) -> None:
    """Serve HTTP requests until SIGINT or SIGTERM."""
    tokens = auth.load_tokens(settings)
    # aiohttp logs the bytes of a malformed request, which may contain names.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    gc.freeze()  # Otherwise each full collection blocks all requests while it traverses the imported modules.
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(HANDLER_THREAD_COUNT))
    with Deployment(settings) as deployment:
        loop.run_until_complete(_serve_until_signal(deployment, tokens))


async def _serve_until_signal(deployment: Deployment, tokens: auth.Tokens) -> None:
    settings = deployment.settings
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)

    monitor = StatusMonitor(deployment)
    with closing(Api(deployment, monitor)) as api:
        application = _create_application(api, monitor, tokens)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=2, max_line_size=MAX_REQUEST_LINE_BYTES)
        await runner.setup()
        await _start_listening(runner, settings.http_host, settings.http_port)
        monitor_task = asyncio.create_task(monitor.run())
        await stop_event.wait()
        monitor_task.cancel()
        await runner.cleanup()


async def _start_listening(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StreamerError(f"cannot listen on {host}:{port}: {cause}. See --http-host and --http-port") from None
    url_host = f"[{host}]" if ":" in host else host
    _log.info("Dashboard: http://%s:%d", url_host, port)


def _create_application(api: Api, monitor: StatusMonitor, tokens: auth.Tokens) -> web.Application:
    routes = api.list_routes()
    change_stream = MatchChangeStream(api)
    request_metrics = CollectorRegistry()
    openapi_description = openapi.build_description(routes)

    async def get_openapi_description(request: web.Request) -> web.Response:
        return build_json_response(openapi_description)

    async def get_health(request: web.Request) -> web.Response:
        return build_json_response({"healthy": True})

    async def get_readiness(request: web.Request) -> web.Response:
        if readiness_error := await monitor.get_readiness_error():
            # The error contains server addresses, so only an authorised client gets it.
            raise HttpError(503, readiness_error if auth.find_role(request, tokens) else "not ready")
        return build_json_response({"ready": True})

    async def get_metrics(request: web.Request) -> web.Response:
        status = None
        with suppress(StreamerError):
            status = await monitor.fetch_status()
        body = metrics.render_metrics(status, request_metrics)
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def get_dashboard(request: web.Request) -> web.FileResponse:
        return web.FileResponse(DASHBOARD_DIRECTORY / "index.html")

    middlewares = [
        handle_errors,
        auth.create_auth_middleware(tokens),
        _create_timing_middleware(request_metrics, {route.path for route in routes}),
    ]
    application = web.Application(middlewares=middlewares, client_max_size=MAX_BODY_BYTES)
    application.on_response_prepare.append(auth.add_security_headers)
    application.on_shutdown.append(change_stream.close)
    application.add_routes(
        [
            *(web.route(route.method, route.path, route.handle_request) for route in routes),
            web.get("/api/stream", change_stream.handle_request, allow_head=False),
            web.get("/api/openapi.json", get_openapi_description),
            web.get("/healthz", get_health),
            web.get("/readyz", get_readiness),
            web.get("/metrics", get_metrics),
            web.get("/", get_dashboard),
            web.static("/dashboard", DASHBOARD_DIRECTORY),
        ]
    )
    return application


def _create_timing_middleware(registry: CollectorRegistry, timed_paths: set[str]) -> Middleware:
    """Return a middleware that records in `registry` the duration of each request to one of `timed_paths`."""
    disable_created_metrics()
    durations = Histogram(
        "streamer_http_request_duration_seconds", "The duration of API requests.", ["path"], registry=registry
    )

    @web.middleware
    async def time_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in timed_paths:
            return await handler(request)
        with durations.labels(request.path).time():
            return await handler(request)

    return time_request
