import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import shapespace as ss
from shapespace.distance.pairwise import pairwise_distances
from shapespace.explorer import map_data
from shapespace.explorer.graphics import create_icons
from shapespace.explorer.map_data import project_coordinates
from tests.explorer.helpers import (
    convert_map_to_page,
    drag_mouse,
    post_edit,
    reopen_study,
)

RIGHT_HALF = [[0, -9], [9, -9], [9, 9], [0, 9]]
MARKUP_NAME = "<img src=x onerror=alert(1)>"


def parse_floats(response):
    return np.frombuffer(response.content, "<f4")


def test_lasso_counts_all_shapes_when_points_are_sampled(client, study, monkeypatch):
    monkeypatch.setattr(map_data, "MAX_DISPLAYED_POINTS", 50)
    rows, x, y = parse_floats(client.get("map/points?x=3&y=1"))[4:].reshape(3, 50)
    np.testing.assert_allclose([x, y], study.coordinates[rows.astype(int)].T[[2, 0]], rtol=1e-6)
    summary = client.post("map/lasso", json={"x": 3, "y": 1, "vertices": RIGHT_HALF}).json()
    is_inside = (study.shapes["dc3"] >= 0).to_numpy()
    assert summary["selected_count"] == is_inside.sum() > 50
    assert {group["name"]: group["selected_count"] for group in summary["groups"]} == dict(
        study.shapes["condition"][is_inside].value_counts()
    )
    assert is_inside[summary["gallery"]["rows"]].all()
    expected_mean = create_icons(ss.mean_shape(study.outlines[is_inside]).nodes)[0]
    np.testing.assert_allclose(summary["mean_outline"], expected_mean, atol=2e-3)


def test_lasso_excludes_hidden_groups(client, study):
    lasso = {"vertices": RIGHT_HALF, "filter_column": "condition", "hidden_codes": [0]}
    summary = client.post("map/lasso", json=lasso).json()
    assert summary["selected_count"] == len(
        study.shapes.query("dc1 >= 0 and condition != 'control'")
    )
    empty_summary = client.post("map/lasso", json=lasso | {"hidden_codes": [0, 1]}).json()
    assert (empty_summary["selected_count"], empty_summary["mean_outline"]) == (0, None)


def test_every_column_can_colour_the_map(client, study):
    columns = client.get("map/metadata").json()["columns"]
    assert {"condition", "cluster", "solidity", "time"} <= {column["name"] for column in columns}
    for column in columns:
        values, query = study.shapes[column["name"]], {"column": column["name"]}
        codes = parse_floats(client.get("map/codes", params=query)).astype(int)
        legend = client.get("map/legend", params=query).json()
        if column["is_categorical"]:
            labels = values.map({True: "Yes", False: "No"}) if values.dtype.kind == "b" else values
            expected = labels.astype("string").fillna("(none)").tolist()
            assert np.take(legend["names"], codes).tolist() == expected
        else:
            assert pd.Series(codes[values.sort_values().index]).is_monotonic_increasing


def test_neighbours_exclude_same_track(client, study):
    shapes = study.shapes
    is_same_track = (shapes["movie"] == shapes["movie"][7]) & (
        shapes["track"] == shapes["track"][7]
    )
    distances = np.where(is_same_track, np.inf, pairwise_distances(study.outlines)[7])
    assert client.get("shapes/neighbours?row=7").json()["rows"] == distances.argsort()[:8].tolist()
    assert client.get("shapes/track?row=7").json()["rows"] == np.flatnonzero(is_same_track).tolist()


@pytest.mark.parametrize(
    "route",
    ["shapes/details?row=-1", "shapes/details?row=x", "map/points?x=2&y=2", "map/codes?column=no"],
)
def test_invalid_requests_return_error_message(client, route):
    response = client.get(route)
    assert response.status_code == 400
    assert response.json()["message"].endswith(".")


def test_saved_region_is_not_overwritten(client, study):
    post_edit(client, "map/regions/create", name="right", vertices=RIGHT_HALF).raise_for_status()
    assert (
        post_edit(client, "map/regions/create", name="right", vertices=RIGHT_HALF[:3]).status_code
        == 400
    )
    assert reopen_study(study).list_drawn_regions()[0].vertices == RIGHT_HALF


def test_shapes_are_hovered_selected_and_stepped(open_view, study):
    page, view = open_view("map"), project_coordinates(study)
    normalized_points = view.normalize_points(np.arange(len(view.points))) @ [1, 1j]
    neighbour_distances = np.sort(np.abs(normalized_points - normalized_points[:, None]))[:, 1]
    row = np.argmax(neighbour_distances * view.inside * (study.shapes["frame"] < 15))
    shape, panel = study.shapes.iloc[row], page.get_by_label("Selection")
    page.mouse.move(*convert_map_to_page(page, study, view.points[row]))
    expect(page.get_by_role("tooltip")).to_contain_text(f"track {shape.track}, frame {shape.frame}")
    page.mouse.click(*convert_map_to_page(page, study, view.points[row]))
    expect(panel.get_by_role("heading", level=2)).to_have_text(f"Shape {shape.shape_id}")
    expect(panel.get_by_label("The cell in its raw image")).to_be_visible()
    expect(panel.get_by_title("Show this cell")).to_have_count(8)
    page.keyboard.press("ArrowRight")
    expect(panel).to_contain_text(f"track {shape.track}, frame {shape.frame + 1}")

    page.get_by_role("link", name="Regions").click()
    page.get_by_role("link", name="Map").click()
    expect(panel).to_contain_text(f"track {shape.track}, frame {shape.frame + 1}")
    page.mouse.click(
        *convert_map_to_page(page, study, view.limits[:, 1] - 0.01 * np.diff(view.limits)[:, 0])
    )
    expect(panel.get_by_label("Computed shape")).to_be_visible()
    page.keyboard.press("Escape")
    expect(panel).to_contain_text("Each point is one outline")


