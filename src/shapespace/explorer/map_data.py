"""Data of the Map view: point coordinates, colour codes, lasso statistics and drawn regions."""

from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from natsort import index_natsorted
from pydantic import BaseModel, FiniteFloat

from shapespace.analysis.groups.design import format_group_name
from shapespace.analysis.regions.geometric import DrawnRegion
from shapespace.core.errors import InputError
from shapespace.distance.alignment import mean_nodes, sample_rows
from shapespace.explorer.graphics import Icon, create_icons
from shapespace.explorer.session import Session
from shapespace.outlines.features import FEATURES
from shapespace.plots.colours import PAPER_STATE_PALETTE_INDICES
from shapespace.plots.view import MapView
from shapespace.report.formatting import list_group_names
from shapespace.study.study import Study

MAX_DISPLAYED_POINTS = 100_000
MISSING_CATEGORY = "(none)"
_COLOUR_LEVEL_COUNT = 64
_GALLERY_SIZE = 12
_REGION_LABELS = {"grid_region": "Grid region", "som_region": "SOM region", "cluster": "Cluster"}
_INTEGER_CATEGORY_COLUMNS = {*_REGION_LABELS, "exemplar", "track", "parent"}

MapPoint = tuple[FiniteFloat, FiniteFloat]


class MapAxes(BaseModel):
    """The coordinates on the two axes, counted from 1."""

    x: int = 1
    y: int = 2


class PointRequest(MapAxes):
    """A point on the displayed axes."""

    point: MapPoint


class LassoRequest(MapAxes):
    """A polygon on the displayed axes. Shapes with ``hidden_codes`` are not counted."""

    vertices: list[MapPoint]
    filter_column: str | None = None
    hidden_codes: list[int] = []


class NamedPolygon(MapAxes):
    """A drawn region, in requests and responses."""

    name: str
    vertices: list[MapPoint]


class ColumnDescription(TypedDict):
    """A column of the shapes table, as listed in the page's selectors."""

    name: str
    label: str
    heading: str
    is_categorical: bool


class MapDescription(TypedDict):
    """The contents of the Map view's controls."""

    captions: list[str]  # one per coordinate
    columns: list[ColumnDescription]
    group_column: str
    state_palette_indices: dict[str, int]


class CategoryLegend(TypedDict):
    """The name and shape count of each code of a categorical column."""

    names: list[str]
    counts: np.ndarray
    missing_code: int


class NumericLegend(TypedDict):
    """The colour scale of a numeric column. The code ``len(colours)`` means missing."""

    min_value: float
    max_value: float
    colours: list[str]


class EncodedColumn[Legend](NamedTuple):
    """A column as int32 codes, shape (n_shapes,), and their legend."""

    codes: np.ndarray
    legend: Legend


class GroupCount(TypedDict):
    """The number of a group's visible shapes, in the lasso and in total."""

    code: int
    name: str
    selected_count: int
    total_count: int


class OutlineGallery(TypedDict):
    """Rows of the shapes table, with their outlines."""

    rows: np.ndarray
    outlines: list[Icon]


class LassoSummary(TypedDict):
    """The shapes inside a lasso."""

    selected_count: int
    total_count: int
    mean_outline: Icon
    gallery: OutlineGallery
    groups: list[GroupCount]


def sample_displayed_rows(study: Study) -> np.ndarray:
    """Return the rows that the page draws: a fixed sample of at most MAX_DISPLAYED_POINTS."""
    return sample_rows(np.arange(len(study.coordinates)), MAX_DISPLAYED_POINTS)


def project_coordinates(study: Study, x: int = 1, y: int = 2) -> MapView:
    """Return the view of the one-based coordinates ``x`` and ``y``.

    A map with one coordinate ignores both arguments, and is jittered vertically.
    """
    coordinate_count = study.coordinates.shape[1]
    columns = [0] if coordinate_count == 1 else [x - 1, y - 1]
    is_in_range = all(0 <= column < coordinate_count for column in columns)
    if len(set(columns)) < len(columns) or not is_in_range:
        raise InputError(
            f"x={x} and y={y} must be different coordinates from 1 to {coordinate_count}."
        )
    return MapView.of(study.coordinates[:, columns], study.space.eigenvalues_[columns])


