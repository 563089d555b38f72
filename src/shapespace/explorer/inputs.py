"""Data of the Start view: browsing for inputs, previewing their outlines and creating a study.

Every path from the page is confined to the session's root directory, symbolic links included.
"""

import os
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from natsort import natsorted, ns
from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt

from shapespace.core.errors import WARNING_PREFIX, InputError
from shapespace.explorer.graphics import encode_image_url
from shapespace.explorer.session import Job, Session, SettingValues, is_study_directory
from shapespace.ingest.inputs import read_detections
from shapespace.ingest.inspection import inspect_sources
from shapespace.ingest.raw_images import RawImages
from shapespace.ingest.sample_sheet import is_sample_sheet, read_sample_sheet
from shapespace.ingest.segmenter_checks import UnsuitableImageError
from shapespace.io.export.tables import write_table
from shapespace.io.files import InputFile, close_files, is_hidden_file, list_files
from shapespace.io.images.series import is_image, open_images
from shapespace.io.readers.registry import list_input_files
from shapespace.io.tables.reader import read_table
from shapespace.report.inspection_text import MAX_ROWS_PER_INPUT, format_movie_rows, summarize_input
from shapespace.settings import BUILT_IN_SEGMENTERS, MEAN_SHIFT, ReadOptions, Settings
from shapespace.study.storage.manifest import MANIFEST_NAME
from shapespace.study.study import Study

_MAX_DIRECTORY_ENTRIES = 2000

_PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Channel = Annotated[
    int | str, AfterValidator(lambda value: int(value) if str(value).isdecimal() else value)
]
type _EntryKind = Literal["study", "directory", "file"]


class InputRow(BaseModel, extra="forbid"):
    """One row of a sample sheet. Its paths are relative to the root directory."""

    file: str
    image: str | None = None
    pixel_size: _PositiveFloat | None = None
    frame_interval: _PositiveFloat | None = None
    channel: _Channel | None = None
    columns: dict[str, str | None] = {}  # condition, replicate and custom columns

    @property
    def options(self) -> SettingValues:
        """The reading options that the row sets."""
        return self.model_dump(
            include={"pixel_size", "frame_interval", "channel"}, exclude_none=True
        )


class PreviewRequest(BaseModel):
    """One frame of an input, to be read with ``settings``."""

    row: InputRow
    frame: NonNegativeInt = 0
    settings: SettingValues = {}


class RunRequest(BaseModel):
    """The inputs and settings of a new study."""

    rows: list[InputRow] = Field(min_length=1)
    sheet: str | None = None  # the source of the rows, which is used directly if they are unchanged
    output_directory: str
    settings: SettingValues = {}


class DirectoryEntry(TypedDict):
    """A file or directory. ``path`` is relative to the root directory."""

    name: str
    path: str
    kind: _EntryKind


class DirectoryListing(TypedDict):
    """The first entries of a directory, subdirectories first."""

    root_name: str
    path_segments: tuple[str, ...]
    entries: list[DirectoryEntry]
    omitted_count: int
    default_output_directory: str


class InputRows(TypedDict):
    """The rows of a sample sheet, or the one row of any other input."""

    is_sheet: bool
    rows: list[InputRow]


class InputPreview(TypedDict):
    """The outlines of one frame, in pixels. Without an image, ``url`` is None."""

    outlines: list[np.ndarray]
    is_included: np.ndarray
    is_segmented: bool
    warnings: list[str]  # such as that the segmenter does not suit the image
    url: str | None
    size: tuple[float, float]  # width, height
    frame_count: int | None


class InputLayout(TypedDict):
    """How an input will be read. ``rows`` has a header and the first movies, or is empty."""

    summary: str
    rows: list[list[str]]
    omitted_count: int
    notes: list[str]


class _PreviewImage(NamedTuple):
    url: str | None
    size: tuple[float, float]
    frame_count: int | None


def resolve_within_root(root: Path, user_path: str | Path) -> Path:
    """Return ``root / user_path``, or raise InputError if it or its link target leaves ``root``."""
    # Links are not resolved in the result, because a movie is named after the link.
    path = Path(os.path.normpath(root / user_path))
    if "\0" in str(user_path) or not (path.is_relative_to(root) and _has_target_within(root, path)):
        raise InputError(
            f"{user_path} is outside {root}, where the explorer was started. Start it in a "
            "directory that contains all your data, or use shapespace run."
        )
    return path


def resolve_segmenter(root: Path, settings: SettingValues) -> SettingValues:
    """Return ``settings``, with a ``segmenter`` that is a model's path resolved within ``root``."""
    segmenter = settings.get("segmenter")
    if not isinstance(segmenter, str) or segmenter in BUILT_IN_SEGMENTERS:
        return settings
    return settings | {"segmenter": str(resolve_within_root(root, segmenter))}


