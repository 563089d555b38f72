"""Write outlines and their tracks as a GEFF graph, with the geff library."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapespace.geometry.polygons import measure_polygons
from shapespace.io.files import InputFile
from shapespace.io.optional_imports import import_vendor_library
from shapespace.io.readers.geff_graphs import EXPORTED_TEXT_PROPERTIES
from shapespace.outlines.outlines import Outlines


def write_geff(outlines: Outlines, path: Path) -> None:
    """Write the directory ``path`` with a node per shape, and edges along tracks and divisions.

    The axes ``t``, ``y`` and ``x`` are in frames and pixels, with a scale if all movies share it.
    ``polygon`` has the (y, x) vertices. Movies are told apart by the property ``movie``.
    """
    geff = import_vendor_library("geff", InputFile.from_path(Path("GEFF export")))
    table, measurements = outlines.table, measure_polygons(outlines.polygons)
    edges, tracklet_ids = _build_edges(table)
    polygons = np.empty(len(table), object)
    for row, vertices in enumerate(outlines.polygons):
        polygons[row] = vertices[:, ::-1]
    is_calibrated = table["length_unit"] != "px"
    properties = {
        "t": table["frame"].to_numpy(np.int64),
        "y": measurements.y,
        "x": measurements.x,
        "polygon": polygons,
        "tracklet_id": tracklet_ids,
        "pixel_width": table["pixel_width"].where(is_calibrated).to_numpy(float),
        "pixel_height": table["pixel_height"].where(is_calibrated).to_numpy(float),
        "frame_interval": table["frame_interval"].to_numpy(float),
    }
    for name in "track", "parent":
        properties[name] = table[name].to_numpy(np.int64, na_value=-1)
    for name in EXPORTED_TEXT_PROPERTIES:
        if table[name].notna().any():
            properties[name] = np.array(table[name].astype("string").fillna("").tolist(), str)
    metadata = geff.GeffMetadata(
        directed=True,
        axes=[
            _describe_axis("t", "time", properties["frame_interval"]),
            _describe_axis("y", "space", properties["pixel_height"]),
            _describe_axis("x", "space", properties["pixel_width"]),
        ],
        node_props_metadata={},
        edge_props_metadata={},
        track_node_props={"tracklet": "tracklet_id"},
        extra={"shapespace": {"version": 1}},
    )
    import_module("geff.core_io").write_arrays(
        path,
        np.arange(len(table), dtype=np.uint64),
        {name: {"values": values, "missing": None} for name, values in properties.items()},
        edges.astype(np.uint64),
        {},
        metadata,
    )


def _describe_axis(name: str, axis_type: str, scales: np.ndarray) -> dict[str, Any]:
    unit, scaled_unit = ("frame", "minute") if axis_type == "time" else ("pixel", "micrometer")
    axis = {"name": name, "type": axis_type, "unit": unit}
    if not (scales == scales[0]).all():  # also if they are NaN
        return axis
    return axis | {"scale": float(scales[0]), "scaled_unit": scaled_unit}


def _build_edges(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the linked pairs of rows, and a number per row for its unbranched path."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = table[["movie", "track", "parent", "frame"]].assign(row=np.arange(len(table)))
    nodes = nodes.dropna(subset="track").sort_values("frame")
    tracks = nodes.groupby(["movie", "track"])
    links = pd.DataFrame({"source": tracks["row"].shift(), "target": nodes["row"]}).dropna()
    divisions = tracks.head(1).merge(
        tracks.tail(1), left_on=["movie", "parent"], right_on=["movie", "track"]
    )
    divisions = divisions[divisions["frame_y"] < divisions["frame_x"]]
    edges = np.vstack([links.to_numpy(np.int64), divisions[["row_y", "row_x"]].to_numpy(np.int64)])
    # By GEFF's definition, a mother and her only remaining daughter are one tracklet.
    sources, targets = edges[np.bincount(edges[:, 0])[edges[:, 0]] == 1].T
    graph = coo_array((np.ones(len(sources)), (sources, targets)), (len(table), len(table)))
    return edges, connected_components(graph, directed=False)[1].astype(np.int64) + 1
