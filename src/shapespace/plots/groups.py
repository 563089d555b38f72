"""Comparisons of groups: SuperPlots, differences of density, and fractions by region."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, to_rgba_array
from matplotlib.image import AxesImage
from natsort import natsorted

from shapespace.analysis.groups.design import (
    SUB_REPLICATE_UNITS,
    ExperimentDesign,
    get_numeric_column,
)
from shapespace.plots.colours import FAINT, INK, MUTED, assign_group_colours
from shapespace.plots.maps import style_map_axes
from shapespace.plots.style import (
    CHARACTER_WIDTH,
    TICK_SIZE,
    add_group_legend,
    draw_shapes,
    get_axes_size_inches,
    style_axes,
)
from shapespace.plots.text import shorten_name, wrap_name
from shapespace.plots.view import MapView, compute_robust_limits
from shapespace.settings import ComparisonOptions
from shapespace.stats.hypothesis_tests import format_p_statement, format_p_value

MAX_GROUPS = 8
MAX_UNIT_MARKERS = 30  # per group: more would overlap
SHAPE_ROW_INCHES = 0.8  # the height of the shapes below the bars
_MAX_CELL_MARKERS = 3000
_MIN_RASTERIZED_MARKERS = 600
_UNIT_MARKERS = "os^DvPX*"  # one per replicate


def plot_superplot(
    table: pd.DataFrame,
    value: str,
    comparison: pd.DataFrame,
    options: ComparisonOptions,
    *,
    ax: Axes,
    label: str,
    colours: Mapping[str, str] | None = None,
) -> None:
    """Draw a small marker per track (or row), a large marker per unit and a bar per group.

    Colours denote groups and marker shapes replicates. Lines join paired units. At most eight
    groups are drawn.

    Parameters
    ----------
    table : pandas.DataFrame
        The table that was passed to `compare_groups`.
    value : str
        The numeric column to draw.
    comparison : pandas.DataFrame
        The result of `compare_groups`. Its adjusted p-values are written above the groups if all
        refer to one control. If its effect is a ratio, the bars are geometric means.
    options : ComparisonOptions
        The group, control, unit and test of that comparison.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    label : str
        The label of the y axis.
    colours : mapping of str to str, optional
        The colour of each group; by default `assign_group_colours` of the groups in ``table``.

    Raises
    ------
    InputError
        If a column or the control does not exist, or ``value`` is not numeric.
    """
    style_axes(ax, "", label)
    design, values = ExperimentDesign.from_table(table, options), get_numeric_column(table, value)
    groups, group_of_unit = design.groups[:MAX_GROUPS], design.group_of_unit
    unit_means = design.compute_unit_means(values)[0]
    is_visible = np.isfinite(unit_means) & (group_of_unit < len(groups))
    if not is_visible.any():
        ax.set(xticks=[], yticks=[])
        return
    group_colours = assign_group_colours(design.groups) | dict(colours or {})
    unit_colours = np.array([group_colours[name] for name in design.groups])[group_of_unit]
    unit_markers, offsets = _assign_unit_styles(design)
    unit_points = np.column_stack([group_of_unit + offsets, unit_means])

    cell_means, cell_units = _compute_cell_means(design, values)
    sample = np.flatnonzero(np.isfinite(cell_means) & is_visible[cell_units])
    sample = sample[:: -(-len(sample) // _MAX_CELL_MARKERS)]
    cell_means, cell_units = cell_means[sample], cell_units[sample]
    cell_x = group_of_unit[cell_units] + np.random.default_rng(0).uniform(-0.3, 0.3, len(sample))
    is_dense = len(sample) >= _MIN_RASTERIZED_MARKERS
    cell_colours = unit_colours[cell_units]
    ax.scatter(cell_x, cell_means, 7, cell_colours, lw=0, alpha=0.3, rasterized=is_dense)
    if has_markers := is_visible.sum() <= MAX_UNIT_MARKERS * len(groups):
        for marker in np.unique(unit_markers[is_visible]).tolist():
            has_marker = is_visible & (unit_markers == marker)
            x, y = unit_points[has_marker].T
            face_colours = unit_colours[has_marker]
            ax.scatter(x, y, 44, face_colours, marker=marker, edgecolors=INK, lw=0.7, zorder=4)

    contrasts = comparison[comparison["value"] == value]
    is_geometric = (contrasts["scale"] == "ratio").any() and (unit_means[is_visible] > 0).all()
    for index in range(len(groups)):
        if (means := unit_means[is_visible & (group_of_unit == index)]).size:
            mean = np.exp(np.log(means).mean()) if is_geometric else means.mean()
            ax.plot([index - 0.32, index + 0.32], [mean, mean], color=INK, lw=1.6, zorder=3)
        if (
            index
            and has_markers
            and (units := design.select_contrast_units(index, is_visible, index - 1)).paired
        ):
            segments = np.stack([unit_points[units.control], unit_points[units.treatment]], axis=1)
            ax.add_collection(LineCollection(list(segments), colors=FAINT, lw=0.9, zorder=2))
    # If all pairs of three or more groups are compared, no one p-value belongs above a group.
    if contrasts["control"].nunique() == 1:
        _annotate_p_values(contrasts, groups, ax)

    low, high = compute_robust_limits(cell_means)
    if design.unit not in ("track", "shape"):
        low, high = min(low, unit_means[is_visible].min()), max(high, unit_means[is_visible].max())
    margin = 0.06 * (high - low)
    ax.set(xlim=(-0.55, len(groups) - 0.45), ylim=(low - margin, high + margin))
    set_group_ticks(groups, ax=ax)


def plot_density_difference(
    view: MapView, difference: np.ndarray, peak: float, *, ax: Axes
) -> AxesImage:
    """Draw a difference of two densities on the map, red where positive and blue where negative.

    Parameters
    ----------
    view : MapView
        The map.
    difference : numpy.ndarray, shape (n_rows, n_columns)
        The difference of two results of `compute_density`.
    peak : float
        The absolute difference at which the colours saturate.
    ax : matplotlib.axes.Axes
        The axes to draw on.

    Returns
    -------
    matplotlib.image.AxesImage
        The image, for a colour bar.
    """
    image = ax.imshow(
        difference,
        "RdBu_r",
        CenteredNorm(0, peak or 1),
        extent=view.extent,
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
    style_map_axes(view, ax=ax)
    return image


def plot_region_fractions(
    fractions: np.ndarray,
    unit_fractions: np.ndarray,
    group_of_unit: np.ndarray,
    averages: np.ndarray,
    region_names: Sequence[str],
    group_names: Sequence[str],
    *,
    ax: Axes,
    members: np.ndarray | None = None,
) -> None:
    """Draw a bar per region and group, with a marker per unit and the mean shape below it.

    Parameters
    ----------
    fractions : numpy.ndarray, shape (n_regions, n_groups)
        The fraction, from 0 to 1, of each group's shapes in each region.
    unit_fractions : numpy.ndarray, shape (n_regions, n_units)
        The same for each replicate or other unit.
    group_of_unit : numpy.ndarray of int, shape (n_units,)
        The group index of each unit.
    averages : numpy.ndarray of complex, shape (n_regions, n_groups, n_nodes)
        The mean shapes.
    region_names, group_names : sequence of str
        The labels of the x axis and of the legend.
    ax : matplotlib.axes.Axes
        The axes to draw on. The shapes need 0.8 inches below them.
    members : numpy.ndarray of complex, shape (n_regions, n_groups, n_nodes), optional
        A real outline to draw below each mean shape.
    """
    region_count, group_count = fractions.shape
    bar_width = 0.84 / group_count
    offsets = bar_width * (np.arange(group_count) - (group_count - 1) / 2)
    x = np.arange(region_count)[:, None] + offsets
    group_colours = assign_group_colours(group_names)
    colours = to_rgba_array(list(group_colours.values()))
    for index, colour in enumerate(colours):
        ax.bar(x[:, index], fractions[:, index], 0.9 * bar_width, color=colour, alpha=0.8)
    # Golden-ratio jitter is deterministic and evenly spaced.
    jitter = bar_width * 0.5 * (np.arange(len(group_of_unit)) * 0.382 % 1 - 0.5)
    ax.scatter(x[:, group_of_unit] + jitter, unit_fractions, 12, INK, lw=0, zorder=3, clip_on=False)
    style_axes(ax, "", "Share of the group’s shapes")
    ax.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    margin = max(0, (3 - region_count) / 2)
    ax.set(xlim=(-0.5 - margin, region_count - 0.5 + margin), ylim=(0, None))
    width_inches, height_inches = get_axes_size_inches(ax)
    region_inches = width_inches / (region_count + 2 * margin)
    labels = [wrap_name(name, max(int(14 * region_inches), 4)) for name in region_names]
    ax.set_xticks(range(region_count), labels, parse_math=False)
    ax.tick_params(axis="x", length=0, pad=72 * SHAPE_ROW_INCHES, labelcolor=INK)
    shape_rows = [averages] if members is None else [averages, members]
    row_inches = SHAPE_ROW_INCHES / len(shape_rows)
    for index, nodes in enumerate(shape_rows):
        y = np.full(x.size, -(index + 0.5) * row_inches / height_inches)
        draw_shapes(
            nodes.reshape(x.size, -1),
            np.column_stack([x.ravel(), y]),
            min(0.95 * bar_width * region_inches, 1.15 * row_inches),
            np.tile(colours, (region_count, 1)),
            ax=ax,
            transform=ax.get_xaxis_transform(),
            is_filled=index == 0,
        )
    add_group_legend(group_colours, ax=ax)


def set_group_ticks(names: Sequence[str], *, ax: Axes) -> None:
    """Label the x positions 0, 1, ... with ``names``: wrapped, or rotated if a word is too long."""
    max_characters = get_axes_size_inches(ax)[0] * 72 / (CHARACTER_WIDTH * TICK_SIZE)
    width = max(int(max_characters / len(names)), 1)
    labels = [wrap_name(name, width) for name in names]
    is_rotated = any("…" in label for label in labels)
    if is_rotated:
        labels = [shorten_name(name, 20) for name in names]
    ax.set_xticks(range(len(labels)), labels, parse_math=False)
    if is_rotated:
        for text in ax.get_xticklabels():
            text.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")


def _annotate_p_values(contrasts: pd.DataFrame, groups: list[str], ax: Axes) -> None:
    """Write the adjusted p-value above each of ``groups`` that has one in ``contrasts``."""
    p_values = dict(zip(contrasts["group"], contrasts["p_adjusted"], strict=True))
    format_text = format_p_statement if len(groups) < 4 else format_p_value
    for index, group in enumerate(groups):
        if np.isfinite(p_value := p_values.get(group, np.nan)):
            ax.text(
                index,
                1.01,
                format_text(p_value),
                transform=ax.get_xaxis_transform(),
                ha="center",
                color=MUTED,
                size=TICK_SIZE - 1,
            )


def _assign_unit_styles(design: ExperimentDesign) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's marker, and its x offset from the centre of its group."""
    if design.unit in SUB_REPLICATE_UNITS:
        marker_indices = np.zeros_like(design.group_of_unit)
        offsets = np.random.default_rng(1).uniform(-0.2, 0.2, len(marker_indices))
    else:
        name_ranks = {name: rank for rank, name in enumerate(natsorted(set(design.unit_names)))}
        marker_indices = np.array([name_ranks[name] for name in design.unit_names])
        ranks = pd.Series(marker_indices).groupby(design.group_of_unit).rank().to_numpy() - 1
        group_sizes = np.bincount(design.group_of_unit)[design.group_of_unit]
        offsets = 0.5 * (ranks - (group_sizes - 1) / 2) / group_sizes
    return np.array(list(_UNIT_MARKERS))[marker_indices % len(_UNIT_MARKERS)], offsets


def _compute_cell_means(
    design: ExperimentDesign, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each track (or the value of each row), and the index of its unit."""
    values, lowest_level = values[design.rows], design.levels[0]
    if lowest_level.name != "track":
        return values, design.unit_of_row
    rows = pd.DataFrame({"value": values, "unit": design.unit_of_row})
    cells = rows.groupby(lowest_level.parent_indices).mean()
    return cells["value"].to_numpy(), cells["unit"].to_numpy(np.intp)
