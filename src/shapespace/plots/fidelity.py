"""Figures that compare the distance between outlines with other measures of dissimilarity."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from shapespace.plots.colours import INK, MUTED, NEUTRAL_ACCENT
from shapespace.plots.style import (
    DENSITY_COLOURMAP,
    LABEL_SIZE,
    TICK_SIZE,
    draw_shapes,
    get_axes_size_inches,
    style_axes,
)

_DISTANCE_LABEL = "Distance between outlines"


def plot_agreement(pairs: pd.DataFrame, fit: pd.Series, label: str, *, ax: Axes) -> None:
    """Draw a 2-D histogram of a dissimilarity measure against the distance between outlines.

    Parameters
    ----------
    pairs : DataFrame
        ``pairs`` of the result of `check_fidelity`.
    fit : Series
        One row of its ``fits``, which names the measure and gives the least-squares line.
    label : str
        The label of the y axis.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    x, y = pairs[["distance", fit["measure"]]].dropna().to_numpy(float).T
    x_max, y_max = (1.05 * np.quantile(values, 0.999) or 1 for values in (x, y))
    bin_count = int(np.clip(np.sqrt(len(x)), 25, 100))
    counts = np.histogram2d(y, x, bin_count, [(0, y_max), (0, x_max)])[0]
    ax.imshow(
        counts,
        DENSITY_COLOURMAP,
        PowerNorm(0.5),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(0, x_max, 0, y_max),
    )
    if np.isfinite(fit["r"]):
        line_x = np.array([0, x_max])
        ax.plot(line_x, fit["intercept"] + fit["slope"] * line_x, color=MUTED, linewidth=1)
        text = f"r = {fit['r']:.2f}, R² = {fit['r_squared']:.2f}"
        ax.text(0.04, 0.98, text, transform=ax.transAxes, va="top", color=INK, size=LABEL_SIZE)
    ax.set(xlim=(0, x_max), ylim=(0, y_max))
    style_axes(ax, _DISTANCE_LABEL, label)


def plot_class_distances(pairs: pd.DataFrame, *, ax: Axes, classes: str = "classes") -> None:
    """Draw histograms of the distances within and between classes.

    Parameters
    ----------
    pairs : DataFrame
        The result of `class_distances`, with columns ``distance`` and ``same_class``.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    classes : str
        The plural noun for the classes in the legend, such as "regions".
    """
    edges = np.linspace(0, pairs["distance"].max() if len(pairs) else 1, 41)
    for same_class, colour, prefix in (True, NEUTRAL_ACCENT, "Within"), (False, MUTED, "Between"):
        distances = pairs["distance"][pairs["same_class"] == same_class]
        if len(distances):
            percentages = 100 * np.histogram(distances, edges)[0] / len(distances)
            label = f"{prefix} {classes}"
            ax.stairs(percentages, edges, fill=True, alpha=0.55, color=colour, label=label)
    style_axes(ax, _DISTANCE_LABEL, "Pairs (%)")
    ax.set_xlim(left=0)
    if len(pairs):
        ax.legend(loc="upper right", frameon=False, fontsize=TICK_SIZE, labelcolor=INK)


def plot_matches(matches: pd.DataFrame, nodes: np.ndarray, *, ax: Axes) -> None:
    """Draw each query shape in a row with its nearest shapes by outline and by power spectrum.

    Parameters
    ----------
    matches : DataFrame
        ``matches`` of the result of `check_fidelity`.
    nodes : ndarray of complex, shape (len(matches), n_nodes)
        Its ``match_nodes``.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    query_indices, query_ids = pd.factorize(matches["query_id"])
    max_rank = max(matches["rank"].max(), 3)
    # Method, x offset of its shapes, colour, title, and x of the title relative to the offset
    column_groups = (
        ("query", 0, INK, "Shape", 0),
        ("outline", 0.5, NEUTRAL_ACCENT, "Nearest by outline", (max_rank + 1) / 2),
        ("spectrum", max_rank + 1, MUTED, "Nearest by power spectrum", (max_rank + 1) / 2),
    )
    ax.set(xlim=(-0.5, 2 * max_rank + 1.5), ylim=(len(query_ids) - 0.5, -0.5))
    ax.set_axis_off()
    size_inches = 1.05 * min(get_axes_size_inches(ax) / (2 * max_rank + 2, len(query_ids)))
    for method, offset, colour, title, title_x in column_groups:
        is_selected = (matches["method"] == method).to_numpy(bool)
        centres = np.column_stack([offset + matches["rank"], query_indices])[is_selected]
        draw_shapes(nodes[is_selected], centres, size_inches, colour, ax=ax)
        ax.text(
            offset + title_x, -0.55, title, ha="center", va="bottom", color=INK, size=LABEL_SIZE
        )
