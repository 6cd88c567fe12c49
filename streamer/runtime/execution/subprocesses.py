"""The subprocesses of a worker, which exit as soon as their parent does."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from importlib import import_module
from multiprocessing.process import BaseProcess
from typing import Any

from streamer import logs
from streamer.errors import StreamerError
from streamer.runtime.common import garbage_collection
from streamer.runtime.execution import stalls
from streamer.settings import Settings

log = logging.getLogger(__name__)


def spawn_process(module_name: str, settings: Settings, *arguments: Any) -> BaseProcess:
    """Start a process that imports the module `module_name` and calls its `run(settings, *arguments)`.

    `module_name` is a full dotted path, whose last component names the process. Passing a name spares the parent the
    module's imports.
    """
    process = multiprocessing.get_context("spawn").Process(
        target=_run_module,
        args=(module_name, settings, stalls.worker_name, arguments),
        name=module_name.rpartition(".")[2],
    )
    process.start()
    return process


def _run_module(module_name: str, settings: Settings, worker_name: str, arguments: tuple[Any, ...]) -> None:
    stalls.worker_name = worker_name
    threading.current_thread().name = multiprocessing.current_process().name  # On Linux, `top` shows this name.
    # A terminal sends SIGINT to the whole process group. Only the parent handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    garbage_collection.configure_allocator()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logs.configure_logging(settings)
    exit_code = 1
    try:
        module = import_module(module_name)
        garbage_collection.start_periodic_collection()
        module.run(settings, *arguments)
        exit_code = 0
    except StreamerError as error:
        log.error("%s", error)
    except BaseException:
        log.exception("the process %s failed", multiprocessing.current_process().name)
    sys.stderr.flush()
    os._exit(exit_code)  # A normal exit would join any child process, which in turn waits for this one to exit.


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
