import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import shapespace as ss
from tests.distance.cases import make_blobs
from tests.study.cases import make_label_movie, write_experiment, write_movie

# When a worker is killed, Dask leaves its sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def cluster():
    """A scheduler on the loopback interface, and two worker processes without automatic restart."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler:
        address = scheduler.scheduler_address
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "dask", "worker", address, *options]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_distributed_study_equals_local_study(cluster, tmp_path):
    client, _ = cluster
    sheet = write_experiment(tmp_path)
    with ss.use_scheduler(client.scheduler.address):
        actual = ss.Study.run(sheet, tmp_path / "distributed")
    assert count_executed_tasks(client) == 4
    pd.testing.assert_frame_equal(actual.shapes, ss.Study.run(sheet, tmp_path / "local").shapes)


def test_frames_of_single_movie_are_distributed(cluster, tmp_path):
    client, _ = cluster
    pixels = (
        np.random.default_rng(0).poisson(100 + 400 * (make_label_movie() > 0)).astype(np.uint16)
    )
    movie, initial_count = write_movie(tmp_path / "raw.tif", pixels), count_executed_tasks(client)
    with ss.use_scheduler(client):
        actual = ss.read_outlines(movie)
    assert count_executed_tasks(client) == initial_count + 6
    assert_array_equal(actual.nodes, ss.read_outlines(movie).nodes)


def test_distributed_distances_equal_local_distances(cluster):
    client, _ = cluster
    outlines, initial_count = make_blobs(1100), count_executed_tasks(client)
    with ss.use_scheduler(client):
        actual = ss.pairwise_distances(outlines)
    assert count_executed_tasks(client) > initial_count
    assert_array_equal(actual, ss.pairwise_distances(outlines))


def test_embedding_is_unchanged_when_worker_is_killed(cluster):
    client, workers = cluster

    def kill_first_worker(step, done, total):
        if step == "Comparing shapes" and done == 1:
            workers[0].kill()
            time.sleep(0.2)

    outlines, space = make_blobs(14_000), ss.ShapeSpace(solver="landmarks", n_landmarks=300)
    with ss.use_scheduler(client), ss.on_progress(kill_first_worker):
        actual = space.fit_transform(outlines)
    assert len(client.nthreads()) == 1
    assert_array_equal(actual, space.fit_transform(outlines))
