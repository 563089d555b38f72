"""Descriptions of regions by their real members, since an average shape has no protrusions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from shapespace.distance.alignment import sample_rows

PROFILE_FEATURES = ("axis_ratio", "solidity")
_MAX_PROFILED_SHAPES = 20_000  # per region
_MAX_CANDIDATES = 500


def profile_regions(masks: Mapping[str, np.ndarray], shapes: pd.DataFrame) -> pd.DataFrame:
    """Return one row per ``region`` of ``masks``, with its members' median `PROFILE_FEATURES`.

    Each mask has one boolean per row of ``shapes``. A median is NaN if the region is empty or
    ``shapes`` lacks the feature.
    """
    features = shapes.reindex(columns=list(PROFILE_FEATURES)).astype(float)
    rows = [
        (name, *features.iloc[sample_rows(np.flatnonzero(mask), _MAX_PROFILED_SHAPES)].median())
        for name, mask in masks.items()
    ]
    return pd.DataFrame(rows, columns=["region", *PROFILE_FEATURES])


def select_typical_rows(shapes: pd.DataFrame, rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to ``count`` of ``rows`` whose features and coordinates are nearest the medians.

    No track is selected twice while another remains. Distances are in ranks among ``rows``.
    """
    rows = sample_rows(rows, _MAX_CANDIDATES)
    columns = [name for name in (*PROFILE_FEATURES, "dc1", "dc2") if name in shapes]
    ranks = pd.DataFrame({name: shapes[name].to_numpy()[rows] for name in columns}).rank()
    rows = rows[np.argsort(np.square(ranks - (len(rows) + 1) / 2).sum(axis=1), kind="stable")]
    tracks = pd.DataFrame({name: shapes[name].array[rows] for name in ("movie", "track")})
    is_repeat = tracks.duplicated() & tracks["track"].notna()
    return np.asarray(rows[np.argsort(is_repeat.to_numpy(), kind="stable")[:count]])


def select_typical_nodes(
    shapes: pd.DataFrame, nodes: np.ndarray, row_sets: list[np.ndarray], count: int
) -> np.ndarray:
    """Return the nodes of `select_typical_rows`, shape (len(row_sets), count, n_nodes).

    A set with fewer than ``count`` rows is padded with NaN.
    """
    members = np.full((len(row_sets), count, nodes.shape[1]), np.nan, nodes.dtype)
    for index, rows in enumerate(row_sets):
        typical_rows = select_typical_rows(shapes, rows, count)
        members[index, : len(typical_rows)] = nodes[typical_rows]
    return members
