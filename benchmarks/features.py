"""Features, average shapes and saved maps: python -m benchmarks.features [N_SHAPES]"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from skimage.draw import polygon2mask
from skimage.measure import regionprops_table

import shapespace as ss
from benchmarks.data import ROI_SET, load_real_cells
from benchmarks.timing import describe_machine, measure_cost
from shapespace.distance.alignment import mean_shape
from shapespace.outlines.features import measure_features

PAPER_SIZE = 37_818
PROPERTIES = (
    "area",
    "perimeter",
    "solidity",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "orientation",
    "extent",
)


def rasterise_and_measure(polygons):
    for xy in polygons:
        corners = (xy - np.floor(xy.min(axis=0)) + 1)[:, ::-1]
        mask = polygon2mask(np.ceil(corners.max(axis=0)).astype(int) + 2, corners)
        regionprops_table(mask.astype(np.uint8), properties=PROPERTIES)


def time_features():
    outlines = ss.read_outlines(ROI_SET, min_frames=5)
    shapespace_seconds = measure_cost(lambda: measure_features(outlines), repeats=3).seconds / len(
        outlines
    )
    sample = outlines[::50].polygons
    peer_seconds = measure_cost(lambda: rasterise_and_measure(sample), repeats=2).seconds / len(
        sample
    )
    print(
        f"features: {shapespace_seconds * 1e6:.1f} µs a shape; rasterise + regionprops "
        f"on one thread "
        f"{peer_seconds * 1e6:,.0f} µs, {peer_seconds / shapespace_seconds:.0f}× as long"
    )


def time_map(outlines):
    fitted, new = outlines[:-500], outlines[-500:]
    space = ss.ShapeSpace().fit(fitted)
    coordinates, stds = space.transform(new), space.embedding_.std(axis=0)
    for coordinate_count in 2, 5:
        points = coordinates[:60, :coordinate_count]
        measurements = [measure_cost(partial(space.inverse_transform, point)) for point in points]
        round_trip = space.transform(
            ss.Outlines.concat([measurement.result for measurement in measurements])
        )
        residuals = (
            np.abs(round_trip[:, :coordinate_count] - points) / stds[:coordinate_count]
        ).max(axis=1)
        seconds = np.median([measurement.seconds for measurement in measurements])
        print(
            f"inverse from {coordinate_count} coordinates: {seconds * 1e3:.0f} ms; "
            f"miss in SDs (median, 90%, largest) {np.quantile(residuals, [0.5, 0.9, 1]).round(3)}"
        )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "map"
        measurement = measure_cost(lambda: space.save(path))
        size = path.stat().st_size / 1e6
        print(
            f"save: {measurement.seconds:.1f} s, {size:.1f} MB, error in SDs "
            f"{measurement.result.round(4)}"
        )
    for placement in "knn", "pyramid":
        measurement = measure_cost(partial(space.set_params(placement=placement).transform, new))
        rms_difference = np.sqrt(np.mean((measurement.result - coordinates) ** 2, axis=0)) / stds
        print(
            f"{placement}: {measurement.seconds:.1f} s, from Nyström in SDs "
            f"{rms_difference.round(3)}"
        )


if __name__ == "__main__":
    print(describe_machine())
    time_features()
    cells = load_real_cells(int(sys.argv[1]) if len(sys.argv) > 1 else PAPER_SIZE)
    seconds = measure_cost(lambda: measure_features(cells)).seconds
    print(f"features of {len(cells):,} shapes of 512 vertices: {seconds:.1f} s")
    print(f"their mean: {measure_cost(lambda: mean_shape(cells), repeats=3).seconds * 1e3:.0f} ms")
    time_map(cells)
