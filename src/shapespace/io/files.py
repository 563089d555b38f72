"""List and open the files of an input: a single file, a directory or a zip archive."""

import gzip
import io
import os
import re
import threading
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, cast

from natsort import natsort_keygen, natsorted, ns

from shapespace.core.errors import InputError, ShapeSpaceError
from shapespace.io import limits, metamorph_index

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
ZARR_SIGNATURE = b"\0zarr"  # the `head` of a ZarrStore
HEAD_BYTES = 65536

_MAX_IN_MEMORY_ZIP_BYTES = 32 * 2**20
_ZARR_METADATA_NAMES = frozenset({"zarr.json", ".zgroup", ".zarray"})
_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_ENCRYPTED_FLAG = 0x1
# Harmony and MetaXpress write these in the directory of a plate's images.
_PLATE_INDEX_NAME = re.compile(r"(?i)Index(\.idx|\.ref)?\.xml|.+\.HTD")
_SYSTEM_FILE_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
_ASCII_FILE_NAME = re.compile(r"([A-Za-z0-9_ -]+)(\.[A-Za-z]{1,4})")
_DIGITS = re.compile(r"([0-9]+)")
_compute_natsort_key = natsort_keygen(alg=ns.PATH)


class _LazyArchive:
    """A zip archive that is opened on first use, so that thousands need few file handles."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._zip_file: zipfile.ZipFile | None = None

    def get_zip_file(self) -> zipfile.ZipFile:
        with self._lock:
            if self._zip_file is None:
                self._zip_file = self._open_zip_file()
            return self._zip_file

    def _open_zip_file(self) -> zipfile.ZipFile:
        if self.file.path.stat().st_size <= _MAX_IN_MEMORY_ZIP_BYTES:
            return _open_zip_in_memory(self.file.read_bytes())
        return self._exit_stack.enter_context(zipfile.ZipFile(self.file.get_path_or_stream()))

    def close(self) -> None:
        with self._lock:
            self._exit_stack.close()
            self._zip_file = None
        close_files([self.file])


# Listing, validating and reading each open the archive, and a RoiSet has thousands of members.
@lru_cache(maxsize=2)
def _open_zip_in_memory(data: bytes) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(data))


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file on disk, or a member of a zip archive.

    Attributes
    ----------
    path
        The file itself or, for a member, the outermost archive on disk.
    parts
        The name of the input, followed by the components of the file's path within it.
    archive, member
        The archive that contains the file, and the file's name in that archive.
    """

    path: Path
    parts: tuple[str, ...]
    archive: _LazyArchive | None = None
    member: str = ""

    @classmethod
    def from_path(cls, path: Path) -> InputFile:
        """Create the InputFile of an input that is a single file on disk."""
        return cls(path, (path.name,))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @cached_property
    def suffix(self) -> str:
        """The last suffix in lower case, including the dot; empty if there is none."""
        _, dot, suffix = self.name.rpartition(".")
        return dot and dot + suffix.lower()

    @property
    def head(self) -> bytes:
        """The first ``HEAD_BYTES`` bytes, which suffice to identify a format."""
        with wrap_read_errors(self):
            if self.archive is None:
                with self.path.open("rb") as stream:
                    return stream.read(HEAD_BYTES)
            with self.archive.get_zip_file().open(self.member) as member:
                return member.read(HEAD_BYTES)

    @property
    def is_single_file(self) -> bool:
        """Whether the input is this file itself, and not a directory or archive containing it."""
        return len(self.parts) == 1

    def matches_format(self, suffixes: Collection[str], signatures: tuple[bytes, ...]) -> bool:
        """Return whether the suffix matches or, for a single-file input, the first bytes do."""
        return self.suffix in suffixes or (self.is_single_file and self.head.startswith(signatures))

    def read_bytes(self) -> bytes:
        if self.archive is None:
            return self.path.read_bytes()
        return self.archive.get_zip_file().read(self.member)

    def open(self) -> BinaryIO:
        """Open a seekable binary stream. An archive member is decompressed into memory."""
        return self.path.open("rb") if self.archive is None else io.BytesIO(self.read_bytes())

    def get_path_or_stream(self) -> Path | BinaryIO:
        """Return the path or, for an archive member, an in-memory stream that needs no closing."""
        return self.path if self.archive is None else self.open()

    def __str__(self) -> str:
        return str(self.path) if self.archive is None else f"{self.archive.file}/{self.member}"


