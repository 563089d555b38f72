"""Conversion between label images and the maps that the network predicts.

Each cell is encoded as a flow field that converges on its centre, as in Cellpose (Stringer et al.,
2021). A contact map marks where two cells touch, and decides whether adjacent basins of the flow
are separate cells.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage, special
from scipy.cluster.hierarchy import DisjointSet

FOREGROUND, CONTACT, FLOW_X, FLOW_Y = range(4)

# The banded solver's memory grows with the cube of this width, so wider cells are subsampled.
MAX_SOLVER_WIDTH = 128
# The flow is followed for 2**n steps: first with bilinear interpolation, then from pixel to pixel.
INTERPOLATED_DOUBLINGS = 2
DISCRETE_DOUBLINGS = 6
# Puts outlines at a foreground probability of 0.4, which keeps thin tails and lamellae.
FOREGROUND_LOGIT_OFFSET = 0.4
MIN_CELL_CONFIDENCE = 0.5
# Areas are in pixels of the maps, where a typical cell has 250 to 1,000.
MIN_CELL_AREA = 30
# Lower bound on the mean contact probability of a border times the area of its smaller side.
MIN_CONTACT_AREA = 3.0


def encode_labels(labels: NDArray[np.int32]) -> NDArray[np.float32]:
    """Return the target maps, shape (4, height, width), of consecutive ``labels``."""
    maps = np.zeros((4, *labels.shape), np.float32)
    maps[FOREGROUND] = labels > 0
    highest = ndimage.maximum_filter(labels, 7)
    lowest = ndimage.minimum_filter(np.where(labels > 0, labels, np.iinfo(np.int32).max), 7)
    maps[CONTACT] = lowest < highest
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None:
            mask = labels[box] == label
            maps[FLOW_X:, box[0], box[1]][:, mask] = _compute_flow(mask)[:, mask]
    return maps


def _compute_flow(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the unit gradient (x, y) of steady-state diffusion from the centre of ``mask``."""
    height, width = mask.shape
    if width > height:
        return _compute_flow(mask.T)[::-1].transpose(0, 2, 1)
    if width > MAX_SOLVER_WIDTH:
        blocks = np.pad(mask, ((0, height % 2), (0, width % 2)))
        coarse = _compute_flow(blocks.reshape(len(blocks) // 2, 2, -1, 2).any(axis=(1, 3)))
        return coarse.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width]

    mask = np.pad(mask, 1)
    rows, columns = np.nonzero(mask)
    depth = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)[mask]
    offsets = np.hypot(
        rows - np.average(rows, weights=depth), columns - np.average(columns, weights=depth)
    )
    source = np.zeros(len(rows))
    source[np.argmin(np.where(depth >= 0.5 * depth.max(), offsets, np.inf))] = 1

    # The Laplacian on the mask's pixels, in lower banded form.
    indices = np.full(mask.shape, -1)
    indices[mask] = np.arange(len(rows))
    bands = np.zeros((width + 2, len(rows)))
    bands[0] = 4
    for neighbours in (indices[rows, columns + 1], indices[rows + 1, columns]):
        linked = np.flatnonzero(neighbours >= 0)
        bands[neighbours[linked] - linked, linked] = -1
    concentration = np.zeros(mask.shape)
    concentration[mask] = linalg.solveh_banded(bands[: len(rows) + 2], source, lower=True)

    gradient = np.stack([ndimage.sobel(concentration, axis) for axis in (1, 0)])[:, 1:-1, 1:-1]
    return np.asarray(gradient / np.maximum(np.hypot(*gradient), 1e-300))


def decode_maps(
    maps: NDArray[np.float32], shape: tuple[int, ...], pixel_ratio: tuple[float, float]
) -> tuple[NDArray[np.int32], float]:
    """Convert predicted maps to a label image.

    Parameters
    ----------
    maps : ndarray, shape (4, rows, columns)
        Output of the network.
    shape : (int, int)
        Height and width of the label image.
    pixel_ratio : (float, float)
        Pixels of the maps per pixel of the label image, along y and x.

    Returns
    -------
    labels : ndarray of int32
        Connected cells without holes, numbered from 1.
    confidence : float
        See `NetworkPrediction.confidence`.
    """
    logits = maps[FOREGROUND] + FOREGROUND_LOGIT_OFFSET
    foreground = logits > 0
    basins = _merge_basins(_find_basins(maps[FLOW_X:], foreground), maps[CONTACT])

    # The network regresses unit vectors, so its flow is short wherever the direction is ambiguous.
    certainty = special.expit(logits[foreground])
    certainty *= np.minimum(np.hypot(maps[FLOW_X][foreground], maps[FLOW_Y][foreground]), 1)
    areas = np.bincount(basins[foreground], minlength=1)
    totals = np.bincount(basins[foreground], certainty, minlength=1)
    is_cell = (areas >= MIN_CELL_AREA) & (totals >= MIN_CELL_CONFIDENCE * areas)
    cells = (np.cumsum(is_cell) * is_cell).astype(np.int32)[basins]

    confidence = float(certainty.mean()) if certainty.size else 0.0
    return _render_cells(cells, logits, shape, pixel_ratio), confidence


