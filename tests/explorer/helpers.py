"""Helpers that drive the explorer through its HTTP API or a browser."""

import shutil
from pathlib import Path

import httpx
import numpy as np
from playwright.sync_api import expect

import shapespace as ss
from shapespace.explorer.map_data import project_coordinates

LAPTOP_VIEWPORT = {"width": 1366, "height": 768}
ENCLOSING_SQUARE = [[-1, -1], [1, -1], [1, 1], [-1, 1]]


def find_chromium(playwright):
    names = "chromium", "chromium-browser", playwright.chromium.executable_path
    return next((Path(path) for name in names if (path := shutil.which(name))), None)


def launch_browser(playwright, executable_path):
    return playwright.chromium.launch(
        executable_path=executable_path, args=["--disable-background-networking"]
    )


def create_client(url):
    """Return an API client that sends the token in ``url``."""
    base_url, token = url.split("?token=")
    return httpx.Client(
        base_url=f"{base_url}api/", headers={"x-token": token}, trust_env=False, timeout=120
    )


def get_revision_headers(client):
    return {"x-revision": client.get("state").json()["study"]["revision"]}


def post_edit(client, route, **body):
    """Post an edit with the study's current revision, as the page does."""
    return client.post(route, json=body, headers=get_revision_headers(client))


def reopen_study(study):
    return ss.Study.open(study.directory)


def read_labels(study):
    """Return the labels on disk, by ``shape_id`` as a string."""
    labels = reopen_study(study).state_labels
    return dict(zip(labels["shape_id"].astype(str), labels["state"], strict=True))


def get_first_movie(study):
    return min(study.shapes["movie"])


def drag_mouse(page, points):
    """Drag the mouse through ``points``, in page pixels."""
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=3)
    page.mouse.up()


def convert_map_to_page(page, study, coordinates):
    """Convert one or more points on coordinates 1 and 2 to page pixels."""
    box = page.get_by_label("Map of shapes").bounding_box()
    low, high = project_coordinates(study).limits.T
    # The offsets are MARGIN in map-canvas.js.
    origin = box["x"] + 62, box["y"] + box["height"] - 44
    size = box["width"] - 76, 56 - box["height"]
    return (origin + (np.asarray(coordinates) - low) / (high - low) * size).tolist()


def convert_movie_to_page(page, client, movie, points):
    """Convert ``points`` from movie pixels to page pixels, with the whole frame in view."""
    box = np.array(client.get("movies/metadata", params={"movie": movie}).json()["box"])
    canvas = page.get_by_role("img", name="Movie", exact=True).bounding_box()
    size = np.array([canvas["width"], canvas["height"]])
    centre = np.array([canvas["x"], canvas["y"]]) + size / 2
    return (centre + (np.array(points) - box[:2] - box[2:] / 2) * min(size / box[2:])).tolist()


def expect_frame(page, frame):
    expect(page.locator(".frame-label")).to_have_text(f"Frame {frame} · {5 * frame} min")
