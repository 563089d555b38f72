import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.explorer.helpers import (
    convert_movie_to_page,
    create_client,
    drag_mouse,
    expect_frame,
    get_first_movie,
    get_revision_headers,
    post_edit,
    read_labels,
    reopen_study,
)


def list_active_edits(study):
    edits = reopen_study(study).corrections.history
    return edits["description"][~edits["undone"].astype(bool)].tolist()


def test_correction_with_stale_revision_is_rejected(client, study):
    first, second, third = study.shapes["shape_id"][:3].tolist()

    def undo_after_concurrent_edit(concurrent_edit):
        stale_headers = get_revision_headers(client)
        concurrent_edit()
        return client.post(
            "corrections", json={"action": "undo"}, headers=stale_headers
        ).status_code

    assert (
        undo_after_concurrent_edit(
            lambda: post_edit(client, "corrections", action="exclude", shape_id=first)
        )
        == 409
    )
    assert (
        undo_after_concurrent_edit(lambda: reopen_study(study).corrections.exclude(second)) == 409
    )
    assert client.post("corrections", json={"action": "undo"}).status_code == 409
    assert post_edit(client, "corrections", action="exclude", shape_id=third).status_code == 200
    assert list_active_edits(study) == [
        f"Exclude outline {shape_id}" for shape_id in (first, second, third)
    ]


@pytest.mark.parametrize(
    "request_body",
    [
        {"action": "get_detections", "movie": "a"},
        {"action": "exclude", "shape_id": "none"},
        {"action": "cut", "shape_id": 0, "line": [[0, 0]]},
        {"action": "filter"},
    ],
)
def test_invalid_correction_returns_error_message(client, study, request_body):
    response = post_edit(client, "corrections", **request_body)
    assert (response.status_code, bool(response.json()["message"]), list_active_edits(study)) == (
        400,
        True,
        [],
    )


