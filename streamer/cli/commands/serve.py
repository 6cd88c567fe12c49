"""`streamer serve`."""

import click

from streamer import logs
from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.signals import handle_stop_signals
from streamer.settings import Settings


@click.command()
@with_settings("http_host", "http_port", *CONNECTION_SETTINGS, "log_format")
def command(settings: Settings) -> None:
    """Serve the dashboard, the API and the metrics of a deployment.

    It listens on loopback. Any other --http-host needs a token in STREAMER_HTTP_TOKEN.
    """
    with handle_stop_signals():
        from streamer.web.server import run_web_server

        logs.configure_logging(settings)
        run_web_server(settings)
