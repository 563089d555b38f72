"""Progress events of long-running steps."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type ProgressListener = Callable[[str, int, int], None]

_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)


@contextmanager
def on_progress(listener: ProgressListener | None) -> Iterator[None]:
    """Send the progress events of computations inside the ``with`` block to ``listener``.

    Parameters
    ----------
    listener : callable or None
        Called as ``listener(step, done, total)`` with the name of the step, its number of
        completed tasks and its total number of tasks. An exception that it raises cancels the
        computation and propagates to the caller. None disables progress events.

    Returns
    -------
    context manager
        Restores the previous listener on exit.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def iterate_with_progress[Item](
    items: Iterable[Item], step: str | None, total: int
) -> Iterator[Item]:
    """Yield ``items``, and send a progress event after each one unless ``step`` is None."""
    listener = _listener.get()
    if listener is None or step is None:
        yield from items
        return
    listener(step, 0, total)
    for completed_count, item in enumerate(items, start=1):
        yield item
        listener(step, completed_count, total)


def report_progress(step: str, done: int, total: int) -> None:
    """Send one progress event to the active listener, if there is one."""
    if listener := _listener.get():
        listener(step, done, total)
