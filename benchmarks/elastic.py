"""The elastic distance beside BAM and fdasrsf, on one core: python -m benchmarks.elastic"""

import time
from functools import partial

import shapespace as ss
from benchmarks.data import load_real_cells
from benchmarks.peers import compute_fdasrsf_distance
from benchmarks.timing import describe_machine
from shapespace.core.parallel import use_workers


def measure_cpu_seconds(function, clock=time.process_time):
    start = clock()
    function()
    return clock() - start


if __name__ == "__main__":
    print(describe_machine())
    cells = load_real_cells(19_000)[::10]
    pairs = len(cells) * (len(cells) - 1) / 2
    compute_fdasrsf_distance(*cells.nodes[:2])
    # Only the calling thread counts for the peer, so idle BLAS threads are not held against it.
    calls = (partial(compute_fdasrsf_distance, *cells.nodes[row : row + 2]) for row in range(2, 6))
    peer_seconds = min(measure_cpu_seconds(call, time.thread_time) for call in calls)
    print(f"{'fdasrsf, 100 points':<28}{peer_seconds:8.2f} s a pair")
    with use_workers(1):
        for metric in "bam", "elastic":
            for reflection in False, True:
                compare = partial(ss.pairwise_distances, metric=metric, reflection=reflection)
                compare(cells[:50])
                shapespace_seconds = (
                    min(measure_cpu_seconds(partial(compare, cells)) for _ in range(2)) / pairs
                )
                name = metric + ", with reflection" * reflection
                print(
                    f"{name:<28}{shapespace_seconds * 1e6:8.3f} µs a pair "
                    f"{peer_seconds / shapespace_seconds:14,.0f}× fdasrsf"
                )
