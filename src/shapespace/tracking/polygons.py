"""Detections from polygons: validation, staircase removal and contact flags."""

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.overlap import (
    are_within_distance,
    compute_bounding_boxes,
    compute_overlap_areas,
    find_intersecting_boxes,
)
from shapespace.geometry.pixel_grid import PixelOutlines, VertexConvention, find_pixel_outlines
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.geometry.rasterization import retrace_paths
from shapespace.geometry.self_intersections import MAX_LOOP_FRACTION, remove_small_loops
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections

MAX_VERTICES = 100_000
_MAX_PERIMETER = 1e30  # some programs write the largest float for a missing value

_MAX_CONTACT_DISTANCE = 2.5  # px: a watershed line, or a gap of up to two pixels
_MAX_RELATIVE_CONTACT_DISTANCE = 0.2  # in cell widths, for coordinates that are not pixels
_MAX_CONTACT_OVERLAP = 0.5  # fraction of the smaller area; above it, outlines are not neighbours

_CONVENTION_DESCRIPTIONS = {
    VertexConvention.CORNERS: "paths along pixel corners",
    VertexConvention.CENTRES: "chains of pixel centres",
    VertexConvention.MIDPOINTS: "marching squares contours",
}


def detect_polygons(
    polygons: Polygons,
    /,
    *,
    staircase: str = "auto",
    corner_origin: bool = False,
    **columns: object,
) -> Detections:
    """Create detections from the polygons of one file, in pixels, and apply `clean_polygons`.

    ``columns`` are those of `Detections`. Contacts are flagged only if they include ``frame``,
    since a plain list of outlines need not come from one image.
    """
    detections = clean_polygons(
        Detections.from_polygons(polygons, **columns),
        staircase=staircase,
        corner_origin=corner_origin,
    )
    return flag_contacts(detections) if "frame" in columns else detections


def clean_polygons(detections: Detections, *, staircase: str, corner_origin: bool) -> Detections:
    """Exclude invalid polygons, remove small loops, and smooth outlines on the pixel grid.

    Parameters
    ----------
    detections
        The objects of one file, in pixels. An existing ``reason`` takes precedence.
    staircase
        "auto" decides for the whole file, "remove" smooths every outline whose vertices lie on
        the pixel grid, and "keep" smooths none. Smoothing rasterizes an outline and traces the
        mask.
    corner_origin
        The file's origin is the corner of the first pixel, as in ImageJ, not its centre.
        Chains of pixel indices are recognised and are not shifted.
    """
    if staircase not in ("auto", "remove", "keep"):
        raise InputError(f"staircase must be 'auto', 'remove' or 'keep', not {staircase!r}.")
    polygons = detections.polygons
    exclusion_reasons = _get_vertex_errors(polygons)
    valid_rows = np.flatnonzero(exclusion_reasons == "")
    grid = find_pixel_outlines(polygons.take(valid_rows), force=staircase == "remove")
    grid = grid._replace(rows=valid_rows[grid.rows])
    shifts = np.full((len(polygons), 2), -0.5 if corner_origin else 0.0)
    # Pixel centres at integer coordinates are pixel indices, whatever the format specifies.
    shifts[grid.rows[(np.abs(grid.origins - np.rint(grid.origins)) < 0.25).all(axis=1)]] = 0

    retraced_rows = grid.rows[:0] if staircase == "keep" else grid.rows
    if len(retraced_rows):
        polygons = _remove_staircase(polygons, grid, exclusion_reasons)
    is_repaired = np.zeros(len(polygons), bool)
    if len(other_rows := np.setdiff1d(valid_rows, retraced_rows)):
        loops = remove_small_loops(polygons.take(other_rows))
        degenerate_rows = other_rows[loops.is_degenerate]
        crossing_rows = other_rows[loops.loop_fraction >= MAX_LOOP_FRACTION]
        exclusion_reasons[degenerate_rows] = reasons.NO_AREA
        exclusion_reasons[crossing_rows] = reasons.CROSSES_ITSELF
        for row in degenerate_rows:
            if len(np.unique(polygons[row], axis=0)) < 3:
                exclusion_reasons[row] = reasons.TOO_FEW_VERTICES
        is_repaired[other_rows] = loops.is_repaired
        polygons = polygons.replace_rows(other_rows, loops.polygons)

    table = detections.table
    cleaned = Detections(table, polygons.translate(shifts), detections.notes).assign(
        reason=np.where(detections.kept, exclusion_reasons, table["reason"].to_numpy(object)),
        repaired=is_repaired | table["repaired"].to_numpy(),
    )
    if not len(valid_rows):
        return cleaned
    return cleaned.with_note(_format_staircase_note(staircase, grid, len(valid_rows)))


