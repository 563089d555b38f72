"""Quality control: flags for border cells, jumps, divisions and deaths, and exclusions."""

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import measure_polygons
from shapespace.geometry.tracing import MAX_STRAY_FRACTION
from shapespace.settings import QualityRules
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.jumps import find_outline_jumps, sort_into_runs
from shapespace.tracking.linking import find_overlaps, link_by_overlap
from shapespace.tracking.tracks import split_at_gaps

FLAG_COLUMNS = ("area_jump", "dividing", "dying", "at_border", "outline_jump")

_AREA_WINDOW_RADIUS = 2  # frames on each side in the rolling median of the area
_MIN_ROUND_CIRCULARITY = 0.8  # 4πA/P²
_MAX_MITOTIC_AREA_FRACTION = 0.75  # of the track's reference area
_MAX_DEAD_AREA_FRACTION = 0.5
_MIN_DEAD_FRAMES = 3


def apply_quality_rules(detections: Detections, rules: QualityRules) -> Detections:
    """Add ``FLAG_COLUMNS``, exclude objects by ``rules``, and split tracks at excluded frames.

    ``rules.min_frames`` is not applied here: `drop_short_tracks` runs after the user's edits.
    """
    detections = detections.assign(
        at_border=(detections.table["reason"] == reasons.BORDER).astype(bool)
    )
    table = detections.table
    measurements = measure_polygons(detections.polygons)
    pixel_area = measurements.area
    area = pixel_area * (table["pixel_width"] * table["pixel_height"]).to_numpy()
    if rules.border == "keep" and table["at_border"].any():
        detections = _restore_border_cells(detections, pixel_area)
    validate_area_limits(table, rules)
    if rules.min_area:
        detections = detections.exclude(area < rules.min_area, reasons.BELOW_MIN_AREA)
    if rules.max_area:
        detections = detections.exclude(area > rules.max_area, reasons.ABOVE_MAX_AREA)

    keys, is_included = _get_integer_keys(detections), detections.kept
    is_mitotic, is_dying = _find_rounded_cells(
        keys, is_included, pixel_area, measurements.perimeter
    )
    # Detections that an earlier version stored have no such column.
    is_clump = table.reindex(columns=["clump"])["clump"].eq(True).to_numpy(bool, na_value=False)
    detections = detections.assign(
        clump=is_clump,
        touching=table["touching"] | is_clump,
        outline_jump=find_outline_jumps(keys, detections.polygons, area, is_included),
        area_jump=_find_area_jumps(keys, is_included, area, rules.area_jump_fold),
        dividing=_find_division_frames(keys, rules.division_frames) | is_mitotic,
        dying=is_dying,
    )
    # The first reason is retained. Division comes first, since it also causes the other flags.
    for action, column, reason in (
        (rules.divisions, "dividing", reasons.DIVIDING),
        (rules.deaths, "dying", reasons.DYING),
        (rules.area_jumps, "area_jump", reasons.AREA_JUMP),
        (rules.touching, "touching", reasons.TOUCHING),
    ):
        if action == "exclude":
            detections = detections.exclude(detections.table[column].to_numpy(), reason)
    return split_at_gaps(detections)


def validate_area_limits(table: pd.DataFrame, rules: QualityRules) -> None:
    """Raise InputError if ``rules`` limits the area and ``table`` has several length units."""
    if (rules.min_area or rules.max_area) and table["length_unit"].nunique() > 1:
        raise InputError(
            "Some inputs are in µm and others in pixels, so one area limit cannot apply to "
            "all. Give every input a pixel size, or remove --min-area and --max-area."
        )


def _get_integer_keys(detections: Detections) -> pd.DataFrame:
    """Return the columns frame, track, parent and movie as integers, with -1 for missing."""
    table = detections.table
    columns = {
        name: table[name].to_numpy(np.int64, na_value=-1) for name in ("frame", "track", "parent")
    }
    return pd.DataFrame(columns | {"movie": pd.factorize(table["movie"])[0]})


def _restore_border_cells(detections: Detections, pixel_area: np.ndarray) -> Detections:
    """Include the border cells, except those to which another exclusion reason applies."""
    at_border = detections.table["at_border"].to_numpy()
    detections = detections.assign(reason=detections.table["reason"].mask(at_border, ""))
    is_fragmented = detections.table["stray_share"].to_numpy() > MAX_STRAY_FRACTION
    detections = detections.exclude(at_border & is_fragmented, reasons.IN_PIECES)
    # An outline cuts the corners of its mask, so its area is the pixel count minus 0.5.
    is_too_small = ~(pixel_area > reasons.MIN_PIXEL_COUNT - 1)
    detections = detections.exclude(at_border & is_too_small, reasons.TOO_SMALL)
    return _rejoin_border_tracks(detections, at_border & detections.kept)


