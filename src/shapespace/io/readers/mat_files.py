"""Variables of MATLAB v7 and v7.3 files, converted to Python values.

A numeric array keeps MATLAB's shape, text becomes ``str``, a cell array becomes a list in
column-major order, and a struct array becomes a list of dicts with the requested fields only.
"""

# v7 variables are filtered here before SciPy decodes them. ``loadmat(variable_names=...)`` selects
# variables but not struct fields, so it would load the distance matrix CellShapeData.set.Long_D:
# 4n(n - 1) bytes, or 10 GB for 50,000 shapes. For 5,000 shapes, the measured peak allocation is
# 259 MB with ``loadmat`` alone and 125 MB with the filter, in the same time. The filter also
# verifies the size limit and the zlib checksum before SciPy's compiled parser reads any byte.

import io
import struct
import zlib
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error, wrap_read_errors
from shapespace.io.optional_imports import import_h5py

if TYPE_CHECKING:
    import h5py

SIGNATURE = b"MATLAB"

_HEADER_BYTES = 128
_CHUNK_BYTES = 2**16
_MI_MATRIX, _MI_COMPRESSED = 14, 15  # data element types
_MX_STRUCT_CLASS = 2


def list_variables(file: InputFile) -> list[str]:
    """Return the variable names in ``file``; raise InputError if it is truncated."""
    with wrap_read_errors(file), file.open() as stream:
        if _is_hdf5(file):
            with import_h5py(file).File(stream) as root:
                return list(root)
        return [variable.name for variable in _iter_variables(stream)]


def load_variable(file: InputFile, name: str, fields: Collection[str] = ()) -> Any:
    """Return the variable ``name``. Struct fields that are not in ``fields`` are not loaded."""
    with wrap_read_errors(file), file.open() as stream:
        if _is_hdf5(file):
            with import_h5py(file).File(stream) as root:
                return _convert_hdf5_node(file, root[name], fields)
        from scipy.io import loadmat

        variable = next(item for item in _iter_variables(stream) if item.name == name)
        content = b"".join([*variable.header, *_filter_elements(file, variable, fields)])
        variable.reader.verify_checksum()
        tag = struct.pack("<II", _MI_MATRIX, len(content))
        filtered_file = io.BytesIO(file.head[:_HEADER_BYTES] + tag + content)
        return _convert_scipy_array(loadmat(filtered_file)[name])


class _ElementReader:
    """Reads the data elements of one v7 variable, and decompresses them incrementally."""

    def __init__(self, stream: BinaryIO, element_type: int, stored_bytes: int) -> None:
        self._stream, self._compressed_bytes = stream, stored_bytes
        self._decompressor = zlib.decompressobj() if element_type == _MI_COMPRESSED else None
        self.remaining_bytes = stored_bytes
        if self._decompressor:
            # The compressed data starts with a tag that has the uncompressed size.
            self.remaining_bytes = 8
            self.remaining_bytes = struct.unpack("<II", self.read(8))[1]

    def read(self, size: int) -> bytes:
        return b"".join(self._iter_chunks(size))

    def skip(self, size: int) -> None:
        for _ in self._iter_chunks(size):
            pass

    def read_tag(self) -> tuple[bytes, int]:
        """Return the next tag and the padded size of its data; 0 if the data is in the tag."""
        tag = self.read(8)
        element_type, size = struct.unpack("<II", tag)
        return tag, 0 if element_type >> 16 else size + -size % 8

    def read_element(self) -> bytes:
        tag, size = self.read_tag()
        return tag + self.read(size)

    def verify_checksum(self) -> None:
        """Read to the end of the variable, where zlib raises an error for corrupt data."""
        self.skip(self.remaining_bytes)
        while self._decompressor and not self._decompressor.eof:
            self._read_chunk(_CHUNK_BYTES)

    def _iter_chunks(self, size: int) -> Iterator[bytes]:
        if size > self.remaining_bytes:
            raise ValueError("a data element is longer than its variable")
        self.remaining_bytes -= size
        while size:
            yield (chunk := self._read_chunk(min(size, _CHUNK_BYTES)))
            size -= len(chunk)

    def _read_chunk(self, max_size: int) -> bytes:
        if self._decompressor is None:
            return self._stream.read(max_size)
        if not (compressed := self._decompressor.unconsumed_tail):
            compressed = self._stream.read(min(self._compressed_bytes, _CHUNK_BYTES))
            self._compressed_bytes -= len(compressed)
        was_at_end = self._decompressor.eof
        chunk = self._decompressor.decompress(compressed, max_size)
        if was_at_end or not (chunk or compressed):
            raise ValueError("a variable ends early")
        return chunk


