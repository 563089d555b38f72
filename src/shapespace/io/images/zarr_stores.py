"""Decode Zarr stores with zarr: OME-Zarr 0.4 and 0.5 with labels and plates, and plain arrays."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from natsort import natsorted

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import ZARR_SIGNATURE, InputFile, ZarrStore, is_zarr_node
from shapespace.io.images import arrays
from shapespace.io.images.stack import ImageStack, PlaneReader, translate_axes
from shapespace.io.optional_imports import import_vendor_library
from shapespace.io.readers.documents import load_json

SUFFIXES: tuple[str, ...] = (".zarr",)
SIGNATURES: tuple[bytes, ...] = (ZARR_SIGNATURE,)

_AXES_BY_TYPE = {"time": "T", "channel": "C"}


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return a stack per image or field of a plate: its label images if the store has any.

    The label images of one image are the channels of its stack.
    """
    if not isinstance(file, ZarrStore):
        raise InputError(f"{file}: is a file, but a Zarr store is a directory. Unpack it.")
    image_paths = [path for path in iterate_nodes(file.path) if _is_image_node(path)]
    stacks: dict[Path, ImageStack | None] = {}
    if not file.is_raw:
        stacks = {path: _describe_label_images(file, path) for path in image_paths}
    if not any(stacks.values()):
        stacks = {path: _describe_image(file, path) for path in image_paths}
    return [
        replace(stack, name=path.relative_to(file.path).as_posix() if len(stacks) > 1 else "")
        for path, stack in stacks.items()
        if stack is not None
    ]


def select_raw_images(files: Sequence[InputFile]) -> list[InputFile]:
    """Return ``files``, with each Zarr store set to give its images and not their labels."""
    return [replace(file, is_raw=True) if isinstance(file, ZarrStore) else file for file in files]


def load_attributes(path: Path) -> dict[str, Any]:
    """Return the attributes of the Zarr node at ``path``; OME-Zarr 0.5 nests its own in "ome"."""
    attributes: dict[str, Any] = {}
    if (path / "zarr.json").is_file():
        attributes = load_json(InputFile.from_path(path / "zarr.json")).get("attributes") or {}
    elif (path / ".zattrs").is_file():
        attributes = load_json(InputFile.from_path(path / ".zattrs"))
    return {**attributes, **attributes.get("ome", {})}


