"""The sections that show the map, interpret its coordinates, and relate it to cell size."""

import textwrap

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from shapespace.analysis.regions.partition import AssignedRegions
from shapespace.embedding.axes import STRIP_QUANTILES, AxisDescriptions
from shapespace.outlines.features import FEATURES
from shapespace.plots.charts import plot_distribution
from shapespace.plots.colours import INK
from shapespace.plots.features import CLIP_SDS, plot_axis_shapes, plot_feature_map
from shapespace.plots.maps import MAX_SCATTER_POINTS, plot_density, plot_measure, plot_outlines
from shapespace.plots.overlays import plot_drawn_regions
from shapespace.plots.style import LABEL_SIZE, add_colour_bar, set_title
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    Block,
    FigureBlock,
    Notice,
    Paragraph,
    Section,
    TableBlock,
)
from shapespace.report.content import ReportContent
from shapespace.report.formatting import (
    format_count,
    format_number,
    format_percent,
    group_row_indices,
    index_groups,
)

_MAPPED_FEATURES = ("radius_ratio", "solidity", "axis_ratio")
_FEATURE_DEFINITIONS = (
    "Radius ratio is the smallest over the largest distance from the centroid to the outline; "
    "solidity, the area over that of the convex hull; and axis ratio, the minor over the major "
    "axis. Orientation, the angle between the major axis and the image’s x axis, is a control: "
    "the map ignores rotation, so it should show no pattern, unless cells align with something."
)
_MIN_SHAPES_FOR_CORRELATION = 30  # fewer get a warning


def build_map_section(content: ReportContent) -> Section:
    """Show outlines over the density of all shapes."""
    view = content.view
    shape_count = len(view.points)
    figure = Figure((PAGE_WIDTH, 6.6))
    ax = figure.add_axes((PLOT_LEFT, 0.08, PLOT_RIGHT - PLOT_LEFT, 0.89))
    plot_density(view, ax=ax)
    plotted_rows = plot_outlines(view, content.outlines.nodes, ax=ax)
    regions = content.get_result(AssignedRegions)
    drawn_regions = [
        region
        for region in (regions.drawn_regions if regions else ())
        if (region.x_coordinate, region.y_coordinate) == (1, 2)
    ]
    plot_drawn_regions(view, drawn_regions, ax=ax)
    caption = (
        f"{len(plotted_rows):,} of the {format_count(shape_count, 'outline')}, each at its own "
        "place, rotated to lie flat but never mirrored. Darker blue means more shapes"
        f"{', and each dot is one shape' if shape_count <= MAX_SCATTER_POINTS else ''}. "
        "The percentages are each coordinate’s share of the eigenvalues; "
        "the two axes are not drawn to one scale."
    )
    if drawn_regions:
        caption += " Bold lines are the drawn regions."
    if outlier_count := int((~view.inside).sum()):
        caption += f" Beyond the frame, far from the rest: {format_count(outlier_count, 'shape')}."
    is_reference_map = "placed" in content.shapes and content.shapes["placed"].all()
    introduction = (
        "Every outline has a place on this map, and similar shapes lie close together, whatever "
        f"their {'' if content.settings.keep_size else 'size, '}position or rotation. The "
        "coordinates are learnt from "
        f"{'the data of an earlier map' if is_reference_map else 'these data'}: follow the "
        "outlines along an axis to see what it means."
    )
    table = content.get_source_table().assign(drawn=np.isin(range(shape_count), plotted_rows))
    block = FigureBlock("map", figure, table, "Cell outlines on the map of shapes", caption)
    return Section(
        "map",
        "Map of shapes",
        [Paragraph(introduction), block],
        "Which shapes occur, and how common each is.",
    )


def build_axes_section(content: ReportContent) -> Section | None:
    """Interpret the coordinates by shapes and features. ``content.shapes`` has the features."""
    result = content.get_result(AxisDescriptions)
    if result is None:
        return None
    introduction = (
        "The coordinates are learnt from the outlines alone. To help read them, they are compared "
        "here with familiar measurements."
    )
    if len(content.shapes) < _MIN_SHAPES_FOR_CORRELATION:
        introduction += " With so few shapes, a strong correlation can be chance."
    blocks: list[Block] = [
        Paragraph(introduction),
        _build_axis_shapes_figure(result),
        _build_feature_maps_figure(content),
        _build_correlation_table(result),
    ]
    summary = "Shapes along each coordinate, and familiar measurements over the map."
    return Section("axes", "What the coordinates mean", blocks, summary)


def _build_axis_shapes_figure(result: AxisDescriptions) -> FigureBlock:
    rows_by_coordinate = result.strips.groupby("coordinate", sort=False).indices
    coordinate_count = len(rows_by_coordinate)
    captions = result.captions.set_index("coordinate")["caption"]
    figure = Figure((PAGE_WIDTH, 1.85 * coordinate_count))
    for index, (name, rows) in enumerate(rows_by_coordinate.items()):
        top, height = 1 - index / coordinate_count, 1 / coordinate_count
        ax = figure.add_axes((PLOT_LEFT, top - 0.85 * height, PLOT_RIGHT - PLOT_LEFT, 0.6 * height))
        values = result.strips["value"].to_numpy()[rows]
        plot_axis_shapes(values, result.strip_nodes[rows], f"Coordinate {index + 1}", ax=ax)
        text, text_y = textwrap.fill(captions[name], 120), top - 0.21 * height
        figure.text(PLOT_LEFT, text_y, text, color=INK, size=LABEL_SIZE - 1, va="bottom")
    low, high = STRIP_QUANTILES
    caption = (
        f"Computed shapes at even steps across the middle {format_percent(high - low)} of each "
        "coordinate, rotated to lie flat but never mirrored. The other coordinates are left to "
        "follow the data. Where no smooth shape reaches a value, a real cell is adjusted to it."
    )
    description = " ".join(captions[list(rows_by_coordinate)])
    return FigureBlock("axis-shapes", figure, result.strips, description, caption)


