"""The training loop of the Correct view, on a crop of a real phase-contrast movie."""

import shutil

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.study.models import save_model
from tests.explorer.helpers import convert_movie_to_page, drag_mouse, post_edit, reopen_study

MOVIE = "movie"


@pytest.fixture(scope="module")
def phase_contrast_directory(shared_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("phase-contrast")
    paths = sorted((shared_data / "usiigaci" / "movie" / "frames").glob("*.tif"))[:4]
    frames = np.array([tifffile.imread(path)[250:700, 250:800] for path in paths])
    tifffile.imwrite(directory / f"{MOVIE}.tif", frames, imagej=True, metadata={"axes": "TYX"})
    ss.Study.run(directory / f"{MOVIE}.tif", directory / "study", segmenter="phase-contrast")
    return directory


@pytest.fixture(autouse=True, scope="module")
def _skip_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "<html></html>")
        yield


@pytest.fixture
def root(phase_contrast_directory, tmp_path):
    return shutil.copytree(phase_contrast_directory, tmp_path / "experiment")


def run_job(client, session, route, **body):
    post_edit(client, route, **body).raise_for_status()
    session.job.wait()
    status = session.job.get_status()
    assert (status["status"], status["message"]) == ("done", "")


def list_included_vertices(client, frame):
    outlines = client.get("movies/detections", params={"movie": MOVIE, "frame": frame}).json()
    return sorted(outline["vertices"] for outline in outlines if not outline["reason"])


def test_suggest_verify_train_compare_and_apply(client, session, study, root):
    pytest.importorskip("torch", reason="training needs PyTorch")
    run_job(client, session, "training/suggest")
    suggestions = client.get("training").json()["suggestions"]
    network, frames = ss.load_segmenter("phase-contrast"), tifffile.imread(root / f"{MOVIE}.tif")
    expected_order = np.argsort([network.predict(image).confidence for image in frames]).tolist()
    assert [item["frame"] for item in suggestions] == expected_order
    frame, other_frame = expected_order[:2]

    shape_id = int(study.shapes.query("frame == @frame")["shape_id"].iloc[0])
    post_edit(client, "corrections", action="exclude", shape_id=shape_id).raise_for_status()
    post_edit(client, "corrections", action="verify", movie=MOVIE, frame=frame).raise_for_status()
    verified, before = (list_included_vertices(client, index) for index in (frame, other_frame))

    post_edit(client, "training/start", max_seconds=600).raise_for_status()
    client.post("cancel")
    session.job.wait()
    assert (session.job.status, client.get("training").json()["candidate"]) == ("cancelled", None)

    run_job(client, session, "training/start", max_seconds=6)
    name = client.get("training").json()["candidate"]["name"]
    assert list_included_vertices(client, other_frame) == before
    preview = client.get("training/outlines", params={"movie": MOVIE, "frame": other_frame}).json()
    assert (
        len(preview)
        == len(np.unique(ss.load_segmenter(study.directory / name)(frames[other_frame]))) - 1
    )

    assert post_edit(client, "training/apply", model="../model").status_code == 409
    run_job(client, session, "training/apply", model=name, refit=True)
    updated = reopen_study(study)
    assert (updated.settings.segmenter, len(updated.orphaned_edits)) == (name, 0)
    assert list_included_vertices(client, frame) == verified
    assert client.get("training").json()["candidate"] is None

    arguments = ["train", str(study.directory), "-o", str(root / "model"), "--max-seconds", "0.1"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    provenance = ss.load_segmenter(root / "model").metadata.training
    assert (provenance["image_count"], provenance["cell_count"]) == (1, len(verified))
    # The study's model has seen these cells, so the second training does not start from it.
    assert provenance["initial_model"] == study.settings.segmenter


def test_segmenter_path_must_be_within_root(client):
    body = {"row": {"file": f"{MOVIE}.tif"}, "settings": {"segmenter": "../model.onnx"}}
    assert "is outside" in client.post("start/preview", json=body).json()["message"]
    assert "is outside" in post_edit(client, "update", **body["settings"]).json()["message"]


def test_page_verifies_compares_and_selects_segmenter(open_view, client, study, monkeypatch):
    monkeypatch.setattr("shapespace.explorer.training.find_spec", lambda _: None)
    network = ss.load_segmenter("phase-contrast")
    save_model(study.directory, type(network).load(cell_diameter=70))
    page = open_view("correct")
    expect(page.locator(".training .notice")).to_contain_text("pip install")
    page.keyboard.press("b")
    drag_mouse(page, convert_movie_to_page(page, client, MOVIE, [(300, 250), (60, 50)]))
    expect(page.get_by_role("log")).to_contain_text("Verify a rectangle in frame 0")
    (verified,) = client.get("training").json()["verified_frames"]
    np.testing.assert_allclose(verified["rectangles"], [[60, 50, 300, 250]], atol=2)
    with page.expect_response("**/training/outlines?*") as response:
        page.keyboard.press("t")
    assert len(response.value.json()) > 0

    page = open_view("start")
    page.get_by_label(f"Add {MOVIE}.tif").click()
    expect(page.locator(".preview .notice")).to_contain_text("bright cells on a dark background")
    with page.expect_response("**/start/preview") as response:
        page.get_by_label("Segmenter").select_option("phase-contrast")
    assert "mean shift" not in str(response.value.json()["warnings"])
    expect(page.get_by_label("Edge level")).to_be_hidden()
