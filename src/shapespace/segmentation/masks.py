"""Connected components and distance transforms of boolean masks and label images."""

from collections.abc import Iterator

import cv2
import numpy as np

type BoundingBox = tuple[slice, slice]


def iter_objects(labels: np.ndarray) -> Iterator[tuple[int, BoundingBox, np.ndarray]]:
    """Yield each label of a label image, its bounding box, and its mask cropped to that box."""
    from scipy import ndimage

    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None:
            yield label, box, labels[box] == label


def label_components(mask: np.ndarray, connectivity: int = 8) -> np.ndarray:
    """Return the connected components of ``mask``, numbered from 1 on a background of 0."""
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)[1]


def select_components(mask: np.ndarray, seeds: np.ndarray, connectivity: int = 8) -> np.ndarray:
    """Return the connected components of ``mask`` that contain a pixel of the mask ``seeds``."""
    components = label_components(mask, connectivity)
    has_seed = np.zeros(components.max() + 1, bool)
    has_seed[components[seeds & mask]] = True
    selected: np.ndarray = has_seed[components]
    return selected


def compute_distance_to(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel of ``mask``, in pixels, as float32."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def compute_depth(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel outside ``mask`` or outside the array."""
    return compute_distance_to(~np.pad(mask, 1))[1:-1, 1:-1]
