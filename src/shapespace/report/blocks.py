"""The blocks that sections consist of, and the layout of their figures.

Blocks hold plain text, which the templates escape. ``kind`` names the macro that renders a block.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapespace.plots.style import encode_figure

PAGE_WIDTH = 10.0  # inches; all figures have this width, so that their text has one size
PLOT_LEFT, PLOT_RIGHT = 0.085, 0.98  # the horizontal extent of axes, as fractions of PAGE_WIDTH
_MAX_NUMERIC_COLUMNS = 9  # more would not fit the width of a printed page


@dataclass(frozen=True)
class Paragraph:
    """Body text."""

    kind: ClassVar[str] = "paragraph"
    text: str
    heading: str = ""  # in bold before the text


@dataclass(frozen=True)
class Notice:
    """Highlighted text, such as a warning."""

    kind: ClassVar[str] = "notice"
    text: str
    heading: str = ""  # in bold before the text


@dataclass(frozen=True)
class Tiles:
    """A row of key figures."""

    kind: ClassVar[str] = "tiles"
    values: Sequence[tuple[str, str]]  # the formatted number and its label


@dataclass(frozen=True, eq=False)
class FigureBlock:
    """A figure and its source data, both of which can be exported under ``name``."""

    kind: ClassVar[str] = "figure"
    name: str  # unique in the report and used as a file name, so never user input
    figure: Figure
    table: pd.DataFrame
    description: str  # the alternative text
    caption: str

    @property
    def data_url(self) -> str:
        """The figure as an SVG data URL."""
        return encode_data_url(encode_figure(self.figure, "svg"), "image/svg+xml")


@dataclass(frozen=True)
class TableBlock:
    """A table of formatted text. Rows after the first ``visible_rows`` are collapsed."""

    kind: ClassVar[str] = "table"
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the remaining columns are numeric and right-aligned
    visible_rows: int = 15

    @property
    def column_groups(self) -> list[list[int]]:
        """The column indices of each table on the page. A wide table repeats its text columns."""
        column_count = max(map(len, [self.header, *self.rows[:1]]))
        text_indices = list(range(min(self.text_columns, column_count)))
        numeric_indices = range(len(text_indices), column_count)
        batches = list(batched(numeric_indices, _MAX_NUMERIC_COLUMNS, strict=False)) or [()]
        return [[*text_indices, *batch] for batch in batches]


@dataclass(frozen=True)
class Gallery:
    """A grid of thumbnails. Images after the first ``visible_images`` are collapsed."""

    kind: ClassVar[str] = "gallery"
    images: Sequence[tuple[str, str]]  # the data URL and the caption
    visible_images: int = 6


Block = Paragraph | Notice | Tiles | FigureBlock | TableBlock | Gallery


@dataclass(frozen=True)
class Section:
    """A part of the report with its own heading. ``anchor`` is its HTML id."""

    anchor: str
    title: str
    blocks: Sequence[Block]
    summary: str = ""  # one short sentence, visible while the section is collapsed
    is_collapsed: bool = True


def encode_data_url(data: bytes, media_type: str) -> str:
    """Return ``data`` as a base64 data URL."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode('ascii')}"


def count_panel_columns(panel_count: int) -> int:
    """Return the number of columns in the layout of `create_map_panels`."""
    return 2 if panel_count in (1, 2, 4) else 3


def create_map_panels(
    panel_count: int, right: float = PLOT_RIGHT, *, spacing: float = 0.07
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of ``panel_count`` axes, each with space for a title.

    ``right`` is the right edge of the grid, as a fraction of the figure's width, and ``spacing``
    the gap between columns, as a fraction of a panel's width.
    """
    column_count = count_panel_columns(panel_count)
    row_count = -(-panel_count // column_count)
    panel_height, title_height, label_height = 6 / column_count, 0.7, 0.55  # inches
    height = row_count * (panel_height + title_height) + label_height
    figure = Figure((PAGE_WIDTH, height))
    margin = 0.2 if panel_count == 1 else 0
    grid = figure.add_gridspec(
        row_count,
        min(column_count, panel_count),
        left=PLOT_LEFT + margin,
        right=right - margin,
        bottom=label_height / height,
        top=1 - title_height / height,
        wspace=spacing,
        hspace=title_height / panel_height,
    )
    return figure, [figure.add_subplot(grid[index]) for index in range(panel_count)]


def hide_inner_labels(axes: list[Axes]) -> None:
    """Remove the labels and ticks of `create_map_panels`, except on the left and bottom edges."""
    column_count = count_panel_columns(len(axes))
    for index, ax in enumerate(axes):
        if index % column_count:
            ax.set(ylabel="", yticks=[])
        if index + column_count < len(axes):
            ax.set(xlabel="", xticks=[])
