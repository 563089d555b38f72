"""The ``.shapemap`` format: an ``.npz`` archive with a JSON header and no pickles.

docs/placing.md specifies the array names and header keys, which are fixed by ``FORMAT_VERSION``.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.files import write_atomically
from shapespace.distance.alignment import sample_rows
from shapespace.embedding.extension import NystromExtension
from shapespace.embedding.reference import ReferenceShapes, refit_extension
from shapespace.geometry.nodes import N_NODES

FORMAT_NAME = "shapespace map"
FORMAT_VERSION = 1
MAX_REFERENCE_SHAPES = 2000
MAX_EMBEDDING_POINTS = 50_000
_MAX_VALIDATION_SHAPES = 1000
# Quantization steps from the centre to the farthest node, so that second differences fit in int16.
_MAX_QUANTIZATION_STEPS = 8000


class ScaleMetadata(TypedDict):
    """The fields of a `SizeScale`."""

    perimeter: float
    unit: str


class MapMetadata(TypedDict):
    """The JSON-compatible values of a fitted map. The header stores them under ``facts``."""

    settings: dict[str, str | float | None]  # the parameters of `ShapeSpace`
    solver: Literal["exact", "landmarks"]
    scale: NotRequired[ScaleMetadata | None]
    bandwidth: float
    eigenvalues: list[float]
    landmark_error: list[float] | None


def compress_map(
    reference: ReferenceShapes, extension: NystromExtension
) -> tuple[ReferenceShapes, NystromExtension, np.ndarray]:
    """Subsample and quantize a map for `write_map`.

    The third value is the added RMS error of each coordinate, as a fraction of its SD. It is
    measured on shapes that are neither stored nor used in the refit, unless all shapes are stored.
    """
    stored_rows, subset = reference.subsample(MAX_REFERENCE_SHAPES)
    subset = replace(subset, nodes=_decode_nodes(*_encode_nodes(subset.nodes)))
    dropped_rows = np.setdiff1d(np.arange(len(reference.nodes)), stored_rows)
    if len(dropped_rows):
        validation_rows = sample_rows(dropped_rows, _MAX_VALIDATION_SHAPES)
        training_rows = np.setdiff1d(dropped_rows, validation_rows)
        compressed = refit_extension(subset, reference, training_rows, extension.bandwidth)
    else:
        validation_rows = sample_rows(stored_rows, _MAX_VALIDATION_SHAPES)
        compressed = replace(extension, nodes=subset.nodes)
    predicted = compressed.transform(subset.metric, reference.nodes[validation_rows])
    errors = predicted - reference.coordinates[validation_rows]
    return subset, compressed, np.sqrt(np.mean(errors**2, axis=0)) / reference.coordinate_std


def write_map(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: MapMetadata, extras: Mapping[str, bytes]
) -> None:
    """Write the state of a map that `compress_map` has reduced, and its ``extras``, to ``path``."""
    second_differences, step = _encode_nodes(arrays["nodes"])
    coordinates = arrays["coordinates"]
    sampled_rows = sample_rows(np.arange(len(coordinates)), MAX_EMBEDDING_POINTS)
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "step": step,
        "extras": list(extras),
        "facts": metadata,
    }
    payloads = {"header": json.dumps(header).encode()}
    payloads |= {f"extra_{index}": payload for index, payload in enumerate(extras.values())}
    members = {
        **arrays,
        "nodes": second_differences,
        "coordinates": coordinates[sampled_rows].astype(np.float32),
        **{name: np.frombuffer(payload, np.uint8) for name, payload in payloads.items()},
    }
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **members)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Save the map to another path.") from error


def read_map(path: Path) -> tuple[dict[str, np.ndarray], MapMetadata, dict[str, bytes]]:
    """Return the ``arrays``, ``metadata`` and ``extras`` that `write_map` stored in ``path``."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(bytes(archive["header"]))
            if header["format"] != FORMAT_NAME:
                raise ValueError(header["format"])
            if header["version"] <= FORMAT_VERSION:
                arrays = {name: archive[name] for name in archive if name != "header"}
                extras = {
                    name: arrays.pop(f"extra_{index}").tobytes()
                    for index, name in enumerate(header["extras"])
                }
                arrays["nodes"] = _decode_nodes(arrays["nodes"], header["step"])
                return arrays, header["facts"], extras
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path of the saved map.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a saved map, or is corrupt. Save or copy the map again."
        ) from error
    raise InputError(
        f"{path} has map format version {header['version']}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade shapespace."
    )


def _encode_nodes(nodes: np.ndarray) -> tuple[np.ndarray, float]:
    """Quantize ``nodes``. Return int16 second differences, shape (n, 2, 512), and the step size.

    The second differences of a smooth outline are small, so they compress well.
    """
    xy = np.stack([nodes.real, nodes.imag], axis=1).astype(float)
    # A power of two decodes exactly, so that encoding decoded nodes does not change them.
    step = float(2 ** np.ceil(np.log2(np.abs(xy).max() / _MAX_QUANTIZATION_STEPS)))
    padded = np.pad(np.rint(xy / step), [(0, 0), (0, 0), (2, 0)])
    return np.diff(padded, 2).astype(np.int16), step


def _decode_nodes(second_differences: np.ndarray, step: float) -> np.ndarray:
    """Invert `_encode_nodes`, and return complex64 nodes of shape (n, 512)."""
    first_differences = second_differences.reshape(-1, 2, N_NODES).cumsum(axis=2, dtype=np.int64)
    xy = first_differences.cumsum(axis=2) * step
    nodes: np.ndarray = (xy[:, 0] + 1j * xy[:, 1]).astype(np.complex64)
    return nodes
