"""Background threads that take measurements."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


@contextmanager
def run_in_thread(function: Callable[[Event], None]) -> Iterator[None]:
    """Call `function` in a thread. On exit, set the event that it was given, and wait for it to return."""
    should_stop = Event()
    thread = Thread(target=function, args=(should_stop,))
    thread.start()
    try:
        yield
    finally:
        should_stop.set()
        thread.join()
