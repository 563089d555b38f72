"""Overlap of outlines, and the comparison of a verified region with a frame's current objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from shapespace.edits.model import VerifyStep

_MIN_SAME_CELL_OVERLAP = 0.5  # as a fraction of the smaller area


class VerifiedComparison(NamedTuple):
    """How a frame's objects differ from a `VerifyStep`. Objects are given by their index."""

    identical: np.ndarray  # per verified outline, the object with the same vertices, or -1
    superseded: list[tuple[int, int]]  # verified outline and object, largest intersection first
    is_unverified: np.ndarray  # per object: it is included, where the user verified none like it


def create_area(vertices: ArrayLike) -> shapely.Geometry:
    """Return the area inside an outline, as a valid geometry."""
    return shapely.make_valid(shapely.Polygon(vertices), method="structure", keep_collapsed=False)


def compute_overlap(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Return the area of the intersection, as a fraction of the smaller area."""
    return float(first.intersection(second).area / (min(first.area, second.area) or np.inf))


def compare_with_verified(
    step: VerifyStep, polygons: Sequence[np.ndarray], is_candidate: np.ndarray
) -> VerifiedComparison:
    """Compare ``polygons`` with ``step``. If the segmentation is unchanged, nothing differs.

    ``is_candidate`` marks the polygons that are included and have their centroid in the region.
    """
    indices_by_vertices: dict[bytes, list[int]] = {}
    for index in np.argsort(~is_candidate, kind="stable").tolist():
        indices_by_vertices.setdefault(polygons[index].tobytes(), []).append(index)
    identical = np.full(len(step.outlines), -1)
    for outline_index, outline in enumerate(step.outlines):
        if indices := indices_by_vertices.get(np.array(outline.vertices, float).tobytes()):
            identical[outline_index] = indices.pop(0)
    other_indices = np.setdiff1d(np.arange(len(polygons)), identical).tolist()
    tree = shapely.STRtree([create_area(polygons[index]) for index in other_indices])

    def find_overlapping(vertices: ArrayLike) -> dict[int, float]:
        """Return the area of intersection with each object that shows the same cell."""
        area = create_area(vertices)
        return {
            other_indices[position]: area.intersection(tree.geometries[position]).area
            for position in tree.query(area).tolist()
            if compute_overlap(area, tree.geometries[position]) > _MIN_SAME_CELL_OVERLAP
        }

    is_unverified = is_candidate.copy()
    is_unverified[identical[identical >= 0]] = False
    for vertices in step.ignored:
        is_unverified[list(find_overlapping(vertices))] = False
    intersections = {
        (outline_index, index): intersection
        for outline_index, outline in enumerate(step.outlines)
        for index, intersection in find_overlapping(outline.vertices).items()
        if identical[outline_index] < 0 or is_unverified[index]
    }
    superseded = sorted(intersections, key=lambda pair: -intersections[pair])
    return VerifiedComparison(identical, superseded, is_unverified)
