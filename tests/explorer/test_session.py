import subprocess
import sys
import threading

import pytest

import shapespace as ss
from shapespace.core.errors import InputError, StudyError
from shapespace.core.progress import iterate_with_progress
from tests.explorer.helpers import (
    ENCLOSING_SQUARE,
    create_client,
    get_revision_headers,
    post_edit,
    reopen_study,
)


def test_edit_with_stale_revision_is_rejected(client, study):
    stale_headers = get_revision_headers(client)
    study.corrections.exclude(study.shapes["shape_id"][0])
    response = client.post(
        "map/regions/create",
        json={"name": "all", "vertices": ENCLOSING_SQUARE},
        headers=stale_headers,
    )
    assert response.status_code == 409
    assert reopen_study(study).list_drawn_regions() == []
    assert client.get("state").json()["study"]["is_stale"]


def test_external_update_invalidates_row_indices(client, study):
    previous_status = client.get("state").json()["study"]
    study.corrections.exclude(study.shapes["shape_id"][0])
    study.update()
    assert client.get("state").json()["study"]["shape_count"] == previous_status["shape_count"] - 1
    response = client.get(
        "shapes/details?row=0", headers={"x-results-id": previous_status["results_id"]}
    )
    assert response.status_code == 409


def test_one_job_runs_at_a_time_and_can_be_cancelled(session):
    started, resumed = threading.Event(), threading.Event()

    def run_task():
        for _ in iterate_with_progress(range(3), "Counting", 3):
            started.set()
            resumed.wait()

    job = session.start_job("Test job", run_task)
    started.wait()
    assert job.get_status()["step"] == "Counting"
    with pytest.raises(StudyError, match="in progress"):
        session.start_update({})
    with pytest.raises(StudyError, match="in progress"), session.lock_for_edit(session.revision):
        pass
    job.cancel()
    resumed.set()
    job.wait()
    assert job.status == "cancelled"


def test_failed_job_reports_error_message(session):
    def run_task():
        raise InputError("No cells.")

    session.start_job("Test job", run_task).wait()
    assert (session.job.status, session.job.get_status()["message"]) == ("failed", "No cells.")


def test_invalid_settings_are_rejected_before_job_starts(client):
    response = post_edit(client, "update", clusters=0)
    assert response.status_code == 400
    assert "clusters cannot be 0" in response.json()["message"]
    assert client.get("state").json()["job"] is None


def test_saved_region_survives_server_kill(root):
    script = (
        "from pathlib import Path; from shapespace.explorer.server import serve_explorer; "
        "serve_explorer(Path('study'), open_browser=False)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            with create_client(server.stdout.readline().strip()) as client:
                post_edit(
                    client, "map/regions/create", name="all", vertices=ENCLOSING_SQUARE
                ).raise_for_status()
        finally:
            server.kill()
    assert [region.name for region in ss.Study.open(root / "study").list_drawn_regions()] == ["all"]


@pytest.mark.parametrize(
    "edit_study",
    [
        lambda study: study.draw_region("all", ENCLOSING_SQUARE),
        lambda study: study.label_states({study.shapes["shape_id"][0]: "polarised"}),
    ],
    ids=["region", "label"],
)
def test_external_edit_of_any_kind_changes_revision(client, study, edit_study):
    stale_headers = get_revision_headers(client)
    edit_study(study)
    response = client.post("corrections", json={"action": "undo"}, headers=stale_headers)
    assert response.status_code == 409
    assert client.get("state").json()["study"]["is_stale"]
    post_edit(client, "corrections", action="undo").raise_for_status()
    assert reopen_study(study).corrections.history["undone"].tolist() == [True]
