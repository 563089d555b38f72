"""Selection of a segmenter, the study's copy of its model, and `shapespace train`."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.ingest.training_data import read_labelled_images
from shapespace.io.export.outlines import write_imagej_rois
from shapespace.segmentation.network import NetworkSegmenter
from shapespace.settings import ReadOptions
from shapespace.study.reporting import render_study_report
from tests.study.cases import make_label_movie, write_movie

TRUTH = make_label_movie()
BRIGHT = (
    np.random.default_rng(0)
    .poisson(100 + 400 * ndimage.gaussian_filter((TRUTH > 0) * 1.0, (0, 0.7, 0.7)))
    .astype(np.uint16)
)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "")
    write_movie(tmp_path / "bright.tif", BRIGHT)
    write_movie(tmp_path / "dark.tif", 1000 - BRIGHT)


@pytest.fixture
def network_calls(monkeypatch):
    """Replace inference by a threshold, and record the input scale of the model in each call."""
    scales = []

    def segment(self, image):
        scales.append(self.metadata.scale)
        return ndimage.label(image > 300)[0]

    monkeypatch.setattr(NetworkSegmenter, "__call__", segment)
    monkeypatch.setattr(NetworkSegmenter, "check_familiarity", lambda *_: None)
    return scales


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(("command", "output"), [("run", "study"), ("segment", "study.tif")])
def test_default_stops_on_dark_cells_and_writes_preview(command, output):
    Path("study-preview.png").write_text("the user's file")
    for _ in range(2):
        result = invoke_command(command, "dark.tif", "-o", output)
    assert result.exit_code == 1
    assert "--segmenter phase-contrast" in result.stderr
    assert "shapespace train" in result.stderr
    preview = Path(result.stderr.rsplit(": ", 1)[1].strip())
    assert preview.name == "study-preview-2.png"
    assert preview.read_bytes().startswith(b"\x89PNG")
    assert Path("study-preview.png").read_text() == "the user's file"
    assert not Path(output).exists()


def test_explicit_mean_shift_warns_instead_of_stopping():
    result = invoke_command("segment", "dark.tif", "-o", "labels.tif", "--segmenter", "mean-shift")
    assert result.exit_code == 0
    assert "Warning: dark: The images are not separate bright cells" in result.stderr


def test_study_keeps_its_model_by_content(network_calls):
    first, second = (NetworkSegmenter.load(cell_diameter=diameter) for diameter in (30, 60))
    first.save("model")
    assert invoke_command("run", "bright.tif", "-o", "old", "--segmenter", "model").exit_code == 0
    shutil.move("old", "study")
    Path("model").rename("renamed")
    study = ss.Study.open("study")
    assert (study.directory / study.settings.segmenter).read_bytes() == first.to_bytes()

    network_calls.clear()
    study.update(segmenter="renamed", device="cpu").update(segmenter=first)
    assert network_calls == []
    Path("renamed").unlink()
    assert len(study.update(frames=(0, 5)).shapes) == 15
    assert network_calls == [first.metadata.scale] * 5

    second.save("model")
    study.update(segmenter=Path("model"))
    assert network_calls[5:] == [second.metadata.scale] * 5
    assert len(list(Path("study/models").iterdir())) == 2

    (study.directory / study.settings.segmenter).write_bytes(b"corrupt")
    with pytest.raises(ss.StudyError, match="missing or corrupt"):
        study.update(frames=None)
    assert len(study.update(frames=None, segmenter="model").shapes) == 18


def test_added_input_has_its_own_model_and_masks_stay_masks(network_calls):
    study = ss.Study.run(write_movie(Path("masks.tif"), TRUTH), "study")
    study.add("bright.tif", segmenter="phase-contrast")
    assert [path.name[:15] for path in Path("study/models").iterdir()] == ["phase-contrast-"]
    assert len(study.update(segmenter="mean-shift", frames=(0, 5)).shapes) == 30
    assert len(network_calls) == 6 + 5


def test_failed_run_leaves_the_directory_empty(network_calls):
    Path("study").mkdir()
    with pytest.raises(ss.InputError, match="missing"):
        ss.Study.run("missing.tif", "study", segmenter="phase-contrast")
    assert list(Path("study").iterdir()) == []


def test_unknown_segmenter_lists_the_names():
    result = invoke_command("run", "bright.tif", "-o", "study", "--segmenter", "phase")
    assert result.exit_code == 1
    assert "mean-shift, phase-contrast, cellpose" in result.stderr


def test_unfamiliar_images_point_to_train(network_calls, monkeypatch):
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", render_study_report)
    monkeypatch.setattr(NetworkSegmenter, "check_familiarity", lambda *_: "Run shapespace train.")
    result = invoke_command("run", "bright.tif", "-o", "study", "--segmenter", "phase-contrast")
    assert "Warning: bright: Run shapespace train." in result.stdout
    assert "may not suit 1 input (bright: Run shapespace train)" in Path(
        "study/report.html"
    ).read_text("utf-8")


def test_phase_contrast_movie(shared_data):
    frames = shared_data / "usiigaci" / "movie" / "frames"
    with pytest.raises(ss.InputError, match="--segmenter"):
        ss.Study.run(frames, "study")
    outlines = ss.read_outlines(frames, segmenter="phase-contrast", frames=(0, 3))
    assert not [note for note in outlines.notes if note.startswith("Warning")]
    assert (outlines.table.groupby("track").size() == 3).sum() >= 20


def test_cellpose_is_loaded_once_and_called_per_frame(monkeypatch):
    constructor_calls = []

    class CellposeModel:
        """The signatures of Cellpose 4."""

        def __init__(self, gpu=False, pretrained_model="cpsam_v2", device=None):
            constructor_calls.append((gpu, device))

        def eval(self, x, batch_size=8):
            return ndimage.label(x < 700)[0].astype(np.uint16), [], np.zeros(256)

    monkeypatch.setitem(sys.modules, "cellpose", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "cellpose.models", None)
    with pytest.raises(ss.InputError, match=r"\[cellpose\]"):
        ss.load_segmenter("cellpose")
    monkeypatch.setitem(
        sys.modules, "cellpose.models", SimpleNamespace(CellposeModel=CellposeModel)
    )
    monkeypatch.setattr(
        "shapespace.segmentation.loading.import_module", lambda _: SimpleNamespace(device=str)
    )
    inputs = ["dark.tif", write_movie(Path("other.tif"), 1001 - BRIGHT)]
    assert len(ss.Study.run(inputs, "study", segmenter="cellpose", device="cuda:1").shapes) == 36
    assert constructor_calls == [(True, "cuda:1")]


@pytest.mark.parametrize("name", ["masks.tif", "rois.zip"])
def test_training_labels_come_from_masks_or_outlines(name):
    write_imagej_rois(ss.read_outlines(write_movie(Path("masks.tif"), TRUTH)), Path("rois.zip"))
    Path("sheet.csv").write_text(f"file,image\n{name},bright.tif\n")
    images, labels, _ = read_labelled_images([Path("sheet.csv")], ReadOptions())
    np.testing.assert_array_equal(images, BRIGHT)
    assert ((np.array(labels) > 0) != (TRUTH > 0)).sum() <= 0.02 * (TRUTH > 0).sum()
    assert [len(np.unique(image)) for image in labels] == [4] * 6


@pytest.mark.parametrize(
    ("input_name", "output", "message"),
    [
        ("bright.tif", "model", "is not a sample sheet"),
        ("sheet.csv", "model", "row 2: has no image"),
        ("sheet.csv", "dark.tif", "is not a model"),
    ],
)
def test_train_rejects_invalid_arguments(input_name, output, message):
    Path("sheet.csv").write_text("file\nbright.tif\n")
    result = invoke_command("train", input_name, "-o", output)
    assert result.exit_code == 1
    assert message in result.stderr


def test_train_writes_a_model_and_prints_its_score():
    pytest.importorskip("torch", reason="training requires the extra train")
    write_movie(Path("masks.tif"), TRUTH)
    Path("sheet.csv").write_text("file,image\nmasks.tif,bright.tif\n")
    result = invoke_command(
        "train", "sheet.csv", "-o", "model", "--max-seconds", 2, "--frames", ":2"
    )
    assert "held-out cells: Jaccard index" in result.stdout
    assert ss.load_segmenter("model")(tifffile.imread("bright.tif")[0]).shape == TRUTH[0].shape
