"""Summarise the shapes table with one row per track, movie or replicate."""

import re

import numpy as np
import pandas as pd

# Units are grouping keys, so that no mean mixes values in different units.
_UNIT_COLUMNS = ["length_unit", "time_unit"]
_GROUP_COLUMNS = ["condition", "replicate"]
# Identifiers, positions and calibration, whose means do not describe the cells.
_METADATA_COLUMNS = {
    *("shape_id", "movie", "label", "source", "source_track", "track", "parent", "frame", "time"),
    *("x", "y", "pixel_width", "pixel_height", "frame_interval", "image_width", "image_height"),
}


def get_coordinate_columns(shapes: pd.DataFrame) -> list[str]:
    """Return the names of the map's coordinates in ``shapes``: dc1, dc2 and so on."""
    return [name for name in shapes.columns if re.fullmatch(r"dc\d+", name)]


def get_measurement_columns(shapes: pd.DataFrame) -> list[str]:
    """Return the names of the numeric columns that describe a shape, except its coordinates."""
    other_columns = {*_METADATA_COLUMNS, *_GROUP_COLUMNS, *get_coordinate_columns(shapes)}
    return [name for name in shapes.select_dtypes("number").columns if name not in other_columns]


def summarise_tracks(shapes: pd.DataFrame) -> pd.DataFrame:
    """Return one row per track. ``duration`` is the time from its first frame to its last."""
    shapes = shapes[shapes["track"].notna()]
    keys = ["movie", *_GROUP_COLUMNS, "track", *_UNIT_COLUMNS]
    groups = shapes.groupby(keys, dropna=False, sort=False)
    table = groups.agg(
        parent=("parent", "first"),
        n_shapes=("frame", "size"),
        first_frame=("frame", "min"),
        last_frame=("frame", "max"),
        start_time=("time", "min"),
    )
    table["duration"] = groups["time"].max().to_numpy() - table["start_time"].to_numpy()
    table = pd.concat([table.reset_index(), _aggregate_columns(shapes, keys)], axis=1)
    order = np.lexsort((table["track"].to_numpy(int), pd.factorize(table["movie"])[0]))
    return table.take(order).reset_index(drop=True)


def summarise_movies(shapes: pd.DataFrame, excluded: pd.DataFrame) -> pd.DataFrame:
    """Return one row per movie, including movies whose objects are all in ``excluded``."""
    keys = ["movie", *_GROUP_COLUMNS, *_UNIT_COLUMNS]
    return _summarise_groups(shapes, excluded, keys).drop(columns="n_movies")


def summarise_replicates(shapes: pd.DataFrame, excluded: pd.DataFrame) -> pd.DataFrame:
    """Return one row per condition and replicate. All shapes have equal weight in the means."""
    keys = [*_GROUP_COLUMNS, *_UNIT_COLUMNS]
    return _summarise_groups(shapes, excluded, keys).drop(columns="duration")


def _summarise_groups(
    shapes: pd.DataFrame, excluded: pd.DataFrame, keys: list[str]
) -> pd.DataFrame:
    """Return counts, durations and means for each combination of the columns ``keys``."""
    columns = list(dict.fromkeys([*keys, "movie", "time"]))
    objects = pd.concat(
        [table[columns] for table in (shapes, excluded) if len(table)], ignore_index=True
    )
    group_ids = objects.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    included = shapes.assign(_group=group_ids[: len(shapes)])
    first_rows = np.unique(group_ids, return_index=True)[1]
    times = objects["time"].groupby(group_ids)
    track_spans = included.groupby(["_group", "movie", "track"])["time"].agg(["min", "max"])
    track_durations = (track_spans["max"] - track_spans["min"]).groupby("_group")

    summary = objects[keys].take(first_rows).reset_index(drop=True)
    summary["n_movies"] = objects["movie"].groupby(group_ids).nunique()
    summary["duration"] = times.max() - times.min()
    summary["n_read"] = np.bincount(group_ids)
    summary["n_shapes"] = np.bincount(included["_group"], minlength=len(summary))
    summary["n_excluded"] = summary["n_read"] - summary["n_shapes"]
    summary["loss"] = summary["n_excluded"] / summary["n_read"]
    summary["n_tracks"] = track_durations.size().reindex(summary.index, fill_value=0)
    summary["mean_track_duration"] = track_durations.mean()
    # ``shapes`` precedes ``excluded`` in ``objects``, so its groups are the summary's first rows.
    return pd.concat([summary, _aggregate_columns(shapes, keys)], axis=1)


def _aggregate_columns(shapes: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return one row per group, in order of first appearance.

    Numeric columns are averaged, boolean columns give the fraction of True, and other columns are
    included if they are constant within every group.
    """
    groups = shapes.groupby(keys, dropna=False, sort=False)
    numeric_columns = [*get_coordinate_columns(shapes), *get_measurement_columns(shapes)]
    flag_columns = list(shapes.select_dtypes("bool").columns)
    handled_columns = {*_METADATA_COLUMNS, *keys, *numeric_columns, *flag_columns}
    constant_columns = [
        name
        for name in shapes.columns
        if name not in handled_columns and (groups[name].nunique(dropna=False) == 1).all()
    ]
    aggregates = [
        groups[constant_columns].first(),
        groups[numeric_columns].mean().add_prefix("mean_"),
        groups[flag_columns].mean().add_prefix("share_"),
    ]
    return pd.concat([table.reset_index(drop=True) for table in aggregates], axis=1)
