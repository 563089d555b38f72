"""The fitted map and each shape's coordinates on it, in a study and in a ``.shapemap`` file."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.analysis.regions.partition import FittedRegions
from shapespace.core.errors import InputError
from shapespace.core.parallel import split_range
from shapespace.edits.model import DrawRegionStep
from shapespace.embedding.estimator import ShapeSpace
from shapespace.outlines.outlines import Outlines
from shapespace.settings import MapSettings, PlacementSettings, RegionOptions, Settings
from shapespace.study.storage import files, schemas
from shapespace.study.storage.artifacts import compute_fingerprint
from shapespace.study.storage.migration import convert_regions

_PLACEMENT_TABLE = "places"
_FLAG_COLUMNS = ["placed", "unlike_reference"]
# The extras of a .shapemap file that a study exports.
_SETTINGS_EXTRA, _REGIONS_EXTRA, _PARTITION_PREFIX = "settings.json", "drawn.json", "partition/"


class SavedMap(NamedTuple):
    """The content of a ``.shapemap`` file. One that `ShapeSpace.save` wrote has no partition."""

    space: ShapeSpace
    region_options: RegionOptions
    partition: FittedRegions | None
    drawn_regions: list[DrawRegionStep]


def compute_map_id(space: ShapeSpace) -> str:
    """Return the identifier that ties drawn regions and state models to a map."""
    return compute_fingerprint(space.eigenvalues_.tolist(), space.bandwidth_)


def write_fitted_map(directory: Path, outlines: Outlines, settings: MapSettings) -> None:
    """Fit a map to ``outlines`` and store it."""
    space = ShapeSpace(**settings.model_dump(exclude={"seed"}), random_state=settings.seed)
    write_map(directory, space.fit(outlines), _identify_shapes(outlines))


def write_map(directory: Path, space: ShapeSpace, fitted: pd.DataFrame | None = None) -> None:
    """Store a map, and the identities of the study's shapes that it was ``fitted`` to, if any."""
    arrays, metadata = space.state()
    for name, array in arrays.items():
        files.save_array(directory, name, array)
    files.save_metadata(directory, metadata)
    if fitted is None:
        fitted = pd.DataFrame(columns=["shape_id", "checksum"])
    files.save_table(
        directory, "fitted", fitted.astype({"shape_id": "string", "checksum": "uint64"})
    )


def load_map(directory: Path) -> ShapeSpace:
    """Open a ``map`` artifact."""
    arrays = {path.stem: files.load_array(directory, path.stem) for path in directory.glob("*.npy")}
    return ShapeSpace.from_state(arrays, files.load_metadata(directory))


def is_imported_map(directory: Path) -> bool:
    """Return whether a ``map`` artifact came from a ``.shapemap`` file."""
    return not len(files.load_table(directory, "fitted"))


def write_placement(
    directory: Path,
    outlines: Outlines,
    map_directory: Path,
    settings: PlacementSettings,
    previous_directory: Path | None,
) -> None:
    """Store each shape's coordinates: from the fit, or else by out-of-sample extension.

    ``previous_directory`` holds an earlier placement with the same map and settings, to reuse.
    """
    space = load_map(map_directory).set_params(**dict(settings))
    coordinate_columns = list(space.get_feature_names_out())
    cached = files.load_table(map_directory, "fitted").assign(placed=False, unlike_reference=False)
    cached[coordinate_columns] = space.embedding_[: len(cached)]
    if previous_directory:
        previous = load_placement(previous_directory)
        cached = pd.concat([cached, previous[previous["placed"]]])
    placement = _identify_shapes(outlines).merge(
        cached.astype(dict.fromkeys(_FLAG_COLUMNS, "boolean")), how="left"
    )
    new_rows = np.flatnonzero(placement["placed"].isna())
    for span in split_range(len(new_rows), 65_536):
        rows = new_rows[span]
        chunk = outlines[rows]
        placement.loc[rows, coordinate_columns] = space.transform(chunk)
        placement.loc[rows, "placed"] = True
        placement.loc[rows, "unlike_reference"] = space.novelty(chunk)[
            "unlike_reference"
        ].to_numpy()
    files.save_table(
        directory, _PLACEMENT_TABLE, placement.astype(dict.fromkeys(_FLAG_COLUMNS, bool))
    )