def _find_basins(flow: NDArray[np.float32], foreground: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Label the foreground pixels by the sink that ``flow`` carries them to."""
    height, width = foreground.shape
    rows, columns = np.nonzero(foreground)
    y, x = rows.astype(np.float32), columns.astype(np.float32)
    flow = flow * foreground
    for _ in range(2**INTERPOLATED_DOUBLINGS):
        step_x, step_y = (ndimage.map_coordinates(axis, (y, x), order=1) for axis in flow)
        length = np.maximum(np.hypot(step_x, step_y), 0.25)
        x, y = (x + step_x / length).clip(0, width - 1), (y + step_y / length).clip(0, height - 1)

    pixels = rows * width + columns
    successors = np.arange(foreground.size)
    successors[pixels] = np.rint(y).astype(int) * width + np.rint(x).astype(int)
    for _ in range(DISCRETE_DOUBLINGS):
        successors[pixels] = successors[successors[pixels]]

    sinks = np.zeros(foreground.shape, np.uint8)
    sinks.flat[successors[pixels]] = 1
    _, sink_labels = cv2.connectedComponents(cv2.dilate(sinks, np.ones((3, 3), np.uint8)))
    basins = np.zeros(foreground.shape, np.int32)
    basins[rows, columns] = sink_labels.flat[successors[pixels]]
    return basins


def _merge_basins(basins: NDArray[np.int32], contact: NDArray[np.float32]) -> NDArray[np.int32]:
    """Merge adjacent basins that are parts of one cell, weakest border first."""
    count = int(basins.max()) + 1
    keys, probabilities = [], []
    for first, second in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        border = (basins[first] != basins[second]) & (basins[first] > 0) & (basins[second] > 0)
        sides = basins[first][border].astype(np.int64), basins[second][border].astype(np.int64)
        keys.append(np.minimum(*sides) * count + np.maximum(*sides))
        probabilities.append(special.expit(contact[first][border]))
    pairs, pair_indices, lengths = np.unique(
        np.concatenate(keys), return_inverse=True, return_counts=True
    )
    contacts = np.bincount(pair_indices, np.concatenate(probabilities)) / lengths

    areas = np.bincount(basins.ravel())
    groups = DisjointSet(range(count))
    for index in np.argsort(contacts):
        roots = [groups[int(basin)] for basin in divmod(pairs[index], count)]
        # The smaller a basin is, the stronger the contact must be to keep it separate.
        if contacts[index] * areas[roots].min() < MIN_CONTACT_AREA and groups.merge(*roots):
            areas[groups[roots[0]]] = areas[roots].sum()
    return np.array([groups[basin] for basin in range(count)], np.int32)[basins]


def _render_cells(
    cells: NDArray[np.int32],
    logits: NDArray[np.float32],
    shape: tuple[int, ...],
    pixel_ratio: tuple[float, float],
) -> NDArray[np.int32]:
    """Resample ``cells`` to ``shape``, with outlines on the zero level of ``logits``."""
    labels = np.zeros(shape, np.int32)
    ratio_y, ratio_x = pixel_ratio
    margin = 3
    cell_count = 0
    for cell, box in enumerate(ndimage.find_objects(cells), start=1):
        top, left = (max(axis.start - margin, 0) for axis in box)
        window = np.s_[top : box[0].stop + margin, left : box[1].stop + margin]
        is_cell = cells[window] == cell
        # Positive where this cell outweighs all other foreground: a smooth border at contacts.
        votes = is_cell.astype(np.float32) - ((logits[window] > 0) & ~is_cell)
        dominance = cv2.GaussianBlur(votes, (5, 5), 1.0)

        y0, x0 = int(np.ceil(top / ratio_y)), int(np.ceil(left / ratio_x))
        target = labels[y0 : int(window[0].stop / ratio_y), x0 : int(window[1].stop / ratio_x)]
        if target.size == 0:
            continue
        transform = np.array(
            [
                [ratio_x, 0, (x0 + 0.5) * ratio_x - 0.5 - left],
                [0, ratio_y, (y0 + 0.5) * ratio_y - 0.5 - top],
            ]
        )
        levels = cv2.warpAffine(
            np.dstack([dominance, logits[window]]),
            transform,
            target.shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        mask = _fill_largest_component((levels[..., 0] > 0) & (levels[..., 1] > 0) & (target == 0))
        mask &= target == 0
        if mask.any():
            cell_count += 1
            target[mask] = cell_count
    return labels


def _fill_largest_component(mask: NDArray[Any]) -> NDArray[np.bool_]:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(filled, [max(contours, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    return filled.astype(bool)
