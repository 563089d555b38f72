"""The eigenvalue spectrum and histograms."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shapespace.plots.colours import ACCENT, FAINT, INK
from shapespace.plots.style import TICK_SIZE, style_axes
from shapespace.plots.view import compute_robust_limits

_MAX_LABELLED_BARS = 12


def plot_spectrum(eigenvalues: np.ndarray, n_coordinates: int, *, ax: Axes) -> None:
    """Draw each eigenvalue as a fraction of the sum over the map's coordinates.

    Parameters
    ----------
    eigenvalues : numpy.ndarray, shape (n_eigenvalues,)
        The eigenvalues, largest first.
    n_coordinates : int
        The number of coordinates of the map. Further eigenvalues are drawn in grey.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    fractions = np.asarray(eigenvalues) / np.sum(eigenvalues[:n_coordinates])
    ranks = np.arange(1, len(fractions) + 1)
    colours = [ACCENT if rank <= n_coordinates else FAINT for rank in ranks]
    bars = ax.bar(ranks, fractions, 0.7, color=colours)
    style_axes(ax, "Coordinate", "Share of the eigenvalues")
    if len(fractions) <= _MAX_LABELLED_BARS:
        ax.bar_label(bars, fmt="{:.1%}", color=INK, fontsize=TICK_SIZE, padding=2)
    ax.set_xticks(ranks[:: -(-len(ranks) // _MAX_LABELLED_BARS)])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def plot_distribution(values: np.ndarray, label: str, *, ax: Axes) -> int:
    """Draw a histogram that excludes extreme outliers.

    Parameters
    ----------
    values : numpy.ndarray, shape (n_shapes,)
        One finite value per shape.
    label : str
        The label of the x axis.
    ax : matplotlib.axes.Axes
        The axes to draw on.

    Returns
    -------
    int
        The number of excluded values.
    """
    bin_count = int(np.clip(np.sqrt(len(values)), 5, 50))
    counts, edges = np.histogram(values, bin_count, compute_robust_limits(values))
    ax.stairs(counts, edges, fill=True, color=ACCENT)
    style_axes(ax, label, "Shapes")
    if isinstance(locator := ax.yaxis.get_major_locator(), MaxNLocator):
        locator.set_params(integer=True)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    return len(values) - int(counts.sum())
