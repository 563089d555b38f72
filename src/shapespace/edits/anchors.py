"""Anchors: the one mechanism that attaches user work to objects, across segmentations."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.edits.model import Anchor
from shapespace.geometry.polygons import PolygonMeasurements

_EXACT_MISMATCH = 1e-9


class Tolerance(NamedTuple):
    """How far an object may differ from the anchor that it matches."""

    max_shift: float  # of the centroid, as a fraction of the square root of the area
    max_area_ratio: float


# A correction depends on the outline: a cut of a clump must not apply to one of its cells.
SAME_OUTLINE = Tolerance(0.2, 1.4)
# A label or a track depends only on the cell, which a new threshold may double in area. The
# centroid of a clump of two equal cells is 0.4 away on this scale, and a neighbour's over 1.
SAME_CELL = Tolerance(0.3, 3.0)


class AnchorIndex:
    """An index of objects by movie and frame. Movies are given as integer codes."""

    def __init__(
        self, movie_codes: np.ndarray, frames: np.ndarray, measurements: PolygonMeasurements
    ) -> None:
        self._order = np.lexsort((frames, movie_codes))
        self._frames = frames
        self._sorted_frames = np.asarray(frames[self._order], np.int64)
        self._movie_starts = np.searchsorted(
            movie_codes[self._order], np.arange(movie_codes.max(initial=0) + 2)
        )
        self._geometry = np.column_stack([measurements.x, measurements.y, measurements.area])

    def get_rows(self, movie_code: int, frame: int | None = None) -> np.ndarray:
        """Return the rows of a movie, or of one of its frames."""
        span = slice(*self._movie_starts[movie_code : movie_code + 2])
        if frame is None:
            return self._order[span]
        return self._order[span][slice(*self._sorted_frames[span].searchsorted((frame, frame + 1)))]

    def match_anchors(
        self, movie_code: int, anchors: Sequence[Anchor], eligible: np.ndarray, tolerance: Tolerance
    ) -> np.ndarray:
        """Return each anchor's best row among those that ``eligible`` marks, or -1."""
        return self._search(movie_code, anchors, eligible, tolerance)[0]

    def create_anchors(
        self, movie_code: int, rows: np.ndarray, tracks: np.ndarray, eligible: np.ndarray
    ) -> list[Anchor]:
        """Return an anchor for each of ``rows``; ``tracks`` and ``eligible`` cover all rows."""
        anchors = [
            Anchor(frame, x, y, area, track=track)
            for frame, (x, y, area), track in zip(
                self._frames[rows].tolist(),
                self._geometry[rows].tolist(),
                tracks[rows].tolist(),
                strict=True,
            )
        ]
        first_rows, counts = self._search(movie_code, anchors, eligible, SAME_CELL)
        for index in np.flatnonzero(counts > eligible[rows]).tolist():
            row, duplicate_index = rows[index], 0
            if first_rows[index] != row:
                peers = self.get_rows(movie_code, anchors[index].frame)
                peers = peers[eligible[peers] & (peers < row)]
                duplicate_index = int((self._geometry[peers] == self._geometry[row]).all(1).sum())
            anchors[index] = anchors[index]._replace(
                duplicate_index=duplicate_index, is_ambiguous=True
            )
        return anchors

    def _search(
        self, movie_code: int, anchors: Sequence[Anchor], eligible: np.ndarray, tolerance: Tolerance
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each anchor's best row, and its number of candidates within ``tolerance``."""
        queries = np.fromiter(chain.from_iterable(anchors), float).reshape(-1, len(Anchor._fields))
        span = slice(*self._movie_starts[movie_code : movie_code + 2])
        matches, counts = np.full(len(anchors), -1), np.zeros(len(anchors), np.int64)
        _search_frames(
            queries,
            self._order[span],
            self._sorted_frames[span],
            self._geometry,
            eligible,
            *tolerance,
            matches,
            counts,
        )
        return matches, counts


@kernel
def _search_frames(
    queries: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray,
    geometry: np.ndarray,
    eligible: np.ndarray,
    max_shift: float,
    max_area_ratio: float,
    matches: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill ``matches`` and ``counts``. A row of ``queries`` holds the fields of an `Anchor`."""
    for index in range(len(queries)):
        frame, x, y = queries[index, 0], queries[index, 1], queries[index, 2]
        area, duplicate_index = queries[index, 3], queries[index, 4]
        # np.searchsorted takes several times as long to compile.
        low, high = 0, len(frames)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if frames[middle] < frame else (low, middle)
        max_mismatch = _EXACT_MISMATCH if queries[index, 6] else 1.0
        best_mismatch, duplicate_count = max_mismatch, 0
        while low < len(frames) and frames[low] == frame:
            row, low = rows[low], low + 1
            if not (eligible[row] and geometry[row, 2] > 0):
                continue
            shift_x, shift_y = geometry[row, 0] - x, geometry[row, 1] - y
            scale = max(area, geometry[row, 2])
            mismatch = np.sqrt((shift_x * shift_x + shift_y * shift_y) / scale) / max_shift
            if mismatch < 1:
                area_mismatch = abs(np.log(geometry[row, 2] / area)) / np.log(max_area_ratio)
                mismatch = max(mismatch, area_mismatch)
            counts[index] += mismatch < 1
            if mismatch < best_mismatch:
                best_mismatch, duplicate_count, matches[index] = mismatch, 0, row
            elif mismatch == best_mismatch < max_mismatch and duplicate_count < duplicate_index:
                duplicate_count, matches[index] = duplicate_count + 1, row