def _has_target_within(root: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)


def _resolve_row_paths(root: Path, row: InputRow) -> tuple[Path, Path | None]:
    """Return the row's input and image paths, after checking every file that they refer to."""
    input_path = resolve_within_root(root, row.file)
    image_path = resolve_within_root(root, row.image) if row.image else None
    for path in filter(None, (input_path, image_path)):
        close_files(files := list_files(path))
        for file_path in {file.path for file in files}:
            resolve_within_root(root, file_path)
    # An image's metadata may refer to other files that hold its planes.
    for linked_path in list_input_files(input_path, image_path):
        resolve_within_root(root, linked_path)
    return input_path, image_path


def list_directory(session: Session, user_path: str) -> DirectoryListing:
    """List the directory ``user_path``, omitting hidden files and links that leave the root."""
    root = session.root_directory
    directory = resolve_within_root(root, user_path)
    paths = [
        path
        for path in directory.iterdir()
        if not is_hidden_file(path.name) and _has_target_within(root, path)
    ]
    paths = natsorted(paths, lambda path: (not path.is_dir(), path.name), alg=ns.IGNORECASE)
    initial_directory = session.initial_study_directory
    is_initial_unused = initial_directory is not None and not is_study_directory(initial_directory)
    return DirectoryListing(
        root_name=root.name or str(root),
        path_segments=directory.relative_to(root).parts,
        entries=[
            DirectoryEntry(
                name=path.name, path=path.relative_to(root).as_posix(), kind=_get_entry_kind(path)
            )
            for path in paths[:_MAX_DIRECTORY_ENTRIES]
        ],
        omitted_count=len(paths[_MAX_DIRECTORY_ENTRIES:]),
        default_output_directory=str(initial_directory) if is_initial_unused else "study",
    )


def _get_entry_kind(path: Path) -> _EntryKind:
    # os.path.isfile returns False, instead of raising, for a directory without permission.
    if os.path.isfile(path / MANIFEST_NAME):  # noqa: PTH113
        return "study"
    return "directory" if path.is_dir() else "file"


def open_study(session: Session, user_path: str) -> None:
    """Open the study at ``user_path``, or raise StudyError if a job is running."""
    with session.lock:
        session.raise_if_busy()
        session.open_study(resolve_within_root(session.root_directory, user_path))


def read_input_rows(root: Path, user_path: str) -> InputRows:
    """Return the sample sheet rows for a file, a directory or a sample sheet."""
    rows = _read_sheet_rows(root, resolve_within_root(root, user_path))
    if rows is None:
        _resolve_row_paths(root, InputRow(file=user_path))
    return InputRows(is_sheet=rows is not None, rows=rows or [InputRow(file=user_path)])


def _read_sheet_rows(root: Path, path: Path) -> list[InputRow] | None:
    """Return the rows of the sample sheet at ``path``, or None if it is not a sample sheet."""
    if not is_sample_sheet(path):
        return None
    # Check the paths first: the errors of read_sample_sheet list the files near a missing one.
    table = read_table(InputFile.from_path(path), ["file"])
    for column in {"file", "image"} & set(table.columns):
        for text in table.get_text(column):
            listed_path = os.path.expanduser(text.strip('"').replace("\\", "/"))  # noqa: PTH111
            resolve_within_root(root, path.parent / listed_path)
    sheet = read_sample_sheet(path)

    def format_path(file_path: Path) -> str:
        return resolve_within_root(root, file_path).relative_to(root).as_posix()

    rows = [
        InputRow(
            file=format_path(row.path),
            image=format_path(row.image) if row.image else None,
            columns=dict(row.columns),
            **row.options,
        )
        for row in sheet.rows
    ]
    if sheet.errors:
        raise InputError(" ".join(sheet.errors))
    return rows


def inspect_input(root: Path, request: PreviewRequest) -> InputLayout:
    """Return the movies, channels and calibration of an input, from its names and headers."""
    input_path, image_path = _resolve_row_paths(root, request.row)
    settings = Settings().replace(**request.settings | request.row.options)
    table, notes = inspect_sources([(input_path, settings.select(ReadOptions), image_path)])
    return InputLayout(
        summary=summarize_input(table),
        rows=format_movie_rows(table.head(MAX_ROWS_PER_INPUT)),
        omitted_count=max(len(table) - MAX_ROWS_PER_INPUT, 0),
        notes=notes,
    )


