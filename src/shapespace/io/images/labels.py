"""Distinguish label images from raw images, and convert colours to labels."""

import numpy as np

_MIN_INTERIOR_PIXELS = 50  # With fewer, the texture cannot be assessed.
_MAX_SIMPLE_LEVEL_COUNT = 16
_WHITE = 0xFFFFFF


def convert_to_labels(plane: np.ndarray) -> np.ndarray:
    """Return ``plane`` with shape (rows, columns): a label per colour, and 0 for the background."""
    if plane.ndim == 2:
        return plane
    colours = plane[..., :3] if plane.shape[-1] >= 3 else plane[..., :1]
    is_grey = (colours == colours[..., :1]).all()
    has_alpha = plane.shape[-1] in (2, 4)
    if is_grey and not colours.any() and has_alpha and np.ptp(plane[..., -1]):
        return plane[..., -1]  # black on a transparent background
    if is_grey:
        return colours[..., 0]
    bit_depth = 8 if plane.dtype.itemsize == 1 else 16
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)
    labels: np.ndarray = (red << 2 * bit_depth) | (green << bit_depth) | blue
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    values, counts = np.unique(border, return_counts=True)
    background = values[counts.argmax()]
    if background == _WHITE or labels.all():
        return np.where(labels == background, 0, np.where(labels == 0, background, labels))
    return labels


def is_label_image(plane: np.ndarray) -> bool:
    """Return whether ``plane`` is piecewise constant and integer-valued, unlike a camera image."""
    if plane.dtype.kind == "b":
        return True
    if plane.dtype.kind == "f" and not (np.isfinite(plane) & (plane == np.rint(plane))).all():
        return False
    pixels, right, below = plane[:-1, :-1], plane[:-1, 1:], plane[1:, :-1]
    is_interior = (pixels != 0) & (right != 0) & (below != 0)
    interior_count = np.count_nonzero(is_interior)
    if interior_count < _MIN_INTERIOR_PIXELS:
        return True
    is_transition = is_interior & ((pixels != right) | (pixels != below))
    transition_count = np.count_nonzero(is_transition)
    if transition_count > interior_count / 2:
        return False
    # Saturated cells are constant too, but at a single level, whereas nearly every label is.
    constant_level_count = len(np.unique(pixels[is_interior & ~is_transition]))
    level_count = len(np.unique(pixels[is_interior]))
    if level_count > _MAX_SIMPLE_LEVEL_COUNT and constant_level_count < level_count / 4:
        return False
    # A dim or smooth image has constant patches too, but they are small and adjacent patches
    # differ by one grey level.
    steps = np.abs(pixels[is_transition].astype(float) - right[is_transition])
    has_unit_steps = np.count_nonzero(steps == 1) > 0.8 * np.count_nonzero(steps)
    return not (has_unit_steps and transition_count > interior_count / 5)
