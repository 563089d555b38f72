"""Analyses of the MATLAB Shape Space Explorer: a directory, or one of its .mat files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.nodes import N_NODES
from shapespace.geometry.polygons import Polygons
from shapespace.io.files import (
    InputFile,
    group_by_directory,
    make_corrupt_file_error,
    wrap_read_errors,
)
from shapespace.io.names import name_movie_after_directory, name_movie_after_file
from shapespace.io.readers.mat_files import SIGNATURE, list_variables, load_variable
from shapespace.io.readers.records import DecodedOutlines

EXCLUDED = "excluded by hand in MATLAB"
MERGED = "merged with another outline in MATLAB"

_REASON_BY_STATUS = {0: EXCLUDED, 3: MERGED}
_FILE_NAME = re.compile(
    r"(?i)(?:BigCell|CellShapeData|CellFrameData|CellArray|ManCorrtd|ImageStack\d+Curve|groups).*"
)
# In the per-movie files, which alone have frame numbers: after and before manual correction.
_CURVE_VARIABLES = ("frameCurves", "Frame_curves")
# The variables that contain outlines, from the most to the least informative.
_OUTLINE_VARIABLES = (
    "BigCellDataStruct",
    "CellFrameData",
    "BigCellArray",
    *_CURVE_VARIABLES,
    "CellArray",
    "CellShapeData",
)

type _FilesByVariable = Mapping[str, list[InputFile]]


class MatlabAnalysis(NamedTuple):
    """The outlines of one analysis."""

    outlines: DecodedOutlines
    is_normalized: bool  # they are the map's nodes, without size or position
    has_tracks: bool


class _StoredShape(NamedTuple):
    contour: np.ndarray  # two columns, or complex
    movie: int = 0  # one-based; 0 if unknown
    track: int | None = None
    frame: int = 0
    reason: str = ""


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the files of each analysis, or any single .mat file, to report what it lacks."""
    if len(files) == 1 and files[0].is_single_file:
        return [file for file in files if file.matches_format({".mat"}, (SIGNATURE,))]
    mat_files = [
        file for file in files if file.suffix == ".mat" and _FILE_NAME.fullmatch(file.name)
    ]
    matched = []
    for directory_files in group_by_directory(mat_files):
        if any(file.name != "groups.mat" for file in directory_files):
            matched += directory_files
    return matched


def validate_files(files: Sequence[InputFile]) -> None:
    """Raise InputError if a file is truncated, or a directory has no variable with outlines."""
    for directory_files in group_by_directory(files):
        _index_variables(directory_files)


def read_analysis(files: Sequence[InputFile], axes: str) -> MatlabAnalysis:
    """Read the files of one directory. ``axes`` is the option ``matlab_axes``."""
    variable, files_by_variable = _index_variables(files)
    file = files_by_variable[variable][0]
    with wrap_read_errors(file):
        shapes, has_movie_frames = _load_shapes(variable, files_by_variable)
        contours = [_convert_contour(shape.contour) for shape in shapes]
    is_normalized = variable == "CellShapeData"
    if is_normalized and not all(np.isfinite(contour).all() for contour in contours):
        raise make_corrupt_file_error(file, "a shape has a missing coordinate")

    is_row_column = axes == "row-column"
    if axes == "auto":
        # MATLAB traces closed (row, column) contours; open ones were imported from ImageJ.
        is_closed = [(contour[0] == contour[-1]).all() for contour in contours if len(contour)]
        is_row_column = is_normalized or bool(sum(is_closed) >= len(is_closed) / 2)
    polygons = Polygons.from_list(contours)
    if is_row_column:
        vertices = polygons.vertices[:, ::-1] - (0 if is_normalized else 1)
        polygons = Polygons(vertices, polygons.offsets)

    columns = _build_columns(file, shapes, files_by_variable)
    has_tracks = "frame" in columns
    order, alternative = ("(row, column)", "xy") if is_row_column else ("(x, y)", "row-column")
    notes = [
        f"{file.name}: outlines were read as {order}. --matlab-axes {alternative} mirrors them."
    ]
    if is_normalized:
        columns["is_nodes"] = polygons.vertex_counts == N_NODES
        notes.append(
            f"{file.name}: contains shapes without size, position or track. "
            "The analysis directory has those."
        )
    if has_tracks and not has_movie_frames:
        notes.append(
            f"{file.name}: without the per-movie files, a track's frames count from its start."
        )
    outlines = DecodedOutlines.from_polygons(
        file, polygons, columns, corner_origin=not is_row_column, notes=notes
    )
    # Frame numbers that count from the start of each track do not identify an image.
    outlines = replace(outlines, has_frames=has_tracks and has_movie_frames)
    return MatlabAnalysis(outlines, is_normalized, has_tracks)