def flag_contacts(detections: Detections) -> Detections:
    """Set ``touching`` for outlines in contact with another of the same movie and frame."""
    measurements = measure_polygons(detections.polygons)
    image_ids = detections.table.groupby(["movie", "frame"], dropna=False).ngroup().to_numpy()
    is_cell = (detections.table["reason"] != reasons.TOO_SMALL).to_numpy(bool)
    is_cell = is_cell & ~find_superimposed_outlines(measurements, image_ids)
    in_contact = find_contacts(detections.polygons, measurements, image_ids, is_cell)
    return detections.assign(touching=detections.table["touching"] | in_contact)


def find_contacts(
    polygons: Polygons, measurements: PolygonMeasurements, image_ids: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return which polygons in ``mask`` touch, or nearly touch, another of them in their image."""
    area = measurements.area
    rows = np.flatnonzero(mask & (area > 0))
    max_distances = np.minimum(
        _MAX_CONTACT_DISTANCE, _MAX_RELATIVE_CONTACT_DISTANCE * np.sqrt(area)
    )
    boxes = compute_bounding_boxes(measurements, max_distances / 2)[rows]
    box_pairs = find_intersecting_boxes(boxes, image_ids[rows], boxes, image_ids[rows])
    first, second = (rows[indices] for indices in box_pairs)
    first, second = first[first < second], second[first < second]

    overlap_fraction = compute_overlap_areas(polygons, measurements, first, second)
    overlap_fraction /= np.minimum(area[first], area[second])
    in_contact = overlap_fraction > 1e-6
    disjoint_first, disjoint_second = first[~in_contact], second[~in_contact]
    in_contact[~in_contact] = are_within_distance(
        polygons,
        measurements,
        disjoint_first,
        disjoint_second,
        np.minimum(max_distances[disjoint_first], max_distances[disjoint_second]),
    )
    in_contact &= overlap_fraction < _MAX_CONTACT_OVERLAP
    touching = np.zeros(len(polygons), bool)
    touching[first[in_contact]] = touching[second[in_contact]] = True
    return touching


def find_superimposed_outlines(
    measurements: PolygonMeasurements, image_ids: np.ndarray
) -> np.ndarray:
    """Return a mask of the outlines of each image whose total area exceeds its bounding box.

    Such outlines, for example centred ones, have no meaningful relative positions.
    """
    images = pd.DataFrame(measurements._asdict() | {"area": measurements.area}).groupby(image_ids)
    width = images["right"].transform("max") - images["left"].transform("min")
    height = images["bottom"].transform("max") - images["top"].transform("min")
    return np.asarray(images["area"].transform("sum") > 1.2 * width * height)


def _get_vertex_errors(polygons: Polygons) -> np.ndarray:
    """Return a reason per polygon for a missing coordinate or invalid vertex count, or ""."""
    vertex_counts = polygons.vertex_counts
    return np.select(
        [
            (vertex_counts > 0) & ~(measure_polygons(polygons).perimeter < _MAX_PERIMETER),
            vertex_counts < 3,
            vertex_counts > MAX_VERTICES,
        ],
        [reasons.MISSING_COORDINATE, reasons.TOO_FEW_VERTICES, reasons.TOO_MANY_VERTICES],
        "",
    ).astype(object)


def _remove_staircase(
    polygons: Polygons, grid: PixelOutlines, exclusion_reasons: np.ndarray
) -> Polygons:
    """Return ``polygons`` with ``grid.rows`` retraced; update ``exclusion_reasons`` in place."""
    objects, loop_fractions = retrace_paths(grid.paths)
    traced_rows = grid.rows[objects.label]
    exclusion_reasons[grid.rows] = reasons.TOO_SMALL
    exclusion_reasons[traced_rows] = reasons.get_mask_reasons(objects)
    exclusion_reasons[grid.rows[loop_fractions >= MAX_LOOP_FRACTION]] = reasons.CROSSES_ITSELF
    traced_polygons = objects.polygons.translate(grid.origins[objects.label])
    return polygons.replace_rows(traced_rows, traced_polygons)


def _format_staircase_note(staircase: str, grid: PixelOutlines, outline_count: int) -> str:
    if staircase == "keep":
        return "The outlines were used as they are, with no staircase removal."
    if not len(grid.rows):
        return "The outlines do not follow the pixel grid, so they were used as they are."
    subject = "The outlines"
    if len(grid.rows) < outline_count:
        subject = f"{len(grid.rows):,} of {outline_count:,} outlines"
    return (
        f"{subject} follow the pixel grid ({_CONVENTION_DESCRIPTIONS[grid.convention]}), "
        "so their staircase was removed."
    )
