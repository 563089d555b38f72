"""GEFF tracking graphs, whose nodes have polygons or refer to a label image."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.io import limits
from shapespace.io.files import InputFile, ZarrStore, list_files, wrap_read_errors
from shapespace.io.images.zarr_stores import iterate_nodes, load_attributes, validate_array
from shapespace.io.names import name_movie_after_file
from shapespace.io.optional_imports import import_vendor_library
from shapespace.io.readers.records import DecodedOutlines, is_frame_number
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

# The node properties that a shapespace export has in addition to its axes and polygons.
EXPORTED_TEXT_PROPERTIES = ("shape_id", "movie", "condition", "replicate")
EXPORTED_NUMBER_PROPERTIES = ("pixel_width", "pixel_height", "frame_interval")

_POLYGON_PROPERTIES = ("polygon", "ROI_coords")  # The second is from converted TrackMate files.


class GeffGraph(NamedTuple):
    """A tracking graph. Each array has a row per node, except ``edges``.

    Attributes
    ----------
    name
        The name of the movie.
    frames, positions
        The frame number, and x and y as they are stored.
    edges
        Pairs of rows, shape (n_edges, 2).
    track_ids
        The stored tracklet number, or -1.
    labels
        The value in the label image, if the graph states it.
    micrometres_per_unit
        Of x and y; None if the graph is uncalibrated.
    frame_interval
        In minutes, or None.
    outlines
        The nodes' polygons, if the graph has no label image.
    """

    name: str
    frames: np.ndarray
    positions: np.ndarray
    edges: np.ndarray
    track_ids: np.ndarray
    labels: np.ndarray | None
    micrometres_per_unit: np.ndarray | None
    frame_interval: float | None
    outlines: DecodedOutlines | None


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select each graph in the Zarr stores among ``files``, followed by its label images."""
    matched: list[InputFile] = []
    for store in (file for file in files if isinstance(file, ZarrStore)):
        with wrap_read_errors(store):
            node_paths = list(iterate_nodes(store.path))
            paths = list(filter(_load_metadata, node_paths))
        for path in paths:
            subpath = path.relative_to(store.path).parts if len(paths) > 1 else ()
            label_files = list_label_files(graph := ZarrStore(path, (*store.parts, *subpath)))
            has_polygons = any((path / "nodes/props" / n).is_dir() for n in _POLYGON_PROPERTIES)
            # A graph without outlines is matched, to explain what it lacks, only if it is alone.
            if label_files or has_polygons or len(files) == len(node_paths) == 1:
                matched += [graph, *label_files]
    return matched


def is_graph(file: InputFile) -> bool:
    """Return whether ``file`` is a Zarr group with GEFF metadata."""
    with wrap_read_errors(file):
        return isinstance(file, ZarrStore) and bool(_load_metadata(file.path))


def list_label_files(file: InputFile) -> list[InputFile]:
    """List the files of the label image that the graph ``file`` refers to, if any."""
    with wrap_read_errors(file):
        related = _get_related_labels(_load_metadata(file.path))
        if related is None:
            return []
        path = Path(os.path.normpath(file.path.absolute() / related["path"]))
    # The specification puts related objects beside the graph; a broad path must not be listed.
    if path in file.path.absolute().parents or not path.exists():
        raise InputError(
            f"{file}: its label image {related['path']} is missing. Copy it with the graph."
        )
    return list_files(path)


