"""The edge of the field of view, where it is not the image border: blank margins and ``crop``.

Registration and padding surround the field with a margin, which may move from frame to frame. A raw
image shows it as rows and columns of zeros. A mask shows it only by its effect: the outermost
cells end in a straight line along a pixel row or column.
"""

import numpy as np
import pandas as pd

from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.tracks import split_at_gaps

# The sides are left, top, right and bottom. A depth is a coordinate times the sign of its side, so
# that it increases towards the inside of the field.
_SIGNS = np.array([1, 1, -1, -1])
_OPPOSITE_SIDES = [2, 3, 0, 1]
# A side is straight if its outermost pixel row is nearly as wide as the row `_INNER_ROW` further
# in. For a smooth curve of any radius, the ratio of these widths is at most √(1 / 4).
_INNER_ROW = 3
_MIN_WIDTH_RATIO = 0.7
_MIN_CUT_LENGTH = 7.0  # px
_MIN_RELATIVE_CUT_LENGTH = 0.3  # in square roots of the area
_BASELINE_SAMPLE_SIZE = 300  # objects
_MIN_ENRICHMENT = 5.0  # of straight sides among the outermost objects, relative to the others
_MIN_EVIDENCE_FRACTION = 0.1  # of the frames: those with two cut cells
_MIN_SLIDING_FRAMES = 3
_MIN_SLIDING_DISTANCE = 3  # px by which a cell's opposite side moves while its cut side stays
_MAX_FRAME_DISTANCE = 2  # at which a moving edge is taken from another frame
_MIN_IMAGED_FRACTION = 0.5  # of the pixels of a raw image's first row inside the margin


def exclude_cells_at_margin(detections: Detections) -> Detections:
    """Exclude the objects that the edge of a padded or registered field cuts.

    ``detections`` are traced from the masks of one series, and have ``image_width`` and
    ``image_height``. Without evidence of a margin they are returned unchanged.
    """
    table = detections.table
    rows = np.flatnonzero(table["reason"] != reasons.TOO_SMALL)
    if not len(rows):
        return detections
    bounds = measure_polygons(detections.polygons).take(rows)
    # The depth of each object's outermost pixel row, shape (n_objects, 4).
    depths = np.rint(np.column_stack(bounds[4:]) * _SIGNS + 0.5)
    frames = np.unique(table["frame"].to_numpy()[rows], return_inverse=True)[1]
    extents = pd.DataFrame(depths).groupby(frames).min().to_numpy()
    width, height = table[["image_width", "image_height"]].to_numpy()[0]
    is_inside_image = depths > [0, 0, 1 - width, 1 - height]
    is_outermost = (depths == extents[frames]) & is_inside_image

    def find_cuts(indices: np.ndarray) -> np.ndarray:
        polygons = detections.polygons.take(rows[indices])
        is_straight = _find_straight_sides(polygons, depths[indices], bounds.area[indices])
        # Parallel straight sides are those of a rod, a rectangle or an enlarged mask.
        return np.asarray(is_straight & ~is_straight[:, _OPPOSITE_SIDES])

    candidates, is_cut = np.flatnonzero(is_outermost.any(axis=1)), np.zeros(depths.shape, bool)
    is_cut[candidates] = find_cuts(candidates) & is_outermost[candidates]
    if not is_cut.any():
        return detections
    is_fixed_edge = _find_fixed_edges(depths, is_cut, frames)
    cut_counts = np.bincount(frames, is_cut.any(axis=1))
    if not (is_fixed_edge.any() or (cut_counts > 1).mean() >= _MIN_EVIDENCE_FRACTION):
        return detections
    sample = np.random.default_rng(0).permutation(len(rows))[:_BASELINE_SAMPLE_SIZE]
    is_interior = (depths > extents[frames])[sample]
    baseline = (find_cuts(sample) & is_interior).sum() / max(is_interior.sum(), 1)
    cut_fractions = is_cut.sum(axis=0) / np.maximum(is_outermost.sum(axis=0), 1)
    is_cut &= cut_fractions >= _MIN_ENRICHMENT * baseline
    if not is_cut.any():
        return detections

    at_edge = np.zeros(len(detections), bool)
    for side in np.flatnonzero(is_cut.any(axis=0)):
        edges = _interpolate_edge(extents[:, side], np.unique(frames[is_cut[:, side]]))
        at_edge[rows] |= is_outermost[:, side] & (depths[:, side] <= edges[frames])
    return _exclude_at_border(detections, at_edge).with_note(
        "The masks have a blank margin, as after registration. Cells that its inner edge cuts "
        "count as cut by the image edge. --crop sets the field explicitly."
    )


