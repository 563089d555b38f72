"""Outlines of a cell that already has one in the same image."""

import numpy as np
import pandas as pd

from shapespace.geometry.overlap import (
    compute_bounding_boxes,
    compute_overlap_areas,
    find_intersecting_boxes,
)
from shapespace.geometry.polygons import PolygonMeasurements, measure_polygons
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.polygons import find_superimposed_outlines

_MIN_DUPLICATE_JACCARD = 0.9
_MAX_DUPLICATE_OFFSET = 0.1  # in cell widths, between the centroids
_MIN_PLANE_OVERLAP = 0.5  # fraction of the smaller outline


def exclude_duplicates(detections: Detections) -> Detections:
    """Exclude each outline that repeats an earlier one of its movie and frame, or nearly does.

    Outlines without meaningful positions, such as centred ones, are never duplicates.
    """
    measurements = measure_polygons(detections.polygons)
    image_ids = _get_image_ids(detections)
    has_area = (measurements.area > 0) & detections.kept
    # These measurements do not depend on the first vertex or the direction.
    keys = pd.DataFrame(measurements._asdict() | {"signed_area": measurements.area}).round(6)
    is_duplicate = keys.assign(image=image_ids, valid=has_area).duplicated().to_numpy() & has_area
    rows = np.flatnonzero(has_area & ~is_duplicate)
    if len(rows) == 1 and is_duplicate.sum() > 1:
        return detections  # A list of one repeated shape has no positions to compare.
    is_superimposed = find_superimposed_outlines(measurements.take(rows), image_ids[rows])
    is_duplicate &= ~np.isin(image_ids, image_ids[rows[is_superimposed]])
    rows = rows[~is_superimposed]

    centres = np.column_stack([measurements.x, measurements.y])[rows]
    margins = _MAX_DUPLICATE_OFFSET / 2 * np.sqrt(measurements.area[rows, None])
    boxes = np.hstack([centres - margins, centres + margins])
    first, second, overlaps = _find_overlaps(detections, measurements, rows, boxes)
    unions = measurements.area[first] + measurements.area[second] - overlaps
    is_duplicate[second[overlaps >= _MIN_DUPLICATE_JACCARD * unions]] = True
    return detections.exclude(is_duplicate, reasons.DUPLICATE)


def exclude_smaller_sections(detections: Detections, z_planes: np.ndarray) -> Detections:
    """Of the outlines of one cell in several ``z_planes``, exclude all but the largest."""
    measurements = measure_polygons(detections.polygons)
    areas = measurements.area
    rows = np.flatnonzero(detections.kept & (areas > 0))
    boxes = compute_bounding_boxes(measurements)[rows]
    first, second, overlaps = _find_overlaps(detections, measurements, rows, boxes)
    smaller = np.where(areas[first] < areas[second], first, second)
    is_same_cell = (z_planes[first] != z_planes[second]) & (
        overlaps > _MIN_PLANE_OVERLAP * areas[smaller]
    )
    is_smaller = np.isin(np.arange(len(detections)), smaller[is_same_cell])
    return detections.exclude(is_smaller, reasons.OTHER_PLANE)


def _get_image_ids(detections: Detections) -> np.ndarray:
    return np.asarray(detections.table.groupby(["movie", "frame"], dropna=False).ngroup())


def _find_overlaps(
    detections: Detections, measurements: PolygonMeasurements, rows: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ordered pairs of ``rows`` whose ``boxes`` intersect, and their overlap areas."""
    image_ids = _get_image_ids(detections)[rows]
    pairs = rows[np.array(find_intersecting_boxes(boxes, image_ids, boxes, image_ids))]
    first, second = pairs[:, pairs[0] < pairs[1]]
    return first, second, compute_overlap_areas(detections.polygons, measurements, first, second)