def _rejoin_border_tracks(detections: Detections, is_restored: np.ndarray) -> Detections:
    """Rejoin the tracks that were split at the border cells in ``is_restored``."""
    keys = _get_integer_keys(detections)
    frame, track, parent = (keys[name].to_numpy(copy=True) for name in ("frame", "track", "parent"))
    first_frame = keys.groupby(["movie", "track"])["frame"].transform("min").to_numpy()
    is_start = (frame == first_frame) & (track >= 0) & (parent < 0)
    next_frame = keys.sort_values("frame").groupby(["movie", "track"])["frame"].shift(-1)
    # An excluded object retains the number that its track had before any split.
    is_end = is_restored & (track >= 0) & (next_frame.sort_index().to_numpy() != frame + 1)
    for movie_rows in keys.groupby("movie").indices.values():
        if not (is_end[movie_rows].any() and is_start[movie_rows].any()):
            continue
        rows = movie_rows[(is_start | is_end)[movie_rows]]
        polygons = detections.polygons.take(rows)
        measurements = measure_polygons(polygons)
        overlaps = find_overlaps(polygons, measurements, frame[rows])
        previous = link_by_overlap(overlaps, measurements, frame[rows]).previous
        is_joined = (previous >= 0) & is_start[rows] & ~is_restored[rows] & is_end[rows[previous]]
        track_mapping = pd.Series(track[rows[previous[is_joined]]], index=track[rows[is_joined]])
        for column in (track, parent):
            new_tracks = track_mapping.reindex(column[movie_rows], fill_value=-1).to_numpy()
            column[movie_rows] = np.where(new_tracks >= 0, new_tracks, column[movie_rows])
    return detections.with_tracks(track, parent)


def _find_area_jumps(
    keys: pd.DataFrame, is_included: np.ndarray, area: np.ndarray, max_fold_change: float
) -> np.ndarray:
    """Return a mask of outliers from the rolling median area, and of the first frame of a step."""
    is_jump = np.zeros(len(keys), bool)
    rows, run_ids = sort_into_runs(keys, is_included & (area > 0))
    if not len(rows):
        return is_jump
    is_consecutive, log_area = np.diff(run_ids) == 0, np.log(area[rows])

    def get_windows(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, _AREA_WINDOW_RADIUS)
        return np.lib.stride_tricks.sliding_window_view(padded, 2 * _AREA_WINDOW_RADIUS + 1)

    is_same_run = get_windows(run_ids) == run_ids[:, None]
    sorted_windows = np.sort(np.where(is_same_run, get_windows(log_area), np.inf))
    counts = is_same_run.sum(axis=1)
    # In a window of even length, the frame is compared with both the low and the high median.
    median_indices = np.column_stack([(counts - 1) // 2, counts // 2])
    medians = np.take_along_axis(sorted_windows, median_indices, axis=1)
    threshold = np.log(max_fold_change)
    is_outlier = np.abs(log_area[:, None] - medians).min(axis=1) > threshold
    is_step = is_consecutive & (np.abs(np.diff(log_area)) > threshold) & ~is_outlier[:-1]
    is_jump[rows] = is_outlier | np.append(False, is_step)
    return is_jump


def _find_division_frames(keys: pd.DataFrame, frame_count: int) -> np.ndarray:
    """Return a mask of the ``frame_count`` frames on each side of every division."""
    daughters = keys[keys["parent"] >= 0]
    if daughters.empty:
        return np.zeros(len(keys), bool)
    track_keys = pd.MultiIndex.from_frame(keys[["movie", "track"]])
    birth_frame, division_frame = (
        daughters.groupby(["movie", name])["frame"].min().reindex(track_keys).to_numpy(float)
        for name in ("track", "parent")
    )
    frame = keys["frame"].to_numpy()
    precedes_division = (frame >= division_frame - frame_count) & (frame < division_frame)
    return np.asarray((frame < birth_frame + frame_count) | precedes_division)


def _find_rounded_cells(
    keys: pd.DataFrame, is_included: np.ndarray, area: np.ndarray, perimeter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the frames of probable mitosis and of probable death.

    Both are the final frames of a track, in which the cell is round and has shrunk. They are
    mitosis if the track has daughters, and death if it has none and the cell stays below
    ``_MAX_DEAD_AREA_FRACTION`` of its reference area.
    """
    is_mitotic, is_dying = np.zeros((2, len(keys)), bool)
    cells = keys.assign(area=area, perimeter=perimeter)[is_included & (keys["track"] >= 0)]
    cells = cells.sort_values("frame", ascending=False, kind="stable")
    track_ids = cells.groupby(["movie", "track"]).ngroup()
    # A cell may be dead for most of its track, so the reference is a high quantile.
    reference_area = cells["area"].groupby(track_ids).quantile(0.9).to_numpy()[track_ids]
    is_round = 4 * np.pi * cells["area"] > _MIN_ROUND_CIRCULARITY * cells["perimeter"] ** 2

    def find_final_frames(max_area_fraction: float) -> pd.Series:
        is_shrunken = cells["area"] < max_area_fraction * reference_area
        return (is_round & is_shrunken).groupby(track_ids).cummin()

    mother_keys = pd.MultiIndex.from_frame(keys[["movie", "parent"]])
    has_daughters = pd.MultiIndex.from_frame(cells[["movie", "track"]]).isin(mother_keys)
    is_dead = find_final_frames(_MAX_DEAD_AREA_FRACTION)
    is_persistent = is_dead.groupby(track_ids).transform("sum") >= _MIN_DEAD_FRAMES
    is_mitotic[cells.index] = find_final_frames(_MAX_MITOTIC_AREA_FRACTION) & has_daughters
    is_dying[cells.index] = is_dead & is_persistent & ~has_daughters
    return is_mitotic, is_dying
