"""What surrounds every command: progress output, the worker count, and error messages."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import typer

from shapespace.core.errors import USER_ERRORS, format_error_message
from shapespace.core.progress import ProgressListener, on_progress

_LOG_INTERVAL_SECONDS = 10


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Print an error that the user can fix, without a traceback, and exit with status 1."""
    try:
        yield
    except USER_ERRORS as error:
        typer.echo(f"Error: {format_error_message(error)}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def run_command(
    workers: int | None = None, scheduler: str | None = None, *, renders_figures: bool = False
) -> Iterator[None]:
    """Set up threads and progress on stderr for a command, inside `exit_on_user_error`."""
    from shapespace.core.parallel import get_worker_count, use_scheduler, use_workers
    from shapespace.study.render_worker import start_render_worker

    # These libraries log the corruption or missing metadata that our own messages name.
    for library in "tifffile", "czifile":
        logging.getLogger(library).disabled = True
    with (
        exit_on_user_error(),
        _show_progress_bars() if sys.stderr.isatty() else nullcontext(_ProgressLog()) as listener,
        on_progress(listener),
        use_workers(workers),
        use_scheduler(scheduler),
        start_render_worker() if renders_figures and get_worker_count() > 1 else nullcontext(),
    ):
        yield


@contextmanager
def _show_progress_bars() -> Iterator[ProgressListener]:
    from rich.console import Console
    from rich.progress import Progress, TaskID, TimeRemainingColumn

    columns = *Progress.get_default_columns()[:-1], TimeRemainingColumn(elapsed_when_finished=True)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        task_ids: dict[str, TaskID] = {}

        def update_bar(step: str, done: int, total: int) -> None:
            if step not in task_ids:
                task_ids[step] = bars.add_task(step, total=total)
            elif done == 0:
                bars.reset(task_ids[step], total=total)
            bars.update(task_ids[step], completed=done)

        yield update_bar


class _ProgressLog:
    """A listener for log files: a line when a step starts, and periodic ones while it lasts."""

    def __init__(self) -> None:
        self._start_times: dict[str, float] = {}
        self._last_line_time = 0.0

    def __call__(self, step: str, done: int, total: int) -> None:
        now = time.monotonic()
        if step not in self._start_times:
            typer.echo(f"{step}...", err=True)
            self._start_times[step] = self._last_line_time = now
        elif done == 0:
            self._start_times[step] = now
        elif now - self._last_line_time > _LOG_INTERVAL_SECONDS:
            remaining = (now - self._start_times[step]) * (total - done) / done
            typer.echo(f"{step}: {done / total:.0%}, about {remaining:.0f} s remaining", err=True)
            self._last_line_time = now
