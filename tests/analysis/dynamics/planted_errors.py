"""Segmentation errors planted in tracked outlines, and the measures that they could change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from shapespace.analysis.dynamics.analysis import FAMILIES
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.outlines.outlines import compute_nodes


def distort_polygon(vertices, kind, direction):
    """Return the outline without its protrusions, cut, merged with debris, dilated or eroded."""
    cell = shapely.make_valid(shapely.Polygon(vertices), method="structure")
    radius, centre = np.sqrt(cell.area / np.pi), shapely.get_coordinates(cell.centroid)[0]
    distortions = (
        lambda: cell.buffer(-0.45 * radius).buffer(0.45 * radius),
        lambda: cell - shapely.Point(centre + 3.3 * radius * direction).buffer(3 * radius),
        lambda: cell | shapely.Point(centre + 1.2 * radius * direction).buffer(0.7 * radius),
        lambda: cell.buffer(0.2 * radius),
        lambda: cell.buffer(-0.2 * radius),
    )
    distorted = distortions[kind % len(distortions)]()
    largest = max(shapely.get_parts(cell if distorted.is_empty else distorted), key=shapely.area)
    return shapely.get_coordinates(largest.exterior)[:-1]


def plant_mask_errors(outlines, fraction, seed):
    """Return ``outlines`` with errors in a random ``fraction`` of the rows, and those rows."""
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.choice(len(outlines), round(fraction * len(outlines)), replace=False))
    angles = rng.uniform(0, 2 * np.pi, len(rows))
    distorted = Polygons.from_list(
        distort_polygon(outlines.polygons[row], kind, np.array([np.cos(angle), np.sin(angle)]))
        for kind, (row, angle) in enumerate(zip(rows, angles, strict=True))
    )
    polygons, table = outlines.polygons.replace_rows(rows, distorted), outlines.table
    measured = measure_polygons(polygons, table["pixel_width"], table["pixel_height"])
    table = table.assign(
        **{name: getattr(measured, name) for name in ("x", "y", "area", "perimeter")}
    )
    nodes = compute_nodes(table, polygons)
    return replace(outlines, nodes=nodes, table=table, polygons=polygons), rows


def average_measures(result):
    """Return the mean of each measure of a `Dynamics` that has at least 20 tracks or events."""
    tables = {"events": result.events, "sectors": result.sectors, "passages": result.passages}
    columns = pd.DataFrame(
        {
            measure: tables.get(family, result.tracks)[measure]
            for family, measures in FAMILIES.items()
            for measure in measures
        }
    )
    return columns.mean()[columns.count() >= 20]