@dataclass(frozen=True, eq=False)
class ZarrStore(InputFile):
    """A Zarr directory, which is listed as one file. With ``is_raw``, its labels are ignored."""

    is_raw: bool = False

    @cached_property
    def suffix(self) -> str:
        return ".zarr"

    @property
    def head(self) -> bytes:
        return ZARR_SIGNATURE

    def list_paths(self) -> list[Path]:
        """List the store's metadata files and chunks."""
        with wrap_read_errors(self):
            return _walk_directory(self.path, is_in_store=True)


@dataclass(frozen=True, eq=False)
class _GzipFile(InputFile):
    """A gzipped JSON file, presented with its decompressed content."""

    @property
    def head(self) -> bytes:
        with wrap_read_errors(self), self._open_decompressed() as stream:
            return stream.read(HEAD_BYTES)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def open(self) -> BinaryIO:
        # The size in the trailer is modulo 4 GiB and unverified, so the bytes are counted.
        with self._open_decompressed() as stream:
            size = stream.seek(limits.MAX_DOCUMENT_BYTES + 1)
        hint = "Split the file, such as by image."
        limits.check_limit(self, size, limits.MAX_DOCUMENT_BYTES, "or more bytes unpacked", hint)
        return self._open_decompressed()

    def _open_decompressed(self) -> BinaryIO:
        source = InputFile(self.path, self.parts, self.archive, self.member)
        return cast(BinaryIO, gzip.open(source.get_path_or_stream()))


@contextmanager
def wrap_read_errors(source: object) -> Iterator[None]:
    """Convert exceptions from decoding libraries to an InputError that names ``source``."""
    try:
        yield
    except ShapeSpaceError, MemoryError:
        raise
    except UnicodeDecodeError as error:
        raise make_encoding_error(source) from error
    except Exception as error:  # Decoders raise arbitrary exception types on corrupt data.
        if isinstance(error, OSError) and error.strerror and error.filename:
            raise InputError(
                f"{source}: cannot be opened ({error.strerror}). "
                "Check the path and its permissions."
            ) from error
        raise make_corrupt_file_error(source, str(error) or type(error).__name__) from error


def make_corrupt_file_error(source: object, cause: str) -> InputError:
    """Create the error for a truncated or corrupt file."""
    return InputError(
        f"{source}: the file is truncated or corrupt ({cause}). Copy or save it again."
    )


def make_encoding_error(source: object) -> InputError:
    """Create the error for text that cannot be decoded."""
    return InputError(f"{source}: the text is not UTF-8. Save it as UTF-8 (in Excel: CSV UTF-8).")


def list_files(path: Path) -> list[InputFile]:
    """List the files at ``path`` in natural order, recursing into directories and zip archives.

    Hidden and system files are skipped. A Zarr store is one file.
    """
    with wrap_read_errors(path):
        if _PLATE_INDEX_NAME.fullmatch(path.name) and path.is_file():
            path = path.parent
        if path.is_dir():
            root_name, depth = path.resolve().name, len(path.parts)
            disk_files = [
                InputFile(file_path, (root_name, *file_path.parts[depth:]))
                for file_path in _walk_directory(path)
            ]
        elif not path.exists():
            raise InputError(f"{path}: there is no such file or directory. Check the path.")
        elif not path.stat().st_size:
            raise InputError(f"{path}: the file is empty. Copy or save it again.")
        elif path.suffix.lower() == metamorph_index.SUFFIX:
            image_paths = natsorted(metamorph_index.list_indexed_paths(path))
            disk_files = [InputFile(image, (path.stem, image.name)) for image in image_paths]
        else:
            disk_files = [InputFile.from_path(path)]
    return [file for disk_file in disk_files for file in _expand_archive(disk_file, depth=1)]


def is_zarr_node(path: Path) -> bool:
    """Return whether ``path`` is the directory of a Zarr group or array."""
    return any((path / name).is_file() for name in _ZARR_METADATA_NAMES)


def close_files(files: Iterable[InputFile]) -> None:
    """Close the archives that contain ``files``. They are reopened on the next read."""
    for archive in {file.archive for file in files}:
        if archive is not None:
            archive.close()


def group_by_directory(files: Iterable[InputFile]) -> list[list[InputFile]]:
    """Group ``files`` by their parent directory or archive, in order of first appearance."""
    groups: dict[tuple[str, ...], list[InputFile]] = {}
    for file in files:
        groups.setdefault(file.parts[:-1], []).append(file)
    return list(groups.values())


