"""Classical shape features, computed exactly from polygons."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.core.kernels import kernel
from shapespace.core.parallel import run_tasks, split_range
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.outlines.outlines import Outlines

_BOX_PADDING = 0.1  # around the bounding box, as a fraction of its longer side


class Feature(NamedTuple):
    """Metadata of one column of `measure_features`."""

    label: str
    unit: str = ""  # "{length}" is a placeholder for the shapes' length unit
    # Features of one category are nearly redundant. Those with none are not used in captions.
    category: str = ""
    comparatives: tuple[str, str] = ("", "")  # describe shapes with a lower and a higher value

    @property
    def is_size(self) -> bool:
        """Whether the value depends on the pixel size."""
        return "{length}" in self.unit

    def format_axis_label(self, length_unit: str) -> str:
        """Return the label, followed by the unit in parentheses if the feature has one."""
        return f"{self.label} ({self.unit.format(length=length_unit)})" if self.unit else self.label


_ELONGATION = ("less elongated", "more elongated")
_COMPACTNESS = ("less compact", "more compact")

FEATURES = {
    "area": Feature("Area", "{length}²", "size", ("smaller", "larger")),
    "perimeter": Feature("Perimeter", "{length}"),
    "area_convex": Feature("Convex area", "{length}²"),
    "equivalent_diameter_area": Feature("Equivalent diameter", "{length}"),
    "axis_major_length": Feature("Major axis", "{length}"),
    "axis_minor_length": Feature("Minor axis", "{length}"),
    "radius_max": Feature("Largest radius", "{length}"),
    "radius_min": Feature("Smallest radius", "{length}"),
    "radius_ratio": Feature("Radius ratio"),
    "axis_ratio": Feature("Axis ratio", "", "elongation", _ELONGATION[::-1]),
    "eccentricity": Feature("Eccentricity", "", "elongation", _ELONGATION),
    "irregularity": Feature("Irregularity"),
    "solidity": Feature("Solidity", "", "concavity", ("more concave", "more convex")),
    "circularity": Feature("Circularity", "", "compactness", _COMPACTNESS),
    "perimeter_ratio": Feature("Perimeter ratio", "", "compactness", _COMPACTNESS[::-1]),
    "symmetry": Feature("Symmetry", "", "symmetry", ("more lopsided", "more symmetric")),
    "extent": Feature("Extent"),
    "irregularity_background": Feature("Background irregularity"),
    "orientation": Feature("Orientation", "rad"),
    "major_axis_angle": Feature("Major-axis angle", "°"),
}


class _PolygonIntegrals(NamedTuple):
    """Arrays of shape (n_polygons,). Moments are of the area, and radii from its centroid."""

    variance_x: np.ndarray
    variance_y: np.ndarray
    covariance: np.ndarray
    radius_min: np.ndarray
    radius_max: np.ndarray
    area_convex: np.ndarray
    area_mirrored: np.ndarray  # intersection with the reflection about the major axis


def measure_features(outlines: Outlines) -> pd.DataFrame:
    """Measure the shape features of each outline, exactly, on its polygon.

    Names and conventions follow scikit-image's ``regionprops`` where it has the feature.

    Parameters
    ----------
    outlines : Outlines
        The shapes to measure.

    Returns
    -------
    DataFrame, shape (n_shapes, 20)
        One column per feature, as defined in docs/features.md. Lengths and areas are in the
        ``length_unit`` of ``outlines.table``, ``orientation`` in radians and ``major_axis_angle``
        in degrees.

    Examples
    --------
    >>> box = measure_features(Outlines.from_polygons([[(0, 0), (4, 0), (4, 1), (0, 1)]]))
    >>> box[["area", "solidity", "axis_ratio"]].round(6).to_numpy().tolist()
    [[4.0, 1.0, 0.25]]
    """
    widths, heights = outlines.table["pixel_width"], outlines.table["pixel_height"]
    return measure_polygon_features(outlines.polygons, widths, heights, step="Measuring shapes")


def measure_polygon_features(
    polygons: Polygons,
    pixel_width: ArrayLike = 1.0,
    pixel_height: ArrayLike = 1.0,
    *,
    step: str | None = None,
) -> pd.DataFrame:
    """Return `measure_features` for ``polygons``. Features undefined at zero area are NaN."""
    values = np.empty((len(FEATURES), len(polygons)))
    pixel_widths = polygons.broadcast_values(pixel_width)
    pixel_heights = polygons.broadcast_values(pixel_height)

    def measure_chunk(rows: slice) -> None:
        chunk, pixel_sizes = polygons.take(rows), (pixel_widths[rows], pixel_heights[rows])
        measurements = measure_polygons(chunk, *pixel_sizes)
        transforms = np.column_stack([*pixel_sizes, measurements.x, measurements.y])
        with np.errstate(divide="ignore", invalid="ignore"):
            features = _derive_features(measurements, _integrate_polygons(chunk, transforms))
        values[:, rows] = [features[name] for name in FEATURES]

    run_tasks(measure_chunk, split_range(len(polygons), 512), step=step)
    return pd.DataFrame(values.T, columns=list(FEATURES), copy=False)


def _derive_features(
    measurements: PolygonMeasurements, integrals: _PolygonIntegrals
) -> dict[str, np.ndarray]:
    area, perimeter, covariance = measurements.area, measurements.perimeter, integrals.covariance
    mean_variance = (integrals.variance_x + integrals.variance_y) / 2
    variance_difference = integrals.variance_x - integrals.variance_y
    anisotropy = np.hypot(variance_difference / 2, covariance)
    major_variance = mean_variance + anisotropy
    minor_variance = np.maximum(mean_variance - anisotropy, 0)
    width, height = measurements.right - measurements.left, measurements.bottom - measurements.top
    return {
        "area": area,
        "perimeter": perimeter,
        "area_convex": integrals.area_convex,
        "equivalent_diameter_area": np.sqrt(4 * area / np.pi),
        "axis_major_length": 4 * np.sqrt(major_variance),
        "axis_minor_length": 4 * np.sqrt(minor_variance),
        "radius_max": integrals.radius_max,
        "radius_min": integrals.radius_min,
        "radius_ratio": integrals.radius_min / integrals.radius_max,
        "axis_ratio": np.sqrt(minor_variance / major_variance),
        "eccentricity": np.sqrt(1 - minor_variance / major_variance),
        "irregularity": _compute_irregularity(integrals.radius_max, area),
        # Rounding errors can make these two ratios exceed 1.
        "solidity": np.minimum(area / integrals.area_convex, 1),
        "symmetry": np.clip(integrals.area_mirrored / area, 0, 1),
        "circularity": 4 * np.pi * area / perimeter**2,
        "perimeter_ratio": perimeter / (2 * np.sqrt(np.pi * np.where(area > 0, area, np.nan))),
        "extent": area / (width * height),
        "irregularity_background": _compute_background_irregularity(measurements, width, height),
        "orientation": np.arctan2(2 * covariance, -variance_difference) / 2,
        # The image's y axis points down, so an anticlockwise angle on screen is negative in x, y.
        "major_axis_angle": np.degrees(np.arctan2(-2 * covariance, variance_difference) / 2),
    }


def _compute_irregularity(radius_max: np.ndarray, area: np.ndarray) -> np.ndarray:
    return np.asarray(radius_max * np.sqrt(np.pi / area) - 1)


def _compute_background_irregularity(
    measurements: PolygonMeasurements, width: np.ndarray, height: np.ndarray
) -> np.ndarray:
    """Return the irregularity of the padded bounding box minus the shape."""
    padding = 2 * _BOX_PADDING * np.maximum(width, height)
    background_area = (width + padding) * (height + padding) - measurements.area
    # Subtracting the shape shifts the centroid from the box centre. The farthest point is a corner.
    offset_x = np.abs(measurements.x - (measurements.left + measurements.right) / 2)
    offset_y = np.abs(measurements.y - (measurements.top + measurements.bottom) / 2)
    shift_x = offset_x * measurements.area / background_area
    shift_y = offset_y * measurements.area / background_area
    radius_max = np.hypot((width + padding) / 2 + shift_x, (height + padding) / 2 + shift_y)
    return _compute_irregularity(radius_max, background_area)


def _integrate_polygons(polygons: Polygons, transforms: np.ndarray) -> _PolygonIntegrals:
    """Integrate ``polygons``. A row of ``transforms`` is pixel width, height, centroid x, y."""
    values = np.full((len(_PolygonIntegrals._fields), len(polygons)), np.nan)
    buffer_length = int(polygons.vertex_counts.max(initial=0)) + 2
    float_buffers = np.empty((6, buffer_length))
    int_buffers = np.empty((3, buffer_length), np.int64)
    _fill_integrals(*polygons.kernel_arrays, transforms, float_buffers, int_buffers, values)
    return _PolygonIntegrals(*values)


@kernel
def _fill_integrals(
    xy: np.ndarray,
    offsets: np.ndarray,
    transforms: np.ndarray,
    float_buffers: np.ndarray,
    int_buffers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out``, which has a row per field of `_PolygonIntegrals`."""
    x, y = float_buffers[0], float_buffers[1]
    for row in range(len(offsets) - 1):
        start, vertex_count = offsets[row], offsets[row + 1] - offsets[row]
        if vertex_count < 3:
            continue
        for j in range(vertex_count):
            x[j] = xy[start + j, 0] * transforms[row, 0] - transforms[row, 2]
            y[j] = xy[start + j, 1] * transforms[row, 1] - transforms[row, 3]
        x[vertex_count], y[vertex_count] = x[0], y[0]
        twice_area = moment_xx = moment_yy = moment_xy = perimeter = sum_x = sum_y = 0.0
        min_square, max_square = np.inf, 0.0  # squared radii
        for j in range(vertex_count):
            ax, ay, bx, by = x[j], y[j], x[j + 1], y[j + 1]
            cross, dx, dy = ax * by - bx * ay, bx - ax, by - ay
            twice_area += cross
            moment_xx += cross * (ax * ax + ax * bx + bx * bx)
            moment_yy += cross * (ay * ay + ay * by + by * by)
            moment_xy += cross * (ax * (2 * ay + by) + bx * (ay + 2 * by))
            squared_length, squared_radius = dx * dx + dy * dy, ax * ax + ay * ay
            length = np.sqrt(squared_length)
            perimeter += length
            sum_x, sum_y = sum_x + length * (ax + bx), sum_y + length * (ay + by)
            max_square = squared_radius if squared_radius > max_square else max_square
            if 0 < -(ax * dx + ay * dy) < squared_length:  # the nearest point is inside the edge
                squared_radius = cross * cross / squared_length
            min_square = squared_radius if squared_radius < min_square else min_square
        if not 0 < abs(twice_area) < np.inf:
            continue
        variance_x, variance_y = moment_xx / (6 * twice_area), moment_yy / (6 * twice_area)
        covariance = moment_xy / (12 * twice_area)
        out[0, row], out[1, row], out[2, row] = variance_x, variance_y, covariance
        out[3, row], out[4, row] = np.sqrt(min_square), np.sqrt(max_square)
        # Move the mean boundary point to the origin, and rotate the major axis onto the x axis.
        angle = np.arctan2(2 * covariance, variance_x - variance_y) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        for j in range(vertex_count + 1):
            ax, ay = x[j] - sum_x / (2 * perimeter), y[j] - sum_y / (2 * perimeter)
            x[j], y[j] = ax * cos + ay * sin, ay * cos - ax * sin
        out[6, row] = _compute_mirrored_area(vertex_count, float_buffers, int_buffers)
        out[5, row] = _compute_convex_area(vertex_count, float_buffers, int_buffers)