def read_graph(file: InputFile) -> GeffGraph:
    """Read the graph ``file``; raise InputError if it has neither polygons nor a label image."""
    geff = import_vendor_library("geff", file)
    with wrap_read_errors(file), warnings.catch_warnings(action="ignore"):  # about unit names
        reader = geff.GeffReader(file.path, validate=False)
        metadata = reader.metadata.model_dump()
        time_axis, plane_axes = _select_axes(file, metadata)
        related = _get_related_labels(metadata)
        polygon_name = next((n for n in _POLYGON_PROPERTIES if n in reader.node_prop_names), None)
        if related is None and polygon_name is None:
            raise InputError(
                f"{file}: the graph has positions but no outlines. Save it with its segmentation, "
                'as a related object of type "labels".'
            )
        # geff-spec 1.2.1 renamed label_prop to node_prop.
        label_name = related and (related.get("node_prop") or related["label_prop"])
        track_name = (metadata["track_node_props"] or {}).get("tracklet")
        is_exported = "shapespace" in metadata["extra"]
        names = [axis["name"] for axis in (time_axis, *plane_axes) if axis]
        names += [label_name if related else polygon_name, track_name]
        if is_exported:
            names += [*EXPORTED_TEXT_PROPERTIES, *EXPORTED_NUMBER_PROPERTIES, "track", "parent"]
        node_ids, edge_ids, properties = _load_arrays(file, reader, names)

        frames, frame_interval = _parse_time(file, time_axis, properties, len(node_ids))
        positions = np.column_stack([properties[axis["name"]] for axis in plane_axes]).astype(float)
        edges = pd.Index(node_ids).get_indexer(edge_ids.ravel()).reshape(-1, 2)
        if (edges < 0).any():
            raise ValueError("an edge refers to a node that does not exist")
        graph = GeffGraph(
            name_movie_after_file(file.parts),
            frames,
            positions,
            edges,
            _get_track_numbers(properties, track_name, len(node_ids)),
            properties.get(label_name or ""),
            _get_unit_lengths(plane_axes),
            frame_interval,
            None,
        )
        if related is not None:
            return graph
        axis_names = [axis["name"] for axis in metadata["axes"]]
        x_index, y_index = (axis_names.index(axis["name"]) for axis in plane_axes)
        polygons = _decode_polygons(properties[str(polygon_name)], positions, x_index < y_index)
        columns: dict[str, Any] = {
            "movie": graph.name,
            "frame": frames,
            "label": node_ids.astype(str),
        }
        if is_exported:
            columns |= _get_exported_columns(properties)
        else:
            columns["frame_interval"] = frame_interval or np.nan
            if graph.micrometres_per_unit is not None:
                width, height = graph.micrometres_per_unit
                columns |= {"pixel_width": width, "pixel_height": height, "length_unit": "µm"}
        outlines = DecodedOutlines.from_polygons(file, polygons, columns, is_sub_pixel=is_exported)
        return graph._replace(outlines=outlines)


def _load_metadata(path: Path) -> dict[str, Any]:
    return dict(load_attributes(path).get("geff") or {})


def _get_related_labels(metadata: dict[str, Any]) -> dict[str, Any] | None:
    related_objects = metadata.get("related_objects") or ()
    return next((item for item in related_objects if item["type"] == "labels"), None)


def _select_axes(
    file: InputFile, metadata: dict[str, Any]
) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """Return the time axis, and the x and y axes."""
    axes = {axis["name"]: axis for axis in metadata["axes"] or ()}

    def find_named_axis(*names: str) -> dict[str, Any] | None:
        matches = (a for n, a in axes.items() if n.lower().removeprefix("position_") in names)
        return next(matches, None)

    time_axes = (axis for axis in axes.values() if axis["type"] == "time")
    time_axis = next(time_axes, None) or find_named_axis("t", "time", "frame")
    x_axis, y_axis = find_named_axis("x"), find_named_axis("y")
    if x_axis and y_axis:
        return time_axis, [x_axis, y_axis]
    space_axes = [axis for axis in axes.values() if axis["type"] == "space"]
    if len(space_axes) < 2:
        raise InputError(f"{file}: the graph has no x and y axes. Save it with its axes.")
    return time_axis, space_axes[:-3:-1]


