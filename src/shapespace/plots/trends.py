"""Dose-response curves, and the path of the average shape along a dose."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from shapespace.plots.colours import ACCENT, INK
from shapespace.plots.maps import compute_density, plot_reference_contours, style_map_axes
from shapespace.plots.style import TICK_SIZE, style_axes
from shapespace.plots.view import MapView

_MAX_TICKS = 7


def plot_dose_response(
    points: pd.DataFrame, curve: pd.DataFrame, *, ax: Axes, xlabel: str, ylabel: str
) -> None:
    """Draw a marker per unit and dose, and the fitted curve with its 95% interval.

    Parameters
    ----------
    points, curve : pandas.DataFrame
        The rows of one value and stratum, from ``study.design.trend_points`` and ``trend_curves``.
        ``curve`` may be empty.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    xlabel, ylabel : str
        The axis labels.
    """
    style_axes(ax, xlabel, ylabel)
    ax.scatter(points["position"], points["mean"], 18, INK, lw=0, alpha=0.7, zorder=3)
    if len(curve):
        x = curve["position"]
        ax.fill_between(x, curve["low"], curve["high"], color=ACCENT, alpha=0.2, lw=0)
        ax.plot(x, curve["fit"], color=ACCENT, lw=1.8)
    ticks = points.drop_duplicates("dose").sort_values("dose")
    ticks = ticks[:: -(-len(ticks) // _MAX_TICKS)]
    ax.set_xticks(ticks["position"], [f"{dose:g}" for dose in ticks["dose"]])


def plot_dose_path(view: MapView, points: np.ndarray, labels: Sequence[str], *, ax: Axes) -> None:
    """Draw the mean position of each dose on the map, joined in order.

    Parameters
    ----------
    view : MapView
        The map, whose density is drawn as contours.
    points : numpy.ndarray, shape (n_doses, 2)
        The mean of the first two coordinates at each dose.
    labels : sequence of str
        The name of each dose.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    plot_reference_contours(view, compute_density(view), ax=ax)
    ax.plot(*points.T, color=ACCENT, marker="o", ms=4, lw=1.4)
    for index, (point, label) in enumerate(zip(points, labels, strict=True)):
        offset = 0, -14 if index % 2 else 7
        ax.annotate(
            label, point, offset, textcoords="offset points", ha="center", size=TICK_SIZE, color=INK
        )
    style_map_axes(view, ax=ax)
