"""The `Outlines` container: nodes, metadata and source polygons of a batch of shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.geometry.nodes import N_NODES, NodePolygons, normalize_nodes, resample_polygons
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.tracking.detections import Detections, concat_tables
from shapespace.tracking.polygons import detect_polygons
from shapespace.tracking.shared_labels import trace_labelled_cells
from shapespace.tracking.tracks import assign_tracks, drop_short_tracks


@dataclass(frozen=True, eq=False, repr=False)
class Outlines:
    """A batch of shapes. Row i of ``nodes``, ``table`` and ``polygons`` is the same shape.

    Create one with `read_outlines` or a ``from_*`` method, and select shapes by indexing.

    Attributes
    ----------
    nodes : ndarray of complex64, shape (n_shapes, 512)
        Equally spaced points x + iy along each outline, with mean 0, divided by the perimeter.
        May be a read-only memory map.
    table : DataFrame
        One row per shape: ``shape_id``, ``movie``, ``track``, ``frame``, ``time`` (in
        ``time_unit``), ``x``, ``y``, ``area``, ``perimeter`` (in ``length_unit``) and flags.
    polygons : sequence of ndarray, shape (n_vertices, 2)
        The source polygons in pixels, after staircase removal.
    excluded : DataFrame
        One row per object that was read but excluded, with its ``reason``.
    notes : tuple of str
        Messages about the assumptions made while reading.

    Examples
    --------
    >>> outlines = Outlines.from_polygons([[(0, 0), (4, 0), (0, 3)]])
    >>> outlines.nodes.shape, float(outlines.table["perimeter"][0])
    ((1, 512), 12.0)
    """

    nodes: np.ndarray
    table: pd.DataFrame
    polygons: Polygons
    excluded: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame({"reason": pd.Series(dtype="string")})
    )
    notes: tuple[str, ...] = ()

    @classmethod
    def from_detections(cls, detections: Detections) -> Self:
        """Resample the included objects of ``detections``.

        Parameters
        ----------
        detections : Detections
            All objects of an input, with polygons in pixels.

        Returns
        -------
        Outlines
            Objects that have an exclusion reason are listed in ``excluded``.
        """
        all_objects, is_included = build_shape_table(detections), detections.kept
        table = all_objects[is_included].drop(columns="reason").reset_index(drop=True)
        polygons = detections.polygons
        if not is_included.all():
            polygons = polygons.take(is_included)
        excluded = all_objects[~is_included].reset_index(drop=True)
        return cls(compute_nodes(table, polygons), table, polygons, excluded, detections.notes)

    @classmethod
    def from_polygons(
        cls,
        polygons: Iterable[ArrayLike],
        *,
        staircase: str = "auto",
        pixel_size: float | tuple[float, float] | None = None,
    ) -> Self:
        """Create outlines from polygon vertices.

        Parameters
        ----------
        polygons : iterable of array_like, shape (n_vertices, 2)
            The x, y vertices of each polygon, in pixels.
        staircase : {"auto", "remove", "keep"}
            Whether to smooth the pixel staircase. "auto" does so if the polygons follow the pixel
            grid.
        pixel_size : float or (float, float), optional
            Pixel size in µm, or pixel width and height. By default lengths are in pixels.

        Returns
        -------
        Outlines
            ``shape_id`` is the index in ``polygons``. Invalid polygons are listed in ``excluded``.

        Raises
        ------
        InputError
            If a polygon is not of shape (n_vertices, 2), or ``pixel_size`` is not positive.
        """
        batch = polygons if isinstance(polygons, Polygons) else Polygons.from_list(polygons)
        calibration = _build_calibration_columns(pixel_size, None)
        return cls.from_detections(detect_polygons(batch, staircase=staircase, **calibration))

    @classmethod
    def from_labels(
        cls,
        labels: ArrayLike,
        *,
        pixel_size: float | tuple[float, float] | None = None,
        frame_interval: float | None = None,
        stills: bool = False,
        min_frames: int = 1,
    ) -> Self:
        """Trace the objects of a label image, a binary mask, or a movie of either.

        Parameters
        ----------
        labels : array_like, shape (height, width) or (n_frames, height, width)
            Integer labels or a binary mask, with background 0. A lazy array or a list of frames is
            read one frame at a time.
        pixel_size : float or (float, float), optional
            Pixel size in µm, or pixel width and height. By default lengths are in pixels.
        frame_interval : float, optional
            Time between frames, in minutes. By default times are in frames.
        stills : bool
            If True, the frames are unrelated images and cells are not tracked.
        min_frames : int
            Tracks with fewer frames are listed in ``excluded``.

        Returns
        -------
        Outlines
            One shape per object and frame.

        Raises
        ------
        InputError
            If ``labels`` is not 2-D or 3-D, or ``pixel_size`` or ``frame_interval`` is not
            positive.
        """
        calibration = _build_calibration_columns(pixel_size, frame_interval)
        # np.asarray would load a lazy array, and reject a list of frames that differ in size.
        frames: Any = labels
        shape = getattr(frames, "shape", None) or (len(frames), *np.shape(next(iter(frames), ())))
        if len(shape) not in (2, 3):
            raise InputError(
                f"labels has shape {shape}. Pass one image (y, x) or a movie (frame, y, x)."
            )
        movie = [frames] if len(shape) == 2 else frames
        detections = trace_labelled_cells(movie.__getitem__, range(len(movie)), stills=stills)
        detections = assign_tracks(detections.assign(**calibration), stills=stills)
        return cls.from_detections(drop_short_tracks(detections, min_frames))

    @classmethod
    def from_nodes(cls, nodes: ArrayLike) -> Self:
        """Create outlines from nodes that are already resampled, centred and scaled.

        Parameters
        ----------
        nodes : array_like of complex, shape (n_shapes, 512)
            Equally spaced points x + iy. Rows with positive signed area are reversed in a copy; if
            there are none, a contiguous complex64 array is not copied.

        Returns
        -------
        Outlines
            ``polygons`` is a view of the nodes.

        Raises
        ------
        InputError
            If the shape or dtype is wrong, or a row has zero length or a non-finite value.
        """
        valid_nodes, measurements = normalize_nodes(nodes)
        polygons = NodePolygons(valid_nodes)
        default_columns = Detections.from_polygons(polygons).table.drop(columns="reason")
        return cls(valid_nodes, _join_measurements(default_columns, measurements), polygons)

    @classmethod
    def concat(cls, batches: Sequence[Outlines]) -> Self:
        """Concatenate batches of outlines.

        Parameters
        ----------
        batches : sequence of Outlines
            The batches, in order. May be empty.

        Returns
        -------
        Outlines
            If any ``shape_id`` is duplicated, all objects are renumbered from 0.
        """
        if not batches:
            return cls.from_nodes(np.empty((0, N_NODES), np.complex64))
        nodes = np.concatenate([batch.nodes for batch in batches])
        table = concat_tables([batch.table for batch in batches])
        excluded = concat_tables([batch.excluded for batch in batches])
        excluded = excluded.drop_duplicates(ignore_index=True)
        id_tables = [rows[["shape_id"]] for rows in (table, excluded) if "shape_id" in rows]
        if id_tables and concat_tables(id_tables).duplicated().any():
            table["shape_id"] = np.arange(len(table))
            excluded["shape_id"] = len(table) + np.arange(len(excluded))
        sources = [batch.polygons for batch in batches]
        has_only_nodes = all(isinstance(source, NodePolygons) for source in sources)
        polygons = NodePolygons(nodes) if has_only_nodes else Polygons.concat(sources)
        notes = tuple(dict.fromkeys(note for batch in batches for note in batch.notes))
        return cls(nodes, table, polygons, excluded, notes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: int | slice | ArrayLike) -> Self:
        """Return the shapes selected by an index, a slice, an index array or a boolean mask."""
        if isinstance(rows, pd.Series | pd.api.extensions.ExtensionArray) and (
            pd.api.types.is_bool_dtype(rows)
        ):
            # A comparison with a nullable column, such as track, gives a mask that contains NA.
            rows = pd.Series(rows).to_numpy(bool, na_value=False)
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows) if np.size(rows) else np.empty(0, np.intp)
        nodes = self.nodes[rows]
        has_only_nodes = isinstance(self.polygons, NodePolygons)
        polygons = NodePolygons(nodes) if has_only_nodes else self.polygons.take(rows)
        table = self.table.iloc[rows].reset_index(drop=True)
        return replace(self, nodes=nodes, table=table, polygons=polygons)

    def __repr__(self) -> str:
        return f"<Outlines: {len(self):,} shapes, {len(self.excluded):,} excluded>"


def build_shape_table(detections: Detections) -> pd.DataFrame:
    """Return the identifiers, time, position, size and flags of every object, included or not.

    ``x``, ``y``, ``area`` and ``perimeter`` are in ``length_unit``, and ``time`` in ``time_unit``.
    ``shape_id`` counts from 0 unless ``detections.table`` has that column.
    """
    table = detections.table
    measurements = measure_polygons(
        detections.polygons, table["pixel_width"], table["pixel_height"]
    )
    return _join_measurements(table, measurements)


def compute_nodes(table: pd.DataFrame, polygons: Polygons) -> np.ndarray:
    """Return the nodes of ``polygons`` at the pixel sizes in ``table``, (n_shapes, N_NODES).

    The vertices of rows whose ``is_nodes`` column is True are used without resampling.
    """
    nodes = resample_polygons(polygons, table["pixel_width"], table["pixel_height"])
    if "is_nodes" in table:
        is_nodes = table["is_nodes"].eq(True).to_numpy(bool, na_value=False)
        if is_nodes.any():
            xy = polygons.take(is_nodes).vertices.reshape(-1, N_NODES, 2)
            nodes[is_nodes] = normalize_nodes(xy @ np.array([1, 1j]))[0]
    return nodes


def _join_measurements(table: pd.DataFrame, measurements: PolygonMeasurements) -> pd.DataFrame:
    """Return a detections ``table`` with time and ``measurements``, in shape-table column order."""
    frame_interval = table["frame_interval"].to_numpy()
    has_interval = np.isfinite(frame_interval)
    missing = pd.Series(pd.NA, index=table.index, dtype="string")
    columns = {
        "shape_id": table.get("shape_id", np.arange(len(table))),
        "movie": table["movie"],
        "condition": table.get("condition", missing),
        "replicate": table.get("replicate", missing),
        "track": table["track"],
        "frame": table["frame"],
        "time": table["frame"] * np.where(has_interval, frame_interval, 1.0),
        "x": measurements.x,
        "y": measurements.y,
        "length_unit": table["length_unit"],
        "time_unit": pd.array(["frame", "min"], dtype="string").take(has_interval.astype(np.intp)),
        "area": measurements.area,
        "perimeter": measurements.perimeter,
    }
    return pd.DataFrame(columns | {name: table[name] for name in table if name not in columns})


def _build_calibration_columns(
    pixel_size: float | tuple[float, float] | None, frame_interval: float | None
) -> dict[str, Any]:
    """Validate the calibration, and return it as keyword arguments for `Detections.assign`."""
    for name, value in ("pixel_size", pixel_size), ("frame_interval", frame_interval):
        if value is not None and not np.all(np.isfinite(value) & np.greater(value, 0)):
            raise InputError(f"{name} must be a positive number, not {value}.")
    columns: dict[str, Any] = {} if frame_interval is None else {"frame_interval": frame_interval}
    if pixel_size is not None:
        width, height = np.broadcast_to(pixel_size, 2)
        columns |= {"pixel_width": width, "pixel_height": height, "length_unit": "µm"}
    return columns