def _build_feature_maps_figure(content: ReportContent) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 6.0))
    panels = [
        (FEATURES[name].label, FEATURES[name].label, content.shapes[name])
        for name in _MAPPED_FEATURES
    ]
    # Signed angles of +89° and −89° are nearly equal, but their mean is 0°.
    panels.append(("Orientation (control)", "Angle (°)", content.shapes["major_axis_angle"].abs()))
    for index, (title, label, values) in enumerate(panels):
        left, bottom = PLOT_LEFT + 0.485 * (index % 2), 0.585 - 0.5 * (index // 2)
        ax = figure.add_axes((left, bottom, 0.275, 0.36))
        set_title(ax, "", title)
        histogram_ax = figure.add_axes((left + 0.345, bottom, 0.055, 0.36))
        plot_feature_map(content.view, values, label, ax=ax, histogram_ax=histogram_ax)
    caption = (
        "The mean of four features in each part of the map. The histograms give the colours, which "
        f"are clipped to the median ± {CLIP_SDS} SD. {_FEATURE_DEFINITIONS}"
    )
    table = content.get_source_table(*_MAPPED_FEATURES, "major_axis_angle")
    return FigureBlock("feature-maps", figure, table, "Four features over the map", caption)


def _build_correlation_table(result: AxisDescriptions) -> TableBlock:
    correlations = result.correlations.drop(columns="feature").to_numpy(float)
    rows = [
        [FEATURES[name].label, *map(_format_correlation, values)]
        for name, values in zip(result.correlations["feature"], correlations, strict=True)
    ]
    header = ["Feature", *(f"Coordinate {index + 1}" for index in range(correlations.shape[1]))]
    title = "Correlation of each feature with each coordinate (Pearson’s r)"
    return TableBlock(title, header, rows, visible_rows=len(rows))


def _format_correlation(correlation: float) -> str:
    return "–" if np.isnan(correlation) else f"{correlation:z.2f}".replace("-", "−")


def build_size_section(content: ReportContent) -> Section:
    """Show area over the map and size by condition, separately for each unit of length."""
    introduction = "The map ignores size, so here it is beside the map."
    if content.settings.keep_size:
        introduction = "Size counts on this map. Here is how it runs across it."
    blocks: list[Block] = [Paragraph(introduction)]
    rows_by_unit = group_row_indices(content.shapes["length_unit"])
    if len(rows_by_unit) > 1:
        blocks.append(
            Notice(
                "Only some inputs have a pixel size, so sizes are shown apart for each unit. "
                "Give every input a pixel size to compare them."
            )
        )
    elif "px" in rows_by_unit:
        blocks.append(Paragraph("No pixel size is known, so sizes are in pixels (px)."))
    for unit, rows in rows_by_unit.items():
        blocks += [_build_area_figure(content, unit, rows), _build_size_table(content, unit, rows)]
    return Section("size", "Size", blocks, "Area and perimeter, over the map and by condition.")


def _build_area_figure(content: ReportContent, unit: str, rows: np.ndarray) -> FigureBlock:
    areas = content.shapes["area"].to_numpy(float)[rows]
    figure = Figure((PAGE_WIDTH, 3.6))
    norm = Normalize(*np.quantile(areas, [0.05, 0.95]))
    ax = figure.add_axes((PLOT_LEFT, 0.15, 0.535 - PLOT_LEFT, 0.8))
    image = plot_measure(content.view, areas, rows, ax=ax, norm=norm)
    add_colour_bar(image, f"Mean area ({unit}²)", ax=figure.add_axes((0.55, 0.15, 0.014, 0.8)))
    ax = figure.add_axes((0.73, 0.15, PLOT_RIGHT - 0.73, 0.8))
    caption = "Left: the mean area of the shapes in each part of the map. Right: all areas"
    if outlier_count := plot_distribution(areas, f"Area ({unit}²)", ax=ax):
        caption += f", apart from {format_count(outlier_count, 'far outlier')}"
    name = "area-in-pixels" if unit == "px" else "area"
    table = content.get_source_table("area", "length_unit").iloc[rows]
    description = "Area over the map, and its distribution"
    return FigureBlock(name, figure, table, description, f"{caption}.")


def _build_size_table(content: ReportContent, unit: str, rows: np.ndarray) -> TableBlock:
    sizes = [content.shapes[name].to_numpy(float) for name in ("area", "perimeter")]
    conditions = {
        name: shared_rows
        for name, indices in index_groups(content.shapes, "condition", content.settings).items()
        if len(shared_rows := indices[np.isin(indices, rows, kind="table")])
    }
    has_conditions = len(conditions) > 1
    groups = [("All", rows), *(conditions.items() if has_conditions else ())]
    return TableBlock(
        "Median size, and the range of the middle half",
        ["Condition" if has_conditions else "", "Shapes", f"Area ({unit}²)", f"Perimeter ({unit})"],
        [
            [name, f"{len(indices):,}", *(_format_quartiles(values[indices]) for values in sizes)]
            for name, indices in groups
        ],
    )


def _format_quartiles(values: np.ndarray) -> str:
    low, median, high = map(format_number, np.quantile(values, [0.25, 0.5, 0.75]))
    return f"{median} ({low}–{high})"
