"""Outlines and images in the formats that the page draws."""

import base64

import cv2
import numpy as np

from shapespace.ingest.previews import scale_for_display
from shapespace.plots.view import orient_outlines

_ICON_NODE_STRIDE = 4  # 128 nodes look smooth at every size that the page uses

type Icon = list[list[float]] | None


def create_icons(nodes: np.ndarray) -> list[Icon]:
    """Return each outline as [x, y] vertices, with y down, in a box of diagonal 1 centred on 0.

    ``nodes`` is complex, shape (n_shapes, n_nodes). A row of NaN, such as the mean of an empty
    group, gives None.
    """
    icons: list[Icon] = [None] * len(nodes)
    finite_rows = np.flatnonzero(np.isfinite(nodes[:, 0]))
    oriented = orient_outlines(nodes[finite_rows, ::_ICON_NODE_STRIDE].astype(complex))
    vertices = np.stack([oriented.real, -oriented.imag], axis=-1).round(3)
    for row, icon in zip(finite_rows, vertices.tolist(), strict=True):
        icons[row] = icon
    return icons


def encode_image_url(pixels: np.ndarray) -> str:
    """Return a raw image plane, shape (height, width), as a contrast-scaled PNG data URL."""
    png = cv2.imencode(".png", scale_for_display(pixels))[1]
    return f"data:image/png;base64,{base64.b64encode(png.tobytes()).decode('ascii')}"
