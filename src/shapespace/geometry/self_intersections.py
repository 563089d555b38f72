"""Detection and repair of self-intersecting polygons."""

from typing import NamedTuple

import numpy as np

from shapespace.core.parallel import map_tasks, split_range
from shapespace.geometry.polygons import Polygons, measure_polygons

MAX_LOOP_FRACTION = 0.02  # of the area; a smaller loop is treated as a drawing error
_TOLERANCE = 1e-9
# Perimeter over width plus height. Repair time is quadratic in the number of intersections.
_MAX_PERIMETER_RATIO = 100


class LoopRemoval(NamedTuple):
    """The result of `remove_small_loops`. Each array has shape (n_polygons,)."""

    polygons: Polygons
    loop_fraction: np.ndarray  # fraction of the area that is in loops
    is_repaired: np.ndarray
    is_degenerate: np.ndarray  # encloses no area


def remove_small_loops(polygons: Polygons) -> LoopRemoval:
    """Measure self-intersection loops, and remove those below `MAX_LOOP_FRACTION` of the area.

    ``polygons`` are finite and have at least 3 vertices each. A polygon that touches itself
    without crossing is unchanged.
    """
    import shapely

    def build_rings(rows: np.ndarray | slice) -> np.ndarray:
        chunk = polygons.take(rows)
        ring_indices = np.repeat(np.arange(len(chunk)), chunk.vertex_counts)
        return np.asarray(shapely.linearrings(chunk.vertices, indices=ring_indices))

    measurements = measure_polygons(polygons)
    chunks = map_tasks(
        lambda rows: shapely.is_simple(build_rings(rows)), split_range(len(polygons), 1024)
    )
    is_simple = np.concatenate([np.empty(0, bool), *chunks])
    extent = measurements.right - measurements.left + measurements.bottom - measurements.top
    is_too_complex = measurements.perimeter > _MAX_PERIMETER_RATIO * extent
    area, loop_fraction = measurements.area, (~is_simple & is_too_complex).astype(float)
    rows = np.flatnonzero(~is_simple & ~is_too_complex)
    repaired_vertices = {}
    for row, ring in zip(rows, build_rings(rows) if len(rows) else (), strict=True):
        valid_geometry = shapely.make_valid(
            shapely.polygons(ring), method="structure", keep_collapsed=False
        )
        # A loop of opposite winding is subtracted from the signed area; an inner one counts twice.
        excess_area = area[row] - valid_geometry.area
        area[row] = valid_geometry.area
        if valid_geometry.area == 0:
            continue
        loop_fraction[row] = max(excess_area, -excess_area / 2) / valid_geometry.area
        largest_component = max(shapely.get_parts(valid_geometry), key=shapely.area)
        # At an intersection in a thin neck, the repair would remove everything beyond the neck.
        if _TOLERANCE < loop_fraction[row] < MAX_LOOP_FRACTION and (
            largest_component.area > (1 - MAX_LOOP_FRACTION) * valid_geometry.area
        ):
            repaired_vertices[row] = shapely.get_coordinates(largest_component.exterior)[:-1]
    repaired_rows = np.array(list(repaired_vertices), np.intp)
    return LoopRemoval(
        polygons.replace_rows(repaired_rows, Polygons.from_list(repaired_vertices.values())),
        loop_fraction,
        is_repaired=np.isin(np.arange(len(polygons)), repaired_rows),
        is_degenerate=(area <= _TOLERANCE * measurements.perimeter**2) & ~is_too_complex,
    )