def iterate_nodes(path: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the arrays, multiscale images and GEFF graphs at or below the node ``path``."""
    hint = "Check for a symbolic link to a parent directory."
    limits.check_limit(path, depth, limits.MAX_ZARR_DEPTH, "levels of groups", hint)
    if _is_array(path) or {"multiscales", "geff"} & load_attributes(path).keys():
        yield path
        return
    # The directories are listed, since plates of interrupted runs list wells that do not exist.
    for child in natsorted(path.iterdir()):
        if not child.name.startswith(".") and child.is_dir():
            yield from iterate_nodes(child, depth + 1)


def validate_array(source: object, array: Any) -> None:
    """Raise InputError if decoding ``array`` would unpickle data or exceed the limits."""
    metadata = array.metadata.to_dict() | {"attributes": None}
    if "pickle" in json.dumps(metadata, default=repr).casefold():
        raise InputError(
            f"{source}: an array uses the pickle codec, which can run code. "
            "Save it with another compressor."
        )
    arrays.validate_chunks(source, array)


def _is_array(path: Path) -> bool:
    if (path / "zarr.json").is_file():
        return bool(load_json(InputFile.from_path(path / "zarr.json"))["node_type"] == "array")
    return (path / ".zarray").is_file()


def _is_image_node(path: Path) -> bool:
    return _is_array(path) or "multiscales" in load_attributes(path)


def _open_array(file: InputFile, path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about metadata of older Zarr versions
        return import_vendor_library("zarr", file).open_array(path, mode="r")


def _resolve_member(group_path: Path, member: str) -> Path:
    if Path(member).anchor or ".." in Path(member).parts or not is_zarr_node(group_path / member):
        raise ValueError(f"its metadata lists {member!r}, which is not in {group_path.name}")
    return group_path / member


def _describe_image(file: InputFile, path: Path) -> ImageStack | None:
    """Return the full resolution of a multiscale image, or a plain array; None if it is a table."""
    attributes = load_attributes(path)
    scales: dict[str, tuple[float, str]] = {}
    if _is_array(path):
        array = _open_array(file, path)
        names = getattr(array.metadata, "dimension_names", None)
        names = names or attributes.get("_ARRAY_DIMENSIONS", ())
        axes = translate_axes(str(name).upper() for name in names)
        if "X" not in axes or "Y" not in axes:
            axes = arrays.infer_axes(array.shape)
    else:
        multiscale = attributes["multiscales"][0]
        array = _open_array(file, _resolve_member(path, multiscale["datasets"][0]["path"]))
        axes, scales = _parse_multiscale(file, multiscale)
    if not axes or not arrays.has_numeric_dtype(array.dtype):
        return None
    validate_array(file, array)
    channels = attributes.get("omero", {}).get("channels", ())
    stack = ImageStack(
        file,
        axes,
        array.shape,
        lambda: nullcontext(arrays.create_chunked_reader(array)),
        channel_names=tuple(str(channel.get("label") or "") for channel in channels),
        is_depth_explicit=True,
        **arrays.convert_calibration(scales),
    )
    return arrays.normalize_stack(stack)


def _parse_multiscale(
    file: InputFile, multiscale: dict[str, Any]
) -> tuple[str, dict[str, tuple[float, str]]]:
    """Return the axis letters, and the scale and unit of each at full resolution."""
    if "coordinateSystems" in multiscale:
        raise InputError(f"{file}: is OME-Zarr 0.6 or later. Save it as version 0.4 or 0.5.")
    # Version 0.3 lists only the names of the axes, and earlier versions always have these five.
    axes = [
        {"name": axis} if isinstance(axis, str) else axis
        for axis in multiscale.get("axes", "tczyx")
    ]
    letters = translate_axes(
        _AXES_BY_TYPE.get(axis.get("type", ""), axis["name"].upper()) for axis in axes
    )
    if "X" not in letters or "Y" not in letters:  # Names are arbitrary, and space comes last.
        letters = letters[:-2] + "YX"
        if len(axes) > 2 and axes[-3].get("type") == "space":
            letters = letters[:-3] + "ZYX"
    factors = [
        transformation["scale"]
        for node in (multiscale["datasets"][0], multiscale)
        for transformation in node.get("coordinateTransformations") or ()
        if "scale" in transformation
    ]
    scales = {
        letter: (math.prod(scale[index] for scale in factors), axis.get("unit") or "")
        for index, (letter, axis) in enumerate(zip(letters, axes, strict=True))
    }
    return letters, scales if factors else {}


def _describe_label_images(file: InputFile, image_path: Path) -> ImageStack | None:
    """Return the label images of an image as channels, those of cells first; None if it has none.

    Label images of another shape than the first are omitted.
    """
    if not (labels_path := image_path / "labels").is_dir():
        return None
    stacks = {
        path.relative_to(labels_path).as_posix(): stack
        for path in iterate_nodes(labels_path)
        if _is_image_node(path) and (stack := _describe_image(file, path))
    }
    if not stacks:
        return None
    names = sorted(stacks, key=lambda name: ("nuc" in name.lower(), "cell" not in name.lower()))
    first = stacks[names[0]]
    names = [name for name in names if stacks[name].shape == first.shape]

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with ExitStack() as exit_stack:
            readers = [exit_stack.enter_context(stacks[name].open_reader()) for name in names]
            yield lambda index: readers[cast(int, index[0])](index[1:])

    stack = replace(
        first,
        axes="C" + first.axes,
        shape=(len(names), *first.shape),
        open_reader=open_reader,
        channel_names=tuple(names),
    )
    # Many writers give labels no calibration of their own.
    image = _describe_image(file, image_path)
    if image is None or image.shape[-2:] != stack.shape[-2:]:
        return stack
    return replace(
        stack,
        pixel_size=stack.pixel_size or image.pixel_size,
        frame_interval=stack.frame_interval or image.frame_interval,
    )
