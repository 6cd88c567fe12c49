"""Tells the user when Numba compiles, which makes the first run slow."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from streamer.cli.terminal import print_to_stderr


class _CompilationListener(event.Listener):
    """Prints a notice when the first compilation starts."""

    is_reported = False

    def on_start(self, compilation: object) -> None:
        if not self.is_reported:
            self.is_reported = True
            print_to_stderr("Compiling for this machine. This is slow, and happens only on the first run")

    def on_end(self, compilation: object) -> None:
        pass


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print one notice if the block calls a function that is not in Numba's cache."""
    with event.install_listener("numba:compile", _CompilationListener()):
        yield