@kernel
def _compute_mirrored_area(
    vertex_count: int, float_buffers: np.ndarray, int_buffers: np.ndarray
) -> float:
    """Return the intersection area of a polygon and its reflection about the x axis.

    The closed polygon is in ``float_buffers[:2]``. It is a signed sum of the regions below its
    edges, so the area is ½ Σ sₑ s_f ∫|yₑ + y_f| dx over the common x range of all pairs of edges
    e, f, where s is the sign of an edge's direction along x.
    """
    x, y = float_buffers[0], float_buffers[1]
    min_x, max_x = float_buffers[2], float_buffers[3]
    left_y, slopes = float_buffers[4], float_buffers[5]
    bucket_ends, buckets, signs = int_buffers[0], int_buffers[1], int_buffers[2]
    left = right = x[0]
    for j in range(vertex_count + 1):
        left, right, bucket_ends[j] = min(left, x[j]), max(right, x[j]), 0
    buckets_per_unit = (vertex_count - 1) / (right - left)
    # A counting sort by left endpoint groups the edges whose x ranges overlap.
    for j in range(vertex_count):
        buckets[j] = int((min(x[j], x[j + 1]) - left) * buckets_per_unit)
        bucket_ends[buckets[j] + 1] += 1
    for j in range(vertex_count):
        bucket_ends[j + 1] += bucket_ends[j]
    for j in range(vertex_count):
        e, dx = bucket_ends[buckets[j]], x[j + 1] - x[j]
        bucket_ends[buckets[j]] += 1
        min_x[e], max_x[e] = min(x[j], x[j + 1]), max(x[j], x[j + 1])
        left_y[e], signs[e] = y[j if dx > 0 else j + 1], 1 if dx > 0 else -1
        slopes[e] = (y[j + 1] - y[j]) / dx if dx else 0.0
    total = 0.0
    for e in range(vertex_count):
        for f in range(e, bucket_ends[int((max_x[e] - left) * buckets_per_unit)]):
            x0 = max(min_x[e], min_x[f])
            width = min(max_x[e], max_x[f]) - x0
            if width <= 0:
                continue
            a = left_y[e] + slopes[e] * (x0 - min_x[e]) + left_y[f] + slopes[f] * (x0 - min_x[f])
            b = a + (slopes[e] + slopes[f]) * width
            twice_mean = abs(a + b) if a * b >= 0 else (a * a + b * b) / abs(a - b)
            total += signs[e] * signs[f] * width * twice_mean * (0.25 if e == f else 0.5)
    return total


