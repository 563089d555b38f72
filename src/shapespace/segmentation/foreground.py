"""The foreground mask: mean-shift filtering, then thresholds for bodies, lamellae and tails."""

from dataclasses import dataclass

import cv2
import numpy as np

from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks, run_tasks, split_range
from shapespace.segmentation.background import CorrectedImage
from shapespace.segmentation.masks import (
    BoundingBox,
    compute_depth,
    compute_distance_to,
    iter_objects,
    label_components,
    select_components,
)

MIN_OBJECT_PIXELS = 20
MAX_MEAN_SHIFT_ITERATIONS = 8
MEAN_SHIFT_TOLERANCE = 0.1  # in range bandwidths: a smaller step at the same pixel has converged
_PIXELS_PER_TASK = 16_384

# In SDs of the pixel noise:
_DEFAULT_RANGE_BANDWIDTH = 3.0
_LIGHTNESS_OFFSET = 10.0  # prevents the cube root from amplifying the noise near 0
# In SDs of the smoothed noise:
_WEAK_THRESHOLD = 4.0  # dimmer pixels are background
_STRONG_THRESHOLD = 8.0  # every cell has some pixels this bright
_STABLE_THRESHOLD = 10.0  # an outline at a lower signal varies with the noise
# Relative to the median brightness of the cells. Within a range, the stable threshold is used.
_DEFAULT_EDGE_RANGE = (0.15, 0.2)
_LAMELLA_RANGE = (0.1, 0.15)
_NUCLEUS_LEVEL = 0.15
_TAIL_LEVEL = 0.03
# Relative to the brightest pixel within twice ``_EDGE_WIDTH_PX``:
_EDGE_BLUR_LEVEL = 0.5
_EDGE_SHARPNESS_RANGE = (0.75, 0.9)  # the maximum within that width, at a gradual and a sharp edge
# Relative to the body's radius:
_MIN_LAMELLA_RADIUS = 0.2
_MIN_DIM_CELL_RADIUS = 0.75  # replaces it if ``edge_level`` is given, or the image is noisy
_MAX_TAIL_HALF_WIDTH = 0.4
_MIN_TAIL_LENGTH = 0.4
_MAX_BEAD_RADIUS = 0.2  # a thinner bright component may be a bead on a tail

_MIN_TAIL_ASPECT_RATIO = 2.0  # length over mean width
_EDGE_WIDTH_PX = 2
_BLUR_MARGIN_PX = 3.0  # around a body, where its blurred edge hides a tail


@dataclass(frozen=True)
class _ImageContext:
    """The statistics and options that all patches of one image use."""

    image: CorrectedImage
    median_brightness: float  # of the pixels above the strong threshold
    white_level: float  # the brightness whose lightness is 100
    spatial_bandwidth: float
    range_bandwidth: float | None
    edge_level: float | None


def find_foreground(
    image: CorrectedImage,
    spatial_bandwidth: float,
    range_bandwidth: float | None,
    edge_level: float | None,
) -> np.ndarray:
    """Return the boolean mask of all cells. The options are those of `segment_image`.

    Each patch (a connected component above the weak threshold) is segmented independently.
    """
    mask = np.zeros(image.smoothed.shape, bool)
    is_strong = image.smoothed > _STRONG_THRESHOLD * image.smoothed_noise
    strong_values = image.smoothed[is_strong]
    if not len(strong_values):
        return mask
    median_brightness, white_level = map(float, np.quantile(strong_values, [0.5, 0.99]))
    context = _ImageContext(
        image, median_brightness, white_level, spatial_bandwidth, range_bandwidth, edge_level
    )
    components = label_components(image.smoothed > _WEAK_THRESHOLD * image.smoothed_noise)
    patches = [
        (box, patch)
        for _, box, patch in iter_objects(components)
        if patch.size >= MIN_OBJECT_PIXELS
    ]
    patch_masks = map_tasks(lambda task: _segment_patch(context, *task), patches)
    for (box, _), patch_mask in zip(patches, patch_masks, strict=True):
        mask[box] |= patch_mask
    return mask


