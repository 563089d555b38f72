"""COCO annotations of still images: polygons and run-length encoded masks."""

from collections import Counter
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.tracing import trace_objects
from shapespace.io import limits
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.names import strip_suffix
from shapespace.io.readers.documents import load_json, matches_json
from shapespace.io.readers.records import (
    DecodedObject,
    DecodedOutlines,
    select_largest_component,
    stack_objects,
)
from shapespace.tracking import reasons

CROWD = "a crowd, not one cell"
NO_OUTLINE = "has a box but no outline"

_HEAD_PATTERN = (
    rb'"(?:annotations|categories)"\s*:\s*\[|"images"\s*:\s*\[\s*\{|"segmentation"\s*:\s*[\[{]'
)


class _RunLengthMask(TypedDict):
    counts: str | list[int]  # column-major run lengths, starting with background
    size: list[int]  # height and width


class _Annotation(TypedDict):
    image_id: int
    id: NotRequired[int]
    category_id: NotRequired[int]
    iscrowd: NotRequired[int]
    segmentation: NotRequired[_RunLengthMask | list[list[float]] | list[float]]


class _Image(TypedDict, total=False):
    file_name: str
    width: int
    height: int


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the JSON files that start with one of COCO's lists."""
    return [file for file in files if matches_json(file, _HEAD_PATTERN)]


def read_file(file: InputFile, movie_prefix: str = "") -> DecodedOutlines:
    """Read the annotations. Each image is a still, named ``movie_prefix`` plus its file's stem."""
    with wrap_read_errors(file):
        content = load_json(file)
        content = {"annotations": content} if isinstance(content, list) else content
        annotations: list[_Annotation] = content.get("annotations") or []
        if not any(annotation.get("segmentation") for annotation in annotations):
            raise InputError(
                f"{file}: no annotation has a segmentation, so it contains no outlines. "
                "Export it as COCO instance segmentation, with polygons or masks."
            )
        images: dict[int, _Image] = {annotation["image_id"]: {} for annotation in annotations}
        images |= {image["id"]: image for image in content.get("images", ())}
        categories = {item["id"]: item["name"] for item in content.get("categories", ())}
        movies = _assign_movie_names(images, movie_prefix)
        # Some programs set iscrowd only to indicate run-length encoding.
        has_crowds = not all(annotation.get("iscrowd") for annotation in annotations)
        polygons, columns = stack_objects(
            [
                DecodedObject(reason=CROWD)
                if has_crowds and annotation.get("iscrowd")
                else _decode_segmentation(file, annotation)
                for annotation in annotations
            ]
        )
        columns |= {
            "movie": [movies[annotation["image_id"]] for annotation in annotations],
            "frame": 0,
            "label": [str(item.get("id", index)) for index, item in enumerate(annotations)],
            "category": pd.array(
                [categories.get(item.get("category_id")) for item in annotations], "string"
            ),
        }
        return DecodedOutlines.from_polygons(
            file,
            polygons,
            columns,
            corner_origin=True,
            is_sub_pixel=np.array(
                [isinstance(annotation.get("segmentation"), dict) for annotation in annotations]
            ),
            image_sizes={
                movies[image_id]: (image.get("width") or np.nan, image.get("height") or np.nan)
                for image_id, image in images.items()
            },
        )


def _assign_movie_names(images: dict[int, _Image], prefix: str) -> dict[int, str]:
    """Return a unique movie name per image id; the id is appended to duplicate file stems."""
    stems = {
        image_id: strip_suffix(str(image.get("file_name", image_id)))
        for image_id, image in images.items()
    }
    counts = Counter(stems.values())
    return {
        image_id: prefix + (stem if counts[stem] == 1 else f"{stem} ({image_id})")
        for image_id, stem in stems.items()
    }


def _decode_segmentation(file: InputFile, annotation: _Annotation) -> DecodedObject:
    segmentation = annotation.get("segmentation")
    if not segmentation:
        return DecodedObject(reason=NO_OUTLINE)
    if isinstance(segmentation, dict):
        return _decode_mask(file, segmentation)
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    rings = [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
    return select_largest_component(rings, holes=False)


def _decode_mask(file: InputFile, encoded: _RunLengthMask) -> DecodedObject:
    """Return the outline of a run-length encoded mask, with the origin at the pixel corner."""
    counts = encoded["counts"]
    height, width = map(int, encoded["size"])
    hint = "Cut the image into tiles."
    limits.check_limit(file, height * width, limits.MAX_IMAGE_PIXELS, "pixels in a mask", hint)
    runs = np.array(_decode_run_lengths(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.min() < 0 or sum(runs.tolist()) != height * width:
        raise ValueError("the run lengths of a mask do not add up to its size")
    foreground_runs = runs[1::2]
    if not foreground_runs.any():
        return DecodedObject(reason=reasons.NO_AREA)
    offsets = np.repeat(np.cumsum(runs)[1::2] - np.cumsum(foreground_runs), foreground_runs)
    xy = np.column_stack(np.divmod(offsets + np.arange(len(offsets)), height))
    origin = xy.min(axis=0) - 1
    mask = np.zeros((xy.max(axis=0) - origin + 2)[::-1], np.uint8)
    mask[tuple((xy - origin).T[::-1])] = 1
    objects = trace_objects(mask)
    is_on_border = (xy == 0).any() or (xy == (width - 1, height - 1)).any()
    return DecodedObject(
        objects.polygons[0] + origin + 0.5,
        objects.hole_fraction[0],
        objects.stray_fraction[0],
        reasons.BORDER if is_on_border else str(reasons.get_mask_reasons(objects)[0]),
    )


def _decode_run_lengths(text: str) -> list[int]:
    """Decode signed integers of five bits per character; from the fourth, each is a delta."""
    runs: list[int] = []
    value = shift = 0
    for character in text.encode("ascii"):
        has_continuation, bits = divmod(character - ord("0"), 32)
        value, shift = value + (bits << shift), shift + 5
        if shift > 64:
            raise ValueError("a run of a mask is too long")
        if not has_continuation:
            value -= (bits >= 16) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
