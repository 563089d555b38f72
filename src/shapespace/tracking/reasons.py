"""Exclusion reasons: the values of the ``reason`` column of a detections table."""

import numpy as np

from shapespace.geometry.tracing import TracedObjects

MIN_PIXEL_COUNT = 9  # a smaller mask is TOO_SMALL

ABOVE_MAX_AREA = "above the maximum area"
AREA_JUMP = "area jumps"
BELOW_MIN_AREA = "below the minimum area"
BORDER = "cut by the image edge"
CROSSES_ITSELF = "crosses itself"
DIVIDING = "dividing"
DUPLICATE = "duplicate of another outline"
DYING = "likely dying"
INTERPOLATED = "interpolated between frames"
IN_PIECES = "in separate pieces"
MISSING_COORDINATE = "has a missing coordinate"
NO_AREA = "encloses no area"
OTHER_PLANE = "larger in another z plane"
OUTSIDE_CROP = "outside the crop"
SHORT_TRACK = "track too short"
TOO_FEW_VERTICES = "fewer than 3 vertices"
TOO_MANY_VERTICES = "too many vertices"
TOO_SMALL = "too small to have a shape"
TOUCHING = "touches another object"


def get_mask_reasons(objects: TracedObjects) -> np.ndarray:
    """Return ``IN_PIECES``, ``TOO_SMALL`` or "" for each traced object."""
    conditions = [objects.is_fragmented, objects.pixel_count < MIN_PIXEL_COUNT]
    return np.select(conditions, [IN_PIECES, TOO_SMALL], "")