def _segment_patch(context: _ImageContext, box: BoundingBox, patch: np.ndarray) -> np.ndarray:
    """Return the mask of the cells in ``patch``. Both masks are cropped to ``box``."""
    image = context.image
    signal, smoothed = image.signal[box], image.smoothed[box]
    strong_values = smoothed[patch & (smoothed > _STRONG_THRESHOLD * image.smoothed_noise)]
    if len(strong_values) < MIN_OBJECT_PIXELS:
        return np.zeros_like(patch)
    patch_brightness = float(np.median(strong_values))
    # The cap gives a bright cell the same margin and tail thresholds as its dimmer neighbours.
    brightness = min(patch_brightness, context.median_brightness)
    stable_level = _STABLE_THRESHOLD * image.smoothed_noise / brightness
    edge_level = context.edge_level or float(np.clip(stable_level, *_DEFAULT_EDGE_RANGE))
    edge_threshold = edge_level * brightness
    nucleus_threshold = _NUCLEUS_LEVEL * brightness
    filtered = _filter_signal(context, signal, patch & (signal < edge_threshold + brightness / 2))
    body = patch & (filtered > edge_threshold)
    if context.edge_level is None:
        body &= ~_find_edge_blur(body, filtered, smoothed)
    body = _fill_nuclei(body, filtered, nucleus_threshold)
    if not body.any():
        return body
    depth = compute_depth(body)
    radius = float(depth.max())
    beads = body & ~select_components(body, depth >= _MAX_BEAD_RADIUS * radius)
    includes_narrow = context.edge_level is None and stable_level < _LAMELLA_RANGE[1]
    min_radius = radius * (_MIN_LAMELLA_RADIUS if includes_narrow else _MIN_DIM_CELL_RADIUS)
    # A lamella at the edge threshold is partly in ``body`` already, and must be found as a whole.
    is_dim = ~body | (includes_narrow & (filtered < 1.5 * edge_threshold))
    is_dim &= patch & (filtered > np.clip(stable_level, *_LAMELLA_RANGE) * brightness)
    body |= _find_lamellae(is_dim, filtered, radius, min_radius)
    tail_threshold = max(_TAIL_LEVEL * brightness, _WEAK_THRESHOLD * image.smoothed_noise)
    cells = beads | _add_tails(body & ~beads, patch, filtered, smoothed, radius, tail_threshold)
    return _fill_nuclei(cells, filtered, nucleus_threshold)


