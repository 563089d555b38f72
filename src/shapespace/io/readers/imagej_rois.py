"""ImageJ selections: a .roi file, a RoiSet.zip or a directory of .roi files.

The origin of their coordinates is the corner of the first pixel.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from shapespace.core.progress import iterate_with_progress
from shapespace.io.files import InputFile, close_files, group_by_directory, wrap_read_errors
from shapespace.io.names import name_movie_after_directory, name_movie_after_file
from shapespace.io.readers.records import DecodedOutlines, select_largest_component, stack_objects

NO_FRAME = "belongs to no frame"

_SIGNATURE = b"Iout"
# The ROI Manager generates the names [slice-]y-x, and appends a counter to duplicates.
_GENERATED_NAME = re.compile(r"(?:(?P<slice>\d{4,})-)?\d{4,}-\d{4,}(?:-\d+)?")
_SUB_PIXEL_PROPERTY = re.compile(r"(?im)^\s*sub_pixel\s*:\s*true\s*$")
_POLYGON_TYPES = frozenset({ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED})
_OVERLAY_KINDS = {ROI_SUBTYPE.TEXT: "text", ROI_SUBTYPE.IMAGE: "image"}
_SEGMENT_POINT_COUNTS = {0: 1, 1: 1, 2: 2, 3: 3, 4: 0}  # move, line, quadratic, cubic, close
_QUADRANT_ANGLES = np.linspace(0, np.pi / 2, 65)


class DecodedRoi(NamedTuple):
    """One selection. Only an area has ``rings``, and only a composite area has several."""

    name: str
    kind: str  # "area", "point", "line", "text" or "image"
    rings: list[np.ndarray]
    positions: tuple[int, int, int]  # time, index in a plain stack, z: one-based, or 0 if unset
    is_sub_pixel: bool


class RoiSet(NamedTuple):
    """The selections of one zip or directory."""

    name: str
    outlines: DecodedOutlines
    is_movie: bool  # the areas are in several frames
    is_time_explicit: bool  # the frames are positions on a hyperstack's time axis
    nested_zip: InputFile | None  # the zip, if it is within the input and not the input itself


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the ROI files."""
    return [file for file in files if file.matches_format({".roi"}, (_SIGNATURE,))]


def validate_files(files: Sequence[InputFile]) -> None:
    """Decode the first and last ROI of each set. A truncated zip fails earlier, when listed."""
    for set_files in group_by_directory(files):
        _decode_files([set_files[0], set_files[-1]], step=None)


def read_roi_set(files: Sequence[InputFile]) -> RoiSet:
    """Read the ROI files of one zip or directory."""
    rois = _decode_files(files, step="Reading ROIs")
    first_file, parts = files[0], files[0].parts
    if first_file.is_single_file:
        movie = name_movie_after_file(parts)
    else:
        movie = name_movie_after_directory(parts[:-1])
    names = [roi.name or file.name[:-4] for roi, file in zip(rois, files, strict=True)]
    name_matches = [_GENERATED_NAME.fullmatch(name) for name in names]
    is_area = np.array([roi.kind == "area" for roi in rois])
    positions = _select_positions(rois, name_matches, is_area)
    is_movie = len(set(positions[is_area]) - {0}) > 1
    objects = [select_largest_component(roi.rings) for roi in rois]
    polygons, columns = stack_objects(objects)
    columns |= {
        "movie": movie,
        "frame": np.maximum(positions - 1, 0),
        "label": names,
        "source_track": [
            None if match else name for name, match in zip(names, name_matches, strict=True)
        ],
        "reason": np.select(
            [~is_area, is_movie & (positions == 0)],
            [[f"{roi.kind} selection, not an area" for roi in rois], NO_FRAME],
            [item.reason for item in objects],
        ),
    }
    outlines = DecodedOutlines.from_polygons(
        first_file if first_file.is_single_file else movie,
        polygons,
        columns,
        corner_origin=True,
        is_sub_pixel=np.array([roi.is_sub_pixel for roi in rois]),
    )
    is_in_nested_zip = len(parts) > 2 and parts[-2].lower().endswith(".zip")
    return RoiSet(
        movie,
        outlines,
        is_movie,
        is_time_explicit=any(roi.positions[0] > 1 for roi in rois),
        nested_zip=InputFile(first_file.path, parts[:-1]) if is_in_nested_zip else None,
    )


