import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.testing import assert_allclose

import shapespace as ss
from shapespace.plots import text
from shapespace.plots.style import encode_figure
from shapespace.settings import ComparisonOptions
from tests.distance.cases import make_blobs


@pytest.fixture
def ax():
    return Figure((6, 4)).subplots()


def make_view(shape_count):
    return ss.plots.MapView.of(np.random.default_rng(0).uniform(size=(shape_count, 2)), [2, 1])


def test_superplot_has_group_colours_pair_lines_and_geometric_means(ax):
    table = pd.DataFrame(
        {
            "condition": np.repeat(["control", "a", "b"], 3),
            "replicate": ["1", "2", "3"] * 3,
            "area": [1, 10, 100, 2, 20, 200, 3, 31, 300],
        }
    )
    comparison = ss.compare_groups(table, "area").assign(scale="ratio")
    colours = {"control": "#000001", "a": "#000002", "b": "#000003"}
    options = ComparisonOptions()
    ss.plots.plot_superplot(table, "area", comparison, options, ax=ax, label="", colours=colours)
    assert_allclose([line.get_ydata()[0] for line in ax.lines], [10, 20, 27900 ** (1 / 3)])
    lines = [item for item in ax.collections if isinstance(item, LineCollection)]
    assert [len(item.get_segments()) for item in lines] == [3, 3]
    for markers in (item for item in ax.collections if item not in lines):
        expected = [list(colours.values())[round(x)] for x in markers.get_offsets()[:, 0]]
        assert list(map(to_hex, markers.get_facecolors())) == expected


@pytest.mark.parametrize(("shape_count", "expected_count"), [(1000, 1), (4000, 0)])
def test_density_panels_of_one_map_all_have_points_or_none(shape_count, expected_count):
    for rows in np.arange(20), np.arange(shape_count):
        ax = Figure().subplots()
        ss.plots.plot_density(make_view(shape_count), rows, ax=ax)
        assert len(ax.collections) == expected_count


def test_groups_are_drawn_in_their_colours_over_the_reference(ax):
    view, groups = make_view(60), {"b": np.arange(40, 50), "a": np.arange(50, 60)}
    ss.plots.plot_reference(view, np.arange(40), ax=ax)
    ss.plots.plot_groups(view, groups, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), view.points[:40])
    points = ax.collections[0]
    is_first = np.array([to_hex(rgba) == "#0072b2" for rgba in points.get_facecolors()])
    assert sorted(points.get_offsets()[is_first, 0]) == sorted(view.points[40:50, 0])
    assert [label.get_text() for label in ax.get_legend().get_texts()] == ["b", "a"]


def test_roses_are_counted_on_8_by_4():
    view = make_view(500)
    steps = pd.DataFrame({"dc1": [0.01, 0.99], "dc2": [0.01, 0.99], "direction": 0, "map_speed": 1})
    roses, grid = ss.plots.compute_roses(view, steps, pd.Series(["a", "a"]))
    assert (grid.n_columns, grid.n_rows, roses["grid_region"].tolist()) == (8, 4, [1, 32])


def test_alignment_joins_corresponding_nodes_and_matrix_is_gaussian(ax):
    first, second = make_blobs(2).nodes
    ss.plots.plot_alignment(first, second, ax=ax)
    ends = np.array(ax.collections[0].get_segments()) @ [1, 1j]
    assert_allclose(ends, np.column_stack([first, second])[::16])
    image = ss.plots.plot_similarity_matrix(np.array([[0.0, 2], [2, 0]]), 2, ax=ax)
    assert_allclose(image.get_array(), [[1, np.exp(-1)], [np.exp(-1), 1]])


def test_film_strip_outlines_enclose_their_cells_even_at_the_image_edge(ax):
    images, polygons = np.zeros((2, 80, 100), np.uint16), []
    for image, (x, y) in zip(images, [(0, 0), (60, 30)], strict=True):
        image[y : y + 10, x : x + 20] = 900
        polygons.append(np.array([(0, 0), (20, 0), (20, 10), (0, 10)]) + np.array([x, y]) - 0.5)
    ss.plots.plot_film_strip(images, polygons, ["a", "b"], ax=ax)
    for still, path in zip(
        np.hsplit(ax.images[0].get_array(), 2), ax.collections[0].get_paths(), strict=True
    ):
        rows, columns = np.nonzero(still[:, :128] > 180)
        actual = np.array([[columns.min(), rows.min()], [columns.max(), rows.max()]]) / 128
        assert_allclose(actual, path.vertices[[0, 2]] % (132 / 128), atol=0.02)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Blebbistatin 10 µM", "Blebbistatin\n10 µM"),
        ("plate_12_wild_type", "plate_12_\nwild_type"),
        ("Methylcyclodextrin", "Methy…extrin"),
        ("対照群対照群対照群", "対照…対照群"),
    ],
)
def test_names_wrap_only_between_words(name, expected):
    assert text.wrap_name(name, 12) == expected


def write_font_with_solid_glyph(path, character):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in (0, 1000), (1000, 1000), (1000, 0):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "solid"])
    builder.setupCharacterMap({ord(character): "solid"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "solid": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "solid": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Solid Test", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_png_uses_an_installed_font_for_cjk_names(tmp_path, monkeypatch, request):
    write_font_with_solid_glyph(tmp_path / "solid.ttf", "対")
    (tmp_path / "corrupt.ttf").write_bytes(b"no font")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(str, tmp_path.iterdir())))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    for cached_function in text._find_font_family, text._index_system_fonts:
        cached_function.cache_clear()
        request.addfinalizer(cached_function.cache_clear)
    figure = Figure((2, 2))
    figure.text(0.2, 0.2, "対", size=72)
    (tmp_path / "figure.png").write_bytes(encode_figure(figure, "png", dpi=100))
    black_pixel_count = (imread(tmp_path / "figure.png")[..., 0] < 0.5).sum()
    assert black_pixel_count == pytest.approx(100 * 100, rel=0.03)
    assert encode_figure(figure, "pdf").startswith(b"%PDF")
