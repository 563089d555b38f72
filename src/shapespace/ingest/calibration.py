"""Apply the ``pixel_size`` option, which is one number, to pixels that may not be square."""

import numpy as np
from numpy.typing import ArrayLike

from shapespace.io.images.series import ImageSeries
from shapespace.settings import ReadOptions
from shapespace.tracking.detections import Detections

_MAX_SQUARE_DEVIATION = 0.005  # of height over width; it results from rounding in a header


def get_pixel_size(series: ImageSeries, options: ReadOptions) -> tuple[float | None, float | None]:
    """Return the width and height of a pixel of ``series`` in µm, given ``options.pixel_size``."""
    if options.pixel_size is None:
        return series.pixel_width, series.pixel_height
    ratio = _compute_aspect_ratios(series.pixel_width or 1, series.pixel_height or 1)
    return options.pixel_size, options.pixel_size * float(ratio)


def override_pixel_size(detections: Detections, pixel_size: float) -> Detections:
    """Set the pixel width to ``pixel_size`` µm, and keep the aspect ratio that the input states."""
    ratios = _compute_aspect_ratios(
        detections.table["pixel_width"], detections.table["pixel_height"]
    )
    for ratio in np.unique(ratios[ratios != 1].round(4)):
        detections = detections.with_note(
            f"The input's pixels are not square, so --pixel-size {pixel_size:g} was taken as their "
            f"width, and their height as {pixel_size * ratio:.4g} µm."
        )
    return detections.assign(
        pixel_width=pixel_size, pixel_height=pixel_size * ratios, length_unit="µm"
    )


def _compute_aspect_ratios(widths: ArrayLike, heights: ArrayLike) -> np.ndarray:
    ratios = np.asarray(heights, float) / np.asarray(widths, float)
    return np.where(np.abs(ratios - 1) > _MAX_SQUARE_DEVIATION, ratios, 1.0)
