"""The sections on the inputs: outlines over raw frames, and counts of excluded objects."""

from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from natsort import natsorted

from shapespace.geometry.polygons import Polygons
from shapespace.ingest.previews import Preview
from shapespace.report.blocks import (
    Block,
    Gallery,
    Notice,
    Paragraph,
    Section,
    TableBlock,
    encode_data_url,
)
from shapespace.report.content import ReportContent
from shapespace.report.formatting import (
    MISSING_NAME,
    format_count,
    format_number,
    format_percent,
    index_groups,
)
from shapespace.tracking import reasons

# Okabe-Ito yellow and sky blue, in OpenCV's BGR order
_INCLUDED_COLOUR, _EXCLUDED_COLOUR = (66, 228, 240), (233, 180, 86)
_SUBPIXEL_BITS = 4


# A notice appears if two conditions' excluded fractions differ by more than this.
_MAX_EXCLUSION_DIFFERENCE = 0.1
# A notice appears if enough border objects have a median area over this multiple of the others'.
_MAX_BORDER_AREA_RATIO = 1.1
_MIN_BORDER_OBJECTS = 10
_FLAG_DESCRIPTIONS = {
    "at_border": "Cut by the image edge",
    "area_jump": "Changes suddenly in area",
    "outline_jump": "Jumps for a frame or two and returns: a segmentation error",
    "clump": "Two or more cells merged into one object",
    "dividing": "Likely mitosis: just before or after a division",
    "dying": "Likely death: round and shrunken until the track ends",
    "touching": "Touches another object",
    "hole_share": "Had holes, which were filled",
    "stray_share": "Had detached pieces, which were dropped",
    "repaired": "Crossed itself in a small loop, which was cut off",
}
_COUNT_HEADER = ("Read", "Kept", "Left out", "Loss")


class _GroupCounts(NamedTuple):
    names: tuple[str, ...]  # one per grouping column
    read_count: int
    included_count: int


def build_overlays_section(content: ReportContent) -> Section | None:
    """Show the outlines over sample frames, for a visual check of the segmentation."""
    if not content.previews:
        return None
    introduction = (
        "Outlines over frames of the raw images: yellow if kept, blue if left out. Check that "
        "tails are whole and that touching cells are apart. The images are brightened."
    )
    images = [
        (_render_overlay(preview, polygons, is_included), f"{preview.movie}, frame {preview.frame}")
        for preview, polygons, is_included in _interleave_previews(content)
    ]
    summary = f"Check the outlines by eye on {format_count(len(images), 'frame')}."
    blocks: list[Block] = [Paragraph(introduction), Gallery(images)]
    return Section("overlays", "Outlines on the images", blocks, summary)


def _interleave_previews(content: ReportContent) -> list[tuple[Preview, Polygons, np.ndarray]]:
    """Order the previews so that the groups alternate, since only the first few are visible."""
    positions = {}
    for group_index, rows in enumerate(content.groups.values()):
        for movie_index, movie in enumerate(content.shapes["movie"].iloc[rows].unique()):
            positions[movie] = movie_index, group_index
    # A movie without any included shape is the most likely to need a look, so it comes first.
    return sorted(content.previews, key=lambda item: positions.get(item[0].movie, (-1, 0)))


