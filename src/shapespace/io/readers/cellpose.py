"""Cellpose output: ``_seg.npy``, ``_cp_masks`` images and ``_cp_outlines.txt``.

A ``_seg.npy`` file is a pickle. It is decoded without importing or calling anything that it names.
"""

import io
import pickle
import pickletools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, BinaryIO, Literal

import numpy as np

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error, wrap_read_errors
from shapespace.io.images import numpy_files
from shapespace.io.images.series import is_image, open_image_files
from shapespace.io.names import name_movie_after_file, strip_suffix
from shapespace.io.readers.documents import list_sibling_files, read_text, validate_file_size
from shapespace.io.readers.records import DecodedOutlines
from shapespace.settings import ReadOptions

type OutputKind = Literal["seg", "masks", "outlines"]

# In order of preference: manual corrections are saved in _seg.npy, and text has no image size.
_OUTPUT_SUFFIXES: dict[OutputKind, re.Pattern[str]] = {
    "seg": re.compile(r"(?i)_seg\.npy$"),
    "masks": re.compile(r"(?i)(?:_cp)?_masks\.(?:tiff?|png)$"),
    "outlines": re.compile(r"(?i)(?:_cp)?_outlines\.txt$"),
}
_OUTPUT_DIRECTORIES = ("masks", "txt_outlines")  # created by Cellpose's --in_folders
_OUTLINES_HEAD = re.compile(rb"(?:\xef\xbb\xbf)?(?:[\d., \r]*\n){0,50}? *(?:[\d.]+, ?){5}\d")
_NPY_SIGNATURE = b"\x93NUMPY"


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select one output per image and, for text outlines, the raw image, which gives the size."""
    outputs: dict[tuple[str, ...], dict[str, dict[OutputKind, InputFile]]] = defaultdict(dict)
    for file in files:
        if kind := _get_output_kind(file):
            *directory, image_name = _get_image_key(file)
            outputs[tuple(directory)].setdefault(image_name, {}).setdefault(kind, file)
    matched = []
    for directory_outputs in outputs.values():
        images = directory_outputs.values()
        # If only some frames have masks, all are read as text, so that they form one movie.
        use_text = all("outlines" in image for image in images) and any(
            len(image) == 1 for image in images
        )
        kinds: list[OutputKind] = ["outlines"] if use_text else list(_OUTPUT_SUFFIXES)
        matched += [next(image[kind] for kind in kinds if kind in image) for image in images]
    text_keys = set(map(_get_image_key, select_outputs(matched, "outlines")))
    if not text_keys:
        return matched
    if matched[0].is_single_file:
        files = [replace(file, parts=(file.name,)) for file in list_sibling_files(matched[0])]
    return matched + [
        file
        for file in files
        if _get_image_key(file) in text_keys and not _get_output_kind(file) and is_image(file)
    ]


def select_outputs(files: Sequence[InputFile], kind: OutputKind | None) -> list[InputFile]:
    """Return the files of one ``kind``; None selects those that are not Cellpose output."""
    return [file for file in files if _get_output_kind(file) == kind]


def list_label_images(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the ``_seg.npy`` and mask files as label images, named after their raw images."""
    # With one suffix, frames of different kinds form one movie. The content identifies the format.
    seg_files = [_rename_after_image(file, ".tif") for file in select_outputs(files, "seg")]
    return [
        *(_SegTiffAdapter(file.path, file.parts, file.archive, file.member) for file in seg_files),
        *(_rename_after_image(file, ".tif") for file in select_outputs(files, "masks")),
    ]


def pair_outline_files(files: Sequence[InputFile]) -> dict[InputFile, InputFile | None]:
    """Map each text file of outlines, named after its raw image, to that image or to None."""
    raw_images = {_get_image_key(file): file for file in select_outputs(files, None)}
    return {
        _rename_after_image(file, ".txt"): raw_images.get(_get_image_key(file))
        for file in select_outputs(files, "outlines")
    }


def read_outline_file(file: InputFile, raw_image: InputFile | None) -> DecodedOutlines:
    """Read one line of ``x,y,x,y,…`` per label; the line of a label without an outline is blank."""
    outlines = []
    for line_number, line in enumerate(read_text(file).rstrip().splitlines(), start=1):
        try:
            values = line.strip(" \t,").split(",") if line.strip(" \t,") else []
            outlines.append(np.array(values, np.float64).reshape(-1, 2))
        except ValueError:
            raise InputError(
                f"{file}, line {line_number}: is not a list of x,y pairs. Save the outlines again."
            ) from None
    notes = []
    height = width = np.nan
    if raw_image is None:
        notes.append(
            "Cellpose outlines give no image size, so cells cut by the right or bottom edge were "
            "kept. Put the raw images in the same directory, or give the masks."
        )
    else:
        height, width = open_image_files([raw_image], ReadOptions())[0].shape
    movie = name_movie_after_file(file.parts)
    return DecodedOutlines.from_polygons(
        file,
        Polygons.from_list(outlines),
        {"movie": movie, "frame": 0, "label": np.arange(1, len(outlines) + 1).astype(str)},
        image_sizes={movie: (width, height)},
        notes=notes,
    )