def _index_variables(files: Sequence[InputFile]) -> tuple[str, _FilesByVariable]:
    """Return the preferred variable with outlines, and the files that contain each variable."""
    files_by_variable = defaultdict(list)
    for file in files:
        for name in list_variables(file):
            files_by_variable[name].append(file)
    if variable := next((name for name in _OUTLINE_VARIABLES if name in files_by_variable), None):
        return variable, dict(files_by_variable)
    raise InputError(
        f"{files[0]}: has no variable with outlines. Give the analysis directory, or its "
        "BigCellDataStruct.mat, Bigcellarrayandindex.mat or CellShapeData_slim.mat."
    )


def _build_columns(
    file: InputFile, shapes: list[_StoredShape], files_by_variable: _FilesByVariable
) -> dict[str, object]:
    """Return the columns of `Detections`; ``frame`` is present only if a shape has a track."""
    directory = file.parts[:-1]
    default_movie = (
        name_movie_after_directory(directory) if directory else name_movie_after_file(file.parts)
    )
    prefix = f"{default_movie}/" if len(directory) > 1 else ""
    columns: dict[str, object] = {
        "movie": [
            f"{prefix}ImageStack{shape.movie:03}" if shape.movie else default_movie
            for shape in shapes
        ],
        "label": np.arange(1, len(shapes) + 1).astype(str),
        "source_track": [None if shape.track is None else str(shape.track) for shape in shapes],
        "reason": [shape.reason for shape in shapes],
    }
    if any(shape.track is not None for shape in shapes):
        columns["frame"] = [shape.frame for shape in shapes]
    if "groups" in files_by_variable:
        groups = _load_groups(files_by_variable["groups"][0])
        columns["condition"] = pd.array([groups.get(shape.movie) for shape in shapes], "string")
    return columns


def _convert_contour(contour: np.ndarray) -> np.ndarray:
    """Return ``contour`` as float64 of shape (n_vertices, 2), in the stored column order."""
    if np.iscomplexobj(contour):
        return np.column_stack([contour.real.ravel(), contour.imag.ravel()]).astype(np.float64)
    if contour.size and contour.shape[1:] != (2,):
        raise ValueError(f"an outline has shape {contour.shape}, not two columns")
    return np.array(contour, np.float64, order="C").reshape(-1, 2)


def _load_shapes(
    variable: str, files_by_variable: _FilesByVariable
) -> tuple[list[_StoredShape], bool]:
    """Return the shapes in ``variable``, and whether their frame numbers are the movies'."""
    files = files_by_variable[variable]
    if variable in ("BigCellDataStruct", "CellFrameData"):
        track_files = files if variable == "CellFrameData" else files[:1]
        return _load_tracks(variable, track_files, _load_movies(files_by_variable))
    if variable in _CURVE_VARIABLES:
        movies = _load_movies(files_by_variable).values()
        return [shape for shapes in movies for shape in shapes], True
    if variable == "CellShapeData":
        points = load_variable(files[0], variable, ("point", "coords_comp"))[0]["point"]
        return [_StoredShape(point["coords_comp"]) for point in points], False
    if variable == "CellArray" or files[0] not in files_by_variable.get("cell_indices", ()):
        contours = (contour for file in files for contour in load_variable(file, variable))
        return [_StoredShape(contour) for contour in contours], False
    # The indices may restart in every movie, so each run of equal indices is a track.
    cell_indices = load_variable(files[0], "cell_indices").ravel()
    tracks = pd.Series(np.cumsum(np.diff(cell_indices, prepend=np.nan) != 0))
    frames = tracks.groupby(tracks).cumcount()
    rows = zip(load_variable(files[0], variable), tracks, frames, strict=True)
    return [_StoredShape(contour, 0, track, frame) for contour, track, frame in rows], False


