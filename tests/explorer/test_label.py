import pytest
from playwright.sync_api import expect

from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.explorer.labels import format_training_outcome
from tests.explorer.helpers import (
    drag_mouse,
    expect_frame,
    get_first_movie,
    post_edit,
    read_labels,
    reopen_study,
)

CUSTOM_STATE = "<b>blebbing</b>"


def get_longest_track(client, study):
    """Return the shapes of the first movie's longest track, indexed by frame."""
    movie = get_first_movie(study)
    track = client.get("tracks", params={"movie": movie}).json()[0]["track"]
    shapes = study.shapes
    return shapes[(shapes["movie"] == movie) & (shapes["track"] == track)].set_index("frame")


def drag_timeline(page, frames):
    """Drag along the label row of a 16-frame timeline."""
    box = page.get_by_role("img", name="States along the track").bounding_box()
    column_width = (box["width"] - 140) / 16
    offsets = [124 + (frame + 0.5) * column_width for frame in frames]
    drag_mouse(page, [(box["x"] + offset, box["y"] + 20) for offset in offsets])


def expect_label_count(page, state, count):
    expect(page.get_by_role("button", name=state, exact=True).locator(".hint")).to_have_text(
        f"({count})"
    )
    expect(page.locator(".wide table")).to_have_attribute("aria-busy", "false")


def test_labels_require_known_shape_and_current_revision(client, study):
    shape_id = str(study.shapes["shape_id"][0])
    assert post_edit(client, "labels", states={"none": "polarised"}).status_code == 400
    assert post_edit(client, "labels", states={shape_id: " "}).status_code == 400
    assert client.post("labels", json={"states": {shape_id: "polarised"}}).status_code == 409
    assert read_labels(study) == {}


def test_states_are_labelled_and_trained(open_view, client, study):
    page, shapes = open_view("label"), get_longest_track(client, study)
    for key in "1111333":
        page.keyboard.press(key)
    expect_frame(page, 7)
    page.get_by_label("New state").fill(CUSTOM_STATE)
    page.keyboard.press("Enter")
    drag_timeline(page, [9, 14])
    expect_frame(page, 14)
    page.keyboard.press("0")
    expect_label_count(page, CUSTOM_STATE, 5)
    expected = (
        ["polarised"] * 4 + ["depolarising"] * 3 + [None] * 2 + [CUSTOM_STATE] * 5 + [None] * 2
    )
    labels = read_labels(study)
    assert [labels.get(str(shape_id)) for shape_id in shapes["shape_id"]] == expected

    page.get_by_role("button", name="Train on my labels").click()
    expect(page.locator(".toast.info")).to_have_text("The model is trained on 12 of your labels.")
    trained_study = reopen_study(study)
    assert set(trained_study.turns.model.names) == {"polarised", "depolarising", CUSTOM_STATE}
    expect_frame(page, 15)
    last_state = trained_study.shapes.set_index("shape_id")["state"][shapes["shape_id"][15]]
    expect(page.get_by_role("row", name="Model")).to_contain_text(last_state)


def test_training_reports_that_no_label_was_used(open_view, study):
    page = open_view("label")
    page.keyboard.press("1")
    expect_label_count(page, "polarised", 1)
    page.get_by_role("button", name="Train on my labels").click()
    toast = page.locator(".toast.warning")
    expect(toast).to_contain_text("None of your labels could be used")
    expect(toast).to_contain_text("The state “polarised” is on fewer than 3 tracked shapes")
    assert reopen_study(study).turns.model.labelled == "model-labelled"


def test_training_reports_orphaned_labels(client, study):
    shape_ids = get_longest_track(client, study)["shape_id"]
    study.label_states(dict.fromkeys(shape_ids[:6], "polarised"))
    study.label_states(dict.fromkeys(shape_ids[6:], "depolarised"))
    study.update(frames=(0, 14))
    outcome = client.get("labels/training").json()
    assert "trained on 14 of your labels" in outcome["message"]
    assert "2 labels on outlines that no longer exist" in outcome["message"]
    assert not outcome["uses_all_labels"]


@pytest.mark.parametrize(
    ("turns", "is_model_imported", "expected_message"),
    [
        (TurnAnalysis(skip_reason="one_coordinate"), False, "not used. Turns need a map"),
        (TurnAnalysis(), True, "No model was trained: the study uses an imported one"),
        (TurnAnalysis(label_counts={"polarised": 4}), False, "Not used: 1 label outside any track"),
    ],
)
def test_training_outcome_explains_unused_labels(turns, is_model_imported, expected_message):
    outcome = format_training_outcome(
        turns, attached_count=5, orphaned_count=0, is_model_imported=is_model_imported
    )
    assert expected_message in outcome["message"]
    assert not outcome["uses_all_labels"]


def test_labelling_skips_gap_in_track(open_view, client, study):
    shapes = get_longest_track(client, study)
    study.corrections.exclude(shapes["shape_id"][2])
    study.update()
    page = open_view("label")
    page.get_by_label("Track, longest first").select_option(str(shapes["track"][0]))
    page.wait_for_load_state("networkidle")
    page.locator(".zoom-canvas canvas").focus()
    for key in "1111":
        page.keyboard.press(key)
    expect_frame(page, 4)
    drag_timeline(page, [14, 15])
    expect_frame(page, 15)
    expect_label_count(page, "polarised", 5)
    assert set(read_labels(study)) == set(shapes["shape_id"][[0, 1, 3, 14, 15]].astype(str))