def preview_input(root: Path, request: PreviewRequest) -> InputPreview:
    """Read one frame of an input as a run would, and return its outlines and its image."""
    input_path, image_path = _resolve_row_paths(root, request.row)
    frame_range = {"frames": (request.frame, request.frame + 1)}
    values = resolve_segmenter(root, request.settings) | request.row.options | frame_range
    options = Settings().replace(**values).select(ReadOptions)
    try:
        detections = read_detections(input_path, options, image_path)
    except UnsuitableImageError:
        # Show the outlines that mean shift would give, beside the warning.
        options = Settings().replace(**values | {"segmenter": MEAN_SHIFT}).select(ReadOptions)
        detections = read_detections(input_path, options, image_path)
    movies = detections.table["movie"].unique().tolist()
    rows = np.flatnonzero(detections.table["movie"].isin(movies[:1]))
    if image_path is not None or _contains_images(input_path):
        image = _read_preview_image(image_path or input_path, options, movies, request.frame)
    else:
        width, height = detections.polygons.vertices.max(axis=0, initial=1) + 10
        image = _PreviewImage(None, (width, height), None)
    return InputPreview(
        outlines=[detections.polygons[row].round(2) for row in rows.tolist()],
        is_included=detections.kept[rows],
        is_segmented="segmented" in detections.table or not len(rows),
        warnings=[
            note.removeprefix(WARNING_PREFIX)
            for note in detections.notes
            if note.startswith(WARNING_PREFIX)
        ],
        url=image.url,
        size=image.size,
        frame_count=image.frame_count,
    )


def _contains_images(path: Path) -> bool:
    files = list_files(path)
    try:
        return any(map(is_image, files))
    finally:
        close_files(files)


def _read_preview_image(
    path: Path, options: ReadOptions, movies: list[str], frame: int
) -> _PreviewImage:
    movie = movies[0] if movies else open_images(path, options, paired_with_masks=True)[0].name
    with RawImages(path, options, movies) as images:
        frames = images.get_frames(movie)
        pixels = images.read_plane(movie, frame if frame in frames else frames[0])
    height, width = pixels.shape
    return _PreviewImage(encode_image_url(pixels), (width, height), max(frames) + 1)


def start_run(session: Session, request: RunRequest) -> Job:
    """Validate ``request``, and start a job that creates the study and opens it."""
    root = session.root_directory
    settings = resolve_segmenter(root, request.settings)
    Settings().replace(**settings)
    output_directory = _resolve_output_directory(session, request.output_directory)
    user_sheet = resolve_within_root(root, request.sheet) if request.sheet else None
    if user_sheet and _read_sheet_rows(root, user_sheet) != request.rows:
        user_sheet = None

    def create_study() -> None:
        for row in request.rows:
            _resolve_row_paths(root, row)
        sheet_path = user_sheet or _write_sheet(root, request.rows, output_directory)
        try:
            Study.run(sheet_path, output_directory, **settings)
        except BaseException:
            if user_sheet is None:
                sheet_path.unlink()
            raise
        session.open_study(output_directory)

    return session.start_job("Making the study", create_study)


def _resolve_output_directory(session: Session, user_path: str) -> Path:
    initial_directory = session.initial_study_directory
    # The directory that was passed on the command line may be outside the root.
    if initial_directory is not None and user_path == str(initial_directory):
        directory = initial_directory.absolute()
    else:
        directory = resolve_within_root(session.root_directory, user_path.strip())
    if directory == session.root_directory:
        raise InputError("Enter a name for the study's directory.")
    if is_study_directory(directory):
        raise InputError(f"{user_path} already contains a study. Choose another name.")
    return directory


def _write_sheet(root: Path, rows: list[InputRow], study_directory: Path) -> Path:
    """Write ``rows`` to an unused file name in the parent of ``study_directory``."""
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    # In CSV, a value such as "+dox" would need an escape prefix; a workbook stores it as text.
    names = (f"{study_directory.name}-samples{suffix}.xlsx" for suffix in suffixes)
    path = next(path for path in map(study_directory.with_name, names) if not os.path.lexists(path))

    def rebase_path(user_path: str | None) -> str | None:
        return user_path and Path(os.path.relpath(root / user_path, path.parent)).as_posix()

    records = [
        row.columns | {"file": rebase_path(row.file), "image": rebase_path(row.image)} | row.options
        for row in rows
    ]
    table = pd.DataFrame(records).set_index("file").reset_index()  # makes "file" the first column
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(table.dropna(axis="columns", how="all"), path)
    return path


def start_demo(session: Session) -> Job:
    """Start a job that opens ``demo-study`` in the root directory, creating it if necessary."""
    directory = resolve_within_root(session.root_directory, "demo-study")

    def open_demo() -> None:
        if not is_study_directory(directory):
            Study.demo(directory)
        session.open_study(directory)

    return session.start_job("Making the demo", open_demo)