class _Variable(NamedTuple):
    name: str
    header: list[bytes]  # the elements for flags, dimensions and name
    reader: _ElementReader  # positioned after the header


def _is_hdf5(file: InputFile) -> bool:
    version = file.head[124:_HEADER_BYTES]
    if version not in (b"\0\1IM", b"\0\2IM"):
        raise InputError(
            f"{file}: is not a MATLAB v7 or v7.3 file. Load it in MATLAB and save it with -v7.3."
        )
    return version[1] == 2


def _get_element_data(element: bytes) -> bytes:
    element_type, size = struct.unpack_from("<II", element)
    inline_size = element_type >> 16
    return element[4 : 4 + inline_size] if inline_size else element[8 : 8 + size]


def _iter_variables(stream: BinaryIO) -> Iterator[_Variable]:
    offset, file_size = _HEADER_BYTES, stream.seek(0, io.SEEK_END)
    while offset < file_size:
        stream.seek(offset)
        element_type, size = struct.unpack("<II", stream.read(8))
        offset += 8 + size
        if offset > file_size or element_type not in (_MI_MATRIX, _MI_COMPRESSED):
            raise ValueError("a variable is incomplete")
        reader = _ElementReader(stream, element_type, size)
        header = [reader.read_element() for _ in range(3)]
        yield _Variable(_get_element_data(header[2]).decode("latin-1"), header, reader)


def _filter_elements(
    file: InputFile, variable: _Variable, fields: Collection[str]
) -> Iterator[bytes]:
    """Yield the elements after the header, with an empty matrix for each unrequested field."""
    reader = variable.reader
    field_names: list[str] = []
    if _get_element_data(variable.header[0])[0] == _MX_STRUCT_CLASS:
        yield (length_element := reader.read_element())
        yield (names_element := reader.read_element())
        name_length = int.from_bytes(_get_element_data(length_element), "little")
        padded_names = np.frombuffer(_get_element_data(names_element), f"S{name_length}")
        field_names = [name.decode("latin-1") for name in padded_names]
    element_count = loaded_bytes = 0
    while reader.remaining_bytes:
        tag, size = reader.read_tag()
        if field_names and field_names[element_count % len(field_names)] not in fields:
            reader.skip(size)
            yield struct.pack("<II", _MI_MATRIX, 0)
        else:
            loaded_bytes += size
            _validate_variable_size(file, loaded_bytes)
            yield tag + reader.read(size)
        element_count += 1


def _validate_variable_size(file: InputFile, byte_count: int) -> None:
    hint = "Give the analysis directory, or its BigCellDataStruct.mat."
    limits.check_limit(file, byte_count, limits.MAX_DOCUMENT_BYTES, "bytes in a variable", hint)


def _convert_scipy_array(array: np.ndarray) -> object:
    if names := array.dtype.names:
        return [
            {name: _convert_scipy_array(item[name]) for name in names} for item in array.ravel("F")
        ]
    if array.dtype.kind == "O":
        return [_convert_scipy_array(item) for item in array.ravel("F") if item is not None]
    return "".join(array) if array.dtype.kind == "U" else array


def _convert_hdf5_node(file: InputFile, node: h5py.HLObject, fields: Collection[str]) -> object:
    def dereference(dataset: h5py.Dataset) -> list[object]:
        targets = (node.file[reference] for reference in dataset[()].ravel())
        return [_convert_hdf5_node(file, target, fields) for target in targets]

    if hasattr(node, "keys"):
        members = {name: node[name] for name in node if name in fields}
        # Only a struct array of several elements has fields that are plain arrays of references.
        if all("MATLAB_class" in member.attrs for member in members.values()):
            return [{name: _convert_hdf5_node(file, members[name], fields) for name in members}]
        rows = zip(*map(dereference, members.values()), strict=True)
        return [dict(zip(members, row, strict=True)) for row in rows]
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if node.external or node.is_virtual:
        raise make_corrupt_file_error(file, "it points to data in another file")
    _validate_variable_size(file, node.nbytes)
    if node.dtype.kind == "O":
        return dereference(node)
    values = node[()]
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return values.astype("<u2").tobytes().decode("utf-16-le")
    return (values["real"] + 1j * values["imag"] if values.dtype.names else values).T
