"""Film strips: crops of the raw images around cells, with their outlines."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from shapespace.analysis.turns.examples import compute_box_centre
from shapespace.ingest.previews import scale_for_display
from shapespace.plots.colours import ACCENT, MUTED
from shapespace.plots.montages import draw_scale_bar
from shapespace.plots.style import TICK_SIZE

_STILL_SIZE = 128  # pixels
_STILL_GAP = 4  # pixels
_STILL_PADDING = 1.3  # the side of a still divided by the extent of the largest outline


def plot_film_strip(
    images: Sequence[np.ndarray],
    polygons: Sequence[np.ndarray],
    labels: Sequence[str],
    *,
    ax: Axes,
    colour: str = ACCENT,
    pixel_size: float = 1.0,
    length_unit: str = "px",
) -> None:
    """Draw a row of square crops at one scale and one contrast, each centred on its outline.

    Parameters
    ----------
    images : sequence of ndarray, shape (height, width)
        One whole raw frame per still, of any numeric dtype.
    polygons : sequence of ndarray, shape (n_vertices, 2)
        The outline in each frame, in pixels, as in ``Outlines.polygons``.
    labels : sequence of str
        The text below each still, such as its time.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    colour : str
        The colour of the outlines.
    pixel_size : float
        The width of a pixel in ``length_unit``, for the scale bar.
    length_unit : str
        The unit of the scale bar.
    """
    side = int(np.ceil(_STILL_PADDING * max(np.ptp(polygon, axis=0).max() for polygon in polygons)))
    corners = [np.rint(compute_box_centre(polygon) - side / 2).astype(int) for polygon in polygons]
    crops = [_crop_square(*still, side) for still in zip(images, corners, strict=True)]
    stills = scale_for_display(np.stack(crops))
    padded = np.pad(stills, [(0, 0), (0, 0), (0, _STILL_GAP)], constant_values=255)
    pitch = 1 + _STILL_GAP / _STILL_SIZE
    extent = (0, len(stills) * pitch, 1, 0)
    ax.imshow(
        np.hstack(list(padded)), "gray", vmin=0, vmax=255, extent=extent, interpolation="none"
    )
    shapes = [
        (polygon - corner + 0.5) / side + [index * pitch, 0]
        for index, (polygon, corner) in enumerate(zip(polygons, corners, strict=True))
    ]
    ax.add_collection(PolyCollection(shapes, facecolors="none", edgecolors=colour, lw=0.9))
    for index, label in enumerate(labels):
        x = index * pitch + 0.5
        ax.text(
            x, 1.03, label, color=MUTED, size=TICK_SIZE, ha="center", va="top", parse_math=False
        )
    draw_scale_bar(0.05, 0.95, 1 / (side * pixel_size), length_unit, "white", ax)
    ax.set(xlim=extent[:2], ylim=extent[2:])
    ax.set_axis_off()


def _crop_square(image: np.ndarray, corner: np.ndarray, side: int) -> np.ndarray:
    """Resize the window at x, y ``corner`` to `_STILL_SIZE`. It is padded with the median."""
    left, top = corner
    visible = image[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    visible = np.nan_to_num(visible.astype(np.float32))
    window = np.full((side, side), np.median(np.nan_to_num(image[::8, ::8])), np.float32)
    row, column = max(-top, 0), max(-left, 0)
    window[row : row + visible.shape[0], column : column + visible.shape[1]] = visible
    interpolation = cv2.INTER_AREA if side > _STILL_SIZE else cv2.INTER_LINEAR
    return cv2.resize(window, (_STILL_SIZE, _STILL_SIZE), interpolation=interpolation)
