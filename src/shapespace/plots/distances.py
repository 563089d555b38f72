"""Figures of how outlines are compared: the alignment of a pair, and the similarity matrix."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage

from shapespace.embedding.affinity import compute_affinity
from shapespace.plots.colours import INK, MUTED, NEUTRAL_ACCENT
from shapespace.plots.style import VALUE_COLOURMAP, split_complex_vertices, style_axes

PAIR_NODE_STRIDE = 16


def plot_alignment(first: np.ndarray, second: np.ndarray, *, ax: Axes) -> None:
    """Draw two outlines, with a line between every 16th pair of nodes and a dot at node 0.

    Parameters
    ----------
    first, second : ndarray of complex, shape (n_nodes,)
        The outlines: rows of ``Outlines.nodes``, or of ``nodes`` from `align_shapes`.
    ax : matplotlib.axes.Axes
        The axes to draw on. y points down, as in the image, and the limits do not depend on the
        rotation of either outline.
    """
    pair = np.stack([first, second])
    segments = split_complex_vertices(pair.T[::PAIR_NODE_STRIDE])
    ax.add_collection(LineCollection(segments, colors=MUTED, linewidths=0.5))
    for nodes, colour in zip(pair, (INK, NEUTRAL_ACCENT), strict=True):
        ring = np.append(nodes, nodes[0])
        ax.plot(ring.real, ring.imag, "-o", color=colour, lw=1.4, ms=5, markevery=[0])
    limit = 1.05 * np.abs(pair).max()
    ax.set(xlim=(-limit, limit), ylim=(limit, -limit), aspect="equal")
    ax.set_axis_off()


def plot_similarity_matrix(distances: np.ndarray, bandwidth: float, *, ax: Axes) -> AxesImage:
    """Draw the similarities exp(−distances² / (2·bandwidth)) that the diffusion map is made from.

    Parameters
    ----------
    distances : ndarray, shape (n_shapes, n_shapes)
        The result of `pairwise_distances`, with the shapes in the order to draw.
    bandwidth : float
        ``ShapeSpace.bandwidth_``.
    ax : matplotlib.axes.Axes
        The axes to draw on.

    Returns
    -------
    matplotlib.image.AxesImage
        The image, for a colour bar. Its scale starts at the 1st percentile.
    """
    similarities, edge = compute_affinity(distances, bandwidth), len(distances) + 0.5
    image = ax.imshow(
        similarities,
        VALUE_COLOURMAP,
        vmin=min(float(np.quantile(similarities, 0.01)), 0.9999),
        vmax=1,
        extent=(0.5, edge, edge, 0.5),
        interpolation="none",
    )
    style_axes(ax, "Shape", "Shape")
    ax.set(xticks=[1, len(distances)], yticks=[1, len(distances)])
    return image
