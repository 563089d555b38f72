"""Sentences on strata, interactions and trends. Does not import Matplotlib."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import ConditionComparison
from shapespace.analysis.groups.measures import MIX
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.report.comparison_text import ValueLabels, build_comparison_labels, format_amount
from shapespace.report.dynamics_text import build_dynamics_labels
from shapespace.report.formatting import format_count
from shapespace.report.turn_summary import build_rate_labels

type TestRow = Mapping[str, Any]  # of `DesignAnalysis.interactions` or `DesignAnalysis.trends`


def build_design_labels(design: DesignAnalysis, results: Iterable[object]) -> ValueLabels:
    """Return the phrase and unit of every measure of ``design``, from the study's ``results``."""
    labels = {
        value: (f"the share of shapes in {value}", "%") for value in design.trends.get("value", ())
    }
    for result in [*design.strata.values(), *results]:
        match result:
            case ConditionComparison():
                labels |= build_comparison_labels(result)
            case Dynamics(skip_reason=None):
                labels |= build_dynamics_labels(result)
            case TurnAnalysis():
                labels |= build_rate_labels(result)
    return labels | {MIX: ("the mix of shapes as a whole", "")}


def list_design_notices(design: DesignAnalysis) -> list[str]:
    """Return what was decided about a crossed design, and what its strata exclude."""
    notices = []
    if design.by and design.crossed_columns:
        notices.append(
            f"The design is crossed with {design.by!r}, so each of its values is analysed "
            "separately, as with --by. --by none ignores it."
        )
    elif design.crossed_columns:
        notices.append(
            f"The design is crossed (see {', '.join(map(repr, design.crossed_columns))}), so no "
            "groups were compared. Name the sample-sheet column whose values each have their own "
            "control with --by COLUMN, or ignore the crossing with --by none."
        )
    if design.skipped_strata:
        notices.append(
            f"No groups were compared for {design.by} {', '.join(design.skipped_strata)}, for lack "
            "of the control or of a second group."
        )
    if design.unassigned_count:
        count = format_count(design.unassigned_count, "shape")
        notices.append(f"Left out of the comparisons for lack of a {design.by}: {count}.")
    return notices


def format_estimate(row: TestRow, unit: str) -> tuple[str, str]:
    """Format an interaction or a slope, and its interval. Each is "" if it is missing."""
    values = np.array([row.get("slope", row.get("estimate")), row["ci_low"], row["ci_high"]], float)
    if row["scale"] == "ratio":
        with np.errstate(over="ignore"):
            estimate, low, high = map(format_amount, np.exp(values))
        estimate = f"× {estimate}"
    else:
        estimate, low, high = (format_amount(value, unit, "+") for value in values)
        estimate = f"{estimate} {'points' if unit == '%' else unit}".strip()
    if "slope" in row:
        step = "tenfold dose" if row["dose_scale"] == "log" else row["dose_unit"] or "unit of dose"
        estimate += f" per {step}"
    has_estimate, has_interval, _ = np.isfinite(values).tolist()
    return estimate * has_estimate, f"{low} to {high}" * has_interval


def format_ec50(row: TestRow) -> str:
    """Format the EC50 of a trend with its interval, or return "" if it is undetermined."""
    if not np.isfinite(row.get("ec50", np.nan)):
        return ""
    ec50, low, high = (format_amount(row[name]) for name in ("ec50", "ec50_low", "ec50_high"))
    return f"{ec50} {row['dose_unit']}".strip() + f" ({low} to {high})"


def format_predicates(design: DesignAnalysis, row: TestRow, phrase: str) -> tuple[str, ...]:
    """Return a test's subject, and its predicates: claimed, conjectured, unclear and untested."""
    if "slope" not in row:
        pair = f"between {row['stratum']} and {row['reference_stratum']}"
        subject = f"the effect of {row['group']} against {row['control']} on {phrase}"
        unclear = f"shows no clear difference {pair}"
        return subject, f"differs {pair}", f"may differ {pair}", unclear, f"compared {pair}"
    verb = "rise" if row["slope"] > 0 else "fall" if row["slope"] < 0 else "change"
    dose = "with the dose" if design.trend in ("dose", "condition") else f"with {design.trend}"
    unclear = f"shows no clear trend {dose}"
    return phrase, f"{verb}s {dose}", f"may {verb} {dose}", unclear, f"as it changes {dose}"
