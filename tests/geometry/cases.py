"""Shapes with known outlines, and their masks."""

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter1d

from shapespace.distance.bam import compute_reference_distances
from shapespace.geometry.nodes import N_NODES, resample_polygons
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.outlines.outlines import Outlines


def make_blob_polygon(seed, *, radius=20.0, centre=(0.0, 0.0), vertex_count=120):
    """Return a smooth, asymmetric polygon without self-intersections."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    harmonics = [
        rng.uniform(0.1, 0.4) / k * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 7)
    ]
    radii = radius * (1 + np.sum(harmonics, axis=0))
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]) + centre


def make_disc_mask(x, y, radius, shape=(64, 96)):
    rows, columns = np.indices(shape)
    return np.hypot(columns - x, rows - y) <= radius


def rasterize_polygon(polygon, shape):
    """Return a mask of the pixels whose centres are inside ``polygon``."""
    rows, columns = np.indices(shape)
    return shapely.contains_xy(shapely.Polygon(polygon), columns, rows)


def load_osteosarcoma_polygons(shared_data):
    blocks = (shared_data / "osteosarcoma" / "cells.txt").read_text().strip().split("\n\n")
    return [np.array(block.split(), float).reshape(-1, 2) for block in blocks]


def make_ground_truth_cells(polygons, *, blur_px, scale, seed=0):
    """Return ``polygons`` smoothed, scaled, randomly rotated and shifted by a sub-pixel offset."""
    rng = np.random.default_rng(seed)
    batch, cells = Polygons.from_list(polygons), []
    perimeters = measure_polygons(batch).perimeter
    for nodes, perimeter in zip(resample_polygons(batch), perimeters, strict=True):
        curve = gaussian_filter1d(nodes * perimeter, blur_px * N_NODES / perimeter, mode="wrap")
        curve = curve * scale * np.exp(2j * np.pi * rng.random())
        xy = np.column_stack([curve.real, curve.imag])
        cells.append(xy - xy.min(axis=0) + 3 + rng.random(2))
    return cells


def make_cell_mask(cell):
    return rasterize_polygon(cell, np.ceil(cell.max(axis=0)[::-1]).astype(int) + 4)


def compute_tracing_errors(cells):
    """Return the BAM distance from each cell to its traced mask; inf if the mask is excluded."""
    # With a label other than 1, all components of a frame belong to one cell.
    masks = [make_cell_mask(cell) * np.uint8(2) for cell in cells]
    traced = Outlines.from_labels(masks, stills=True)
    rows, errors = traced.table["frame"].to_numpy(), np.full(len(cells), np.inf)
    expected_nodes = resample_polygons(Polygons.from_list(cells))[rows]
    errors[rows] = compute_reference_distances(expected_nodes, traced.nodes)
    return errors