def is_hidden_file(name: str) -> bool:
    """Return whether ``name`` is a dotfile, an Office lock file or operating-system metadata."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILE_NAMES


def _walk_directory(directory: Path, *, is_in_store: bool = False) -> list[Path]:
    """List the files under ``directory``. Of a Zarr store, list one metadata file by default."""

    def raise_error(error: OSError) -> None:
        raise error

    paths: list[Path] = []
    visited: set[Path] = set()
    for parent, subdirectories, names in os.walk(directory, onerror=raise_error, followlinks=True):
        # Symbolic links to other disks are common, and a link to an ancestor must not loop.
        if (resolved_parent := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        if not is_in_store and (metadata_names := _ZARR_METADATA_NAMES.intersection(names)):
            paths.append(Path(parent, min(metadata_names)))
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden_file(name))
        paths += [
            Path(parent, name)
            for name in names
            if not is_hidden_file(name) or (is_in_store and name.startswith(".z"))
        ]
    # The key of a whole path consists of those of its components, which mostly recur.
    get_key, depth = cache(_compute_sort_key), len(directory.parts)
    return sorted(
        paths, key=lambda path: [key for part in path.parts[depth:] for key in get_key(part)]
    )


def _compute_sort_key(name: str) -> tuple[object, ...]:
    """Return natsort's key of a path component, with a fast path for ASCII file names."""
    if (match := _ASCII_FILE_NAME.fullmatch(name)) is None:
        return tuple(_compute_natsort_key(name))
    tokens = _DIGITS.split(match[1])
    tokens[1::2] = map(int, tokens[1::2])
    return tuple(tokens if tokens[-1] else tokens[:-1]), (match[2],)


def _expand_archive(file: InputFile, depth: int) -> list[InputFile]:
    """Return the members of a zip other than xlsx or npz, or else the file that ``file`` means."""
    if file.name in _ZARR_METADATA_NAMES:
        if file.archive is not None:
            raise InputError(f"{file.path}: Zarr cannot be read within a zip. Unpack the zip.")
        return [ZarrStore(file.path.parent, file.parts[:-1] or (file.path.resolve().parent.name,))]
    if file.name.lower().endswith((".geojson.gz", ".json.gz")):
        # A browser may have decompressed the download and kept its name.
        file_type = _GzipFile if file.head.startswith(_GZIP_SIGNATURE) else InputFile
        return [file_type(file.path, (*file.parts[:-1], file.name[:-3]), file.archive, file.member)]
    if file.suffix in (".xlsx", ".npz") or not file.matches_format({".zip"}, ZIP_SIGNATURES):
        return [file]
    hint = "Unpack it, and pass the directory."
    limits.check_limit(file, depth, limits.MAX_ZIP_DEPTH, "levels of zip", hint)
    archive = _LazyArchive(file)
    try:
        with wrap_read_errors(file):
            entries = [entry for entry in archive.get_zip_file().infolist() if not entry.is_dir()]
    finally:
        archive.close()
    sizes = [0, *(entry.file_size for entry in entries)]
    limits.check_limit(file, sum(sizes), limits.MAX_ZIP_BYTES, "bytes when unpacked", hint)
    limits.check_limit(file, max(sizes), limits.MAX_ZIP_MEMBER_BYTES, "bytes in one file", hint)
    if any(entry.flag_bits & _ZIP_ENCRYPTED_FLAG for entry in entries):
        raise InputError(f"{file}: the zip needs a password. {hint}")
    names = [entry.filename for entry in entries]
    if "xl/workbook.xml" in names:
        return [file]
    if len(set(names)) < len(names):
        raise InputError(f"{file}: several files in it share a name. Save it with distinct names.")
    # Members are not sorted, since their order is that of ImageJ's ROI Manager.
    members = [
        InputFile(file.path, (*file.parts, *parts), archive, name)
        for name in names
        if (parts := [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")])
        and (not any(map(is_hidden_file, parts)) or parts[-1] in _ZARR_METADATA_NAMES)
    ]
    if not any(name.lower().endswith((".zip", ".gz", *_ZARR_METADATA_NAMES)) for name in names):
        return members
    return [nested for member in members for nested in _expand_archive(member, depth + 1)]
