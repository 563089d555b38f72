from dataclasses import replace

import numpy as np
import pytest

import shapespace as ss
from shapespace.plots.style import encode_figure
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.page import build_section
from shapespace.report.sections.distances import build_fidelity_section
from shapespace.report.sections.regions import build_regions_section
from shapespace.report.sections.shape_map import build_map_section
from tests.distance.cases import make_blobs


def make_content(outlines, n_components=5, drawn_regions=(), options=None):
    """Return report content whose results are the regions and the fidelity of ``outlines``."""
    space = ss.ShapeSpace(n_components).fit(outlines)
    coordinates = space.embedding_
    shapes = outlines.table.assign(
        **{f"dc{index + 1}": values for index, values in enumerate(coordinates.T)}
    )
    summary = MapSummary(space.eigenvalues_, space.bandwidth_, "exact")
    fitted = ss.find_regions(outlines, coordinates, options)
    regions = ss.assign_regions(fitted, outlines, coordinates, drawn_regions)
    results = regions, ss.check_fidelity(outlines, coordinates, regions.columns["som_region"])
    return ReportContent("Cells", outlines, shapes, outlines.excluded, [], summary, results=results)


def get_blocks(section, kind):
    return [block for block in section.blocks if block.kind == kind]


@pytest.mark.parametrize(("shape_count", "n_components"), [(2, 1), (6, 5), (150, 1)])
def test_figures_render_for_few_shapes_and_for_one_coordinate(shape_count, n_components):
    content = make_content(make_blobs(shape_count), n_components)
    sections = build_regions_section(content), build_fidelity_section(content)
    blocks = [block for section in sections for block in get_blocks(section, "figure")]
    assert len({block.name for block in blocks}) == len(blocks) >= 5
    for block in blocks:
        assert len(block.table)
        assert b"<path" in encode_figure(block.figure, "svg")


def test_drawn_regions_and_unconverged_clusters_are_reported():
    name = r"<b>$\bad$"
    right_half = ss.DrawnRegion(name, [[0, -9], [9, -9], [9, 9], [0, 9]])
    content = make_content(make_blobs(150), drawn_regions=[right_half])
    section = build_regions_section(content)
    assert not get_blocks(section, "notice")
    expected_count = np.count_nonzero(content.shapes["dc1"] >= 0)
    assert get_blocks(section, "table")[0].rows[0][:3] == ["1", name, str(expected_count)]
    tables = {block.name: block.table for block in get_blocks(section, "figure")}
    assert tables["exemplars"]["shapes"].sum() == 150
    assert len(tables["dendrogram"]) == len(tables["exemplars"]) - 1
    regions = content.results[0]
    fitted = replace(regions.fitted, clusters=replace(regions.fitted.clusters, converged=False))
    section = build_regions_section(replace(content, results=[replace(regions, fitted=fitted)]))
    assert "had not settled" in get_blocks(section, "notice")[0].text


def test_single_track_has_no_matches():
    outlines = make_blobs(12)
    content = make_content(replace(outlines, table=outlines.table.assign(track=1)))
    assert "one track" in build_fidelity_section(content).blocks[-1].text


def test_drawn_regions_are_outlined_on_their_own_coordinates():
    triangle = [[0, -9], [9, -9], [9, 9]]
    regions = [ss.DrawnRegion("a", triangle), ss.DrawnRegion("b", triangle, 3, 1)]
    content = make_content(make_blobs(60), drawn_regions=regions)
    figures = {
        block.name: block.figure for block in get_blocks(build_regions_section(content), "figure")
    }
    axes = figures["drawn-boundaries"].axes
    assert [(ax.get_xlabel(), ax.texts[0].get_text()) for ax in axes] == [
        ("Coordinate 1", "1: a"),
        ("Coordinate 3", "2: b"),
    ]
    (boundary,) = build_map_section(content).blocks[1].figure.axes[0].patches
    assert boundary.get_xy()[:3].tolist() == triangle


def test_large_grid_keeps_its_text_size_and_draws_real_cells():
    outlines = make_blobs(300)
    content = make_content(outlines, options=ss.RegionOptions(grid_columns=16, grid_rows=12))
    block = get_blocks(build_regions_section(content), "figure")[1]
    assert "48 fullest of 192" in block.caption
    assert min(text.get_fontsize() for ax in block.figure.axes for text in ax.texts) >= 8
    averages, members = block.figure.axes[0].collections
    assert len(averages.get_paths()) == 48 < len(members.get_paths())


def test_placed_groups_are_drawn_over_their_reference():
    content = make_content(make_blobs(60))
    names = np.repeat(["untreated", "siControl", "siKIF1C"], [40, 10, 10])
    shapes = content.shapes.assign(condition=names, placed=names != "untreated")
    blocks = build_section("conditions", replace(content, shapes=shapes)).blocks
    assert [block.name for block in blocks[1:]] == ["groups-on-grid", "groups-by-region"]
    for block, point_count in zip(blocks[1:], (20, 10), strict=True):
        ax = block.figure.axes[0]
        assert len(ax.lines[0].get_xdata()) == 40
        assert len(ax.collections[0].get_offsets()) == point_count
