"""The records that the outline formats return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from shapespace.geometry.polygons import Polygons
from shapespace.geometry.tracing import MAX_STRAY_FRACTION
from shapespace.io import limits
from shapespace.io.files import InputFile
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections

if TYPE_CHECKING:
    import shapely

MAX_FRAME = 2**31 - 1


@dataclass(frozen=True, eq=False)
class DecodedOutlines:
    """The outlines of one file or movie as they are stored: not yet cleaned or tracked.

    Attributes
    ----------
    detections
        The polygons, in pixels, and the columns that the format provides.
    has_frames
        Outlines of one movie and frame come from one image, so they can be in contact.
    corner_origin
        The origin is the corner of the first pixel, not its centre.
    is_sub_pixel
        For all or for each outline: shapespace exported it, so it must not be smoothed again.
    image_sizes
        Width and height in pixels by movie, NaN if unknown. If it is not empty, outlines at the
        image border are excluded.
    notes
        Messages for the user about the decisions made while decoding.
    z_planes
        The z index of each outline, if the format has one. It may turn out to count frames.
    """

    detections: Detections
    has_frames: bool = False
    corner_origin: bool = False
    is_sub_pixel: np.ndarray | bool = False
    image_sizes: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    z_planes: np.ndarray | None = None

    @classmethod
    def from_polygons(
        cls,
        source: InputFile | str,
        polygons: Polygons,
        columns: Mapping[str, object],
        *,
        corner_origin: bool = False,
        is_sub_pixel: np.ndarray | bool = False,
        image_sizes: Mapping[str, tuple[float, float]] | None = None,
        notes: Sequence[str] = (),
    ) -> Self:
        """Create the record; ``source`` is named in the error for too many vertices."""
        limits.check_limit(
            source,
            int(polygons.vertex_counts.max(initial=0)),
            limits.MAX_OUTLINE_VERTICES,
            "vertices in an outline",
            "Check that consecutive outlines are separated.",
        )
        return cls(
            Detections.from_polygons(polygons, **columns),
            "frame" in columns,
            corner_origin,
            is_sub_pixel,
            image_sizes or {},
            tuple(notes),
        )


class DecodedObject(NamedTuple):
    """The outer boundary of one object, or the reason for which it has none."""

    vertices: np.ndarray = np.empty((0, 2))
    hole_fraction: float = 0.0
    stray_fraction: float = 0.0
    reason: str = ""


def stack_objects(objects: Sequence[DecodedObject]) -> tuple[Polygons, dict[str, object]]:
    """Return the polygons of ``objects``, and their other fields as columns of `Detections`."""
    return Polygons.from_list([item.vertices for item in objects]), {
        "hole_share": [item.hole_fraction for item in objects],
        "stray_share": [item.stray_fraction for item in objects],
        "reason": [item.reason for item in objects],
    }


def is_frame_number(values: np.ndarray) -> np.ndarray:
    """Return a mask of the float ``values`` that are integers from 0 to ``MAX_FRAME``."""
    return np.asarray((values >= 0) & (values <= MAX_FRAME) & (values == np.rint(values)))


def fill_ring(ring: np.ndarray) -> shapely.Geometry:
    """Return the interior of ``ring`` as a valid geometry, which is empty for an invalid ring."""
    import shapely

    if len(ring) < 3 or not (np.abs(ring) < 1e12).all():
        return shapely.Polygon()
    polygon = shapely.Polygon(np.vstack([ring, ring[:1]]))
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def select_largest_component(rings: Sequence[np.ndarray], *, holes: bool = True) -> DecodedObject:
    """Return the outer boundary of the largest component of an area with several ``rings``.

    If ``holes`` is True, a ring inside another is a hole; otherwise the area is their union.
    """
    if len(rings) <= 1:
        return DecodedObject(rings[0]) if rings else DecodedObject()
    if not all(np.isfinite(ring).all() for ring in rings):
        return DecodedObject(reason=reasons.MISSING_COORDINATE)
    import shapely

    combine = shapely.symmetric_difference if holes else shapely.union
    geometry = reduce(combine, map(fill_ring, rings))
    if not geometry.area:
        return DecodedObject(rings[0])
    largest = max(shapely.get_parts(geometry), key=lambda component: component.area)
    filled = shapely.Polygon(largest.exterior)
    stray_fraction = geometry.difference(filled).area / geometry.area
    return DecodedObject(
        shapely.get_coordinates(largest.exterior)[:-1],
        max(1 - geometry.intersection(filled).area / filled.area, 0.0),
        stray_fraction,
        reasons.IN_PIECES if stray_fraction > MAX_STRAY_FRACTION else "",
    )
