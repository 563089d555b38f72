"""GeoJSON with pixel coordinates, as QuPath and shapespace export it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers.documents import load_json, matches_json, parse_json_points
from shapespace.io.readers.records import (
    DecodedObject,
    DecodedOutlines,
    fill_ring,
    is_frame_number,
    select_largest_component,
    stack_objects,
)
from shapespace.io.tables.table import format_cell

REGION = "an annotated region, not a cell"

_HEAD_PATTERN = (
    rb'"type"\s*:\s*"(?:Feature|FeatureCollection|Polygon|MultiPolygon)"|"geometry"\s*:\s*\{'
)
_CELL_OBJECT_TYPES = ("cell", "detection")
_MIN_NUCLEUS_AREA_FRACTION = 0.05  # of the area of its cell

type _JsonObject = Mapping[str, Any]  # the keys depend on the program that wrote the file


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the GeoJSON files, including those with the suffix ``.json``."""
    return [
        file for file in files if file.suffix == ".geojson" or matches_json(file, _HEAD_PATTERN)
    ]


def read_file(file: InputFile) -> DecodedOutlines:
    """Read one object per feature. Features that are not cells have an exclusion reason."""
    with wrap_read_errors(file):
        content = load_json(file)
        features = content.get("features", [content]) if isinstance(content, dict) else content
        geometries = [feature.get("geometry", feature) or {} for feature in features]
        properties = [_flatten_properties(feature.get("properties") or {}) for feature in features]
        frames, z_planes = _parse_planes(file, properties, geometries)
        image_ids = frames * (z_planes.max(initial=0) + 1) + z_planes
        objects = list(map(_decode_geometry, geometries))
        is_exported = np.array(
            [item.get("sub_pixel") in (True, "true") for item in properties], bool
        )
        for index in np.flatnonzero(_find_regions(objects, properties, image_ids) & ~is_exported):
            objects[index] = objects[index]._replace(reason=objects[index].reason or REGION)
        labels = [
            format_cell(item.get("shape_id", item.get("name") or feature.get("id", index)))
            for index, (item, feature) in enumerate(zip(properties, features, strict=True))
        ]
        polygons, columns = stack_objects(objects)
        columns |= {"frame": frames, "label": labels} | _parse_properties(file, properties)
        outlines = DecodedOutlines.from_polygons(
            file, polygons, columns, corner_origin=True, is_sub_pixel=is_exported
        )
        return replace(outlines, z_planes=z_planes)


def _parse_planes(
    file: InputFile, properties: list[_JsonObject], geometries: list[_JsonObject]
) -> np.ndarray:
    """Return the frame and the z index of each feature, shape (2, n_features)."""
    planes = [geometry.get("plane") or {} for geometry in geometries]
    frames = [
        item.get("frame") or plane.get("t") or 0
        for item, plane in zip(properties, planes, strict=True)
    ]
    indices = np.array([frames, [plane.get("z") or 0 for plane in planes]], np.float64)
    if not is_frame_number(indices).all():
        raise InputError(f"{file}: a frame or z plane is not a non-negative integer. Correct it.")
    return indices.astype(np.int64)


def _flatten_properties(properties: _JsonObject) -> _JsonObject:
    """Add the values that QuPath saves only within ``measurements`` or ``metadata``."""
    nested = [properties.get(name) for name in ("measurements", "metadata")]
    return {
        k: v for item in (*nested, properties) if isinstance(item, dict) for k, v in item.items()
    }


def _decode_geometry(geometry: _JsonObject) -> DecodedObject:
    kind = geometry.get("type", "no geometry")
    if kind not in ("Polygon", "MultiPolygon"):
        return DecodedObject(reason=f"{kind.lower()}, not an area")
    polygons = geometry["coordinates"] if kind == "MultiPolygon" else [geometry["coordinates"]]
    rings = [parse_json_points(ring) for polygon in polygons for ring in polygon]
    return select_largest_component(
        [ring[:-1] if len(ring) and (ring[0] == ring[-1]).all() else ring for ring in rings]
    )


def _find_regions(
    objects: list[DecodedObject], properties: list[_JsonObject], image_ids: np.ndarray
) -> np.ndarray:
    """Return a mask of the features that are not cells.

    If the file has detected cells, these are all other features. Otherwise they are the
    annotations that contain other features.
    """
    object_types = np.array(
        [str(item.get("objectType", item.get("object_type", ""))) for item in properties], str
    )
    if (is_detection := np.isin(object_types, _CELL_OBJECT_TYPES)).any():
        return ~is_detection
    is_annotation = np.isin(object_types, ("", "annotation"))
    if not is_annotation.any() or all("movie" in item for item in properties):
        return ~is_annotation
    import shapely

    geometries = np.array([fill_ring(item.vertices) for item in objects], object)
    outer, inner = shapely.STRtree(geometries).query(geometries, "contains_properly")
    is_same_image = image_ids[outer] == image_ids[inner]
    outer, inner = outer[is_same_image], inner[is_same_image]
    is_region = np.bincount(outer, minlength=len(geometries)) > 1
    # A single feature inside another may be its nucleus, unless it is much too small.
    areas = shapely.area(geometries)
    is_region[outer[areas[inner] < _MIN_NUCLEUS_AREA_FRACTION * areas[outer]]] = True
    return is_region | ~is_annotation


def _parse_properties(file: InputFile, properties: list[_JsonObject]) -> dict[str, object]:
    """Return the columns of `Detections` that the features' ``properties`` provide."""

    def convert_to_text(values: list[object]) -> pd.arrays.StringArray:
        return pd.array([format_cell(value) or None for value in values], "string")

    def get_text(name: str) -> pd.arrays.StringArray:
        return convert_to_text([item.get(name) for item in properties])

    def get_positive_values(name: str) -> np.ndarray:
        values = np.array([item.get(name) for item in properties], np.float64)
        if ((values <= 0) | np.isinf(values)).any():
            raise InputError(f"{file}: {name} must be above 0. Correct it, or remove it.")
        return values

    optional_columns = {name: get_text(name) for name in ("shape_id", "condition", "replicate")}
    optional_columns["classification"] = convert_to_text(
        [_get_class_name(item.get("classification")) for item in properties]
    )
    width, height = get_positive_values("pixel_width"), get_positive_values("pixel_height")
    return {
        **{name: values for name, values in optional_columns.items() if not values.isna().all()},
        "movie": get_text("movie").fillna(name_movie_after_file(file.parts)),
        "source_track": get_text("track"),
        "pixel_width": np.nan_to_num(width, nan=1.0),
        "pixel_height": np.nan_to_num(np.where(np.isnan(height), width, height), nan=1.0),
        "length_unit": np.where(np.isnan(width), "px", "µm"),
        "frame_interval": get_positive_values("frame_interval"),
    }


def _get_class_name(classification: object) -> object:
    if not isinstance(classification, dict):
        return classification
    return classification.get("name") or ": ".join(classification.get("names", ()))
