"""Parallel execution of tasks, on a local thread pool or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController, threadpool_limits

from shapespace.core.errors import InputError, ShapeSpaceError
from shapespace.core.progress import iterate_with_progress

# distributed.Client and distributed.Future. Dask is optional, and its methods are unannotated.
type DaskClient = Any
type DaskFuture = Any

_MAX_BATCH_ATTEMPTS = 3

_worker_count: ContextVar[int | None] = ContextVar("worker_count", default=None)
_dask_client: ContextVar[DaskClient | None] = ContextVar("dask_client", default=None)


@contextmanager
def use_workers(count: int | None) -> Iterator[None]:
    """Set the number of worker threads inside the ``with`` block.

    Parameters
    ----------
    count : int or None
        Number of threads. None uses every CPU core available to the process. Results do not
        depend on it.

    Returns
    -------
    context manager
        Restores the previous thread count on exit.

    Raises
    ------
    InputError
        If ``count`` is less than 1.
    """
    if count is not None and count < 1:
        raise InputError(f"The number of workers must be at least 1, not {count}.")
    token = _worker_count.set(count)
    try:
        yield
    finally:
        _worker_count.reset(token)


def get_worker_count() -> int:
    """Return the number of worker threads in the current context."""
    return _worker_count.get() or os.process_cpu_count() or 1


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Split ``range(count)`` into consecutive slices of at most ``chunk_size`` elements."""
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]


def map_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], *, step: str | None = None
) -> Iterator[Result]:
    """Yield ``function(task)`` for each task, in task order, computed on the worker threads.

    The fixed order makes sums independent of the thread count. The number of pending results is
    bounded, so memory does not grow with ``len(tasks)``. ``step`` names the progress events.
    """
    return iterate_with_progress(_map_on_threads(function, tasks), step, len(tasks))


def run_tasks[Task](
    function: Callable[[Task], object], tasks: Sequence[Task], *, step: str | None = None
) -> None:
    """Run `map_tasks` for its side effects, such as filling disjoint slices of one array."""
    deque(map_tasks(function, tasks, step=step), maxlen=0)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _map_on_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterator[Result]:
    thread_count = min(get_worker_count(), len(tasks))
    # BLAS threads would oversubscribe the cores, and their number changes the rounding.
    with _get_blas_controller().limit(limits=1):
        if thread_count <= 1:
            yield from map(function, tasks)
            return
        # The initializer makes nested map_tasks calls run serially in the calling thread.
        pool = ThreadPoolExecutor(thread_count, initializer=_worker_count.set, initargs=(1,))
        try:
            yield from pool.map(function, tasks, buffersize=3 * thread_count)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def use_scheduler(scheduler: str | DaskClient | None) -> Iterator[None]:
    """Run reading, segmentation and distances on a Dask cluster inside the ``with`` block.

    The Dask workers need the same version of shapespace, and the input files at the same paths.

    Parameters
    ----------
    scheduler : str, distributed.Client or None
        Address of the scheduler, or a connected client. None runs all tasks in this process.

    Returns
    -------
    context manager
        On exit, closes the connection if it was opened from an address.

    Raises
    ------
    InputError
        If Dask is not installed, or if no scheduler responds at the address within 10 s.
    """
    with ExitStack() as stack:
        if isinstance(scheduler, str):
            scheduler = stack.enter_context(_connect_to_scheduler(scheduler))
        stack.callback(_dask_client.reset, _dask_client.set(scheduler))
        yield


def is_cluster_active() -> bool:
    """Return whether `map_distributed` sends tasks to a Dask cluster in the current context."""
    return _dask_client.get() is not None


def map_distributed[Task](
    function: Callable[[Any], Any],
    tasks: Sequence[Task],
    *,
    load: Callable[[Task], Any] = lambda task: task,
    finish: Callable[[Task, Any], Any] = lambda _, result: result,
    batch_size: int = 1,
    step: str | None = None,
) -> Iterator[Any]:
    """Yield ``finish(task, function(load(task)))`` for each task, in task order.

    With an active cluster, ``function`` runs on Dask workers in batches of ``batch_size`` tasks, so
    it must be picklable and free of side effects. ``load`` and ``finish`` run in this process.
    """
    # Computing a single batch locally is faster than transferring it.
    if not is_cluster_active() or len(tasks) <= batch_size:
        return map_tasks(lambda task: finish(task, function(load(task))), tasks, step=step)
    batches = [tasks[indices] for indices in split_range(len(tasks), batch_size)]
    results = _map_on_cluster(_dask_client.get(), function, load, batches)
    return iterate_with_progress(map(finish, tasks, results, strict=False), step, len(tasks))


def _connect_to_scheduler(address: str) -> DaskClient:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'A scheduler requires Dask. In the shapespace directory, run: pip install ".[cluster]"'
        ) from None
    try:
        return Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError, ValueError:
        raise InputError(
            f"No Dask scheduler responds at {address}. Start one with: dask scheduler"
        ) from None


def _map_on_cluster[Task, Argument, Result](
    client: DaskClient,
    function: Callable[[Argument], Result],
    load: Callable[[Task], Argument],
    batches: list[Sequence[Task]],
) -> Iterator[Result]:
    """Yield ``function(load(task))`` for the tasks of each batch, in order."""
    from distributed import KilledWorker

    try:
        client.wait_for_workers(1, timeout=60)
    except TimeoutError:
        raise ShapeSpaceError(
            "The Dask scheduler has no workers. Start some with: dask worker"
        ) from None

    def broadcast_function() -> DaskFuture:
        # The data in the function's closure, such as the landmarks, is sent once per worker.
        return client.scatter([function], broadcast=True, hash=False)[0]

    remote_function = broadcast_function()
    max_pending = 2 * sum(client.nthreads().values())

    def submit_batch(batch: Sequence[Task]) -> DaskFuture:
        # A closure is opaque to Dask, which would search a list argument for task keys.
        arguments = [load(task) for task in batch]
        return client.submit(_run_batch, remote_function, lambda: arguments, pure=False)

    def collect_results(batch: Sequence[Task], future: DaskFuture) -> list[Result]:
        # Dask reruns the tasks of a terminated worker, unless remote_function was lost with it.
        nonlocal remote_function
        for _ in range(_MAX_BATCH_ATTEMPTS):
            try:
                return list(future.result())
            except CancelledError, KilledWorker:
                if remote_function.status != "finished":
                    remote_function = broadcast_function()
                future = submit_batch(batch)
        raise ShapeSpaceError(
            f"Dask workers terminated in {_MAX_BATCH_ATTEMPTS} attempts at the same task. "
            "Check their logs and their memory limit."
        )

    pending: deque[tuple[Sequence[Task], DaskFuture]] = deque()
    for batch in batches:
        pending.append((batch, submit_batch(batch)))
        if len(pending) > max_pending:
            yield from collect_results(*pending.popleft())
    while pending:
        yield from collect_results(*pending.popleft())


def _run_batch[Argument, Result](
    function: Callable[[Argument], Result], get_arguments: Callable[[], list[Argument]]
) -> list[Result]:
    """Apply ``function`` to each argument, on a Dask worker."""
    import cv2

    # Dask allocates one thread per task, so libraries must not start more.
    cv2.setNumThreads(1)
    threadpool_limits(1)
    with use_workers(1):
        return [function(argument) for argument in get_arguments()]
