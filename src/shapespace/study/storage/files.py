"""The files inside an artifact directory: arrays, tables, metadata and records."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import parquet

from shapespace.geometry.polygons import Polygons

_METADATA_NAME = "facts.json"


def load_array(directory: Path, name: str) -> np.ndarray:
    """Memory-map an array, read-only."""
    array: np.ndarray = np.load(directory / f"{name}.npy", mmap_mode="r")
    return array


def save_array(directory: Path, name: str, array: np.ndarray) -> None:
    """Write an array as ``NAME.npy``."""
    np.save(directory / f"{name}.npy", array, allow_pickle=False)


@contextmanager
def open_array_writer(
    directory: Path, name: str, dtype: DTypeLike, column_count: int
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows to a stored array, which is never whole in memory."""
    # Not a memory map: with one, a full disk kills the process instead of raising OSError.
    with (directory / f"{name}.npy").open("wb") as file:
        row_count = 0

        def write_header() -> None:
            # NumPy pads the header, so that the row count can grow without moving the data.
            shape = row_count, column_count
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            )

        def append_rows(rows: np.ndarray) -> None:
            nonlocal row_count
            row_count += len(rows)
            file.write(np.ascontiguousarray(rows, dtype).data)

        write_header()
        yield append_rows
        write_header()


def load_table(
    directory: Path, name: str, filters: Sequence[tuple[str, str, object]] | None = None
) -> pd.DataFrame:
    """Read ``NAME.parquet``, or those of its rows that pass pyarrow's ``filters``."""
    # Text stays in Arrow arrays, since a Python object per cell would take most of the time.
    text_dtypes = dict.fromkeys([pa.string(), pa.large_string()], pd.StringDtype("pyarrow"))
    table = parquet.read_table(directory / f"{name}.parquet", filters=filters)
    return table.to_pandas(types_mapper=text_dtypes.get)


def save_table(directory: Path, name: str, table: pd.DataFrame) -> None:
    """Write a table as ``NAME.parquet``."""
    table.to_parquet(directory / f"{name}.parquet", index=False, row_group_size=65_536)


def load_metadata(directory: Path) -> Any:
    """Return the JSON value that `save_metadata` wrote."""
    return json.loads((directory / _METADATA_NAME).read_bytes())


def save_metadata(directory: Path, metadata: Mapping[str, object]) -> None:
    """Write an artifact's small values."""
    (directory / _METADATA_NAME).write_text(json.dumps(metadata, indent=2), encoding="utf-8")


def load_polygons(directory: Path, prefix: str = "") -> Polygons:
    """Memory-map the polygons that `save_polygons` wrote."""
    return Polygons(
        load_array(directory, f"{prefix}vertices"), load_array(directory, f"{prefix}offsets")
    )


def save_polygons(directory: Path, polygons: Polygons, prefix: str = "") -> None:
    """Write polygons as two arrays, whose names start with ``prefix``."""
    save_array(directory, f"{prefix}vertices", polygons.vertices)
    save_array(directory, f"{prefix}offsets", polygons.offsets)


class RecordType(NamedTuple):
    """How one dataclass is stored: under ``kind``, with ``fields`` as stored name: attribute."""

    kind: str
    dataclass: type
    fields: Mapping[str, str]


def define_record(kind: str, dataclass: type, /, **fields: str) -> RecordType:
    """Return the `RecordType` whose stored field names are the keywords."""
    return RecordType(kind, dataclass, fields)


@dataclasses.dataclass(frozen=True)
class RecordSchema[Record]:
    """Stores a dataclass of tables, arrays, JSON values, and lists, dicts or records of those."""

    root: type[Record]
    record_types: Sequence[RecordType]
    file_stem: str = "result"

    def save(self, directory: Path, record: Record) -> None:
        """Write ``FILE_STEM.json``, and a file per table and array."""
        types = {record_type.dataclass: record_type for record_type in self.record_types}
        file_numbers = count()

        def encode(value: Any, name: str) -> object:
            if isinstance(value, pd.DataFrame):
                save_table(directory, stem := f"{name}-{next(file_numbers)}", value)
                return {"table": stem}
            if isinstance(value, np.ndarray) and value.dtype == object:
                return {"texts": value.tolist()}
            if isinstance(value, np.ndarray):
                save_array(directory, stem := f"{name}-{next(file_numbers)}", value)
                return {"array": stem}
            if dataclasses.is_dataclass(value):
                kind, _, fields = types[type(value)]
                stored = {key: encode(getattr(value, field), key) for key, field in fields.items()}
                return {"record": kind, "fields": stored}
            if isinstance(value, dict):
                # Keys may be user text, so they are not used in file names.
                return {"dict": {key: encode(item, name) for key, item in value.items()}}
            if isinstance(value, list | tuple):
                return [encode(item, name) for item in value]
            return value.item() if isinstance(value, np.generic) else value

        text = json.dumps(encode(record, self.file_stem))
        (directory / f"{self.file_stem}.json").write_text(text, encoding="utf-8")

    def load(self, directory: Path) -> Record:
        """Return the record that `save` wrote. Only ``record_types`` can be instantiated."""
        types = {record_type.kind: record_type for record_type in self.record_types}

        def decode(stored: Any) -> Any:
            match stored:
                case {"table": stem}:
                    return load_table(directory, Path(stem).name)
                case {"texts": texts}:
                    return np.array(texts, object)
                case {"array": stem}:
                    return np.load(directory / f"{Path(stem).name}.npy")
                case {"record": kind, "fields": values}:
                    _, dataclass, fields = types[kind]
                    return dataclass(**{fields[key]: decode(item) for key, item in values.items()})
                case {"dict": items}:
                    return {key: decode(item) for key, item in items.items()}
                case list():
                    return [decode(item) for item in stored]
            return stored

        record: Record = decode(json.loads((directory / f"{self.file_stem}.json").read_bytes()))
        return record
