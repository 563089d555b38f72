"""Tables that compare groups, shared by several sections."""

import pandas as pd

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import ConditionComparison
from shapespace.report.blocks import (
    TableBlock,
)
from shapespace.report.comparison_text import (
    ContrastRow,
    ValueLabels,
    capitalise_first,
    find_common_notes,
    format_amount,
    format_effect,
    format_means,
    format_row_counts,
    list_contrast_rows,
    remove_notes,
)
from shapespace.report.dynamics_text import build_dynamics_labels
from shapespace.stats.hypothesis_tests import format_p_value


def build_comparison_table(title: str, comparison: pd.DataFrame, labels: ValueLabels) -> TableBlock:
    """Tabulate the rows of a `compare_groups` result whose value is in ``labels``.

    A row states its own note. Notes that all rows of ``comparison`` share are left to the section.
    """
    contrasts = list_contrast_rows(comparison, labels)
    common_notes = find_common_notes(comparison["note"])
    groups, controls = comparison["group"].unique(), comparison["control"].unique()
    has_one_contrast = len(groups) == len(controls) == 1
    has_adjusted_p = comparison["p_adjusted"].notna().any()
    rows = []
    for row in contrasts:
        phrase, unit = labels[row["value"]]
        measure = capitalise_first(phrase) + ", geometric mean" * (row["scale"] == "ratio")
        if note := remove_notes(row["note"], common_notes):
            measure += f". {note}"
        name = row["group"] if len(controls) == 1 else f"{row['group']} against {row['control']}"
        effect, interval = format_effect(row, unit)
        rows.append(
            [
                measure,
                *([] if has_one_contrast else [name]),
                *reversed(format_means(row, unit)),
                effect,
                interval or "–",
                _format_sample_sizes(row),
                format_p_value(row["p"]),
                *([format_p_value(row["p_adjusted"])] if has_adjusted_p else []),
            ]
        )
    control_header = f"Mean of {controls[0]}" if len(controls) == 1 else "Reference’s mean"
    header = [
        "Measure",
        *([*controls, *groups] if has_one_contrast else ["Group", control_header, "Group’s mean"]),
        "Effect",
        "95% interval",
        f"n ({contrasts[0]['unit']}s)" if comparison["n_group"].any() and contrasts else "n",
        "p",
        *(["Adjusted p"] if has_adjusted_p else []),
    ]
    return TableBlock(title, header, rows, text_columns=1 if has_one_contrast else 2)


def build_overall_table(
    title: str, result: ConditionComparison, common_notes: list[str]
) -> TableBlock:
    """Tabulate the tests of the mix of shapes, without ``common_notes``."""
    rows = []
    for row in result.overall.itertuples():
        name, note = f"{row.group} against {row.control}", remove_notes(row.note, common_notes)
        p_values = map(format_p_value, (row.p, row.p_adjusted))
        rows.append([f"{name}. {note}" if note else name, format_amount(row.distance), *p_values])
    header = ["Groups", "Distance (0 to 1.41)", "p", "Adjusted p"]
    return TableBlock(title, header, rows)


def build_dynamics_tables(result: Dynamics, title: str, *families: str) -> list[TableBlock]:
    """Return the table of the comparisons in ``families``, or [] if there are none."""
    rows = result.comparisons[result.comparisons["family"].isin(families)]
    rows = rows.dropna(subset="difference")
    return [build_comparison_table(title, rows, build_dynamics_labels(result))] if len(rows) else []


def _format_sample_sizes(row: ContrastRow) -> str:
    """Format the counts of units, if any are named, and of rows. The control is first."""
    row_counts = format_row_counts(row, control_first=True)
    if not (row["n_control"] and row["n_group"]):
        return row_counts
    if row["paired"]:
        return f"{row['n_group']:,} pairs ({row_counts})"
    return f"{row['n_control']:,}, {row['n_group']:,} ({row_counts})"
