"""A worker process that renders some of the report's sections.

Matplotlib uses one core, and takes seconds to import. A command therefore starts the worker first,
so that it is ready when there is something to render.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

_worker: ContextVar[ProcessPoolExecutor | None] = ContextVar("render_worker", default=None)


@contextmanager
def start_render_worker() -> Iterator[None]:
    """Keep a worker available to `get_render_worker` inside the block."""
    # Otherwise a file in the user's working directory could shadow a module in the worker.
    previous_value = os.environ.get("PYTHONSAFEPATH", "")  # Python treats "" as unset.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
        worker.submit(int)  # The first task starts the process.
    finally:
        os.environ["PYTHONSAFEPATH"] = previous_value
    token = _worker.set(worker)
    try:
        yield
    finally:
        _worker.reset(token)
        worker.kill_workers()


def get_render_worker() -> ProcessPoolExecutor | None:
    """Return the active worker, if there is one."""
    return _worker.get()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command handles Ctrl-C.
    gc.disable()  # The process ends with the command.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for module in "report.page", "study.reporting":
        import_module(f"shapespace.{module}")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
