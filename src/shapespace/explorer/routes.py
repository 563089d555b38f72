"""The HTTP API. Each route parses a request, calls one function and serializes its result."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import quote

import numpy as np
from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic_core import to_json
from starlette.background import BackgroundTask

from shapespace.explorer import (
    corrections,
    inputs,
    labels,
    map_data,
    movie_data,
    region_preview,
    report_sections,
    shape_details,
    training,
)
from shapespace.explorer.session import Session, SettingValues
from shapespace.study.study import Study

router = APIRouter(prefix="/api")


async def _get_session(request: Request) -> Session:
    session: Session = request.app.state.session
    return session


CurrentSession = Annotated[Session, Depends(_get_session)]


def _get_displayed_study(
    session: CurrentSession, x_results_id: Annotated[str | None, Header()] = None
) -> Study:
    return session.get_displayed_study(x_results_id)


# The study, provided that its row indices are still those that the page has loaded.
DisplayedStudy = Annotated[Study, Depends(_get_displayed_study)]


def _get_valid_row(study: DisplayedStudy, row: int) -> int:
    return shape_details.validate_row(study, row)


ShapeRow = Annotated[int, Depends(_get_valid_row)]
# The page sends this header with every request, and `Session.lock_for_edit` checks it.
Revision = Annotated[str | None, Header(alias="x-revision")]
BodyField = Annotated[str, Body(embed=True)]


def _send_json(content: object) -> Response:
    """Serialize ``content`` with arrays as lists, and with NaN and ``pd.NA`` as null."""
    body = to_json(content, inf_nan_mode="null", fallback=_convert_array)
    return Response(body, media_type="application/json")


def _convert_array(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else None


def _send_floats(values: np.ndarray) -> Response:
    """Serialize ``values`` as the bytes of a JavaScript Float32Array."""
    return Response(values.astype("<f4").tobytes(), media_type="application/octet-stream")


def _send_download(content: bytes, file_name: str) -> Response:
    headers = _create_download_headers(file_name)
    return Response(content, media_type="application/octet-stream", headers=headers)


def _create_download_headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=utf-8''{quote(file_name, safe='')}"}


# All views


@router.get("/state")
def get_state(session: CurrentSession) -> Response:
    return _send_json(session.get_status())


@router.post("/update")
def update_study(
    session: CurrentSession, settings: SettingValues, revision: Revision = None
) -> Response:
    with session.lock_for_edit(revision):
        settings = inputs.resolve_segmenter(session.root_directory, settings)
        return _send_json(session.start_update(settings).get_status())


@router.post("/cancel")
def cancel_job(session: CurrentSession) -> None:
    session.cancel_job()


# Start


@router.get("/start/directory")
def list_directory(session: CurrentSession, path: str = "") -> Response:
    return _send_json(inputs.list_directory(session, path))


@router.post("/start/inputs")
def read_input_rows(session: CurrentSession, path: BodyField) -> Response:
    return _send_json(inputs.read_input_rows(session.root_directory, path))


@router.post("/start/open")
def open_study(session: CurrentSession, path: BodyField) -> None:
    inputs.open_study(session, path)


@router.post("/start/preview")
def preview_input(session: CurrentSession, request: inputs.PreviewRequest) -> Response:
    return _send_json(inputs.preview_input(session.root_directory, request))


@router.post("/start/inspect")
def inspect_input(session: CurrentSession, request: inputs.PreviewRequest) -> Response:
    return _send_json(inputs.inspect_input(session.root_directory, request))


@router.post("/start/run")
def start_run(session: CurrentSession, request: inputs.RunRequest) -> Response:
    return _send_json(inputs.start_run(session, request).get_status())


@router.post("/start/demo")
def start_demo(session: CurrentSession) -> Response:
    return _send_json(inputs.start_demo(session).get_status())


# Map


@router.get("/map/metadata")
def get_map_metadata(session: CurrentSession, _: DisplayedStudy) -> Response:
    return _send_json(session.get_cached("map metadata", map_data.describe_map))


@router.get("/map/points")
def get_map_points(study: DisplayedStudy, x: int = 1, y: int = 2) -> Response:
    return _send_floats(map_data.pack_points(study, x, y))


@router.get("/map/legend")
def get_column_legend(session: CurrentSession, column: str) -> Response:
    return _send_json(map_data.encode_column(session, column).legend)


@router.get("/map/codes")
def get_column_codes(session: CurrentSession, study: DisplayedStudy, column: str) -> Response:
    codes = map_data.encode_column(session, column).codes
    return _send_floats(codes[map_data.sample_displayed_rows(study)])


@router.post("/map/inverse-transform")
def reconstruct_outline(study: DisplayedStudy, request: map_data.PointRequest) -> Response:
    return _send_json(map_data.reconstruct_outline(study, request))


@router.post("/map/lasso")
def summarise_lasso(
    session: CurrentSession, study: DisplayedStudy, request: map_data.LassoRequest
) -> Response:
    return _send_json(map_data.summarise_lasso(session, study, request))


@router.get("/map/regions")
def list_regions(session: CurrentSession, study: DisplayedStudy) -> Response:
    with session.lock:
        return _send_json(map_data.list_regions(study))


@router.post("/map/regions/create")
def create_region(
    session: CurrentSession, polygon: map_data.NamedPolygon, revision: Revision = None
) -> None:
    with session.lock_for_edit(revision) as study:
        map_data.create_region(study, polygon)


@router.post("/map/regions/delete")
def delete_region(session: CurrentSession, name: BodyField, revision: Revision = None) -> None:
    with session.lock_for_edit(revision) as study:
        study.remove_region(name)


@router.get("/shapes/row")
def find_shape_row(session: CurrentSession, shape_id: str) -> Response:
    return _send_json(shape_details.find_row(session, shape_id))


@router.post("/shapes/outlines")
def get_shape_outlines(
    study: DisplayedStudy, rows: Annotated[list[int], Body(max_length=2000)]
) -> Response:
    return _send_json(shape_details.get_outlines(study, rows))


@router.get("/shapes/details")
def get_shape_details(study: DisplayedStudy, row: ShapeRow) -> Response:
    return _send_json(shape_details.describe_shape(study, row))


@router.get("/shapes/track")
def get_shape_track(study: DisplayedStudy, row: ShapeRow, x: int = 1, y: int = 2) -> Response:
    return _send_json(shape_details.get_track_points(study, row, x, y))


@router.get("/shapes/neighbours")
def get_shape_neighbours(study: DisplayedStudy, row: ShapeRow, x: int = 1, y: int = 2) -> Response:
    return _send_json(shape_details.find_neighbour_shapes(study, row, x, y))


@router.get("/shapes/image")
def get_shape_image(session: CurrentSession, study: DisplayedStudy, row: ShapeRow) -> Response:
    return _send_json(shape_details.crop_raw_image(session, study, row))


# Regions


@router.post("/regions/{method}")
def preview_partition(
    session: CurrentSession,
    study: DisplayedStudy,
    method: region_preview.PartitionMethod,
    settings: dict[str, int],
) -> Response:
    return _send_json(region_preview.preview_partition(session, study, method, settings))


# The movie viewer and Tracks


@router.get("/movies")
def list_movies(session: CurrentSession, tracked_only: bool = False) -> Response:
    return _send_json(movie_data.list_movies(session, tracked_only=tracked_only))


@router.get("/movies/metadata")
def get_movie_metadata(session: CurrentSession, movie: str) -> Response:
    return _send_json(movie_data.describe_movie(session, movie))


@router.get("/movies/image")
def get_frame_image(
    session: CurrentSession, request: Annotated[movie_data.FrameImageRequest, Query()]
) -> Response:
    return Response(movie_data.encode_frame_jpeg(session, request), media_type="image/jpeg")


@router.get("/movies/outlines")
def list_frame_outlines(
    session: CurrentSession, study: DisplayedStudy, movie: str, frame: int
) -> Response:
    return _send_json(movie_data.list_frame_outlines(session, study, movie, frame))


@router.get("/tracks")
def list_tracks(study: DisplayedStudy, movie: str) -> Response:
    return _send_json(movie_data.list_tracks(study, movie))


@router.get("/tracks/path")
def get_track_path(study: DisplayedStudy, movie: str, track: int) -> Response:
    return _send_json(movie_data.TrackPath.from_study(study, movie, track).to_response())


@router.get("/tracks/export")
def download_track(
    session: CurrentSession,
    study: DisplayedStudy,
    request: Annotated[movie_data.TrackExportRequest, Query()],
) -> Response:
    from shapespace.explorer.track_export import export_track  # Matplotlib is slow to import

    content = export_track(study, movie_data.get_movie_frames(session, request.movie), request)
    return _send_download(content, f"{request.movie}-track-{request.track}.{request.file_format}")


# Correct


@router.get("/movies/detections")
def list_frame_detections(session: CurrentSession, movie: str, frame: int) -> Response:
    return _send_json(corrections.list_frame_detections(session, movie, frame))


@router.post("/corrections")
def apply_correction(
    session: CurrentSession,
    request: Annotated[corrections.CorrectionRequest, Body(discriminator="action")],
    revision: Revision = None,
) -> None:
    with session.lock_for_edit(revision):
        corrections.apply_correction(session.corrections, request)


@router.get("/corrections/summary")
def summarise_corrections(session: CurrentSession, movie: str) -> Response:
    return _send_json(corrections.summarise_corrections(session, movie))


@router.get("/corrections/next-flagged")
def find_next_flagged(
    session: CurrentSession, request: Annotated[corrections.FlagSearchRequest, Query()]
) -> Response:
    return _send_json(corrections.find_next_flagged(session, request))


@router.get("/training")
def summarise_training(session: CurrentSession) -> Response:
    return _send_json(training.summarise_training(session))


@router.post("/training/start")
def start_training(
    session: CurrentSession, request: training.TrainingRequest, revision: Revision = None
) -> Response:
    with session.lock_for_edit(revision):
        return _send_json(training.start_training(session, request).get_status())


@router.get("/training/outlines")
def predict_frame_outlines(session: CurrentSession, movie: str, frame: int) -> Response:
    return _send_json(training.predict_frame_outlines(session, movie, frame))


@router.post("/training/apply")
def apply_candidate(
    session: CurrentSession, request: training.ApplyRequest, revision: Revision = None
) -> Response:
    with session.lock_for_edit(revision):
        return _send_json(training.start_applying(session, request).get_status())


@router.post("/training/suggest")
def start_frame_ranking(session: CurrentSession) -> Response:
    return _send_json(training.start_frame_ranking(session).get_status())


# Label


@router.post("/labels")
def save_labels(
    session: CurrentSession, request: labels.LabelRequest, revision: Revision = None
) -> None:
    with session.lock_for_edit(revision) as study:
        study.label_states(dict(request.states.items()))


@router.get("/labels")
def get_track_labels(
    session: CurrentSession, study: DisplayedStudy, movie: str, track: int
) -> Response:
    with session.lock:
        return _send_json(labels.get_track_labels(study, movie, track))


@router.get("/labels/prediction")
def get_track_prediction(study: DisplayedStudy, movie: str, track: int) -> Response:
    return _send_json(labels.get_track_prediction(study, movie, track))


@router.get("/labels/training")
def describe_training(session: CurrentSession) -> Response:
    with session.lock:
        return _send_json(labels.describe_training(session.study))


# Compare


@router.get("/compare/metadata")
def get_compare_metadata(session: CurrentSession, study: DisplayedStudy) -> Response:
    return _send_json(report_sections.describe_comparisons(session, study))


@router.get("/compare/section")
def get_section(session: CurrentSession, name: str) -> Response:
    return _send_json(report_sections.serialize_section(session, name))


@router.get("/compare/block")
def download_block(
    session: CurrentSession, _: DisplayedStudy, name: str, index: int, file_format: str
) -> Response:
    return _send_download(*report_sections.export_block(session, name, index, file_format))


@router.get("/compare/export")
def download_table(study: DisplayedStudy, table: str, suffix: str) -> Response:
    # An export can be large, so it is streamed from a file that is deleted after the response.
    directory = TemporaryDirectory()
    try:
        path = report_sections.export_table(study, table, suffix, Path(directory.name))
    except BaseException:
        directory.cleanup()
        raise
    headers = _create_download_headers(path.name)
    return FileResponse(path, headers=headers, background=BackgroundTask(directory.cleanup))


@router.get("/compare/report")
def download_report(study: DisplayedStudy) -> Response:
    return _send_download(study.report.read_bytes(), study.report.name)