def test_lasso_is_filtered_and_saved_as_region(open_view, study):
    page = open_view("map")
    left, right, bottom, top = project_coordinates(study).extent
    centre = (left + right) / 2
    corners = [(centre, bottom), (right, bottom), (right, top), (centre, top)]
    drag_mouse(page, [convert_map_to_page(page, study, corner) for corner in corners])
    panel = page.get_by_label("Selection")
    expect(panel.get_by_label("Average shape")).to_be_visible()
    expect(panel.locator(".proportions .name")).to_have_text(["control", "knock-down"])
    page.get_by_label("Name of the region").fill(MARKUP_NAME)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name=MARKUP_NAME, exact=True)).to_be_visible()
    is_inside = reopen_study(study).list_drawn_regions()[0].contains(study.coordinates)
    assert study.coordinates[is_inside, 0].min() > centre - (right - left) / 100
    expect(panel.get_by_role("heading", level=2)).to_have_text(f"{is_inside.sum()} shapes")

    page.get_by_label("Filter by").select_option("condition")
    page.get_by_role("checkbox", name="knock-down").uncheck()
    control_count = (is_inside & (study.shapes["condition"] == "control")).sum()
    expect(panel.get_by_role("heading", level=2)).to_have_text(f"{control_count} shapes")

    page.get_by_role("button", name="Update").click()
    expect(page.get_by_text("The results are up to date.")).to_be_visible()
    page.get_by_label("Colour by").select_option(label=f"In {MARKUP_NAME}")
    expect(page.locator(".legend").first).to_contain_text(f"Yes{is_inside.sum()}")
    expect(page.locator("#stale")).to_be_hidden()
    assert page.locator("main img").count() == 0


def test_axes_colours_and_zoom_redraw_canvas(open_view):
    page = open_view("map")
    point_canvas = page.locator(".map-canvas canvas").first

    def is_redrawn_after(action):
        previous_image = point_canvas.evaluate("canvas => canvas.toDataURL()")
        action()
        return point_canvas.evaluate(
            """async (canvas, previousImage) => {
                for (let frame = 0; frame < 600 && canvas.toDataURL() === previousImage; frame++) {
                    await new Promise(requestAnimationFrame);
                }
                return canvas.toDataURL() !== previousImage;
            }""",
            previous_image,
        )

    assert is_redrawn_after(lambda: page.get_by_label("Colour by").select_option("solidity"))
    expect(page.locator(".colour-bar")).to_be_visible()
    assert is_redrawn_after(lambda: page.get_by_label("Up", exact=True).select_option("1"))
    expect(page.get_by_label("Across")).to_have_value("2")
    page.get_by_label("Map of shapes").hover()
    assert is_redrawn_after(lambda: page.mouse.wheel(0, -300))
    assert is_redrawn_after(lambda: page.get_by_label("Map of shapes").press("0"))


def test_views_support_six_stills_with_one_coordinate(open_view, session, root):
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ellipses = [
        pd.DataFrame(
            {"shape_id": n, "x": 99 * n + (9 + 4 * n) * np.cos(angles), "y": 9 * np.sin(angles)}
        )
        for n in range(6)
    ]
    pd.concat(ellipses).to_csv(root / "six.csv", index=False)
    small_study = ss.Study.run(root / "six.csv", root / "six", n_components=1)
    session.open_study(small_study.directory)
    page = open_view("map")
    page.mouse.click(
        *convert_map_to_page(page, small_study, project_coordinates(small_study).points[2])
    )
    expect(page.get_by_title("Show this cell")).to_have_count(5)
    expect(page.get_by_text("There is no raw image of this cell.")).to_be_visible()
    page.mouse.click(*convert_map_to_page(page, small_study, [0, 0.5]))
    expect(page.get_by_label("Computed shape")).to_be_visible()
    page.get_by_role("link", name="Regions").click()
    for method, expected_name in {
        "Grid": "Grid region 1",
        "SOM": "SOM region",
        "Clusters": "Cluster 1",
    }.items():
        page.get_by_role("button", name=method).click()
        expect(page.locator(".card").first).to_contain_text(expected_name)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".view[aria-busy=false] .page")).to_contain_text("compare")


def test_region_deletion_is_undone_from_history(open_view, study):
    study.draw_region("right", RIGHT_HALF)
    page = open_view("map")
    page.get_by_label("Delete right").click()
    expect(page.get_by_text("Saved regions")).to_be_hidden()
    assert reopen_study(study).list_drawn_regions() == []
    page.get_by_role("link", name="Correct").click()
    descriptions = reopen_study(study).corrections.history["description"].tolist()
    expect(page.locator(".history li")).to_have_text(descriptions[::-1])
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".history li.undone")).to_have_text(descriptions[-1:])
    page.get_by_role("link", name="Map").click()
    expect(page.get_by_role("button", name="right", exact=True)).to_be_visible()
