"""The input of the report's sections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from shapespace.geometry.polygons import Polygons
from shapespace.ingest.previews import Preview
from shapespace.ingest.raw_images import RawImages
from shapespace.outlines.outlines import Outlines
from shapespace.plots.colours import MUTED, assign_group_colours
from shapespace.plots.view import MapView
from shapespace.report.findings import Finding
from shapespace.report.formatting import MISSING_NAME, index_groups
from shapespace.settings import Settings


@dataclass(frozen=True)
class InputSummary:
    """The object counts and notes of one input file or directory."""

    name: str
    read_count: int
    notes: tuple[str, ...] = ()
    included_count: int | None = None  # None if unknown


@dataclass(frozen=True, eq=False)
class MapSummary:
    """How the map was computed."""

    eigenvalues: np.ndarray  # descending; any beyond the coordinates appear only in the spectrum
    bandwidth: float
    solver: Literal["exact", "landmarks"]
    n_landmarks: int | None = None
    landmark_error: np.ndarray | None = None  # each coordinate's RMS error divided by its SD


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The data, settings and results of a study, as the sections read them.

    ``shapes`` has one row per outline, in the same order, with ``movie``, ``condition``,
    ``replicate``, ``track``, ``frame``, ``length_unit``, ``area``, ``perimeter`` and ``dc1`` to
    ``dcK``. Condition, replicate and track may be missing values. The quality flags are read from
    ``outlines.table``.
    """

    title: str
    outlines: Outlines
    shapes: pd.DataFrame
    excluded: pd.DataFrame  # movie, condition, replicate, frame, label, reason
    inputs: Sequence[InputSummary]
    map: MapSummary
    settings: Settings = field(default_factory=Settings)
    versions: Mapping[str, str] = field(default_factory=dict)  # by package name
    simulated: bool = False
    notices: Sequence[str] = ()  # displayed at the top of the report
    results: Sequence[object] = ()  # of the analyses; at most one of each type
    # Sample frames, each with the polygons of its objects and a mask of the included ones
    previews: Sequence[tuple[Preview, Polygons, np.ndarray]] = ()
    findings: Sequence[Finding] = ()
    scale_outlines: Callable[[Outlines], Outlines] = lambda outlines: outlines  # as the map does
    # Takes a movie, and returns its raw images and its name among them, or None
    open_raw_images: Callable[[str], tuple[RawImages, str] | None] = lambda _: None

    def get_result[Result](self, result_type: type[Result]) -> Result | None:
        """Return the element of ``results`` that has ``result_type``, or None."""
        return next((result for result in self.results if isinstance(result, result_type)), None)

    def get_source_table(self, *columns: str) -> pd.DataFrame:
        """Return the source data of a figure of the map: shape_id, dc1, dc2 and ``columns``."""
        return self.shapes.filter(["shape_id", "dc1", "dc2", *columns])

    @cached_property
    def view(self) -> MapView:
        """The view of the map that all figures of the report share."""
        coordinates = self.shapes.filter(regex=r"^dc\d+$").to_numpy(float)
        return MapView.of(coordinates, self.map.eigenvalues)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The row indices of each compared group in display order, then of `MISSING_NAME`."""
        return index_groups(self.shapes, self.settings.group, self.settings)

    @cached_property
    def group_colours(self) -> dict[str, str]:
        """The colour of each of ``groups``. Shapes without a group are grey beside named ones."""
        colours = assign_group_colours(self.groups)
        return colours | ({MISSING_NAME: MUTED} if len(colours) > 1 else {})
