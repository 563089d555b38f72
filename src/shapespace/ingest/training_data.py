"""Pairs of raw images and label images for training a segmenter, from sample sheets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.progress import iterate_with_progress
from shapespace.geometry.rasterization import rasterize_polygons
from shapespace.ingest.inputs import read_detections
from shapespace.ingest.raw_images import RawImages
from shapespace.ingest.sample_sheet import SheetRow, is_sample_sheet, read_sample_sheet
from shapespace.settings import ReadOptions
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections

# Training holds all images in memory, and sees only a few thousand crops in its default budget.
MAX_TRAINING_IMAGES = 100

_SHEET_HINT = (
    "Give a sample sheet with the columns file (masks or outlines) and image (their raw images)."
)


class LabelledImages(NamedTuple):
    """The first two arguments of `train_segmenter`."""

    images: list[np.ndarray]
    labels: list[np.ndarray]  # cells from 1 on a background of 0; -1 is unlabelled
    available_count: int  # labelled frames in the inputs, of which ``images`` may be a sample


def read_labelled_images(sheet_paths: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Read the frames that have outlines, or an even sample of ``MAX_TRAINING_IMAGES`` of them.

    Raises InputError if a path is not a valid sample sheet, a row has no ``image``, or no frame has
    an outline.
    """
    rows = [row for path in sheet_paths for row in _read_rows(path)]
    inputs = []
    for row, image_path in iterate_with_progress(rows, "Reading labels", len(rows)):
        row_options = options.model_copy(update={"images": "labels", **row.options})
        inputs.append((read_detections(row.path, row_options, image_path), image_path, row_options))
    frames = [frame for item in inputs if len(item[0]) for frame in _iter_labelled_frames(*item)]
    if not frames:
        raise InputError(f"{sheet_paths[0]}: its files contain no outlines that have a raw image.")
    indices = np.linspace(0, len(frames) - 1, min(len(frames), MAX_TRAINING_IMAGES)).astype(int)
    images, labels = [], []
    for frame in (frames[index] for index in indices):
        with frame.raw_images:
            images.append(frame.raw_images.read_segmented_plane(*frame.key))
        labels.append(rasterize_cells(frame.detections.take(frame.rows), images[-1].shape))
    return LabelledImages(images, labels, len(frames))


def rasterize_cells(detections: Detections, shape: tuple[int, ...]) -> np.ndarray:
    """Return the int32 label image of one frame. Excluded objects are -1, except border cells."""
    vertices, offsets = detections.polygons.vertices, np.cumsum(detections.polygons.vertex_counts)
    is_drawable = detections.polygons.vertex_counts >= 3
    non_finite = np.flatnonzero(~np.isfinite(vertices).all(axis=1))
    is_drawable[np.searchsorted(offsets, non_finite, side="right")] = False
    is_cell = detections.table["reason"].isin(["", reasons.BORDER]).to_numpy()
    # Cells come first, since the first polygon takes precedence over an excluded duplicate.
    rows = np.flatnonzero(is_drawable)
    rows = rows[np.argsort(~is_cell[rows], kind="stable")]
    numbers = np.arange(1, len(rows) + 1)
    labels = rasterize_polygons(detections.polygons.take(rows), numbers, shape)[0].astype(np.int32)
    labels[labels > is_cell[rows].sum()] = -1
    return labels


class _LabelledFrame(NamedTuple):
    raw_images: RawImages
    key: tuple[str, int]  # movie and frame
    detections: Detections
    rows: np.ndarray


def _read_rows(path: Path) -> Iterator[tuple[SheetRow, Path]]:
    if not is_sample_sheet(path):
        cause = "is not a sample sheet" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. {_SHEET_HINT}")
    sheet = read_sample_sheet(path)
    if sheet.errors:
        raise InputError("\n".join(sheet.errors))
    for row in sheet.rows:
        if row.image is None:
            raise InputError(f"{path}, row {row.row_number}: has no image. {_SHEET_HINT}")
        yield row, row.image


def _iter_labelled_frames(
    detections: Detections, image_path: Path, options: ReadOptions
) -> Iterator[_LabelledFrame]:
    with RawImages(image_path, options, detections.table["movie"].unique()) as raw_images:
        for (movie, frame), rows in detections.table.groupby(["movie", "frame"]).indices.items():
            if movie in raw_images and frame in raw_images.get_frames(movie):
                yield _LabelledFrame(raw_images, (movie, int(frame)), detections, rows)
