"""Which differences in shape between groups the pixel grid alone can explain.

A cell of few pixels has a coarser outline than the same cell of many. A sample of the group with
more pixels per cell is therefore rasterized and traced twice: at its own resolution, and at the
other group's. The difference between the two tracings is the bias of each measure.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.distributions import compute_mean_embeddings
from shapespace.analysis.retracing import rasterize_stacked
from shapespace.analysis.summaries import get_coordinate_columns
from shapespace.core.parallel import split_range
from shapespace.distance.alignment import sample_rows
from shapespace.distance.pairwise import compute_paired_distances
from shapespace.distance.tiles import get_metric
from shapespace.geometry.polygons import Polygons
from shapespace.geometry.tracing import TracedObjects, trace_objects
from shapespace.outlines.outlines import Outlines
from shapespace.stats.hypothesis_tests import ALPHA

# Returns a row per outline, with a column per compared value and any of the map's coordinates.
type OutlineMeasurer = Callable[[Outlines], pd.DataFrame]

_CALIBRATION_COLUMNS = ["perimeter", "pixel_width", "pixel_height"]
_MIN_RADIUS_RATIO = 1.05  # closer resolutions count as equal
_STEPS_PER_OCTAVE = 8  # ratios are rounded, so that contrasts can share a sample
_MIN_RADIUS_PX = 1.5  # below it, the coordinates cannot be pixels
_MAX_RADIUS_PX = 100.0  # larger cells are traced at this size, where the bias is negligible
_TOTAL_SAMPLE_SIZE = 4000
_SAMPLE_SIZE_RANGE = (40, 200)
_POLYGONS_PER_IMAGE = 16
_BIAS_MARGIN = 2.0  # real masks are coarser than ideal rasterizations
_MAX_NOISE_DISTANCE_RATIO = 1.5  # shapes this close, in retracing distances, are indistinguishable


@dataclass(frozen=True, eq=False)
class _Retracing:
    """The same shapes at two resolutions. The tables are results of an `OutlineMeasurer`."""

    rows: np.ndarray  # of the shapes table
    fine: pd.DataFrame
    coarse: pd.DataFrame
    noise_distance: float  # the median BAM distance between a shape's two tracings

    def estimate_bias(self, value: str) -> float:
        """Return the mean change of ``value`` from fine to coarse, or 0 if it is within chance."""
        changes = (self.coarse[value].astype(float) - self.fine[value].astype(float)).dropna()
        return float(changes.mean()) if abs(changes.mean()) > 2 * changes.sem() else 0.0


def find_resolution_artefacts(
    tests: pd.DataFrame,
    design: ExperimentDesign,
    shapes: pd.DataFrame,
    nodes: np.ndarray,
    measure: OutlineMeasurer,
) -> np.ndarray:
    """Return a mask of the rows of ``tests`` that have p < 0.05 and that resolution can explain.

    ``tests`` has the columns of `compare_groups`, for dimensionless values on the difference scale.
    A row without a ``value`` is a test of the whole distribution.
    """
    is_artefact = np.zeros(len(tests), bool)
    candidates = tests.reset_index(drop=True).query(f"p < {ALPHA}")
    if candidates.empty or not {"area", *_CALIBRATION_COLUMNS} <= set(shapes):
        return is_artefact
    pixel_areas = (shapes["area"] / shapes["pixel_width"] / shapes["pixel_height"]).to_numpy(float)
    group_of_row = design.group_of_row
    rows = {name: design.rows[group_of_row == index] for index, name in enumerate(design.groups)}
    radii = {name: np.sqrt(np.median(pixel_areas[rows[name]]) / np.pi) for name in rows}
    contrasts = candidates.groupby(["group", "control"], sort=False)
    sample_size = int(np.clip(_TOTAL_SAMPLE_SIZE // contrasts.ngroups, *_SAMPLE_SIZE_RANGE))
    retracings: dict[tuple[str, int], _Retracing | None] = {}
    for (group, control), contrast_tests in contrasts:
        coarse_group, fine_group = sorted([group, control], key=radii.__getitem__)
        coarse_radius, fine_radius = radii[coarse_group], radii[fine_group]
        if coarse_radius < _MIN_RADIUS_PX or fine_radius < _MIN_RADIUS_RATIO * coarse_radius:
            continue
        step_count = round(_STEPS_PER_OCTAVE * np.log2(fine_radius / coarse_radius))
        if (key := (fine_group, step_count)) not in retracings:
            scales = np.minimum(
                [1, 2 ** (-step_count / _STEPS_PER_OCTAVE)], _MAX_RADIUS_PX / fine_radius
            )
            sample = np.random.default_rng(0).choice(rows[fine_group], sample_size)
            retracings[key] = _retrace_sample(shapes, nodes, sample, scales, measure)
        if (retracing := retracings[key]) is None:
            continue
        partners = np.random.default_rng(1).choice(rows[coarse_group], len(retracing.rows))
        distance = _compute_median_distance(nodes[retracing.rows], nodes[partners])
        for row in contrast_tests.itertuples():
            if distance <= _MAX_NOISE_DISTANCE_RATIO * retracing.noise_distance:
                is_artefact[row.Index] = True
            elif pd.isna(row.value):
                group_rows = rows[fine_group], rows[coarse_group]
                is_artefact[row.Index] = _explains_distribution(retracing, shapes, *group_rows)
            elif row.value in retracing.fine:
                bias = retracing.estimate_bias(row.value) * (1 if group == coarse_group else -1)
                nearest_bound = row.ci_low if row.difference > 0 else row.ci_high
                has_same_sign = bias * row.difference > 0
                is_within_bias = np.sign(bias) * nearest_bound <= _BIAS_MARGIN * abs(bias)
                is_artefact[row.Index] = has_same_sign and is_within_bias
    return is_artefact


def _retrace_sample(
    shapes: pd.DataFrame,
    nodes: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    measure: OutlineMeasurer,
) -> _Retracing | None:
    """Trace ``rows`` at both ``scales``. Returns None if most shapes vanish at one of them."""
    rng = np.random.default_rng(0)
    perimeters, *pixel_sizes = shapes[_CALIBRATION_COLUMNS].iloc[rows].to_numpy(float).T
    # The rotation takes the existing staircase off the grid.
    points = nodes[rows] * (perimeters * np.exp(2j * np.pi * rng.random(len(rows))))[:, None]
    polygons = Polygons.from_counts(points.view(float), np.full(len(rows), nodes.shape[1]))
    offsets = rng.random((len(rows), 2))
    tracings = [
        _retrace_polygons(polygons, np.column_stack(pixel_sizes) / scale, offsets)
        for scale in scales
    ]
    survivors, *indices = np.intersect1d(
        *(outlines.table["shape_id"].to_numpy() for outlines in tracings), return_indices=True
    )
    if len(survivors) < len(rows) / 2:
        return None
    length_units = shapes["length_unit"].iloc[rows[survivors]].to_numpy()
    fine, coarse = (
        replace(subset, table=subset.table.assign(length_unit=length_units))
        for subset in map(Outlines.__getitem__, tracings, indices, strict=True)
    )
    distance = _compute_median_distance(fine.nodes, coarse.nodes)
    table = measure(Outlines.concat([fine, coarse]))
    fine_table, coarse_table = table[: len(fine)], table[len(fine) :].reset_index(drop=True)
    return _Retracing(rows[survivors], fine_table, coarse_table, distance)


def _retrace_polygons(polygons: Polygons, pixel_sizes: np.ndarray, offsets: np.ndarray) -> Outlines:
    """Trace ``polygons`` on grids of ``pixel_sizes``. ``shape_id`` is the index in ``polygons``."""
    in_pixels = polygons.scale(1 / pixel_sizes).translate(offsets)
    chunks = []
    for rows in split_range(len(polygons), _POLYGONS_PER_IMAGE):
        traced = trace_objects(rasterize_stacked(in_pixels.take(rows)))
        chunks.append(traced._replace(label=traced.label - 1 + rows.start))
    traced = TracedObjects.concat(chunks)
    rescaled = traced.polygons.scale(pixel_sizes[traced.label])
    outlines = Outlines.from_polygons(rescaled, staircase="keep")
    shape_ids = traced.label[outlines.table["shape_id"].to_numpy()]
    return replace(outlines, table=outlines.table.assign(shape_id=shape_ids))


def _compute_median_distance(first_nodes: np.ndarray, second_nodes: np.ndarray) -> float:
    indices, nodes = np.arange(len(first_nodes)), np.concatenate([first_nodes, second_nodes])
    metric = get_metric("bam", reflection=False)
    return float(
        np.median(compute_paired_distances(metric, nodes, indices, len(indices) + indices))
    )


def _explains_distribution(
    retracing: _Retracing, shapes: pd.DataFrame, fine_rows: np.ndarray, coarse_rows: np.ndarray
) -> bool:
    """Return whether retracing moves the mean embedding most of the way to the other group's."""
    columns = get_coordinate_columns(retracing.fine)
    if not columns:
        return False
    coordinates = shapes[columns].to_numpy(float)
    samples = [
        *(coordinates[sample_rows(rows, _TOTAL_SAMPLE_SIZE)] for rows in (fine_rows, coarse_rows)),
        *(table[columns].to_numpy(float) for table in (retracing.fine, retracing.coarse)),
    ]
    sizes = np.array([len(sample) for sample in samples])
    labels = np.repeat(np.arange(len(samples)), sizes)
    embeddings = compute_mean_embeddings(np.concatenate(samples), labels, 1 / sizes[labels])
    observed, bias = embeddings[1] - embeddings[0], embeddings[3] - embeddings[2]
    return bool(_BIAS_MARGIN * bias @ observed >= observed @ observed)
