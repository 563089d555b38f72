"""Classification of the splits and merges of tracked objects as mitoses or as clumps.

Two neighbours that were segmented as one object and then separate look like a division to an
overlap tracker. The shape of the object before the split tells the two apart.
"""

import numpy as np

from shapespace.geometry.polygons import PolygonMeasurements, Polygons
from shapespace.tracking.linking import MIN_PART_AREA_RATIO, Links, OverlapLinks, find_chain_starts

# 4πA/P². Two equal discs whose centres are 1.5 radii apart have 0.78.
_MIN_MOTHER_CIRCULARITY = 0.85
_ROUNDING_FRAME_COUNT = 4  # the last frames of a mother; she elongates again in anaphase
_MIN_SISTER_AREA_RATIO = 0.4
_MIN_STABLE_FRAMES = 5  # of a mother, since any earlier split or merge
# Rods and other walled cells do not round up: they stay convex, and grow steadily.
_MIN_ROD_SOLIDITY = 0.85
_MIN_ROD_GROWTH = 1.3  # final area over initial area
_MAX_ROD_GROWTH_PER_FRAME = 1.25
_MIN_PART_FRAMES = 3  # shorter-lived parts of a longer-lived object are its fragments


def reject_false_divisions(
    links: Links, overlap_links: OverlapLinks, polygons: Polygons, measurements: PolygonMeasurements
) -> Links:
    """Return ``links`` without the mothers whose split is no mitosis.

    In a mitosis the mother is round in one of her last frames or is a growing rod, she did not form
    by a merge of cells or by a recent split, and her daughters are similar in area.
    """
    previous, mother, area = links.previous, links.mother, measurements.area
    mothers, largest_area, total_area, _ = _summarise_parts(mother, area, previous)
    if not len(mothers):
        return links
    is_round = 4 * np.pi * area >= _MIN_MOTHER_CIRCULARITY * measurements.perimeter**2
    rows, has_rounded = mothers, np.zeros(len(mothers), bool)
    for _frame in range(_ROUNDING_FRAME_COUNT):
        has_rounded |= is_round[rows]
        rows = np.where(previous[rows] >= 0, previous[rows], rows)
    chain_starts = find_chain_starts(previous)
    is_mitosis = has_rounded | _are_growing_rods(mothers, previous, chain_starts, polygons, area)
    is_mitosis &= total_area - largest_area >= _MIN_SISTER_AREA_RATIO * largest_area
    merged_rows, _ = _select_joined_cells(overlap_links.merged_into, area, overlap_links.previous)
    overlap_starts = find_chain_starts(overlap_links.previous)
    mother_starts = overlap_starts[mothers]
    is_mitosis &= ~np.isin(mother_starts, merged_rows)
    is_unstable = np.isin(mother_starts, overlap_links.merged_into)
    is_unstable |= overlap_links.split_from[mother_starts] >= 0
    is_mitosis &= ~is_unstable | (np.bincount(overlap_starts)[mother_starts] >= _MIN_STABLE_FRAMES)
    return links._replace(mother=np.where(np.isin(mother, mothers[is_mitosis]), mother, -1))


def find_clumps(overlap_links: OverlapLinks, mother: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Return a mask of the objects that consist of several cells.

    These are the frames that follow a merge or precede a split in ``overlap_links``, while the area
    is nearer to the sum of the parts than to the largest. A split whose source is in ``mother`` is
    an accepted division.
    """
    previous, split_from, merged_into = overlap_links
    split_from = np.where(np.isin(split_from, mother), -1, split_from)
    chain_starts = find_chain_starts(previous)
    min_clump_area = np.full(len(area), np.inf)  # indexed by the first row of a chain
    for whole in (merged_into, split_from):
        rows, min_area = _select_joined_cells(whole, area, previous)
        np.minimum.at(min_clump_area, chain_starts[rows], min_area)
    return np.asarray(area >= min_clump_area[chain_starts])


def _summarise_parts(
    whole: np.ndarray, area: np.ndarray, previous: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows in ``whole``, their largest and total part area, and whether parts persist.

    ``whole`` has, for each object, the row of the object that it is a part of, or -1.
    """
    parts = np.flatnonzero(whole >= 0)
    rows, indices = np.unique(whole[parts], return_inverse=True)
    chain_starts = find_chain_starts(previous)
    frame_counts = np.bincount(chain_starts)[chain_starts]
    largest_area = np.zeros(len(rows))
    np.maximum.at(largest_area, indices, area[parts])
    is_persistent = frame_counts[parts] >= np.minimum(frame_counts[whole[parts]], _MIN_PART_FRAMES)
    return (
        rows,
        largest_area,
        np.bincount(indices, area[parts], len(rows)),
        np.bincount(indices, is_persistent, len(rows)) > 1,
    )


def _select_joined_cells(
    whole: np.ndarray, area: np.ndarray, previous: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in ``whole`` whose parts are cells, and the minimum area of such a clump."""
    rows, largest_area, total_area, is_persistent = _summarise_parts(whole, area, previous)
    min_area = (largest_area + total_area) / 2
    are_cells = is_persistent & (total_area - largest_area >= MIN_PART_AREA_RATIO * largest_area)
    are_cells &= area[rows] >= min_area
    return rows[are_cells], min_area[are_cells]


def _are_growing_rods(
    rows: np.ndarray,
    previous: np.ndarray,
    chain_starts: np.ndarray,
    polygons: Polygons,
    area: np.ndarray,
) -> np.ndarray:
    """Return whether each of ``rows`` is convex, and has grown without a jump along its chain."""
    import shapely

    has_jump = (previous >= 0) & (area > _MAX_ROD_GROWTH_PER_FRAME * area[previous])
    is_rod = area[rows] >= _MIN_ROD_GROWTH * area[chain_starts[rows]]
    is_rod &= ~np.isin(chain_starts[rows], chain_starts[has_jump])
    for index in np.flatnonzero(is_rod):
        hull = shapely.convex_hull(shapely.linestrings(polygons[rows[index]]))
        is_rod[index] = area[rows[index]] >= _MIN_ROD_SOLIDITY * hull.area
    return np.asarray(is_rod)
