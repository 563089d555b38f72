import threading

import pytest

import shapespace as ss
from shapespace.core.parallel import map_tasks


def test_map_tasks_preserves_order_and_reports_progress():
    events = []
    with ss.use_workers(3), ss.on_progress(lambda *event: events.append(event)):
        assert list(map_tasks(abs, range(-40, 0), step="Step")) == list(range(40, 0, -1))
    assert events == [("Step", completed_count, 40) for completed_count in range(41)]


def test_listener_exception_cancels_pending_tasks():
    started_tasks = []

    def raise_after_first_task(step, done, total):
        if done:
            raise KeyboardInterrupt

    with (
        ss.use_workers(2),
        ss.on_progress(raise_after_first_task),
        pytest.raises(KeyboardInterrupt),
    ):
        list(map_tasks(started_tasks.append, range(1000), step="Step"))
    assert len(started_tasks) < 20


def test_nested_map_tasks_runs_in_calling_thread():
    def get_additional_thread_ids(_):
        return set(map_tasks(lambda _: threading.get_ident(), range(9))) - {threading.get_ident()}

    with ss.use_workers(2):
        assert not any(map_tasks(get_additional_thread_ids, range(4)))
