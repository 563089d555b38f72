"""Small images and outlines with known measurements."""

import numpy as np
from skimage.draw import polygon2mask

from shapespace.geometry.polygons import measure_polygons
from shapespace.ingest.inputs import read_detections
from shapespace.settings import ReadOptions


def read_input(path, **options):
    return read_detections(path, ReadOptions(**options))


def measure_areas(detections):
    return measure_polygons(detections.polygons).area


def draw_discs(*cells, shape=(48, 96), dtype=np.uint16):
    """Return a label image with a disc for each (label, x, y, radius) in ``cells``."""
    image = np.zeros(shape, dtype)
    rows, columns = np.indices(shape)
    for label, x, y, radius in cells:
        image[np.hypot(columns - x, rows - y) <= radius] = label
    return image


def make_drifting_movie(frame_count):
    """Return a label movie of two discs that move one pixel per frame."""
    return np.stack(
        [draw_discs((1, 20 + t, 20, 9), (2, 60 + t, 26, 12)) for t in range(frame_count)]
    )


def make_camera_image(shape=(48, 96)):
    noise = np.random.default_rng(0).poisson(100, shape)
    return (noise + draw_discs((400, 20, 20, 9), shape=shape)).astype(np.uint16)


def make_chiral_outline():
    """Return an outline without mirror symmetry that fits an image of shape (40, 90)."""
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radius = 1 + 0.15 * np.sin(2 * angle) + 0.12 * np.cos(3 * angle) + 0.08 * np.sin(4 * angle)
    return np.column_stack([50 + 30 * radius * np.cos(angle), 19 + 14 * radius * np.sin(angle)])


def rasterize_outline(outline, shape=(40, 90)):
    return polygon2mask(shape, outline[:, ::-1]).astype(np.uint8)