def find_imaged_box(pixels: np.ndarray) -> np.ndarray:
    """Return the first and last column and row inside the zero margin of the raw image ``pixels``.

    The order is left, top, right, bottom. A side without a margin is NaN. A row that is mostly zero
    belongs to a subtracted background, and is no edge.
    """
    box = np.full(4, np.nan)
    for side, lines in enumerate((pixels.T, pixels, pixels.T[::-1], pixels[::-1])):
        depth = next((index for index, line in enumerate(lines) if line.any()), 0)
        if depth and np.count_nonzero(lines[depth]) >= _MIN_IMAGED_FRACTION * lines.shape[1]:
            box[side] = depth if _SIGNS[side] > 0 else len(lines) - 1 - depth
    return box


def exclude_cells_at_box(detections: Detections, boxes: np.ndarray) -> Detections:
    """Exclude the objects that reach the outermost pixels of their field, and split their tracks.

    ``boxes`` is as from `find_imaged_box`, of shape (4,) or (n_objects, 4).
    """
    bounds = np.column_stack(measure_polygons(detections.polygons)[4:])
    at_edge = (bounds * _SIGNS <= boxes * _SIGNS).any(axis=1)
    return split_at_gaps(_exclude_at_border(detections, at_edge))


def apply_crop(detections: Detections, crop: tuple[int, int, int, int]) -> Detections:
    """Restrict the field to ``crop``: x, y, width and height in pixels. Polygons do not move."""
    x, y, width, height = crop
    box = np.array([x, y, x + width - 1, y + height - 1])
    bounds = np.column_stack(measure_polygons(detections.polygons)[4:])
    is_outside = (bounds[:, _OPPOSITE_SIDES] * _SIGNS < box * _SIGNS).any(axis=1)
    # This reason replaces any other, so that border="keep" does not restore the object.
    reason = detections.table["reason"].mask(is_outside, reasons.OUTSIDE_CROP)
    return exclude_cells_at_box(detections.assign(reason=reason), box)


def _exclude_at_border(detections: Detections, mask: np.ndarray) -> Detections:
    """Set `reasons.BORDER`, which takes precedence over fragmentation as at the image border."""
    reason = detections.table["reason"]
    is_replaceable = reason.isin(["", reasons.IN_PIECES])
    return detections.assign(reason=reason.mask(mask & is_replaceable, reasons.BORDER))


def _find_straight_sides(polygons: Polygons, depths: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Return whether each side of each polygon is straight, shape (n_polygons, 4)."""
    owners = np.repeat(np.arange(len(polygons)), polygons.vertex_counts)
    successors = np.arange(len(owners)) + 1
    successors[polygons.offsets[1:] - 1] = polygons.offsets[:-1]

    def measure_widths(side: int, row_offset: int) -> np.ndarray:
        """Return the length of each polygon's intersection with one pixel row or column."""
        across = polygons.vertices[:, side % 2] * _SIGNS[side] - depths[owners, side] - row_offset
        along = polygons.vertices[:, 1 - side % 2]
        starts = np.flatnonzero((across < 0) != (across[successors] < 0))
        ends = successors[starts]
        changes = across[ends] - across[starts]
        crossings = along[starts] - across[starts] / changes * (along[ends] - along[starts])
        return np.abs(np.bincount(owners[starts], np.sign(changes) * crossings, len(polygons)))

    outer, inner = (
        np.column_stack([measure_widths(side, row_offset) for side in range(len(_SIGNS))])
        for row_offset in (0, _INNER_ROW)
    )
    min_length = np.maximum(_MIN_CUT_LENGTH, _MIN_RELATIVE_CUT_LENGTH * np.sqrt(area))
    return np.asarray((outer >= min_length[:, None]) & (outer >= _MIN_WIDTH_RATIO * inner))


def _find_fixed_edges(depths: np.ndarray, is_cut: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return, for each side, whether cells stay cut at one line that none crosses as they move."""
    is_fixed = np.zeros(len(_SIGNS), bool)
    for side, opposite_side in enumerate(_OPPOSITE_SIDES):
        is_on_line = depths[:, side] == depths[:, side].min()
        rows = np.flatnonzero(is_cut[:, side] & is_on_line)
        is_fixed[side] = (
            len(np.unique(frames[rows])) >= _MIN_SLIDING_FRAMES
            and np.ptp(depths[rows, opposite_side]) >= _MIN_SLIDING_DISTANCE
        )
    return is_fixed


def _interpolate_edge(extents: np.ndarray, cut_frames: np.ndarray) -> np.ndarray:
    """Return the depth of one edge in each frame, from its ``extents`` in the ``cut_frames``.

    Far from those frames the edge is unknown, and is -inf unless it is fixed.
    """
    frames = np.arange(len(extents))
    edges = np.rint(np.interp(frames, cut_frames, extents[cut_frames]))
    outermost = extents.min()
    if np.median(extents[cut_frames]) == outermost:
        fallback = np.full(len(frames), outermost)
        fallback[cut_frames] = extents[cut_frames]
        return fallback
    offsets = np.arange(-_MAX_FRAME_DISTANCE, _MAX_FRAME_DISTANCE + 1)
    return np.where(np.isin(frames, cut_frames[:, None] + offsets), edges, -np.inf)