def _load_tracks(
    variable: str, files: list[InputFile], movies: dict[int, list[_StoredShape]]
) -> tuple[list[_StoredShape], bool]:
    """Load a struct array of tracks, and look up their frame numbers in ``movies``."""
    frames_by_contour: dict[int, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
    for movie, movie_shapes in movies.items():
        for shape in movie_shapes:
            frames_by_contour[movie][_convert_contour(shape.contour).tobytes()].append(shape.frame)
    fields = ("Stack_number", "Contours")
    tracks = [track for file in files for track in load_variable(file, variable, fields)]
    shapes, has_movie_frames = [], True
    for track_number, track in enumerate(tracks, start=1):
        if not len(contours := track["Contours"]):
            continue
        movie = int(np.ravel(track["Stack_number"])[0])
        has_movie_frames &= movie in frames_by_contour
        frames = _find_track_frames(contours, frames_by_contour.get(movie, {}))
        shapes += [
            _StoredShape(contour, movie, track_number, frame)
            for contour, frame in zip(contours, frames, strict=True)
        ]
    return shapes, has_movie_frames


def _find_track_frames(
    contours: Sequence[np.ndarray], frames_by_contour: Mapping[bytes, list[int]]
) -> list[int]:
    """Return each contour's frame. One without a match is consecutive with its neighbours."""
    frames: list[int] = []
    has_match = False
    for contour in contours:
        next_frame = frames[-1] + 1 if frames else 0
        candidates = frames_by_contour.get(_convert_contour(contour).tobytes(), ())
        match = next((frame for frame in candidates if frame >= next_frame), None)
        if match is not None and not has_match:
            frames, has_match = list(range(match - len(frames), match)), True
        frames.append(next_frame if match is None else match)
    return frames


def _load_movies(files_by_variable: _FilesByVariable) -> dict[int, list[_StoredShape]]:
    """Return the shapes in the per-movie files, by movie number."""
    movies: dict[int, list[_StoredShape]] = {}
    for variable in _CURVE_VARIABLES:
        for file in files_by_variable.get(variable, ()):
            movie = int(match[0]) if (match := re.search(r"[0-9]+", file.name)) else 0
            if movie not in movies:
                with wrap_read_errors(file):
                    movies[movie] = list(_iter_curves(file, variable, movie))
                    if file in files_by_variable.get("mergeInfo", ()):
                        movies[movie] += _iter_merged_curves(file, movie)
    return movies


def _iter_curves(file: InputFile, variable: str, movie: int) -> Iterator[_StoredShape]:
    curves = load_variable(file, variable)
    is_corrected = variable == "frameCurves"
    cell_numbers = load_variable(file, "cellNumbers" if is_corrected else "Cell_numbers")
    for frame, contours in enumerate(curves):
        tracks = np.ravel(cell_numbers[frame])
        statuses = (
            np.ravel(cell_numbers[len(curves) + frame]) if is_corrected else np.ones(len(tracks))
        )
        for contour, track, status in zip(contours, tracks, statuses, strict=True):
            reason = _REASON_BY_STATUS.get(int(status), "")
            # The components of a merged outline have its number, which would imply a division.
            track_number = None if reason == MERGED else int(track)
            yield _StoredShape(contour, movie, track_number, frame, reason)


def _iter_merged_curves(file: InputFile, movie: int) -> Iterator[_StoredShape]:
    for frame, merges in enumerate(load_variable(file, "mergeInfo", ("id", "MergedCurve"))):
        for merge in _flatten_structs(merges):
            yield _StoredShape(merge["MergedCurve"], movie, int(np.ravel(merge["id"])[0]), frame)


def _flatten_structs(value: object) -> Iterator[dict[str, np.ndarray]]:
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _flatten_structs(item)


def _load_groups(file: InputFile) -> dict[int, str]:
    """Return the group name by movie number. A group's field ``tracks`` lists movie numbers."""
    names_by_movie = defaultdict(list)
    with wrap_read_errors(file):
        for entry in filter(len, load_variable(file, "groups", ("name", "tracks"))):
            group = entry[0] if isinstance(entry, list) else entry
            for movie in np.unique(group["tracks"]):
                names_by_movie[int(movie)].append("".join(group["name"]).strip())
    return {movie: " + ".join(names) for movie, names in names_by_movie.items()}
