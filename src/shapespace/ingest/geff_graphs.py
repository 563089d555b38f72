"""Tracked detections from GEFF graphs: the outlines of their nodes, with the graph's links."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import measure_polygons
from shapespace.ingest.frames import apply_lineage, get_frame_mask
from shapespace.ingest.image_formats import match_spots, read_untracked_movie, validate_images
from shapespace.ingest.outline_formats import build_detections
from shapespace.io.files import InputFile
from shapespace.io.readers import geff_graphs
from shapespace.io.readers.geff_graphs import GeffGraph
from shapespace.settings import ReadOptions
from shapespace.tracking.detections import Detections
from shapespace.tracking.tracks import assign_tracks, split_lineage_graph

NO_NODE = "has no node in the GEFF graph"


def validate_geff(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Raise InputError if a graph or its label image is invalid."""
    for file in filter(geff_graphs.is_graph, files):
        if geff_graphs.read_graph(file).outlines is None:
            validate_images(geff_graphs.list_label_files(file), options)


def read_geff(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each graph as a movie; a shapespace export may have several."""
    graph_files = filter(geff_graphs.is_graph, files)
    return Detections.concat(_read_movie(file, options) for file in graph_files)


def _read_movie(file: InputFile, options: ReadOptions) -> Detections:
    graph = geff_graphs.read_graph(file)
    if graph.outlines is None:
        detections, node_rows = _join_labels(file, graph, options)
    else:
        detections = build_detections(graph.outlines, options)
        node_rows = np.flatnonzero(get_frame_mask(graph.frames, options))
        if np.any(graph.outlines.is_sub_pixel) and not options.stills:
            return detections  # An export has its own track and parent numbers.
    if options.stills or not len(graph.edges):
        return assign_tracks(detections, stills=options.stills)
    lineage = split_lineage_graph(graph.edges, graph.frames, graph.track_ids)
    track, parent = (np.where(node_rows < 0, -1, numbers[node_rows]) for numbers in lineage)
    return apply_lineage(detections, track, parent)


def _join_labels(
    file: InputFile, graph: GeffGraph, options: ReadOptions
) -> tuple[Detections, np.ndarray]:
    """Trace the graph's label image; return the objects, and the node of each or -1."""
    label_options = options.model_copy(update={"images": "labels"})
    detections = read_untracked_movie(geff_graphs.list_label_files(file), label_options)
    if not len(detections):
        return detections, np.empty(0, np.int64)
    table = detections.table
    if table["movie"].nunique() > 1:
        raise InputError(f"{file}: its label image has several movies. Save one graph per movie.")
    rows = np.flatnonzero(
        np.isin(graph.frames, table["frame"]) & (np.abs(graph.positions) < 1e100).all(axis=1)
    )
    unit_lengths = graph.micrometres_per_unit
    if graph.labels is not None:
        nodes = pd.DataFrame({"frame": graph.frames, "label": graph.labels.astype(float)})
        nodes = nodes.assign(row=nodes.index).drop_duplicates(["frame", "label"])
        keys = table[["frame", "label"]].astype({"label": float})
        node_rows = keys.merge(nodes, how="left")["row"].fillna(-1).to_numpy(np.int64)
        # A label is one cell, so its distant components cannot share a node.
        node_rows = np.where(keys.duplicated(keep=False), -1, node_rows)
    else:
        # Positions are in pixels, or in a physical unit that the image's pixel size converts.
        pixel_size = options.pixel_size or table[["pixel_width", "pixel_height"]].to_numpy()[0]
        scales = [1.0] if unit_lengths is None else [1.0, unit_lengths / pixel_size]
        matchings = (
            match_spots(detections, graph.positions[rows] * scale, graph.frames[rows])
            for scale in scales
        )
        node_rows = np.append(rows, -1)[max(matchings, key=lambda indices: (indices >= 0).sum())]
    has_node = node_rows >= 0
    if has_node.sum() <= min(len(rows), len(detections)) / 2:
        raise InputError(
            f"{file}: most of its nodes match no cell of its label image. Save the graph with the "
            "labels that were tracked and, if these have lost their scale, give --pixel-size."
        )
    detections = detections.assign(movie=graph.name).exclude(~has_node, NO_NODE)
    if graph.frame_interval:
        detections = detections.assign(frame_interval=graph.frame_interval)
    if unit_lengths is not None and (table["length_unit"] == "px").all():
        width, height = unit_lengths * _fit_scale(detections, graph.positions[node_rows], has_node)
        if width > 0 and height > 0 and not width == height == 1:
            detections = detections.assign(pixel_width=width, pixel_height=height, length_unit="µm")
    return detections, node_rows


def _fit_scale(detections: Detections, positions: np.ndarray, has_node: np.ndarray) -> np.ndarray:
    """Return the stored units per pixel along x and y, from the cells' positions in both."""
    measurements = measure_polygons(detections.polygons)
    centroids = np.column_stack([measurements.x, measurements.y])
    rows = has_node & (centroids > 0).all(axis=1) & np.isfinite(positions).all(axis=1)
    if not rows.any():
        return np.zeros(2)
    scale = np.median(positions[rows] / centroids[rows], axis=0)
    if np.allclose(scale, 1, atol=0.02):
        return np.ones(2)
    is_square = np.isclose(scale[0], scale[1], rtol=0.02)
    return np.full(2, scale.mean()) if is_square else np.asarray(scale)
