"""`pairwise_distances` beside batched SciPy FFTs: python -m benchmarks.distances"""

import shapespace as ss
from benchmarks.data import ROI_SET, deform_nodes, load_real_cells
from benchmarks.timing import describe_machine, measure_cost, time_baseline_pair


def print_timings(name, outlines, **options):
    ss.pairwise_distances(outlines[:600], **options)
    pairs = len(outlines) * (len(outlines) - 1) / 2
    shapespace_seconds = (
        measure_cost(lambda: ss.pairwise_distances(outlines, **options).shape, 3).seconds / pairs
    )
    baseline = time_baseline_pair(outlines.nodes)
    print(
        f"{name:<28}{len(outlines):>7,} shapes  {shapespace_seconds * 1e9:6.1f} ns a pair  "
        f"baseline {baseline * 1e9:6.0f} ns  {baseline / shapespace_seconds:5.1f}×"
    )


if __name__ == "__main__":
    print(describe_machine())
    movie = load_real_cells(19_000)
    print_timings("MDA-MB-231", movie[::2])
    print_timings("MDA-MB-231", movie[:2000])
    spiky = ss.read_outlines(ROI_SET.parents[1] / "osteosarcoma" / "cells.txt")
    print_timings("Osteosarcoma, deformed", ss.Outlines.from_nodes(deform_nodes(spiky.nodes, 5000)))