def _render_overlay(preview: Preview, polygons: Polygons, is_included: np.ndarray) -> str:
    """Return a JPEG data URL of ``preview`` with ``polygons``, which are in full-size pixels."""
    image = cv2.imdecode(preview.jpeg, cv2.IMREAD_COLOR)
    assert image is not None
    scale = (np.array(image.shape[:2]) / preview.shape)[::-1]
    for polygon, included in zip(polygons, is_included, strict=True):
        if len(polygon) and np.isfinite(polygon).all():
            points = (((polygon + 0.5) * scale - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            colour = _INCLUDED_COLOUR if included else _EXCLUDED_COLOUR
            cv2.polylines(image, [points], True, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return encode_data_url(jpeg.tobytes(), "image/jpeg")


def build_inputs_section(content: ReportContent) -> Section:
    """Count the included and excluded objects by reason, group and input."""
    included_count, excluded_count = len(content.shapes), len(content.excluded)
    introduction = (
        f"Read {format_count(included_count + excluded_count, 'object')} "
        f"from {format_count(len(content.inputs), 'input')}"
    )
    if excluded_count:
        introduction += (
            f": {included_count:,} kept and {excluded_count:,} left out. "
            "The study’s excluded table lists each of those with its reason."
        )
    else:
        introduction += ". None was left out."
    tables = [
        _build_reason_table(content),
        _build_group_table(content),
        _build_condition_reason_table(content),
        _build_input_table(content),
        _build_flag_table(content),
        _build_note_table(content),
    ]
    blocks: list[Block] = [
        Paragraph(introduction),
        *check_exclusion_balance(content),
        *_check_border_sizes(content),
        *(table for table in tables if table.rows),
    ]
    summary = (
        f"{included_count:,} kept and {excluded_count:,} left out, by reason, group and input."
    )
    return Section("inputs", "Read and left out", blocks, summary)


def _format_counts(read_count: int, included_count: int | None) -> list[str]:
    """Return the cells for `_COUNT_HEADER`."""
    if included_count is None:
        return [f"{read_count:,}", "–", "–", "–"]
    excluded_count = read_count - included_count
    counts = [f"{count:,}" for count in (read_count, included_count, excluded_count)]
    return [*counts, format_percent(excluded_count, read_count)]


def _count_by_group(content: ReportContent, columns: list[str]) -> list[_GroupCounts]:
    """Count the objects for each combination of ``columns``, even if all are excluded."""

    def count_rows(table: pd.DataFrame) -> dict[tuple[str, ...], int]:
        sizes = table.reindex(columns=columns).groupby(columns, dropna=False).size()
        return {
            tuple(MISSING_NAME if pd.isna(name) else str(name) for name in names): size
            for *names, size in sizes.reset_index().itertuples(index=False)
        }

    included, excluded = count_rows(content.shapes), count_rows(content.excluded)
    ranks = {
        name: rank
        for rank, name in enumerate(index_groups(content.shapes, columns[0], content.settings))
    }
    return [
        _GroupCounts(names, included.get(names, 0) + excluded.get(names, 0), included.get(names, 0))
        for names in natsorted(
            included | excluded, lambda key: (ranks.get(key[0], len(ranks)), key)
        )
    ]


def check_exclusion_balance(content: ReportContent) -> list[Notice]:
    """Return a notice if the conditions differ in their fraction of excluded objects."""
    fractions = [
        (1 - group.included_count / group.read_count, group.names[0])
        for group in _count_by_group(content, ["condition"])
    ]
    (min_fraction, min_name), (max_fraction, max_name) = min(fractions), max(fractions)
    if max_fraction - min_fraction <= _MAX_EXCLUSION_DIFFERENCE:
        return []
    return [
        Notice(
            f"“{max_name}” lost {format_percent(max_fraction)} of its objects, and “{min_name}” "
            f"{format_percent(min_fraction)}. Uneven loss can pass for a difference in shape: "
            "check the reasons before comparing."
        )
    ]


def _check_border_sizes(content: ReportContent) -> list[Notice]:
    """Return a notice if objects excluded at the border are larger than the included ones."""
    # Conditions may differ in size, so each is compared with itself.
    columns = ["condition", "length_unit"]
    border_objects = content.excluded[content.excluded["reason"] == reasons.BORDER]
    border_areas, included_areas = (
        table.reindex(columns=[*columns, "area"])
        .astype(dict.fromkeys(columns, "string") | {"area": "float64"})
        .fillna(dict.fromkeys(columns, ""))
        .groupby(columns)["area"]
        .agg(["median", "count"])
        for table in (border_objects, content.shapes)
    )
    areas = border_areas.join(included_areas.add_suffix("_included"), how="inner").reset_index()
    is_larger = areas["median"] > _MAX_BORDER_AREA_RATIO * areas["median_included"]
    comparisons = [
        f"{format_number(row.median)} against {format_number(row.median_included)} "
        f"{row.length_unit}²" + (f" in “{row.condition}”" if row.condition else "")
        for row in areas[is_larger & (areas["count"] >= _MIN_BORDER_OBJECTS)].itertuples()
    ]
    if not comparisons:
        return []
    return [
        Notice(
            "Cells left out at the image edge are larger than those kept, although only part of "
            f"each is seen (median area {'; '.join(comparisons)}). Large and long-tailed cells "
            "reach the edge more often, so the map may hold too few of them."
        )
    ]


def _build_reason_table(content: ReportContent) -> TableBlock:
    read_count = len(content.shapes) + len(content.excluded)
    rows = [
        [str(reason), f"{count:,}", format_percent(count, read_count)]
        for reason, count in content.excluded["reason"].value_counts().items()
    ]
    return TableBlock("Why objects were left out", ["Reason", "Objects", "Share of all read"], rows)


def _build_group_table(content: ReportContent) -> TableBlock:
    tables = content.shapes, content.excluded
    columns = [
        name
        for name in ("condition", "replicate")
        if any(name in table and table[name].notna().any() for table in tables)
    ]
    groups = _count_by_group(content, columns) if columns else []
    return TableBlock(
        f"By {' and '.join(columns)}",
        [*map(str.capitalize, columns), *_COUNT_HEADER],
        [[*names, *_format_counts(*counts)] for names, *counts in groups],
        text_columns=len(columns),
        visible_rows=30,
    )


def _build_condition_reason_table(content: ReportContent) -> TableBlock:
    groups = _count_by_group(content, ["condition"])
    read_counts = {group.names[0]: group.read_count for group in groups}
    excluded = content.excluded.reindex(columns=["condition", "reason"]).astype("string")
    counts = excluded.fillna(MISSING_NAME).value_counts().to_dict() if len(groups) > 1 else {}
    counts_by_condition = defaultdict(list)
    for (condition, reason), count in counts.items():
        counts_by_condition[condition].append((reason, count))
    rows = [
        [condition, reason, f"{count:,}", format_percent(count, read_counts[condition])]
        for condition in read_counts
        for reason, count in counts_by_condition[condition]
    ]
    header = ["Condition", "Reason", "Objects", "Share of the condition"]
    return TableBlock("Reasons by condition", header, rows, text_columns=2)


def _build_input_table(content: ReportContent) -> TableBlock:
    rows = [
        [summary.name, *_format_counts(summary.read_count, summary.included_count)]
        for summary in content.inputs
    ]
    return TableBlock("By input", ["Input", *_COUNT_HEADER], rows)


def _build_flag_table(content: ReportContent) -> TableBlock:
    table = content.outlines.table
    rows = [
        [description, f"{count:,}", format_percent(count, len(table))]
        for flag, description in _FLAG_DESCRIPTIONS.items()
        if flag in table and (count := int((table[flag] > 0).sum()))
    ]
    return TableBlock("Kept, but flagged", ["Flag", "Shapes", "Share of those kept"], rows)


def _build_note_table(content: ReportContent) -> TableBlock:
    """List each distinct note once, with the inputs that have it."""
    input_names = defaultdict(list)
    for summary in content.inputs:
        for note in summary.notes:
            input_names[note].append(summary.name)

    def format_names(names: list[str]) -> str:
        if len(names) == len(content.inputs) > 1:
            return f"All {len(names):,} inputs"
        return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")

    rows = [[note, format_names(names)] for note, names in input_names.items()]
    return TableBlock("Choices made while reading", ["Note", "Input"], rows, text_columns=2)