def pack_points(study: Study, x: int, y: int) -> np.ndarray:
    """Concatenate the extent (left, right, bottom, top), the displayed rows, their x and y."""
    view, rows = project_coordinates(study, x, y), sample_displayed_rows(study)
    return np.concatenate([view.extent, rows, *view.points[rows].T])


def describe_map(study: Study) -> MapDescription:
    """Return the axis captions and the columns that the map can be coloured by."""
    return MapDescription(
        captions=study.axes.captions["caption"].tolist(),
        columns=_describe_columns(study),
        group_column=get_group_column(study),
        state_palette_indices=PAPER_STATE_PALETTE_INDICES,
    )


def _describe_columns(study: Study) -> list[ColumnDescription]:
    shapes, sheet_columns = study.shapes, list_sheet_columns(study)
    length_units = shapes["length_unit"].unique()
    length_unit = length_units[0] if len(length_units) == 1 else "mixed units"

    def get_heading_and_label(name: str) -> tuple[str, str]:
        label = name.replace("_", " ").capitalize()
        if name in (*sheet_columns, "movie", "track"):
            return "Groups", label
        if name in FEATURES:
            return "Features", FEATURES[name].format_axis_label(length_unit)
        if name.startswith("in_"):
            return "Regions and states", f"In {name.removeprefix('in_')}"
        if name in (*_REGION_LABELS, "exemplar", "state", "phase"):
            return "Regions and states", _REGION_LABELS.get(name, label)
        if name == "time":
            return "Time", f"Time ({', '.join(shapes['time_unit'].unique())})"
        return "Time" if name == "frame" else "Other", label

    def describe_column(name: str) -> ColumnDescription:
        heading, label = get_heading_and_label(name)
        return ColumnDescription(
            name=name, label=label, heading=heading, is_categorical=_is_categorical(shapes[name])
        )

    names = shapes.columns.drop("shape_id")
    return [describe_column(name) for name in names if shapes[name].notna().any()]


def list_sheet_columns(study: Study) -> list[str]:
    """Return the sample sheet's grouping columns that have at least one value."""
    custom_columns = (name for source in study.manifest.sources for name in source.columns)
    names = dict.fromkeys(["condition", "replicate", *custom_columns])
    return [name for name in names if name in study.shapes and study.shapes[name].notna().any()]


def get_group_column(study: Study) -> str:
    """Return the column named by the ``group`` setting if it has values, else "movie"."""
    return study.settings.group if study.settings.group in list_sheet_columns(study) else "movie"


def encode_column(
    session: Session, name: str
) -> EncodedColumn[CategoryLegend] | EncodedColumn[NumericLegend]:
    """Return the column ``name`` of the shapes table as category codes or colour levels."""
    if _is_categorical(_get_column(session.study, name)):
        return encode_categories(session, name)
    return session.get_cached(
        ("colour levels", name), lambda study: _quantize_values(_get_column(study, name))
    )


def encode_categories(session: Session, name: str) -> EncodedColumn[CategoryLegend]:
    """Return the column ``name`` as codes in the report's order, with missing values last."""
    return session.get_cached(("categories", name), lambda study: _factorize_column(study, name))


def _get_column(study: Study, name: str) -> pd.Series:
    if name not in study.shapes:
        raise InputError(f"The shapes table has no column {name!r}.")
    return study.shapes[name]


def _is_categorical(column: pd.Series) -> bool:
    return column.dtype.kind not in "iuf" or column.name in _INTEGER_CATEGORY_COLUMNS


def _factorize_column(study: Study, name: str) -> EncodedColumn[CategoryLegend]:
    column = _get_column(study, name)
    codes, values = pd.factorize(column)
    sort_keys = values.tolist()
    if name == study.settings.group:
        group_names = list_group_names(study.shapes, study.settings)
        ranks = {group_name: rank for rank, group_name in enumerate(group_names)}
        sort_keys = [ranks[format_group_name(value)] for value in sort_keys]
    order = index_natsorted(sort_keys)
    # factorize gives missing values the code -1, which indexes the appended element.
    codes = np.append(np.argsort(order), len(values))[codes].astype(np.int32)
    counts = np.bincount(codes)
    labels = {False: "No", True: "Yes"} if column.dtype.kind == "b" else {}
    names = [*(labels.get(value, str(value)) for value in values[order]), MISSING_CATEGORY]
    legend = CategoryLegend(names=names[: len(counts)], counts=counts, missing_code=len(values))
    return EncodedColumn(codes, legend)