def decode_roi(data: bytes) -> DecodedRoi:
    """Decode the contents of a .roi file. Corrupt data raises an exception of any type."""
    roi = ImagejRoi.frombytes(data)
    # roifile accepts a truncated ROI, and returns it without its name or position.
    second_header_offset = int.from_bytes(data[60:64], "big")
    if second_header_offset and second_header_offset + 52 > len(data):
        raise ValueError("it ends before its name and position")
    rings = []
    if roi.subtype not in _OVERLAY_KINDS:
        with np.errstate(invalid="ignore"):  # An outline that contains NaN is excluded later.
            rings = [ring.astype(float) for ring in _get_rings(roi)]
    non_area_kind = "point" if roi.roitype == ROI_TYPE.POINT else "line"
    return DecodedRoi(
        roi.name,
        "area" if rings else _OVERLAY_KINDS.get(roi.subtype, non_area_kind),
        rings,
        (roi.t_position, roi.position, roi.z_position),
        bool(roi.props and _SUB_PIXEL_PROPERTY.search(roi.props)),
    )


def _decode_files(files: Sequence[InputFile], step: str | None) -> list[DecodedRoi]:
    rois = []
    try:
        for file in iterate_with_progress(files, step, len(files)):
            with wrap_read_errors(file):
                rois.append(decode_roi(file.read_bytes()))
    finally:
        close_files(files)
    return rois


def _select_positions(
    rois: list[DecodedRoi], name_matches: list[re.Match[str] | None], is_area: np.ndarray
) -> np.ndarray:
    """Return each ROI's one-based frame, or 0, from the first position field that varies."""
    name_positions = [int(match["slice"] or 0) if match else 0 for match in name_matches]
    fields = np.column_stack([[roi.positions for roi in rois], name_positions]).clip(0).T
    return np.asarray(max(fields, key=lambda values: min(len(set(values[is_area]) - {0}), 2)))


def _get_rings(roi: ImagejRoi) -> list[np.ndarray]:
    if roi.multi_coordinates is not None:
        return _flatten_path(roi.multi_coordinates.tolist())
    if roi.roitype in _POLYGON_TYPES:
        ring = np.asarray(roi.coordinates(), float)
        return [_fit_spline(ring) if ROI_OPTIONS.SPLINE_FIT in roi.options else ring]
    if roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        return []
    corner, size = np.array(
        [(roi.xd, roi.yd), (roi.widthd, roi.heightd)]
        if roi.subpixelrect
        else [(roi.left, roi.top), (roi.right - roi.left, roi.bottom - roi.top)]
    )
    diameter = size if roi.roitype == ROI_TYPE.OVAL else size.clip(max=roi.rounded_rect_arc_size)
    return [_build_rounded_rectangle(size, diameter / 2) + corner]


def _build_rounded_rectangle(size: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return a rectangle at the origin with elliptic corners; ``radii = size / 2`` is an oval."""
    corners = np.array([(1, 1), (0, 1), (0, 0), (1, 0)])
    if not radii.all():
        return np.asarray(corners * size)
    angles = _QUADRANT_ANGLES + np.arange(4)[:, None] * np.pi / 2
    centres = radii + corners * (size - 2 * radii)
    arcs = centres[:, None] + radii * np.stack([np.cos(angles), np.sin(angles)], -1)
    return np.reshape(arcs, (-1, 2))


def _fit_spline(nodes: np.ndarray) -> np.ndarray:
    """Return the closed curve that ImageJ's "Fit Spline" draws through ``nodes``."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([nodes, nodes[:1]]).astype(float)
    if len(nodes) < 3 or not np.isfinite(closed).all():
        return nodes
    knot_spacing = np.maximum(np.sqrt(np.hypot(*np.diff(closed, axis=0).T)), 1e-3)
    knots = np.r_[0, np.cumsum(knot_spacing)]
    parameters = np.linspace(0, knots[-1], max(256, 4 * len(nodes)), endpoint=False)
    return np.asarray(CubicSpline(knots, closed, bc_type="periodic")(parameters))


def _flatten_path(path: list[float]) -> list[np.ndarray]:
    """Convert a Java 2D path, in which each segment is a type code and its points, to rings."""
    rings: list[list[np.ndarray]] = []
    offset = 0
    while offset < len(path):
        code = int(path[offset])
        if code not in _SEGMENT_POINT_COUNTS:
            raise ValueError(f"its path has a segment of unknown type {code}")
        point_count = _SEGMENT_POINT_COUNTS[code]
        points = np.reshape(path[offset + 1 : offset + 1 + 2 * point_count], (point_count, 2))
        offset += 1 + 2 * point_count
        if code == 0:
            rings.append([points])
        elif point_count > 1:
            current_point = rings[-1][-1][-1:]
            rings[-1].append(_sample_bezier(np.vstack([current_point, points])))
        else:
            rings[-1].append(points)
    return [np.concatenate(ring) for ring in rings]


def _sample_bezier(control_points: np.ndarray) -> np.ndarray:
    """Evaluate a Bézier curve at 32 points after its start, by de Casteljau's algorithm."""
    parameters = np.linspace(0, 1, 33)[1:, None]
    points = control_points[:, None]
    while len(points) > 1:
        points = (1 - parameters) * points[:-1] + parameters * points[1:]
    return np.asarray(points[0])