def validate_seg_file(file: InputFile) -> None:
    """Raise InputError unless ``file`` contains a pickle that ends with the STOP opcode."""
    validate_file_size(file, limits.MAX_DOCUMENT_BYTES)
    with wrap_read_errors(file), file.open() as stream:
        _skip_npy_header(file, stream)
        stream.seek(-1, io.SEEK_END)
        if stream.read() != pickle.STOP:
            raise make_corrupt_file_error(file, "the end of the pickle is missing")


def load_seg_masks(file: InputFile) -> np.ndarray:
    """Return the label image, or the stack of label images, in a ``_seg.npy`` file."""
    validate_seg_file(file)
    with wrap_read_errors(file), file.open() as stream:
        _skip_npy_header(file, stream)
        data = stream.read()
        # The unpickler would allocate as much memory as a corrupt length or index specifies.
        for opcode, argument, offset in pickletools.genops(data):
            if opcode.name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(data):
                raise make_corrupt_file_error(file, f"byte {offset} points beyond the end")
        content = _RestrictedUnpickler(io.BytesIO(data)).load().state[-1][0]
        if not isinstance(content, dict) or "masks" not in content:
            raise _make_no_masks_error(file)
        _, shape, dtype, is_fortran_order, pixels = content["masks"].state
        dtype_code = dtype.state[1] + dtype.arguments[0]
        if not re.fullmatch(r"[<>|=][biuf][1248]", dtype_code):
            raise _make_no_masks_error(file)
        masks: np.ndarray = np.frombuffer(pixels, dtype_code)
        masks = masks.reshape(shape, order="F" if is_fortran_order else "C").squeeze()
    if masks.ndim not in (2, 3) or not masks.size:
        raise _make_no_masks_error(file)
    return masks


class _PickleStub(dict[object, object]):
    """Replaces every class and function that a pickle names, and only records its arguments."""

    arguments: tuple[object, ...] = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _PickleStub


@dataclass(frozen=True, eq=False)
class _SegTiffAdapter(InputFile):
    """Presents the masks of a ``_seg.npy`` file as a TIFF, for the reader of label images."""

    @cached_property
    def _tiff_bytes(self) -> bytes:
        import tifffile

        masks = load_seg_masks(InputFile(self.path, self.parts, self.archive, self.member))
        stream = io.BytesIO()
        tifffile.imwrite(stream, masks, photometric="minisblack", compression="zlib", metadata=None)
        return stream.getvalue()

    @property
    def head(self) -> bytes:
        return self._tiff_bytes

    def read_bytes(self) -> bytes:
        return self._tiff_bytes

    def open(self) -> BinaryIO:
        return io.BytesIO(self._tiff_bytes)

    def get_path_or_stream(self) -> BinaryIO:
        return self.open()


def _get_output_kind(file: InputFile) -> OutputKind | None:
    kind = next((kind for kind, end in _OUTPUT_SUFFIXES.items() if end.search(file.name)), None)
    if kind == "seg" or (file.is_single_file and file.head.startswith(_NPY_SIGNATURE)):
        return None if numpy_files.contains_images(file) else "seg"
    if kind == "outlines" or (file.is_single_file and file.suffix == ".txt"):
        is_outlines = (
            file.name.lower().endswith("_cp_outlines.txt")
            or (kind and not file.head.strip())
            or _OUTLINES_HEAD.match(file.head)
        )
        return "outlines" if is_outlines else None
    return None if file.is_single_file and kind == "masks" else kind


def _get_image_key(file: InputFile) -> tuple[str, ...]:
    """Return the directories and stem of the raw image that ``file`` is, or was derived from."""
    *directory, name = file.parts
    if len(directory) > 1 and directory[-1] in _OUTPUT_DIRECTORIES:
        directory.pop()
    matches = filter(None, (suffix.search(name) for suffix in _OUTPUT_SUFFIXES.values()))
    image_name = next((name[: match.start()] for match in matches), "") or strip_suffix(name)
    return (*directory, image_name)


def _rename_after_image(file: InputFile, suffix: str) -> InputFile:
    *directory, image_name = _get_image_key(file)
    return replace(file, parts=(*directory, image_name + suffix))


def _skip_npy_header(file: InputFile, stream: BinaryIO) -> None:
    major_version, _ = np.lib.format.read_magic(stream)
    header = stream.read(int.from_bytes(stream.read(2 if major_version == 1 else 4), "little"))
    if b"|O" not in header:
        raise _make_no_masks_error(file)


def _make_no_masks_error(file: InputFile) -> InputError:
    return InputError(
        f"{file}: is not a Cellpose _seg.npy with masks. Save the masks as TIFF or PNG."
    )