def load_placement(directory: Path) -> pd.DataFrame:
    """Open a ``placement`` artifact: a row per shape with its flags and coordinates."""
    return files.load_table(directory, _PLACEMENT_TABLE)


def get_coordinates(placement: pd.DataFrame) -> np.ndarray:
    """Return the coordinates in a placement table, shape (n_shapes, n_components)."""
    return np.asarray(placement.filter(regex=r"^dc\d+$"))


def write_saved_map(
    path: Path,
    space: ShapeSpace,
    settings: Settings,
    partition_directory: Path,
    drawn_regions: Sequence[DrawRegionStep],
) -> None:
    """Write a map to a ``.shapemap`` file, with its settings and regions as extras."""
    extras = {
        _PARTITION_PREFIX + file.name: file.read_bytes() for file in partition_directory.iterdir()
    }
    groups = {"map": settings.select(MapSettings), "regions": settings.select(RegionOptions)}
    drawings = [
        {"region": step.model_dump(exclude={"action", "map_id"}), "map_id": step.map_id}
        for step in drawn_regions
    ]
    extras[_SETTINGS_EXTRA] = json.dumps({k: v.model_dump() for k, v in groups.items()}).encode()
    extras[_REGIONS_EXTRA] = json.dumps({"regions": drawings}).encode()
    space.save(path, extras=extras)


def read_saved_map(path: Path) -> SavedMap:
    """Read a ``.shapemap`` file, or raise InputError."""
    space = ShapeSpace.load(path)
    extras = space.extras_
    if _SETTINGS_EXTRA not in extras:
        return SavedMap(space, RegionOptions(), None, [])
    try:
        options = RegionOptions.model_validate(json.loads(extras[_SETTINGS_EXTRA])["regions"])
        drawn_regions = convert_regions(json.loads(extras[_REGIONS_EXTRA])["regions"])
        with TemporaryDirectory() as directory:
            for name, content in extras.items():
                if name.startswith(_PARTITION_PREFIX):
                    Path(directory, Path(name).name).write_bytes(content)
            return SavedMap(space, options, schemas.PARTITION.load(Path(directory)), drawn_regions)
    except ValueError, KeyError, TypeError, OSError:
        raise InputError(f"{path}: its regions are corrupt. Export the map again.") from None


def apply_map_settings(settings: Settings, saved_map: SavedMap, path: Path) -> Settings:
    """Return ``settings`` with those of a saved map, or raise InputError if they conflict.

    The saved region options apply unless ``settings`` has other than the default.
    """
    parameters = saved_map.space.get_params() | {"seed": saved_map.space.random_state or 0}
    map_settings = {name: parameters[name] for name in MapSettings.model_fields}
    for name, value in settings.select(MapSettings).model_dump(exclude_defaults=True).items():
        if value != map_settings[name]:
            raise InputError(
                f"{path} was made with {name}={map_settings[name]}, and a saved map cannot change. "
                "Remove that option."
            )
    region_changes = settings.select(RegionOptions).model_dump(exclude_defaults=True)
    return settings.replace(**map_settings, **dict(saved_map.region_options) | region_changes)


def _identify_shapes(outlines: Outlines) -> pd.DataFrame:
    """Return each shape's id and a checksum of its nodes, which together identify it."""
    factors = np.arange(1, 2 * outlines.nodes.shape[1], 2, dtype=np.uint64) ** 3
    return pd.DataFrame(
        {
            "shape_id": outlines.table["shape_id"].astype("string"),
            "checksum": outlines.nodes.view(np.uint64) @ factors,
        }
    )
