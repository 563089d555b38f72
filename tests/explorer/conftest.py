import os
import shutil

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect, sync_playwright

import shapespace as ss
from shapespace.explorer.server import run_server
from shapespace.explorer.session import Session
from shapespace.simulate.render import RenderedMovie
from tests.explorer.helpers import LAPTOP_VIEWPORT, create_client, find_chromium, launch_browser


@pytest.fixture(scope="session")
def experiment_directory(tmp_path_factory):
    """A directory with four raw movies of four cells and 16 frames, their sheet and their study."""
    directory = tmp_path_factory.mktemp("experiment")
    simulation = ss.simulate_experiment(replicates=2, movies=1, cells=4, frames=16, pixel_size=1.0)
    sheet = simulation.table[["movie", "condition", "replicate"]].drop_duplicates()
    (directory / "movies").mkdir()
    for name in sheet["movie"]:
        movie = RenderedMovie(simulation, name, seed=0)
        frames = np.array([movie.image(frame) for frame in range(len(movie))])
        tifffile.imwrite(directory / "movies" / f"{name}.tif", frames, metadata={"axes": "TYX"})
    sheet.insert(0, "file", "movies/" + sheet.pop("movie") + ".tif")
    sheet.assign(pixel_size=1.0, frame_interval=5.0).to_csv(directory / "samples.csv", index=False)
    ss.Study.run(directory / "samples.csv", directory / "study")
    return directory


@pytest.fixture
def root(experiment_directory, tmp_path):
    """The explorer's root directory: a copy of the experiment, which a test may modify."""
    return shutil.copytree(experiment_directory, tmp_path / "experiment")


@pytest.fixture
def study(root):
    return ss.Study.open(root / "study")


@pytest.fixture
def session(root):
    return Session(root, root / "study")


@pytest.fixture
def url(session):
    with run_server(session) as server_url:
        yield server_url


@pytest.fixture
def client(url):
    with create_client(url) as api_client:
        yield api_client


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if (executable_path := find_chromium(playwright)) is None:
            abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
            abort_test("needs Chromium on the PATH, or: playwright install chromium")
        expect.set_options(timeout=120_000)  # an update is slow on a loaded machine
        with launch_browser(playwright, executable_path) as chromium:
            yield chromium


@pytest.fixture
def open_view(browser, url):
    """A function that opens the named view in a new tab. Console errors fail the test."""
    errors = []

    def record_console_error(message):
        # The browser also logs the 400 and 409 responses that the page shows to the user.
        is_handled = "status of 400" in message.text or "status of 409" in message.text
        if message.type == "error" and not is_handled:
            errors.append(message.text)

    def open_page(view_name):
        page = context.new_page()
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(f"{url}#{view_name}")
        page.wait_for_selector(".view[aria-busy=false]")
        return page

    with browser.new_context(viewport=LAPTOP_VIEWPORT) as context:
        yield open_page
        assert errors == []
