"""The verdict on whether a study's outlines can be trusted."""

from typing import NamedTuple

import pandas as pd

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.core.errors import WARNING_PREFIX
from shapespace.report.blocks import Notice, Paragraph
from shapespace.report.comparison_text import capitalise_first
from shapespace.report.content import ReportContent
from shapespace.report.formatting import format_count, format_percent
from shapespace.report.sections.inputs import check_exclusion_balance

_ERROR_FLAGS = ["area_jump", "outline_jump", "clump"]
_MAX_ERROR_FRACTION = 0.05
_MAX_TOUCHING_FRACTION = 0.25
_MAX_EXCLUDED_FRACTION = 0.5
_MAX_NOISE_FRACTION = 0.75  # of a group's shape speed
_MIN_MEDIAN_PIXELS = 200


class _Check(NamedTuple):
    clause: str  # the measured value, in lower case and without a full stop
    is_passed: bool


def build_outline_verdict(content: ReportContent) -> Paragraph | Notice:
    """Return a notice with the failed checks, or else a paragraph with all measured values."""
    checks = _list_checks(content)
    failures = [check.clause for check in checks if not check.is_passed]
    text = capitalise_first(f"{'; '.join(failures or [check.clause for check in checks])}.")
    is_tracked = content.shapes["track"].notna().any()
    if not is_tracked:
        text += " Without tracks, a wrong outline cannot be told from an odd cell."
    if content.previews:
        text += " Confirm by eye under “Outlines on the images”."
    else:
        text += " No raw images were given to compare the outlines with."
    if failures:
        return Notice(text, "Check the outlines before relying on the results.")
    if not is_tracked:
        return Paragraph(text, "Few automatic checks apply to these outlines.")
    return Paragraph(text, "The outlines pass the automatic checks.")


def _list_checks(content: ReportContent) -> list[_Check]:
    table, excluded_count = content.outlines.table, len(content.excluded)
    checks = _check_segmenter_warnings(content)

    def check_fraction(fraction: float, max_fraction: float, template: str) -> None:
        amount = format_percent(fraction) if fraction else "none"
        checks.append(_Check(template.format(amount), fraction <= max_fraction))

    if table["track"].notna().any():
        template = "{} of the outlines jump between frames or merge cells"
        check_fraction(
            _compute_flagged_fraction(table, _ERROR_FLAGS), _MAX_ERROR_FRACTION, template
        )
    if touching_fraction := _compute_flagged_fraction(table, ["touching"]):
        check_fraction(touching_fraction, _MAX_TOUCHING_FRACTION, "{} of the cells touch another")
    excluded_fraction = excluded_count / (excluded_count + len(table))
    check_fraction(excluded_fraction, _MAX_EXCLUDED_FRACTION, "{} of the objects were left out")
    if check_exclusion_balance(content):
        checks.append(_Check("the conditions lost unequal shares of their objects", False))
    if any(note.startswith(WARNING_PREFIX) for item in content.inputs for note in item.notes):
        checks.append(_Check("the segmenter may not suit these images", False))
    dynamics = content.get_result(Dynamics)
    if dynamics is not None and dynamics.skip_reason is None:
        floors = dynamics.noise_floors
        noise_fraction = (floors["noise_floor"] / floors["shape_speed"]).max()
        if noise_fraction > 0:
            template = "noise alone would give up to {} of the measured speed of shape change"
            check_fraction(min(noise_fraction, 1), _MAX_NOISE_FRACTION, template)
    if "image_width" in table:
        # Outlines that come without an image may be in any unit.
        pixel_counts = table["area"] / (table["pixel_width"] * table["pixel_height"])
        median_count = pixel_counts[table["image_width"].notna()].astype(float).median()
        if median_count < _MIN_MEDIAN_PIXELS:
            clause = f"the median cell has only {median_count:.0f} pixels, too few for fine detail"
            checks.append(_Check(clause, False))
    return checks


def _check_segmenter_warnings(content: ReportContent) -> list[_Check]:
    """Return a failed check that quotes the first warning about the inputs, if there is one."""
    notes = (note for summary in content.inputs for note in summary.notes)
    warnings = [note for note in notes if note.startswith(WARNING_PREFIX)]
    if not warnings:
        return []
    example = warnings[0].removeprefix(WARNING_PREFIX).rstrip(".")
    count = format_count(len(warnings), "input")
    return [_Check(f"the segmenter may not suit {count} ({example})", False)]


def _compute_flagged_fraction(table: pd.DataFrame, flags: list[str]) -> float:
    """Return the fraction of rows with any of ``flags``. Older studies lack some flags."""
    return float(table.filter(flags).any(axis=1).mean())
