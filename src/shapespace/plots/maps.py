"""The map as a density, coloured by a value, or covered with outlines."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.image import AxesImage

from shapespace.plots.colours import INK, MUTED
from shapespace.plots.style import DENSITY_COLOURMAP, VALUE_COLOURMAP, style_axes
from shapespace.plots.view import MapView, orient_outlines

MAX_SCATTER_POINTS = 1500  # more markers would hide the density
_DENSITY_GRID_SHAPE = (220, 330)
_CANDIDATE_GRID_SHAPE = (36, 56)
_MAX_CANDIDATE_SAMPLE_SIZE = 60_000
_OUTLINE_SPACING = 0.12  # minimum distance between outlines, as a fraction of their size


def style_map_axes(view: MapView, *, ax: Axes) -> None:
    """Apply the limits of ``view``, and label each axis with its fraction of the eigenvalues."""
    labels = [
        f"Coordinate {index + 1} ({fraction:.0%})"
        for index, fraction in enumerate(view.eigenvalue_fractions[:2])
    ]
    style_axes(ax, labels[0], labels[1] if len(labels) > 1 else "Spread out to be seen")
    ax.set(xlim=view.limits[0], ylim=view.limits[1])
    if len(labels) == 1:
        ax.set_yticks([])


def compute_density(
    view: MapView, rows: np.ndarray | None = None, *, smoothing: float = 1.0
) -> np.ndarray:
    """Estimate the density of shapes on a regular grid over the view.

    The Gaussian bandwidth depends only on the size of the whole map, so that the densities of
    groups of any size are comparable.

    Parameters
    ----------
    view : MapView
        The map.
    rows : ndarray of int, shape (n,), optional
        Indices of the shapes to include; by default all.
    smoothing : float
        A factor of the bandwidth.

    Returns
    -------
    ndarray, shape (220, 330)
        The smoothed fraction of these shapes in each bin. Row 0 is the bottom of the view.
    """
    # As a fraction of the view's width and height
    bandwidth = smoothing * np.clip(0.075 * len(view.points) ** (-1 / 6), 0.008, 0.04)

    def make_smoothing_matrix(bin_count: int) -> np.ndarray:
        positions = np.linspace(0, 1, bin_count)
        weights = np.exp(-0.5 * ((positions[:, None] - positions) / bandwidth) ** 2)
        return np.asarray(weights / weights.sum(axis=0))

    smooth_y, smooth_x = map(make_smoothing_matrix, _DENSITY_GRID_SHAPE)
    counts = smooth_y @ view.compute_histogram(_DENSITY_GRID_SHAPE, rows) @ smooth_x.T
    return np.asarray(counts / len(view.points if rows is None else rows))


def plot_density(
    view: MapView,
    rows: np.ndarray | None = None,
    *,
    ax: Axes,
    peak: float | None = None,
    colour: str | None = None,
) -> AxesImage:
    """Shade the map by the density of shapes. A map of up to 1,500 shapes also gets points.

    Parameters
    ----------
    view : MapView
        The map.
    rows : ndarray of int, shape (n,), optional
        Indices of the shapes to include; by default all.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    peak : float, optional
        The value of `compute_density` that gets the darkest shade; by default the maximum. Pass
        the same value to panels that share a colour scale.
    colour : str, optional
        The darkest shade, such as a group's colour; by default blue.

    Returns
    -------
    matplotlib.image.AxesImage
    """
    density = compute_density(view, rows)
    # A square-root scale keeps sparse areas visible beside dense ones.
    norm = PowerNorm(0.5, 0, peak or density.max() or 1)
    colourmap = DENSITY_COLOURMAP
    if colour is not None:
        colourmap = LinearSegmentedColormap.from_list("group density", ["white", colour])
    image = _draw_grid_image(view, density, colourmap, norm, ax)
    # The size of the whole map decides, so that panels with different rows are drawn alike.
    if len(view.points) <= MAX_SCATTER_POINTS:
        x, y = (view.points if rows is None else view.points[rows]).T
        ax.scatter(x, y, s=5, color=INK, alpha=0.55, linewidths=0, rasterized=True)
    return image


def plot_reference_contours(
    view: MapView,
    density: np.ndarray,
    *,
    ax: Axes,
    fractions: tuple[float, ...] = (0.5, 0.95),
    colour: str | None = None,
) -> None:
    """Draw the contours of the highest-density regions of a group, such as the control.

    Parameters
    ----------
    view : MapView
        The map.
    density : ndarray
        The group's density, from `compute_density`.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    fractions : tuple of float
        The fraction of the density that each contour encloses.
    colour : str, optional
        Draw bold lines in this colour, instead of thin grey ones.
    """
    descending = np.sort(density, axis=None)[::-1]
    cumulative_fractions = descending.cumsum() / descending.sum()
    levels = np.unique(descending[np.searchsorted(cumulative_fractions, fractions)])
    colour, width = (MUTED, 0.6) if colour is None else (colour, 1.6)
    ax.contour(density, levels, extent=view.extent, origin="lower", colors=colour, linewidths=width)


def plot_measure(
    view: MapView,
    values: np.ndarray,
    rows: np.ndarray | None = None,
    *,
    ax: Axes,
    norm: Normalize | None = None,
) -> AxesImage:
    """Colour each occupied bin of the map by the mean of a per-shape value.

    Parameters
    ----------
    view : MapView
        The map.
    values : ndarray, shape (n,)
        One finite value for each shape in ``rows``.
    rows : ndarray of int, shape (n,), optional
        Indices of the shapes that ``values`` belong to; by default all.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    norm : matplotlib.colors.Normalize, optional
        The colour scale; by default the range of the bin means.

    Returns
    -------
    matplotlib.image.AxesImage
    """
    y_bin_count = int(np.clip(np.sqrt(len(values)) / 4, 14, 60))
    grid_shape = (y_bin_count, y_bin_count * 3 // 2)
    counts = view.compute_histogram(grid_shape, rows)
    sums = view.compute_histogram(grid_shape, rows, values)
    means = np.ma.masked_where(counts == 0, sums) / counts
    return _draw_grid_image(view, means, VALUE_COLOURMAP, norm, ax)


def _draw_grid_image(
    view: MapView, values: np.ndarray, colourmap: Colormap | str, norm: Normalize | None, ax: Axes
) -> AxesImage:
    # With interpolation="none", a vector file stores one pixel per bin.
    image = ax.imshow(
        values,
        colourmap,
        norm,
        extent=view.extent,
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
    style_map_axes(view, ax=ax)
    return image


def plot_outlines(
    view: MapView, nodes: np.ndarray, *, ax: Axes, outlines_per_row: float = 19
) -> np.ndarray:
    """Cover the occupied part of the map with outlines that do not overlap.

    Each outline is centred on its coordinates. The aspect ratio of ``ax`` is fixed at its current
    value, so that no outline is stretched.

    Parameters
    ----------
    view : MapView
        The map.
    nodes : ndarray of complex, shape (n_shapes, n_nodes)
        The outline of each shape of ``view``, as in ``Outlines.nodes``.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    outlines_per_row : float
        The width of the axes divided by the diagonal of an outline's bounding box.

    Returns
    -------
    ndarray of int
        Indices of the shapes that were drawn.
    """
    style_map_axes(view, ax=ax)
    aspect = ax.bbox.height / ax.bbox.width
    ax.set_box_aspect(aspect)
    rows = _find_representative_rows(view)
    # Lengths below are fractions of the width of the axes.
    shapes = orient_outlines(nodes[rows][:, ::2]) / outlines_per_row
    centres = view.normalize_points(rows) * [1, aspect]
    half_sizes = np.column_stack([shapes.real.max(axis=1), shapes.imag.max(axis=1)])
    fits_axes = ((centres >= half_sizes) & (centres + half_sizes <= [1, aspect])).all(axis=1)
    padded_half_sizes = half_sizes + _OUTLINE_SPACING / outlines_per_row / 2
    selected = _select_disjoint_boxes(centres, padded_half_sizes, fits_axes)
    vertices = np.stack([shapes[selected].real, shapes[selected].imag], axis=-1)
    vertices = vertices + centres[selected, None]
    data_vertices = view.limits[:, 0] + vertices / [1, aspect] * np.diff(view.limits)[:, 0]
    collection = PolyCollection(
        list(data_vertices), facecolors="#ffffffb0", edgecolors=INK, linewidths=0.8, zorder=3
    )
    ax.add_collection(collection, autolim=False)
    return np.asarray(rows[selected])


def _find_representative_rows(view: MapView) -> np.ndarray:
    """Return the shape nearest to the mean of each occupied bin, by descending bin count."""
    rows = np.flatnonzero(view.inside)
    rows = rows[:: -(-len(rows) // _MAX_CANDIDATE_SAMPLE_SIZE)]
    _, bins, counts = np.unique(
        view.get_bin_indices(rows, _CANDIDATE_GRID_SHAPE), return_inverse=True, return_counts=True
    )
    # The distance uses every coordinate, including those that are not plotted.
    squared_distances = np.zeros(len(rows))
    for values in view.coordinates[rows].T:
        squared_distances += (values - (np.bincount(bins, values) / counts)[bins]) ** 2
    nearest = np.lexsort((squared_distances, bins))[counts.cumsum() - counts]
    representatives: np.ndarray = rows[nearest[np.argsort(-counts, kind="stable")]]
    return representatives


def _select_disjoint_boxes(
    centres: np.ndarray, half_sizes: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Greedily select eligible boxes in order, skipping those that overlap a selected box."""
    is_available, selected = is_eligible.copy(), []
    while is_available.any():
        index = int(is_available.argmax())
        selected.append(index)
        is_separated = np.abs(centres - centres[index]) >= half_sizes + half_sizes[index]
        is_available &= is_separated.any(axis=1)
    return np.array(selected, np.intp)
