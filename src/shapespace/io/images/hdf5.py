"""Decode HDF5 files with h5py: ilastik's exports, and other numeric datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.images import arrays
from shapespace.io.images.stack import ImageStack, PlaneReader, translate_axes
from shapespace.io.optional_imports import import_h5py

SUFFIXES: tuple[str, ...] = (".h5", ".hdf5")
SIGNATURES: tuple[bytes, ...] = (b"\x89HDF\r\n\x1a\n",)

_ILASTIK_DATASET = "exported_data"


def contains_images(file: InputFile) -> bool:
    """Return whether ``file`` has a dataset with rows and columns, or cannot be read."""
    if not file.head.startswith(SIGNATURES):
        return file.suffix in SUFFIXES
    try:
        with wrap_read_errors(file):
            return bool(read_stacks(file))
    except InputError:
        return True  # The reader reports the error.


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return ilastik's exported dataset, or else one stack per dataset with rows and columns."""
    h5py, datasets = import_h5py(file), {}

    def collect_dataset(name: str, node: Any) -> None:
        is_dataset = isinstance(node, h5py.Dataset) and node.ndim >= 2
        if is_dataset and arrays.has_numeric_dtype(node.dtype) and _get_axes(node):
            datasets[name] = node

    with h5py.File(file.get_path_or_stream(), "r") as root:
        root.visititems(collect_dataset)  # It follows no links to other files.
        names = [_ILASTIK_DATASET] if _ILASTIK_DATASET in datasets else list(datasets)
        return [_describe_dataset(file, datasets[name], name * (len(names) > 1)) for name in names]


def _load_axis_tags(dataset: Any) -> list[dict[str, Any]]:
    """Return the ``key`` and ``resolution`` of each axis, as ilastik stores them."""
    return list(json.loads(dataset.attrs.get("axistags", "{}")).get("axes", []))


def _get_axes(dataset: Any) -> str:
    names = [tag["key"] for tag in _load_axis_tags(dataset)] or [dim.label for dim in dataset.dims]
    axes = translate_axes(name.upper() for name in names)
    has_plane = len(axes) == dataset.ndim and "X" in axes and "Y" in axes
    return axes if has_plane else arrays.infer_axes(dataset.shape)


def _describe_dataset(file: InputFile, dataset: Any, name: str) -> ImageStack:
    if dataset.is_virtual or dataset.external:
        raise InputError(
            f"{file}: the pixels of {dataset.name} are in other files. Save them in one file."
        )
    arrays.validate_chunks(file, dataset)
    units = json.loads(dataset.attrs.get("axis_units", "{}"))
    scales = {
        tag["key"].upper(): (tag.get("resolution", 0), units.get(tag["key"]) or "")
        for tag in _load_axis_tags(dataset)
    }
    # ilastik tags the planes of any plain TIFF stack as z, so depth is not explicit.
    stack = ImageStack(
        file,
        _get_axes(dataset),
        dataset.shape,
        partial(_open_reader, file, dataset.name),
        name=name,
        z_spacing=scales["Z"][0] if all(scales.get("Z", [None])) else None,
        **arrays.convert_calibration(scales),
    )
    return arrays.normalize_stack(stack)


@contextmanager
def _open_reader(file: InputFile, dataset_name: str) -> Iterator[PlaneReader]:
    with import_h5py(file).File(file.get_path_or_stream(), "r") as root:
        yield arrays.create_chunked_reader(root[dataset_name])