def _find_edge_blur(body: np.ndarray, filtered: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return the outer pixels of ``body`` that are only the blur of a sharp, bright edge.

    A threshold that is low enough for a lamella would otherwise widen the rest of the cell.
    """
    size = (2 * _EDGE_WIDTH_PX + 1,) * 2
    footprint = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, size)
    is_outer = cv2.erode(body.view(np.uint8), footprint) == 0
    is_outer &= body
    near_maximum = cv2.dilate(smoothed, footprint)
    far_maximum = cv2.dilate(near_maximum, footprint)[is_outer]
    sharpness = near_maximum[is_outer] / far_maximum
    levels = np.interp(sharpness, _EDGE_SHARPNESS_RANGE, (0, _EDGE_BLUR_LEVEL))
    is_blur = np.zeros_like(body)
    is_blur[is_outer] = filtered[is_outer] < levels * far_maximum
    return is_blur


def _filter_signal(context: _ImageContext, signal: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a copy of ``signal`` in which each pixel of ``mask`` has its mean-shift mode."""
    noise = context.image.pixel_noise
    offset = _LIGHTNESS_OFFSET * noise
    # Apart from its constant term, CIE lightness is this scale times the cube root of brightness.
    scale = 116 / (context.white_level + offset) ** (1 / 3)
    range_bandwidth = context.range_bandwidth or scale * (
        (offset + _DEFAULT_RANGE_BANDWIDTH * noise) ** (1 / 3) - offset ** (1 / 3)
    )
    lightness = scale * np.cbrt(np.maximum(signal + offset, 0))
    modes = find_modes(lightness, np.flatnonzero(mask), context.spatial_bandwidth, range_bandwidth)
    filtered = signal.copy()
    filtered[mask] = (modes / scale) ** 3 - offset
    return filtered


def _fill_nuclei(mask: np.ndarray, filtered: np.ndarray, threshold: float) -> np.ndarray:
    """Fill the holes of ``mask`` in which most pixels of ``filtered`` exceed ``threshold``."""
    padded_labels = label_components(np.pad(~mask, 1, constant_values=True), connectivity=4)
    labels, exterior_label = padded_labels[1:-1, 1:-1], padded_labels[0, 0]
    is_hole = (labels != exterior_label) & ~mask
    filled = mask.copy()
    # A majority vote, since the bright rim of a space between cells would raise its mean.
    votes = np.bincount(labels[is_hole], np.sign(filtered[is_hole] - threshold))
    filled[is_hole] = (votes > 0)[labels[is_hole]]
    return filled


def _find_lamellae(
    dim_mask: np.ndarray, filtered: np.ndarray, body_radius: float, min_radius: float
) -> np.ndarray:
    """Return the parts of ``dim_mask`` that are deeper than ``min_radius``: lamellae, or cells."""
    core = compute_depth(dim_mask) > max(min_radius, _BLUR_MARGIN_PX)
    if not core.any():
        return core
    above_half_maximum = dim_mask & (filtered > np.median(filtered[core]) / 2)
    is_near_core = compute_distance_to(core) < 2 * body_radius
    return select_components(above_half_maximum & is_near_core, core)


def _add_tails(
    body: np.ndarray,
    patch: np.ndarray,
    filtered: np.ndarray,
    smoothed: np.ndarray,
    body_radius: float,
    threshold: float,
) -> np.ndarray:
    """Return ``body`` with its long, narrow ridges above ``threshold``, at their half maximum."""
    body_distance = compute_distance_to(body)
    # A top-hat transform: the opening estimates the halo around the cell, and a tail exceeds it.
    window = 2 * int(_MAX_TAIL_HALF_WIDTH * body_radius) + 3
    halo = cv2.morphologyEx(
        np.maximum(smoothed, 0),
        cv2.MORPH_OPEN,
        np.ones((window, window), np.uint8),
        borderType=cv2.BORDER_CONSTANT,
        borderValue=(0,),
    )
    top_hat = smoothed - halo
    local_maximum = cv2.dilate(
        top_hat * (body_distance > _BLUR_MARGIN_PX + 1), np.ones((5, 5), np.uint8)
    )
    is_ridge = (
        patch
        & (body_distance > _BLUR_MARGIN_PX)
        & (top_hat > threshold)
        & (filtered - halo > local_maximum / 2)
    )
    ridges = label_components(is_ridge)
    areas = np.bincount(ridges[is_ridge], minlength=1)
    lengths = np.zeros(len(areas), np.float32)
    np.maximum.at(lengths, ridges[is_ridge], body_distance[is_ridge])
    is_long = lengths > _MIN_TAIL_LENGTH * body_radius + _BLUR_MARGIN_PX
    is_tail = is_long & (lengths**2 > _MIN_TAIL_ASPECT_RATIO * areas)
    if not is_tail.any():
        return body
    tails = is_tail[ridges]
    junctions = patch & (body_distance + compute_distance_to(tails) < 2 * _BLUR_MARGIN_PX)
    return select_components(body | junctions | tails, body)


def find_modes(
    lightness: np.ndarray,
    pixel_indices: np.ndarray,
    spatial_bandwidth: float,
    range_bandwidth: float,
) -> np.ndarray:
    """Run mean shift in the joint space of position and lightness (Comaniciu and Meer, 2002).

    A point (row, column, lightness) moves to the mean of the pixels within both bandwidths of it,
    until it converges. Its position is rounded to the pixel grid.

    Parameters
    ----------
    lightness : numpy.ndarray, shape (height, width)
        The image.
    pixel_indices : numpy.ndarray, shape (n,)
        Flat indices of the starting pixels.
    spatial_bandwidth, range_bandwidth : float
        The window's radius in pixels, and its half-height in units of ``lightness``.

    Returns
    -------
    numpy.ndarray of float32, shape (n,)
        The lightness of each pixel's mode.
    """
    radius = min(spatial_bandwidth, float(np.hypot(*lightness.shape)))
    row_offsets = np.arange(-int(radius), int(radius) + 1)
    half_widths = np.sqrt(radius**2 - row_offsets**2).astype(np.int64)
    image = np.ascontiguousarray(lightness, np.float32)
    modes = np.empty(len(pixel_indices), np.float32)
    run_tasks(
        lambda chunk: _fill_modes(
            image, pixel_indices[chunk], half_widths, float(range_bandwidth), modes[chunk]
        ),
        split_range(len(pixel_indices), _PIXELS_PER_TASK),
    )
    return modes


@kernel
def _fill_modes(
    image: np.ndarray,
    pixel_indices: np.ndarray,
    half_widths: np.ndarray,
    range_bandwidth: float,
    modes: np.ndarray,
) -> None:
    """Implement `find_modes`. ``half_widths`` has an entry per row of the circular window."""
    height, width = image.shape
    radius = len(half_widths) // 2
    for i in range(len(pixel_indices)):
        y, x = pixel_indices[i] // width, pixel_indices[i] % width
        lightness = np.float64(image[y, x])
        for _ in range(MAX_MEAN_SHIFT_ITERATIONS):
            count = sum_y = sum_x = 0
            sum_differences = 0.0
            for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                half_width = half_widths[row - y + radius]
                for column in range(max(x - half_width, 0), min(x + half_width + 1, width)):
                    # Unsigned indices skip the wraparound check, and the sums are branch-free.
                    difference = image[np.uint64(row), np.uint64(column)] - lightness
                    in_range = abs(difference) <= range_bandwidth
                    count += in_range
                    sum_y += in_range * row
                    sum_x += in_range * column
                    sum_differences += in_range * difference
            if not count:
                break
            next_y, next_x = int(sum_y / count + 0.5), int(sum_x / count + 0.5)
            shift = sum_differences / count
            lightness += shift
            if next_y == y and next_x == x and abs(shift) < MEAN_SHIFT_TOLERANCE * range_bandwidth:
                break
            y, x = next_y, next_x
        modes[i] = lightness
