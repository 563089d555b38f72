"""The table of all objects detected in an input, included or excluded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.geometry.polygons import Polygons


class ColumnSpec(NamedTuple):
    """The pandas dtype of a column, and its value where the input provides none."""

    dtype: str
    default: str | float | None


COLUMNS = {
    "movie": ColumnSpec("string", ""),  # one field of view; a still is a movie of one frame
    "frame": ColumnSpec("int64", 0),  # zero-based
    "label": ColumnSpec("string", ""),  # the input's identifier: label value, ROI name or shape_id
    "source_track": ColumnSpec("string", None),  # the input's track name
    "track": ColumnSpec("Int64", None),  # unique within the movie; missing for stills
    "parent": ColumnSpec("Int64", None),  # the track of the mother cell
    "reason": ColumnSpec("string", ""),  # the exclusion reason; empty if the object is included
    "touching": ColumnSpec("bool", False),  # in contact with another object in its frame
    "clump": ColumnSpec("bool", False),  # several cells, which were seen to merge or to separate
    "hole_share": ColumnSpec("float64", 0.0),  # filled holes, as a fraction of the outline's area
    "stray_share": ColumnSpec("float64", 0.0),  # fraction of the area in discarded components
    "repaired": ColumnSpec("bool", False),  # a small self-intersection loop was removed
    "pixel_width": ColumnSpec("float64", 1.0),  # length_unit per unit of the polygon's x
    "pixel_height": ColumnSpec("float64", 1.0),
    "length_unit": ColumnSpec("string", "px"),  # or "µm"
    "frame_interval": ColumnSpec("float64", np.nan),  # minutes
}


def concat_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of ``tables``. Empty tables do not affect the column dtypes."""
    joined = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    # A user's column may be text in one table and numbers in another.
    mixed_columns = [
        name
        for name in joined.columns[joined.dtypes == np.dtype(object)]
        if any(isinstance(table.dtypes.get(name), pd.StringDtype) for table in tables)
    ]
    return joined.astype(dict.fromkeys(mixed_columns, "string")) if mixed_columns else joined


@dataclass(frozen=True, eq=False)
class Detections:
    """One table row and one polygon per object. Exclusion sets ``reason`` and deletes no row.

    Attributes
    ----------
    table
        Has all of ``COLUMNS``, and optional columns such as ``shape_id``, ``condition`` and
        ``replicate`` if the input provides them.
    polygons
        In pixels, with the origin at the centre of the first pixel. An excluded object retains
        its polygon, so that it can be restored.
    notes
        Messages for the user about the decisions made while reading.
    """

    table: pd.DataFrame
    polygons: Polygons
    notes: tuple[str, ...] = ()

    @classmethod
    def from_polygons(cls, polygons: Polygons, /, **columns: object) -> Self:
        """Create detections without validation. Each column is a scalar or one value per object."""
        defaults = {name: spec.default for name, spec in COLUMNS.items()}
        empty = cls(pd.DataFrame(index=pd.RangeIndex(len(polygons))), polygons)
        return empty.assign(**defaults | columns)

    @classmethod
    def concat(cls, batches: Iterable[Detections]) -> Self:
        """Concatenate ``batches`` in order, and remove duplicate notes."""
        tables: list[pd.DataFrame] = []
        notes: list[str] = []

        # A generator, so that only one batch's vertices are in memory at a time.
        def iter_polygons() -> Iterator[Polygons]:
            for batch in batches:
                tables.append(batch.table)
                notes.extend(batch.notes)
                yield batch.polygons

        polygons = Polygons.concat(iter_polygons())
        if not tables:
            return cls.from_polygons(polygons)
        return cls(concat_tables(tables), polygons, tuple(dict.fromkeys(notes)))

    @property
    def kept(self) -> np.ndarray:
        """Boolean mask, shape (n_objects,), of the objects without an exclusion reason."""
        return np.asarray(self.table["reason"] == "", bool)

    def assign(self, /, **columns: object) -> Self:
        """Return a copy with ``columns`` set. A Series is aligned by position, not by index."""
        table = self.table.copy()
        for name, values in columns.items():
            values = values.array if isinstance(values, pd.Series) else values
            dtype = COLUMNS[name].dtype if name in COLUMNS else None
            table[name] = pd.Series(values, index=table.index, dtype=dtype)
        return replace(self, table=table)

    def exclude(self, mask: ArrayLike, reason: str) -> Self:
        """Set ``reason`` where ``mask`` is True. An excluded object retains its first reason."""
        return self.assign(reason=self.table["reason"].mask(self.kept & np.asarray(mask), reason))

    def with_tracks(self, track: np.ndarray, parent: np.ndarray) -> Self:
        """Return a copy with ``track`` and ``parent`` set from integer arrays; -1 is missing."""
        return self.assign(
            track=pd.arrays.IntegerArray(track, track < 0),
            parent=pd.arrays.IntegerArray(parent, parent < 0),
        )

    def with_note(self, note: str) -> Self:
        """Return a copy with ``note`` appended to ``notes``."""
        return replace(self, notes=(*self.notes, note))

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return the objects selected by a slice, row indices or a boolean mask."""
        table = self.table.iloc[rows].reset_index(drop=True)
        return replace(self, table=table, polygons=self.polygons.take(rows))

    def __len__(self) -> int:
        return len(self.table)
