"""The sections on the distance between outlines, and on the map's fidelity to it."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.regions.fidelity import COMPARED_FEATURES, Fidelity
from shapespace.distance.alignment import align_shapes, sample_rows
from shapespace.distance.pairwise import pairwise_distances
from shapespace.plots.distances import PAIR_NODE_STRIDE, plot_alignment, plot_similarity_matrix
from shapespace.plots.fidelity import plot_agreement, plot_class_distances, plot_matches
from shapespace.plots.regions import (
    draw_region_numbers,
    draw_region_points,
)
from shapespace.plots.style import add_colour_bar, set_title, style_axes
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    Block,
    FigureBlock,
    Paragraph,
    Section,
)
from shapespace.report.content import ReportContent
from shapespace.report.dynamics_text import METRIC_LABELS
from shapespace.report.formatting import format_count, format_number

_MATRIX_SIZE = 120
_PANEL_WIDTH = 0.395  # of each of two panels, as a fraction of the page's width


def build_distance_section(content: ReportContent) -> Section:
    """Show the alignment of one pair of outlines, and the similarity matrix of a sample."""
    settings = content.settings
    rows = sample_rows(np.arange(len(content.shapes)), _MATRIX_SIZE)
    rows = rows[np.argsort(content.view.points[rows, 0], kind="stable")]
    sample = content.scale_outlines(content.outlines[rows])
    distances = pairwise_distances(sample, metric=settings.metric, reflection=settings.reflection)
    # An unusual shape, and the similar one that is least aligned with it in the images
    first_index = len(rows) * 9 // 10
    neighbours = np.argsort(distances[first_index], kind="stable")[1:9]
    offsets = np.linalg.norm(sample.nodes[neighbours] - sample.nodes[first_index], axis=1)
    second_index = neighbours[offsets.argmax()]
    first, second = sample[[first_index]], sample[[second_index]]
    alignment = align_shapes(second, first, reflection=settings.reflection)

    figure = Figure((PAGE_WIDTH, 3.3))
    panels = ("As in the images", second.nodes[0]), ("Aligned", alignment.nodes[0])
    for index, (title, nodes) in enumerate(panels):
        ax = figure.add_axes((0.01 + 0.27 * index, 0.03, 0.26, 0.8))
        plot_alignment(first.nodes[0], nodes, ax=ax)
        distance = np.sqrt(np.mean(np.abs(nodes - first.nodes[0]) ** 2))
        set_title(ax, title, f"RMS distance {format_number(distance)}")
    ax = figure.add_axes((0.62, 0.14, 0.25, 0.76))
    image = plot_similarity_matrix(distances, content.map.bandwidth, ax=ax)
    set_title(ax, "", "Similarity matrix")
    add_colour_bar(image, "Similarity", ax=figure.add_axes((0.885, 0.14, 0.014, 0.76)))
    caption = (
        f"Left: two outlines, with a line between every {PAIR_NODE_STRIDE}th pair of their 512 "
        f"nodes. One is rotated{', mirrored if that helps,' if settings.reflection else ''} and "
        "its first node (dot) moved until the root mean square (RMS) of these lines is least: "
        f"that is the BAM distance. Right: the similarity, from the "
        f"{METRIC_LABELS[settings.metric]}, of {len(rows):,} of the shapes in order of coordinate "
        "1. The map is computed from such similarities."
    )
    shape_ids = sample.table["shape_id"].to_numpy()
    first_indices, second_indices = np.triu_indices(len(rows), 1)
    table = pd.DataFrame(
        {
            "first_shape_id": shape_ids[first_indices],
            "second_shape_id": shape_ids[second_indices],
            "distance": distances[first_indices, second_indices],
        }
    )
    description = "Two outlines before and after alignment, and a matrix of similarities"
    block = FigureBlock("alignment-and-similarity", figure, table, description, caption)
    summary = "The alignment of a pair of outlines, and the similarity matrix."
    return Section("distances", "How shapes are compared", [block], summary)


def build_fidelity_section(content: ReportContent) -> Section | None:
    """Compare the map with two features, and the distance with Fourier descriptors."""
    result = content.get_result(Fidelity)
    if result is None or result.pairs.empty:
        return None
    blocks: list[Block] = [
        Paragraph(_describe_fits(result)),
        _build_agreement_figure(result),
        _build_feature_regions_figure(result),
    ]
    if (result.matches["rank"] > 0).any():
        blocks.append(_build_matches_figure(result))
    else:
        blocks.append(Paragraph("All shapes come from one track, so no other cell can match them."))
    summary = "Distances on the map against distances between outlines."
    return Section("fidelity", "How faithful the map is", blocks, summary)


def _describe_fits(result: Fidelity) -> str:
    if result.fits["r"].isna().any():
        return "These shapes are too few or too alike to compare the map with their features."
    map_r_squared, features_r_squared = result.fits["r_squared"]
    return (
        f"Distance on the map accounts for {map_r_squared:.0%} of the variation in how much two "
        "outlines differ (R²). Solidity and radius ratio, two common features, account for "
        f"{features_r_squared:.0%}."
    )


def _build_agreement_figure(result: Fidelity) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 3.2))
    labels = "Distance in coordinates 1 and 2", "Distance in the two features"
    for index, left in enumerate([PLOT_LEFT, PLOT_RIGHT - _PANEL_WIDTH]):
        ax = figure.add_axes((left, 0.16, _PANEL_WIDTH, 0.8))
        plot_agreement(result.pairs, result.fits.iloc[index], labels[index], ax=ax)
    caption = (
        f"{format_count(len(result.pairs), 'random pair')} of shapes, darker where there are more, "
        "with the least-squares line. Left: the map. Right: solidity and radius ratio, unscaled."
    )
    description = "Two measures against the distance"
    return FigureBlock("fidelity", figure, result.pairs, description, caption)


def _build_feature_regions_figure(result: Fidelity) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 3.2))
    ax = figure.add_axes((PLOT_LEFT, 0.16, _PANEL_WIDTH, 0.8))
    features = result.features.dropna()
    points, regions = features[COMPARED_FEATURES].to_numpy(float), features["region"].to_numpy()
    draw_region_points(points, regions, ax=ax)
    draw_region_numbers(points, regions, ax=ax)
    style_axes(ax, "Solidity", "Radius ratio (smallest / largest)")
    ax = figure.add_axes((PLOT_RIGHT - _PANEL_WIDTH, 0.16, _PANEL_WIDTH, 0.8))
    plot_class_distances(result.classes, ax=ax, classes="regions")
    caption = (
        f"Left: {format_count(len(points), 'shape')} on two features, coloured and numbered by "
        "region of the self-organising map. Where colours mix, the features cannot tell the "
        "regions apart. Right: distances of random pairs within and between those regions."
    )
    panels = result.features.assign(panel="left"), result.classes.assign(panel="right")
    table = pd.concat([panel.convert_dtypes() for panel in panels], ignore_index=True)
    return FigureBlock("regions-on-features", figure, table, "Regions on two features", caption)


def _build_matches_figure(result: Fidelity) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 3.2))
    plot_matches(result.matches, result.match_nodes, ax=figure.add_axes((0.02, 0.02, 0.96, 0.88)))
    caption = (
        f"The nearest of {format_count(result.n_searched, 'shape')}, each from a different cell, "
        "by the distance between outlines and by the Fourier power spectrum, which ignores where "
        "on the outline each bend lies."
    )
    description = "Shapes and their matches"
    return FigureBlock("nearest-shapes", figure, result.matches, description, caption)