@kernel
def _compute_convex_area(
    vertex_count: int, float_buffers: np.ndarray, int_buffers: np.ndarray
) -> float:
    """Return the convex hull area by quickhull, reordering the points ``float_buffers[:2]``."""
    x, y = float_buffers[0], float_buffers[1]
    # A stack of chords from a to b, each with the index range of the points outside it.
    from_x, from_y = float_buffers[2], float_buffers[3]
    to_x, to_y = float_buffers[4], float_buffers[5]
    starts, stops = int_buffers[0], int_buffers[1]
    first = 0
    for j in range(vertex_count):
        if x[j] * x[j] + y[j] * y[j] > x[first] * x[first] + y[first] * y[first]:
            first = j
    # The point farthest from any position is a hull vertex; two such points give the first chord.
    ax, ay = bx, by = cx, cy = x[first], y[first]
    for j in range(vertex_count):
        if (x[j] - ax) ** 2 + (y[j] - ay) ** 2 > (cx - ax) ** 2 + (cy - ay) ** 2:
            cx, cy = x[j], y[j]
    start, stop, depth, twice_area = 0, vertex_count, 0, 0.0
    while True:
        for side in range(2):
            px, py, qx, qy = (cx, cy, bx, by) if side else (ax, ay, cx, cy)
            end = start
            for j in range(start, stop):
                if (qx - px) * (y[j] - py) > (qy - py) * (x[j] - px):
                    x[j], y[j], x[end], y[end] = x[end], y[end], x[j], y[j]
                    end += 1
            if end > start:
                from_x[depth], from_y[depth], to_x[depth], to_y[depth] = px, py, qx, qy
                starts[depth], stops[depth] = start, end
                depth, start = depth + 1, end
        if not depth:
            return twice_area / 2
        depth -= 1
        ax, ay, bx, by = from_x[depth], from_y[depth], to_x[depth], to_y[depth]
        start, stop = starts[depth], stops[depth] - 1
        max_cross, apex = 0.0, start
        for j in range(start, stop + 1):
            cross = (bx - ax) * (y[j] - ay) - (by - ay) * (x[j] - ax)
            if cross > max_cross:
                max_cross, apex = cross, j
        twice_area += max_cross
        cx, cy = x[apex], y[apex]
        x[apex], y[apex] = x[stop], y[stop]
