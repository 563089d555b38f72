"""Rasterization of outlines, to measure what the pixel grid does to them."""

import numpy as np

from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.geometry.rasterization import rasterize_polygons


def rasterize_stacked(polygons: Polygons) -> np.ndarray:
    """Return a label image of ``polygons``, stacked vertically and labelled from 1.

    Each polygon is translated by an integer offset, and fills the pixels whose centres it contains.
    """
    bounds = measure_polygons(polygons)
    corners = np.floor(np.column_stack([bounds.left, bounds.top]))
    heights = (np.ceil(bounds.bottom) - corners[:, 1]).astype(np.intp) + 2
    width = int((np.ceil(bounds.right) - corners[:, 0]).max()) + 2
    offsets = np.column_stack([np.zeros(len(heights)), heights.cumsum() - heights]) - corners
    labels = np.arange(1, len(heights) + 1)
    image, _ = rasterize_polygons(polygons.translate(offsets), labels, (int(heights.sum()), width))
    return image.view(np.int32)
