"""Figures that interpret the coordinates: features over the map, and shapes along an axis."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

from shapespace.plots.colours import ACCENT, INK
from shapespace.plots.maps import plot_measure
from shapespace.plots.style import VALUE_COLOURMAP, split_complex_vertices, style_axes
from shapespace.plots.view import MapView, orient_outlines

CLIP_SDS = 3.5  # colours are clipped this many standard deviations from the median
_HISTOGRAM_BIN_COUNT = 32


def compute_colour_limits(values: np.ndarray) -> tuple[float, float]:
    """Return the range of ``values``, clipped to their median ± `CLIP_SDS` standard deviations."""
    median, max_deviation = np.median(values), CLIP_SDS * values.std()
    low, high = max(values.min(), median - max_deviation), min(values.max(), median + max_deviation)
    # Widen a range that is only rounding error, so that equal values get the same colour.
    margin = 0 if high - low > 1e-6 * abs(median) else 0.05 * abs(median) or 0.5
    return low - margin, high + margin


def plot_feature_map(
    view: MapView, values: ArrayLike, label: str, *, ax: Axes, histogram_ax: Axes | None = None
) -> AxesImage:
    """Colour the map by the local mean of a feature, clipped to its median ± 3.5 SD.

    Parameters
    ----------
    view : MapView
        The map.
    values : array_like, shape (n_shapes,)
        The feature of each shape. NaN values are ignored.
    label : str
        The name and unit of the feature, for the histogram's axis.
    ax : matplotlib.axes.Axes
        The axes for the map.
    histogram_ax : matplotlib.axes.Axes, optional
        Axes for a coloured histogram that serves as the colour bar. Its first and last bins
        include the clipped values.

    Returns
    -------
    matplotlib.image.AxesImage
    """
    values = np.asarray(values, float)
    rows = np.flatnonzero(np.isfinite(values))
    limits = compute_colour_limits(values[rows])
    clipped = np.clip(values[rows], *limits)
    if histogram_ax is not None:
        _draw_colour_histogram(clipped, limits, label, histogram_ax)
    return plot_measure(view, clipped, rows, ax=ax, norm=Normalize(*limits))


def _draw_colour_histogram(
    values: np.ndarray, limits: tuple[float, float], label: str, ax: Axes
) -> None:
    counts, edges = np.histogram(values, _HISTOGRAM_BIN_COUNT, limits)
    max_count = int(counts.max())
    # Bars start left of zero, so that the colour of an empty bin is visible too.
    baseline = -0.15 * max_count
    bars = [
        np.array([(baseline, low), (count, low), (count, high), (baseline, high)])
        for count, low, high in zip(counts, edges[:-1], edges[1:], strict=True)
    ]
    bin_centres = (np.arange(_HISTOGRAM_BIN_COUNT) + 0.5) / _HISTOGRAM_BIN_COUNT
    colours = colormaps[VALUE_COLOURMAP](bin_centres)
    ax.add_collection(PolyCollection(bars, color=colours, linewidths=0.2), autolim=False)
    ax.axvline(0, color="white", linewidth=1)
    style_axes(ax, "Shapes", label)
    ax.set(xlim=(baseline, max_count), ylim=edges[[0, -1]])
    ax.set_xticks([0, max_count], ["0", f"{max_count:,}"])


def plot_axis_shapes(values: np.ndarray, nodes: np.ndarray, label: str, *, ax: Axes) -> None:
    """Draw a row of shapes above their values of one coordinate.

    Parameters
    ----------
    values : ndarray, shape (n,)
        Evenly spaced values of the coordinate, as in ``AxisDescriptions.strips``.
    nodes : ndarray of complex, shape (n, n_nodes)
        The shape at each value, as in ``AxisDescriptions.strip_nodes``.
    label : str
        The name of the coordinate.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    shapes = 0.92 * orient_outlines(nodes[:, ::2]) + np.arange(len(nodes))[:, None]
    collection = PolyCollection(
        split_complex_vertices(shapes), facecolors=f"{ACCENT}30", edgecolors=INK, linewidths=0.9
    )
    ax.add_collection(collection, autolim=False)
    style_axes(ax, "", label)
    ax.set(xlim=(-0.5, len(nodes) - 0.5), ylim=(-0.42, 0.42), aspect="equal", yticks=[])
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(values) or 1))))
    tick_labels = [f"{value:z.{decimals}f}".replace("-", "−") for value in values]
    ax.set_xticks(range(len(nodes)), tick_labels)
    ax.spines["left"].set_visible(False)
