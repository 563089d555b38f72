"""Exact and landmark maps at the paper's size: python -m benchmarks.maps"""

import numpy as np

import shapespace as ss
from benchmarks.data import load_real_cells
from benchmarks.timing import describe_machine, measure_cost, time_baseline_pair

PAPER_SIZE = 37_818

if __name__ == "__main__":
    print(describe_machine())
    outlines = load_real_cells(PAPER_SIZE)
    ss.ShapeSpace(solver="landmarks", n_landmarks=100).fit(outlines[:600])
    baseline = time_baseline_pair(outlines.nodes) * PAPER_SIZE * (PAPER_SIZE - 1) / 2
    exact = measure_cost(lambda: ss.ShapeSpace(solver="exact").fit(outlines).embedding_)
    print(
        f"exact: {exact.seconds:.1f} s, peak {exact.peak_gb:.2f} GB; the baseline's distances "
        f"alone would take {baseline:.0f} s, {baseline / exact.seconds:.0f}× as long"
    )
    for seed in range(5):
        measurement = measure_cost(
            lambda s=seed: ss.ShapeSpace(solver="landmarks", random_state=s).fit(outlines)
        )
        coordinates = measurement.result.embedding_
        min_correlation = min(
            np.corrcoef(a, b)[0, 1] for a, b in zip(coordinates.T, exact.result.T, strict=True)
        )
        error = np.sqrt(np.mean((coordinates - exact.result) ** 2, axis=0)) / exact.result.std(
            axis=0
        )
        print(
            f"landmarks, seed {seed}: {measurement.seconds:.1f} s, lowest correlation "
            f"{min_correlation:.5f}, "
            f"error {error.round(3)}, reported {measurement.result.landmark_error_.round(3)}"
        )
