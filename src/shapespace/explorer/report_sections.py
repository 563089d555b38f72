"""Data of the Compare view: report sections as JSON, and their figures and tables as files."""

import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

import pandas as pd

from shapespace.core.errors import InputError
from shapespace.explorer.map_data import MISSING_CATEGORY, encode_categories, list_sheet_columns
from shapespace.explorer.session import Session
from shapespace.io.export.tables import write_table
from shapespace.study.exports import EXPORTS
from shapespace.study.reporting import build_report_content
from shapespace.study.study import Study

# report.blocks and report.page import Matplotlib, which is slow, so they are imported on use.
if TYPE_CHECKING:
    from shapespace.report.blocks import Block, Section

_SECTIONS_BY_TOPIC = {
    "Findings": ("findings",),
    "Groups": (
        "comparison",
        "designs.build_strata_section",
        "designs.build_trend_section",
        "conditions",
        "batches",
    ),
    "Dynamics": ("dynamics", "forecasts"),
    "Turns": ("turns",),
}
_MATPLOTLIB_LOCK = threading.Lock()


class CompareMetadata(TypedDict):
    """The contents of the Compare view's controls."""

    topics: dict[str, tuple[str, ...]]  # section names by topic
    groups: dict[str, list[str]]  # group names by column
    units: list[str]
    figure_formats: Sequence[str]
    exports: dict[str, list[str]]  # file suffixes by table


class _TextRecord(TypedDict):
    kind: Literal["paragraph", "notice"]
    text: str


class _MetricsRecord(TypedDict):
    kind: Literal["metrics"]
    values: Sequence[tuple[str, str]]  # value, label


class _FigureRecord(TypedDict):
    kind: Literal["figure"]
    url: str
    description: str
    caption: str


class _TableRecord(TypedDict):
    kind: Literal["table"]
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int
    visible_count: int


class _GalleryRecord(TypedDict):
    kind: Literal["gallery"]
    images: Sequence[tuple[str, str]]  # data URL, caption
    visible_count: int


type _BlockRecord = _TextRecord | _MetricsRecord | _FigureRecord | _TableRecord | _GalleryRecord


class SectionRecord(TypedDict):
    """A section of the report, with its figures as data URLs."""

    title: str
    blocks: list[_BlockRecord]


class Download(NamedTuple):
    """A file for the browser to save."""

    content: bytes
    file_name: str


def describe_comparisons(session: Session, study: Study) -> CompareMetadata:
    """Return the topics, the values of the comparison settings, and the available downloads."""
    from shapespace.report.page import FIGURE_FORMATS

    def list_groups(column: str) -> list[str]:
        names = encode_categories(session, column).legend["names"]
        return [name for name in names if name != MISSING_CATEGORY]

    columns = list_sheet_columns(study)
    return CompareMetadata(
        topics=_SECTIONS_BY_TOPIC,
        groups={column: list_groups(column) for column in columns},
        units=list(dict.fromkeys(["replicate", *columns, "movie", "track", "shape"])),
        figure_formats=FIGURE_FORMATS,
        exports={table: list(writers) for table, writers in EXPORTS.items()},
    )


def serialize_section(session: Session, name: str) -> SectionRecord | None:
    """Return the report section ``name``, or None if it does not apply to this study."""

    def create_record(_: Study) -> SectionRecord | None:
        if (section := _get_section(session, name)) is None:
            return None
        return SectionRecord(
            title=section.title, blocks=list(map(_serialize_block, section.blocks))
        )

    return session.get_cached(("section record", name), create_record)


def _get_section(session: Session, name: str) -> Section | None:
    from shapespace.report.page import build_section

    if not any(name in names for names in _SECTIONS_BY_TOPIC.values()):
        raise InputError(f"The Compare view has no section {name!r}.")
    with _MATPLOTLIB_LOCK:
        return session.get_cached(
            ("section", name), lambda study: build_section(name, build_report_content(study))
        )


def _serialize_block(block: Block) -> _BlockRecord:
    from shapespace.report.blocks import FigureBlock, Gallery, Notice, Paragraph, TableBlock, Tiles

    match block:
        case Paragraph():
            return _TextRecord(kind="paragraph", text=block.text)
        case Notice():
            return _TextRecord(kind="notice", text=block.text)
        case Tiles():
            return _MetricsRecord(kind="metrics", values=block.values)
        case FigureBlock():
            return _FigureRecord(
                kind="figure",
                url=block.data_url,
                description=block.description,
                caption=block.caption,
            )
        case TableBlock():
            return _TableRecord(
                kind="table",
                title=block.title,
                header=block.header,
                rows=block.rows,
                text_column_count=block.text_columns,
                visible_count=block.visible_rows,
            )
        case Gallery():
            return _GalleryRecord(
                kind="gallery", images=block.images, visible_count=block.visible_images
            )


def export_block(session: Session, name: str, index: int, file_format: str) -> Download:
    """Return the figure or table at ``index`` in the section ``name`` as a file."""
    from shapespace.report.blocks import FigureBlock, TableBlock
    from shapespace.report.page import FIGURE_FORMATS, encode_figure_block

    section = _get_section(session, name)
    block = section.blocks[index] if section and 0 <= index < len(section.blocks) else None
    if isinstance(block, FigureBlock) and file_format in FIGURE_FORMATS:
        return Download(encode_figure_block(block, file_format), f"{block.name}.{file_format}")
    if isinstance(block, TableBlock) and file_format == "csv":
        table = pd.DataFrame(block.rows, columns=list(block.header) or None).rename(columns=str)
        with TemporaryDirectory() as directory:
            write_table(table, path := Path(directory) / "table.csv")
            return Download(path.read_bytes(), f"{name}-table-{index + 1}.csv")
    raise InputError(
        f"The section {name!r} has no figure or table at index {index} in format {file_format!r}."
    )


def export_table(study: Study, table: str, suffix: str, directory: Path) -> Path:
    """Write the study's export ``table`` into ``directory``, and return the file's path."""
    if suffix not in EXPORTS.get(table, ()):
        raise InputError(f"There is no export with table={table!r} and suffix={suffix!r}.")
    study.export(table, path := directory / f"{table}{suffix}")
    if path.is_dir():  # GEFF
        return Path(shutil.make_archive(str(path), "zip", directory, path.name))
    return path
