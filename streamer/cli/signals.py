"""Graceful shutdown of the commands that run until they receive a signal."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Exit the block on SIGINT, SIGTERM or SIGHUP. Its cleanup runs, and no exception propagates."""
    # SIGINT needs a handler too, because a shell starts background jobs with it ignored.
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        stop_signals.append(signal.SIGHUP)
    previous_handlers = {
        signal_number: signal.signal(signal_number, signal.default_int_handler) for signal_number in stop_signals
    }
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
