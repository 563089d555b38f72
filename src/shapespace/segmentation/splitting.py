"""Separation of touching cells within one frame, by a watershed."""

import cv2
import numpy as np

from shapespace.core.kernels import kernel
from shapespace.segmentation.masks import compute_depth, iter_objects

# Two basins stay separate if their saddle is below this fraction of the lower peak:
_INTENSITY_SADDLE_RATIO = 0.5
_NECK_SADDLE_RATIO = 0.5
_CLUMP_SADDLE_RATIO = 0.85
_MIN_BODY_TO_NECK_RATIO = 1.1  # of each body's radius to the half-width at the saddle
_MIN_BODY_RADIUS_RATIO = 0.4  # to the widest body's radius; a thinner basin is a protrusion
_MIN_BODY_RADIUS_PX = 3.0
_BLUR_RADIUS_RATIO = 0.2  # to the widest body's radius


def split_bodies(mask: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Label the cells of one connected ``mask`` from 1. ``signal`` is background-subtracted."""
    depth = compute_depth(mask)
    # The blur scales with the cell, so that fibres and vesicles do not become separate peaks.
    window = (2 * int(_BLUR_RADIUS_RATIO * depth.max()) + 1,) * 2
    brightness = np.maximum(cv2.blur(cv2.blur(signal, window), window), 0)
    intensity_labels = _label_basins(depth * brightness, depth, _INTENSITY_SADDLE_RATIO)
    # There is no intensity minimum between a bright cell and a dim one, only a neck.
    neck_labels = _label_basins(depth, depth, _NECK_SADDLE_RATIO)
    return neck_labels if neck_labels.max() > intensity_labels.max() else intensity_labels


def find_suspected_clumps(labels: np.ndarray) -> list[int]:
    """Return the labels that are probably several cells: two bodies joined by a slight neck."""
    clump_labels = []
    for label, _, mask in iter_objects(labels):
        depth = compute_depth(mask)
        if _label_basins(depth, depth, _CLUMP_SADDLE_RATIO).max() > 1:
            clump_labels.append(label)
    return clump_labels


def _label_basins(elevation: np.ndarray, depth: np.ndarray, saddle_ratio: float) -> np.ndarray:
    """Label the watershed basins around the maxima of ``elevation``, where ``depth`` is positive.

    Basins are merged if they are too thin, or their saddle reaches ``saddle_ratio`` times the
    lower peak.
    """
    elevation, depth = np.pad(elevation, 1), np.pad(depth, 1)
    pixels = np.flatnonzero(depth)
    order = pixels[np.argsort(-elevation.ravel()[pixels])]
    parents = np.full(elevation.size, -1)
    min_radius = max(_MIN_BODY_RADIUS_RATIO * float(depth.max()), _MIN_BODY_RADIUS_PX)
    width = elevation.shape[1]
    _merge_basins(elevation.ravel(), depth.ravel(), order, width, saddle_ratio, min_radius, parents)
    labels = np.zeros(elevation.size, np.int32)
    roots = pixels[parents[pixels] == pixels]
    labels[roots] = np.arange(1, len(roots) + 1)
    labels[pixels] = labels[parents[pixels]]
    return labels.reshape(elevation.shape)[1:-1, 1:-1]


@kernel
def _merge_basins(
    elevation: np.ndarray,
    radii: np.ndarray,
    order: np.ndarray,
    width: int,
    saddle_ratio: float,
    min_radius: float,
    parents: np.ndarray,
) -> None:
    """Run a union-find watershed over the flat pixel indices ``order``, highest first.

    On return, ``parents`` holds each pixel's root, which is its basin's peak. ``radii`` starts as
    each pixel's depth, and accumulates each basin's maximum at its root.
    """
    for pixel in order:
        highest_neighbour, neck_radius = pixel, radii[pixel]
        for offset in range(9):
            neighbour = pixel + (offset // 3 - 1) * width + offset % 3 - 1
            if parents[neighbour] >= 0 and (
                highest_neighbour == pixel or elevation[neighbour] > elevation[highest_neighbour]
            ):
                highest_neighbour = neighbour
        parents[pixel] = highest_neighbour
        root = highest_neighbour
        while parents[root] != root:
            root = parents[root]
        parents[pixel] = root
        radii[root] = max(radii[root], radii[pixel])
        for offset in range(9):
            other = parents[pixel + (offset // 3 - 1) * width + offset % 3 - 1]
            if other < 0 or other == root:
                continue
            while parents[other] != other:
                other = parents[other]
            higher, lower = (root, other) if elevation[root] >= elevation[other] else (other, root)
            # A dark nucleus also produces a saddle, but the outline has no neck there.
            required_radius = max(min_radius, _MIN_BODY_TO_NECK_RATIO * neck_radius)
            is_too_thin = min(radii[higher], radii[lower]) < required_radius
            if is_too_thin or elevation[pixel] >= saddle_ratio * elevation[lower]:
                parents[lower] = root = higher
                radii[higher] = max(radii[higher], radii[lower])
    for pixel in order:
        while parents[parents[pixel]] != parents[pixel]:
            parents[pixel] = parents[parents[pixel]]