def _quantize_values(column: pd.Series) -> EncodedColumn[NumericLegend]:
    """Divide the range from the 1st to the 99th percentile into _COLOUR_LEVEL_COUNT levels."""
    from matplotlib import colormaps  # slow to import
    from matplotlib.colors import to_hex

    values = column.to_numpy(float, na_value=np.nan)
    is_finite = np.isfinite(values)
    low, high = np.percentile(values[is_finite], [1, 99]) if is_finite.any() else (0, 0)
    fractions = (values - low) / (high - low or 1)
    levels = np.clip(fractions * _COLOUR_LEVEL_COUNT, 0, _COLOUR_LEVEL_COUNT - 1)
    codes = np.where(is_finite, levels, _COLOUR_LEVEL_COUNT).astype(np.int32)
    colours = [
        to_hex(rgba) for rgba in colormaps["viridis"](np.linspace(0, 1, _COLOUR_LEVEL_COUNT))
    ]
    return EncodedColumn(codes, NumericLegend(min_value=low, max_value=high, colours=colours))


def reconstruct_outline(study: Study, request: PointRequest) -> Icon:
    """Return the inverse transform of a point. The other coordinates are left unconstrained."""
    project_coordinates(study, request.x, request.y)  # validates x and y
    point = np.full(study.coordinates.shape[1], np.nan)
    for coordinate, value in zip((request.x, request.y)[: len(point)], request.point, strict=False):
        point[coordinate - 1] = value
    return create_icons(study.space.inverse_transform(point).nodes)[0]


def summarise_lasso(session: Session, study: Study, request: LassoRequest) -> LassoSummary:
    """Summarise all visible shapes in a polygon, including those that the page does not draw."""
    is_visible = np.ones(len(study.coordinates), bool)
    if request.filter_column is not None:
        filter_codes = encode_column(session, request.filter_column).codes
        is_visible = ~np.isin(filter_codes, request.hidden_codes)
    polygon = DrawnRegion("lasso", [list(vertex) for vertex in request.vertices])
    points = project_coordinates(study, request.x, request.y).points
    is_selected = is_visible & polygon.contains(points)
    nodes = study.outlines.nodes
    labels = is_selected.astype(np.int8) - 1
    mean = mean_nodes(nodes, labels, reflection=study.settings.reflection, n_labels=1)
    gallery_rows = sample_rows(np.flatnonzero(is_selected), _GALLERY_SIZE)
    groups = encode_categories(session, get_group_column(study))
    return LassoSummary(
        selected_count=int(is_selected.sum()),
        total_count=int(is_visible.sum()),
        mean_outline=create_icons(mean)[0],
        gallery=OutlineGallery(rows=gallery_rows, outlines=create_icons(nodes[gallery_rows])),
        groups=_count_by_group(groups, is_selected, is_visible),
    )


def _count_by_group(
    groups: EncodedColumn[CategoryLegend], is_selected: np.ndarray, is_visible: np.ndarray
) -> list[GroupCount]:
    names = groups.legend["names"]
    selected_counts = np.bincount(groups.codes[is_selected], minlength=len(names))
    total_counts = np.bincount(groups.codes[is_visible], minlength=len(names))
    return [
        GroupCount(
            code=code,
            name=names[code],
            selected_count=selected_counts[code],
            total_count=total_counts[code],
        )
        for code in np.flatnonzero(total_counts).tolist()
    ]


def list_regions(study: Study) -> list[NamedPolygon]:
    """Return the regions that are drawn on the study's current map."""
    return [
        NamedPolygon(
            name=region.name,
            vertices=[(x, y) for x, y in region.vertices],
            x=region.x_coordinate,
            y=region.y_coordinate,
        )
        for region in study.list_drawn_regions()
    ]


def create_region(study: Study, polygon: NamedPolygon) -> None:
    """Save ``polygon`` as a drawn region, or raise InputError if its name is in use."""
    name = polygon.name.strip()
    if any(region.name == name for region in study.list_drawn_regions()):
        raise InputError(f"The region “{name}” already exists. Delete it, or choose another name.")
    study.draw_region(name, polygon.vertices, coordinates=(polygon.x, polygon.y))
