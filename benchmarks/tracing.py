"""Accuracy and speed of tracing masks. Run with ``python -m benchmarks.tracing``."""

from pathlib import Path
from time import perf_counter

import numpy as np
from skimage.measure import find_contours, regionprops

from shapespace.core.parallel import get_worker_count, use_workers
from shapespace.distance.bam import compute_reference_distances
from shapespace.geometry.nodes import N_NODES, resample_polygons
from shapespace.geometry.polygons import Polygons
from shapespace.outlines.outlines import Outlines
from tests.geometry.cases import (
    compute_tracing_errors,
    load_osteosarcoma_polygons,
    make_cell_mask,
    make_ground_truth_cells,
)

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LIMITS = {1: 0.0028, 0.5: 0.003}


def trace_marching_squares(mask):
    return max(find_contours(np.pad(mask, 1), 0.5, fully_connected="high"), key=len)[:, ::-1]


def print_accuracy(polygons):
    print(f"Median d from {len(polygons)} rasterised cells to their true outline")
    print("size  truth blurred by  marching squares  shapespace  limit")
    for scale, limit in LIMITS.items():
        for blur_px in (1, 2, 3, 5):
            cells = make_ground_truth_cells(polygons, blur_px=blur_px, scale=scale)
            reference = Polygons.from_list(
                trace_marching_squares(make_cell_mask(cell)) for cell in cells
            )
            baseline = compute_reference_distances(
                resample_polygons(Polygons.from_list(cells)), resample_polygons(reference)
            )
            actual = np.median(compute_tracing_errors(cells))
            print(
                f"{scale:4}  {blur_px:13} px  {np.median(baseline):16.4f}  {actual:10.4f}  {limit}"
            )


def make_label_movie(polygons, n_frames=100, grid_size=7, pitch=120):
    """Return a movie in which a grid of real cells drifts a pixel a frame."""
    masks = map(make_cell_mask, make_ground_truth_cells(polygons, blur_px=2, scale=0.5))
    small = [mask for mask in masks if max(mask.shape) <= pitch][: grid_size**2]
    field = np.zeros((grid_size * pitch, grid_size * pitch + n_frames), np.uint16)
    for index, mask in enumerate(small):
        top, left = pitch * (index // grid_size), pitch * (index % grid_size)
        field[top : top + mask.shape[0], left : left + mask.shape[1]] = mask * (index + 1)
    return np.stack([np.roll(field, frame, axis=1) for frame in range(n_frames)])


def trace_with_scikit_image(movie):
    nodes = []
    for frame in movie:
        for region in regionprops(frame):
            ring = trace_marching_squares(region.image) @ [1, 1j]
            arc_length = np.append(0, np.cumsum(np.abs(np.diff(ring))))
            points = np.interp(np.arange(N_NODES) / N_NODES * arc_length[-1], arc_length, ring)
            nodes.append((points - points.mean()) / arc_length[-1])
    return np.array(nodes)


def measure_best_seconds(function, movie):
    times = []
    for _ in range(3):
        start = perf_counter()
        function(movie)
        times.append(perf_counter() - start)
    return min(times)


def print_speed(polygons):
    movie = make_label_movie(polygons)
    print(f"\nLabel movie {movie.shape} to nodes: {Outlines.from_labels(movie)}")
    baseline = measure_best_seconds(trace_with_scikit_image, movie)
    print(f"regionprops + find_contours + interp: {baseline:.2f} s")
    for workers in sorted({1, get_worker_count()}):
        with use_workers(workers):
            actual = measure_best_seconds(Outlines.from_labels, movie)
        print(
            f"shapespace with tracking, {workers} threads: {actual:.2f} s, {baseline / actual:.1f}×"
        )


if __name__ == "__main__":
    real = load_osteosarcoma_polygons(DATA)
    print_accuracy(real)
    print_speed(real)
