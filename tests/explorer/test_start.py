import threading

import pytest
import tifffile
from playwright.sync_api import expect

import shapespace as ss
from shapespace.core.progress import iterate_with_progress
from shapespace.explorer.session import Session
from tests.io.cases import make_drifting_movie

CONTROL, KNOCK_DOWN = "control_r1_m1.tif", "knock-down_r1_m1.tif"


@pytest.fixture
def session(root):
    return Session(root)


@pytest.fixture
def outside_directory(root):
    """A sibling of the root directory, with symbolic links to it from inside the root."""
    directory = root.parent / "outside"
    directory.mkdir()
    (directory / "private.tif").write_bytes((root / "movies" / CONTROL).read_bytes())
    try:
        (root / "link").symlink_to(directory)
    except OSError:
        pytest.skip("needs permission to create symbolic links")
    (root / "movies" / "linked.tif").symlink_to(directory / "private.tif")
    return directory


def test_browsing_is_confined_to_root(client, outside_directory):
    entries = client.get("start/directory").json()["entries"]
    kinds = {entry["name"]: entry["kind"] for entry in entries}
    assert kinds == {"movies": "directory", "study": "study", "samples.csv": "file"}
    for path in "..", str(outside_directory), "link", "movies/../..":
        assert "is outside" in client.get("start/directory", params={"path": path}).text
        assert "is outside" in client.post("start/open", json={"path": path}).text


@pytest.mark.parametrize(
    "row", [{"file": "movies"}, {"file": f"movies/{CONTROL}", "image": "link"}]
)
def test_links_that_leave_root_are_rejected(client, session, outside_directory, row):
    assert "is outside" in client.post("start/preview", json={"row": row}).text
    assert "is outside" in client.post("start/inspect", json={"row": row}).text
    client.post("start/run", json={"rows": [row], "output_directory": "new"})
    session.job.wait()
    assert "is outside" in session.job.get_status()["message"]


@pytest.mark.parametrize(
    "listed_path", ["../outside/privat.tif", "link/*.tif", "l*/*.tif", "movies/l*"]
)
def test_sheet_paths_that_leave_root_are_rejected(client, root, outside_directory, listed_path):
    (root / "bad.csv").write_text(f"file\n{listed_path}\n")
    assert "is outside" in client.post("start/inputs", json={"path": "bad.csv"}).text


def test_invalid_output_directories_are_rejected(client):
    request = {"rows": [{"file": f"movies/{CONTROL}"}]}
    expected_messages = {"study": "contains a study", "../new": "outside", " ": "a name"}
    for output_directory, expected_message in expected_messages.items():
        response = client.post("start/run", json=request | {"output_directory": output_directory})
        assert expected_message in response.text


def test_unchanged_sheet_is_not_rewritten(client, session, root, monkeypatch):
    sheet_paths = []
    monkeypatch.setattr(ss.Study, "run", lambda sheet, output: sheet_paths.append(sheet))
    rows = client.post("start/inputs", json={"path": "samples.csv"}).json()["rows"]
    for submitted_rows in rows, rows[:2]:
        client.post(
            "start/run",
            json={"rows": submitted_rows, "sheet": "samples.csv", "output_directory": "new"},
        )
        session.job.wait()
    assert sheet_paths == [root / "samples.csv", root / "new-samples.xlsx"]


def test_study_is_created_from_movies(open_view, root):
    page = open_view("map")
    expect(page.get_by_role("link", name="Map")).to_be_disabled()
    page.get_by_role("button", name="movies", exact=True).click()
    for name, condition in (CONTROL, "-dox"), (KNOCK_DOWN, "+dox"):
        page.get_by_label(f"Add {name}").click()
        page.get_by_label(f"Condition of movies/{name}").press_sequentially(condition)
    page.get_by_label(f"Pixel size (µm) of movies/{CONTROL}").fill("0.5")
    page.get_by_label("Fill Pixel size (µm) down").click()

    outlines = page.get_by_label("Outlines in this frame").locator("polygon")
    expect(outlines).to_have_count(4)
    previous_points = outlines.first.get_attribute("points")
    page.get_by_label("Edge level").fill("0.7")
    page.keyboard.press("Tab")
    expect(outlines.first).not_to_have_attribute("points", previous_points)

    page.get_by_role("button", name="Make the study").click()
    expect(page.get_by_role("alert")).to_contain_text("already contains a study")
    page.get_by_label("Folder for the study").fill("new")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Map of shapes")).to_be_visible()
    new_study = ss.Study.open(root / "new")
    assert new_study.shapes["condition"].unique().tolist() == ["-dox", "+dox"]
    assert new_study.shapes["pixel_width"].unique().tolist() == [0.5]
    assert new_study.settings.edge_level == 0.7


def test_pattern_changes_the_listed_movies(open_view, root):
    (root / "plate").mkdir()
    for frame, labels in enumerate(make_drifting_movie(3)):
        for number in (1, 2):
            tifffile.imwrite(root / "plate" / f"exp_C{number}_t{frame}.tif", labels)
    page = open_view("start")
    page.get_by_label("Add plate").click()
    expect(page.get_by_text("may be two channels or two wells")).to_be_visible()
    page.get_by_label("File name pattern").fill("exp_{well}_t{time}.tif")
    page.keyboard.press("Tab")
    expect(page.get_by_text("plate: 2 movies.")).to_be_visible()
    expect(page.get_by_label("Outlines in this frame").locator("polygon")).to_have_count(2)


def test_run_is_cancelled_and_existing_study_is_opened(open_view, root, monkeypatch):
    def run_slowly(*_):
        for _ in iterate_with_progress(range(6000), "Segmenting", 6000):
            threading.Event().wait(0.01)

    monkeypatch.setattr(ss.Study, "run", run_slowly)
    page = open_view("start")
    page.get_by_label("Add samples.csv").click()
    expect(page.get_by_label(f"Condition of movies/{KNOCK_DOWN}")).to_have_value("knock-down")
    page.get_by_label(f"Remove movies/{CONTROL}").click()
    page.get_by_label("Folder for the study").fill("new")
    page.keyboard.press("Enter")
    expect(page.locator("#job")).to_contain_text("Making the study: segmenting")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    assert not list(root.glob("new*"))
    page.get_by_label("Open study").click()
    expect(page.get_by_label("Map of shapes")).to_be_visible()