def _load_arrays(
    file: InputFile, reader: Any, names: Sequence[str | None]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the node ids, the edges and those of the properties ``names`` that exist."""
    reader.read_node_props([name for name in reader.node_prop_names if name in names])
    arrays = [reader.nodes, reader.edges]
    arrays += [array for item in reader.node_props.values() for array in item.values()]
    for array in arrays:
        validate_array(file, array)
    byte_count, hint = sum(array.nbytes for array in arrays), "Save one graph per movie."
    limits.check_limit(file, byte_count, limits.MAX_GRAPH_BYTES, "bytes of nodes and edges", hint)
    graph, properties = reader.build(), {}
    for name, item in graph["node_props"].items():
        values, is_missing = item["values"], item["missing"]
        if len(values) != len(graph["node_ids"]):
            raise ValueError(f"the property {name} does not have one value per node")
        if is_missing is not None and is_missing.any():
            if values.dtype.kind == "O":
                values[is_missing] = None
            else:
                values = np.where(is_missing, "" if values.dtype.kind in "UT" else np.nan, values)
        properties[name] = values
    return graph["node_ids"], graph["edge_ids"], properties


def _parse_time(
    file: InputFile, axis: dict[str, Any] | None, properties: dict[str, np.ndarray], count: int
) -> tuple[np.ndarray, float | None]:
    """Return the frame of each node, and the frame interval in minutes."""
    if axis is None:
        return np.zeros(count, np.int64), None
    frames = properties[axis["name"]].astype(float)
    minutes_per_unit = _get_unit_factor(axis, get_minutes_per_unit)
    if minutes_per_unit and not axis["scale"]:
        # The values are times, of which the smallest step is one frame.
        steps = np.diff(np.unique(frames[np.isfinite(frames)].round(6)))
        step = float(np.median(steps[steps < 1.5 * steps.min()])) if len(steps) else np.inf
        frames, minutes_per_unit = np.rint(frames / step), minutes_per_unit * step
    if not is_frame_number(frames).all():
        raise InputError(
            f"{file}: {axis['name']} has no unit of time and is not a frame number. "
            "Save the graph with frame numbers."
        )
    is_placeholder = minutes_per_unit in (1 / 60, np.inf)  # 1 s is TrackMate's default.
    return frames.astype(np.int64), None if is_placeholder else minutes_per_unit


def _get_unit_factor(axis: dict[str, Any], get_factor: Any) -> float | None:
    """Return the physical size of one stored unit of ``axis``, or None."""
    unit = (axis["scale"] and axis["scaled_unit"]) or axis["unit"] or ""
    factor = (get_factor(unit) or 0) * (axis["scale"] or 1)
    return float(factor) if 0 < factor < np.inf else None


def _get_unit_lengths(axes: list[dict[str, Any]]) -> np.ndarray | None:
    lengths = [_get_unit_factor(axis, get_micrometres_per_unit) for axis in axes]
    return np.array(lengths) if all(lengths) else None


def _get_track_numbers(
    properties: dict[str, np.ndarray], name: str | None, count: int
) -> np.ndarray:
    values = properties.get(name or "")
    if values is None or values.dtype.kind not in "iuf":
        return np.full(count, -1)
    return np.where((values >= 0) & (values < 2**53), values, -1).astype(np.int64)


def _decode_polygons(values: np.ndarray, positions: np.ndarray, is_x_first: bool) -> Polygons:
    """Return absolute (x, y) polygons. TrackMate's are stored relative to their node."""
    columns = [0, 1] if is_x_first else [-1, -2]
    rings = [
        np.empty((0, 2)) if ring is None or not ring.size else ring[:, columns] for ring in values
    ]
    polygons = Polygons.from_list(rings)
    has_vertices = polygons.vertex_counts > 0
    first_vertices = polygons.vertices[polygons.offsets[:-1][has_vertices]]
    offsets = first_vertices - positions[has_vertices]
    is_relative = np.nansum(np.abs(first_vertices)) < np.nansum(np.abs(offsets))
    return polygons.translate(positions) if is_relative else polygons


def _get_exported_columns(properties: dict[str, np.ndarray]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in EXPORTED_TEXT_PROPERTIES:
        if name in properties:
            text = pd.Series(properties[name].tolist(), dtype="string")
            columns[name] = text.mask(text == "")
    for name in "track", "parent":
        numbers = _get_track_numbers(properties, name, len(properties["movie"]))
        columns[name] = pd.arrays.IntegerArray(numbers, numbers < 0)
    width, height, interval = (
        np.where(properties[name] > 0, properties[name], np.nan)
        for name in EXPORTED_NUMBER_PROPERTIES
    )
    return columns | {
        "pixel_width": np.nan_to_num(width, nan=1.0),
        "pixel_height": np.nan_to_num(height, nan=1.0),
        "length_unit": np.where(np.isnan(width), "px", "µm"),
        "frame_interval": interval,
    }