def test_saved_edits_survive_server_kill(study):
    *shape_ids, labelled_id = study.shapes["shape_id"][:4].tolist()
    command = [sys.executable, "-m", "shapespace", "explore", str(study.directory), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with create_client(server.stdout.readline().strip()) as client:
                for shape_id in shape_ids:
                    post_edit(
                        client, "corrections", action="exclude", shape_id=shape_id
                    ).raise_for_status()
                post_edit(client, "labels", states={labelled_id: "polarised"}).raise_for_status()
        finally:
            server.kill()
    assert list_active_edits(study)[:-1] == [
        f"Exclude outline {shape_id}" for shape_id in shape_ids
    ]
    assert read_labels(study) == {str(labelled_id): "polarised"}
    reopen_study(study).corrections.undo()
    assert (len(list_active_edits(study)), read_labels(study)) == (3, {})


def test_flag_search_returns_each_outline_once_and_wraps_around(client, study):
    movie = get_first_movie(study)
    study.corrections.exclude(study.shapes.query("movie == @movie")["shape_id"].iloc[0], "track")
    objects = study.corrections.objects(movie).sort_values("frame", kind="stable")
    expected = objects["shape_id"][objects["reason"] != ""].astype(str).tolist()
    query, actual = {"movie": movie, "flag": "left out", "frame": 0}, []
    for _ in range(len(expected) + 1):
        match = client.get("corrections/next-flagged", params=query).json()
        query |= {name: match[name] for name in ("frame", "shape_id")}
        actual.append(match["shape_id"])
    assert actual == [*expected, expected[0]]
    previous_match = client.get("corrections/next-flagged", params=query | {"reverse": True}).json()
    assert previous_match["shape_id"] == expected[-1]


class CorrectView:
    """The Correct view on the first movie, with a track that spans all its frames."""

    def __init__(self, page, client, study):
        self.page, self.client, self.study = page, client, study
        self.movie = get_first_movie(study)
        tracks = client.get("tracks", params={"movie": self.movie}).json()
        assert tracks[0]["frame_count"] == 16
        self.track = tracks[0]["track"]

    def list_outlines(self, frame):
        query = {"movie": self.movie, "frame": frame}
        return self.client.get("movies/detections", params=query).json()

    def get_track_outline(self, frame):
        return next(
            outline for outline in self.list_outlines(frame) if outline["track"] == self.track
        )

    def convert_to_page(self, points):
        return convert_movie_to_page(self.page, self.client, self.movie, points)

    def click_outline(self, outline):
        # Click a vertex, because the centroid of a concave outline may be outside it.
        self.page.mouse.click(*self.convert_to_page(outline["vertices"])[0])

    def seek_frame(self, frame):
        for key in ["Home", *["ArrowRight"] * frame]:
            self.page.keyboard.press(key)
        expect_frame(self.page, frame)

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def expect_last_edit(self, text):
        expect(self.page.locator(".history li:not(.undone)").first).to_contain_text(text)
        expect(self.page.locator(".zoom-canvas")).to_have_attribute("aria-busy", "false")
        assert text in list_active_edits(self.study)[-1]


@pytest.fixture
def view(open_view, client, study):
    return CorrectView(open_view("correct"), client, study)


def test_outlines_are_cut_merged_and_drawn(view):
    page, outline_count = view.page, len(view.list_outlines(15))
    page.keyboard.press("End")
    expect_frame(page, 15)
    original = view.get_track_outline(15)
    (x, y), (_, top, _, height) = original["centroid"], original["box"]
    page.keyboard.press("c")
    drag_mouse(page, view.convert_to_page([(x, top - 4), (x, top + height + 4)]))
    view.expect_last_edit("Cut outline")
    original_ids = set(view.study.shapes["shape_id"].astype(str)) | set(
        view.study.excluded["shape_id"].astype(str)
    )
    fragments = [
        outline for outline in view.list_outlines(15) if outline["shape_id"] not in original_ids
    ]
    assert len(fragments) == 2
    assert sum(fragment["area"] for fragment in fragments) == pytest.approx(original["area"])

    view.click_button("Merge")
    outer_vertices = [
        max(fragment["vertices"], key=lambda point: abs(point[0] - x)) for fragment in fragments
    ]
    for point in view.convert_to_page(outer_vertices):
        page.mouse.click(*point)
    view.expect_last_edit("Merge outlines")
    assert view.get_track_outline(15)["area"] == pytest.approx(original["area"], rel=0.05)

    view.click_outline(view.get_track_outline(15))
    view.click_button("Redraw")
    for vertex in view.convert_to_page(
        [(x - 10, y - 10), (x + 10, y - 10), (x + 10, y + 10), (x - 10, y + 10)]
    ):
        page.mouse.click(*vertex)
    page.keyboard.press("Enter")
    view.expect_last_edit("Redraw outline")
    assert view.get_track_outline(15)["area"] == pytest.approx(400, rel=0.1)
    np.testing.assert_allclose(view.get_track_outline(15)["centroid"], (x, y), atol=0.7)

    page.keyboard.press("d")
    drag_mouse(page, view.convert_to_page([(2, 2), (16, 2), (16, 16), (2, 16)]))
    view.expect_last_edit("Draw an outline in frame 15")
    assert len(view.list_outlines(15)) == outline_count + 1
    page.get_by_text("Reset", exact=True).click()
    view.click_button("Reset this frame")
    view.expect_last_edit("Reset frame 15")
    assert view.get_track_outline(15) == original


def test_tracks_are_excluded_split_joined_and_updated(view):
    page, press_key = view.page, view.page.keyboard.press
    view.seek_frame(8)
    view.click_outline(view.get_track_outline(8))
    press_key("Shift+X")
    view.expect_last_edit("Exclude track from outline")
    expect(page.locator(".selected-outline")).to_contain_text("Left out: excluded by the user")
    view.click_button("Restore whole track")
    view.expect_last_edit("Restore track")
    press_key("s")
    view.expect_last_edit(f"Split track {view.track} before frame 8")
    press_key("j")
    view.seek_frame(7)
    view.click_outline(view.get_track_outline(7))
    view.expect_last_edit(f"Join tracks {view.track} and")
    view.click_outline(view.get_track_outline(7))
    page.get_by_label("New track number").fill("77")
    press_key("Enter")
    view.expect_last_edit(f"Rename track {view.track} to 77")
    press_key("Control+z")
    view.expect_last_edit("Join tracks")
    view.click_button("Redo")
    view.expect_last_edit("Rename track")

    page.get_by_text("Filter by size or lifespan").click()
    page.get_by_label("Min. area").fill("20")
    view.click_button("Leave out the rest")
    view.expect_last_edit("Filter: min area 20")
    view.click_button("Exclude this outline")
    view.expect_last_edit("Exclude outline")
    page.get_by_label("Jump to outlines").select_option("left out")
    view.seek_frame(6)
    press_key("n")
    expect_frame(page, 7)

    view.click_button("Update")
    expect(page.get_by_text("The results are up to date.")).to_be_visible()
    frames = reopen_study(view.study).shapes.query("track == 77")["frame"]
    assert frames.tolist() == [frame for frame in range(16) if frame != 7]


def test_stale_tab_shows_conflict_and_reloads(view):
    page = view.page
    view.click_outline(view.get_track_outline(0))
    # Block the state polling, so that the page's revision becomes stale.
    blocked_routes = []
    page.route("**/api/state", lambda route: blocked_routes.append(route))
    with page.expect_request("**/api/state"):
        pass
    view.study.corrections.exclude(view.get_track_outline(5)["shape_id"])
    with page.expect_response("**/api/corrections") as response:
        page.keyboard.press("x")
    assert response.value.status == 409
    page.unroute_all()
    expect(page.locator(".toast.error")).to_contain_text("changed in another window")
    expect(page.locator(".history li")).to_have_count(1)
    page.keyboard.press("x")
    expect(page.locator(".history li")).to_have_count(2)


def test_orphaned_edit_is_listed_with_its_location(open_view, study):
    shape = study.shapes.query("frame == 15").iloc[0]
    study.corrections.exclude(shape.shape_id)
    study.update(frames=(0, 12))
    location = f"({shape.movie}, track {shape.track}, frame 15)"
    expect(open_view("correct").locator(".orphans li")).to_contain_text([location])
