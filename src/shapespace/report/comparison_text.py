"""Labels, numbers and warnings for comparisons of groups. Does not import Matplotlib."""

import re
from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from shapespace.analysis.groups.conditions import TESTED_FEATURES, ConditionComparison, Confounder
from shapespace.analysis.groups.design import format_group_names
from shapespace.outlines.features import FEATURES
from shapespace.report.formatting import MISSING_NAME, format_count
from shapespace.report.region_text import describe_regions
from shapespace.stats.hypothesis_tests import format_p_statement

# For each compared value, a singular lower-case phrase and a unit. "%" denotes a fraction of 1.
type ValueLabels = Mapping[str, tuple[str, str]]

_MAX_COUNTED_GROUPS = 8


class SignificanceRow(TypedDict):
    """The columns that the results of `compare_groups` and `compare_distributions` share."""

    group: str
    control: str
    p: float
    p_adjusted: float
    paired: bool
    unit: str
    n_group: int
    n_control: int
    note: str
    artefact: NotRequired[str]  # in a study's tables


class ContrastRow(SignificanceRow):
    """A row of the result of `compare_groups`."""

    value: str
    mean_group: float
    mean_control: float
    difference: float
    ci_low: float
    ci_high: float
    ratio: float
    ratio_low: float
    ratio_high: float
    scale: str
    geometric_mean_group: float
    geometric_mean_control: float
    effect_size: float
    n_rows_group: int
    n_rows_control: int
    row_type: NotRequired[str]  # in a study's tables: "shape", "track", "event" or "passage"


def list_contrast_rows(comparison: pd.DataFrame, labels: ValueLabels) -> list[ContrastRow]:
    """Return the rows of a `compare_groups` result whose value is in ``labels``."""
    rows: list[ContrastRow] = comparison.to_dict("records")
    return [row for row in rows if row["value"] in labels]


def capitalise_first(phrase: str) -> str:
    """Capitalise the first letter only. Unlike `str.capitalize`, this preserves names."""
    return phrase[:1].upper() + phrase[1:]


def format_axis_label(phrase: str, unit: str) -> str:
    """Format a label such as "Area (µm²)"."""
    return capitalise_first(phrase) + (f" ({unit})" if unit else "")


def format_amount(value: float, unit: str = "", sign: str = "") -> str:
    """Format three significant digits without the unit. With "%", ``value`` is scaled by 100."""
    if unit == "%":
        # Equal fractions differ by rounding error; adding 0.0 removes the sign of a negative zero.
        value = round(100 * value, 9) + 0.0
    text = f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
    return text.replace("-", "−") if np.isfinite(value) else "–"


def format_quantity(value: float, unit: str) -> str:
    """Format a value with its unit."""
    return f"{format_amount(value, unit)}{'' if unit == '%' else ' '}{unit}".strip()


def format_means(row: ContrastRow, unit: str) -> tuple[str, str]:
    """Format the means of both groups: geometric ones beside a ratio, so that the three agree."""
    means = row["mean_group"], row["mean_control"]
    if row["scale"] == "ratio":
        means = row["geometric_mean_group"], row["geometric_mean_control"]
    return format_quantity(means[0], unit), format_quantity(means[1], unit)


def format_row_counts(row: ContrastRow, *, control_first: bool = False) -> str:
    """Format what the two means average over, as in "61 and 74 events"."""
    first, second = row["n_rows_group"], row["n_rows_control"]
    if control_first:
        first, second = second, first
    return f"{first:,} and {second:,} {row.get('row_type', 'row')}s"


def format_group_counts(groups: pd.Series, noun: str, row_counts: pd.Series) -> str:
    """Format the sum of ``row_counts`` by ``groups``, as in "9 events (5 in WT, 4 in KO)"."""
    counts = row_counts.groupby(format_group_names(groups).fillna(MISSING_NAME), sort=False).sum()
    total = format_count(int(counts.sum()), noun)
    if not 1 < len(counts) <= _MAX_COUNTED_GROUPS:
        return total
    return f"{total} ({', '.join(f'{count:,} in {name}' for name, count in counts.items())})"


def find_common_notes(notes: Iterable[str]) -> list[str]:
    """Return the sentences that all of ``notes`` contain, which describe the whole design."""
    first, *others = [re.split(r"(?<=\.) (?=[A-Z])", note) for note in notes] or [[]]
    return [text for text in first if text and all(text in other for other in others)]


def remove_notes(note: str, sentences: Iterable[str]) -> str:
    """Return ``note`` without ``sentences``."""
    for sentence in sentences:
        note = note.replace(sentence, "")
    return " ".join(note.split())


def format_effect(row: ContrastRow, unit: str) -> tuple[str, str]:
    """Format the effect on the scale that was tested, and its interval ("" if it has none)."""
    if row["scale"] == "ratio":
        effect = f"× {format_amount(row['ratio'])}"
        low, high = format_amount(row["ratio_low"]), format_amount(row["ratio_high"])
    else:
        effect = format_amount(row["difference"], unit, "+")
        effect = f"{effect} {'points' if unit == '%' else unit}".strip()
        limit = 1 if unit == "%" else np.inf  # two fractions cannot differ by more
        bounds = np.clip([row["ci_low"], row["ci_high"]], -limit, limit)
        low, high = (format_amount(bound, unit, "+") for bound in bounds)
    return effect, f"{low} to {high}" if np.isfinite(row["ci_low"]) else ""


def format_significance(row: SignificanceRow) -> str:
    """Format the sample size and the p-values of a test."""
    sample_size = f"{row['n_group']:,} against {row['n_control']:,} {row['unit']}s"
    if row["paired"]:
        sample_size = f"{row['n_group']:,} paired {row['unit']}s"
    unadjusted, adjusted = format_p_statement(row["p"]), format_p_statement(row["p_adjusted"])
    text = f"n = {sample_size}; {unadjusted}"
    is_adjusted = np.isfinite(row["p_adjusted"]) and unadjusted != adjusted
    return f"{text}, adjusted {adjusted}" if is_adjusted else text


def format_untracked_control(control: str) -> str:
    """State that a comparison of tracks was skipped because ``control`` has none."""
    return f"The control, {control}, has no tracks to compare with. --control names another."


def build_comparison_labels(result: ConditionComparison) -> ValueLabels:
    """Return the phrase and unit of each region and feature of ``result``."""
    labels = {
        region: (f"the share of shapes in {description}", "%")
        for region, description in describe_regions(result.region_profiles).items()
    }
    for name in TESTED_FEATURES:
        feature = FEATURES[name]
        labels[name] = feature.label.lower(), feature.unit.format(length=result.length_unit)
    return labels


def format_confounder_name(confounder: Confounder) -> str:
    """Return the noun for the column of ``confounder``."""
    return "pixel size" if confounder.column == "pixel_width" else confounder.column


def list_confounding_warnings(result: ConditionComparison) -> list[str]:
    """Return one warning per column that is confounded with the groups."""
    warnings = []
    for confounder in result.confounders:
        name = format_confounder_name(confounder)
        warning = (
            f"The groups are confounded with the {name}: no {name} is shared between "
            f"{confounder.control} and {', '.join(confounder.groups)}. A difference between them "
            f"could come from the {name} as well as from the {result.options.group}."
        )
        if confounder.column == "replicate":
            warning += " If dishes were made side by side, give them one replicate name."
        warnings.append(warning)
    return warnings
