"""One sentence per statistical result of a study. Does not import Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from shapespace.analysis.claims import adjust_results
from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import PRIMARY_KINDS, ConditionComparison, Confounder
from shapespace.analysis.groups.contrasts import format_missing_control
from shapespace.analysis.turns.result import BETTER_THAN_CHANCE, TOO_FEW_CASES, TurnAnalysis
from shapespace.report.comparison_text import (
    ContrastRow,
    SignificanceRow,
    ValueLabels,
    build_comparison_labels,
    capitalise_first,
    format_amount,
    format_confounder_name,
    format_effect,
    format_means,
    format_row_counts,
    format_significance,
    format_untracked_control,
    list_contrast_rows,
)
from shapespace.report.design_text import (
    TestRow,
    build_design_labels,
    format_ec50,
    format_estimate,
    format_predicates,
    list_design_notices,
)
from shapespace.report.dynamics_text import build_dynamics_labels, format_shape_speed_unit
from shapespace.report.formatting import format_count
from shapespace.report.turn_summary import build_rate_labels, format_turn_summary
from shapespace.stats.hypothesis_tests import ALPHA, format_p_statement

type Topic = Literal["shape", "dynamics", "turns"]


@dataclass(frozen=True)
class Finding:
    """One result, as a sentence with its effect, interval, sample size and p-value.

    Attributes
    ----------
    sentence : str
        The complete statement.
    significant : bool
        Whether the study claims the result. Otherwise a tested result is exploratory.
    tested : bool
        Whether it has a p-value.
    note : str
        Why there is no test, or a warning about the interpretation of this result.
    headline : str
        The statement without means, interval and p-value.
    topic : {"shape", "dynamics", "turns"}
        The analysis that it comes from.
    value, group, control : str
        Its row in the ``comparisons`` table. ``value`` is "" for the mix of shapes, and all three
        are "" for a result that does not compare groups.
    effect_size : float or None
        The difference in SDs between the cells of one replicate.
    is_artefact : bool
        Whether pixel resolution or noise can explain the difference.
    stratum : str
        The stratum or dose series of the result, or "". For a trend, ``group`` names the column of
        doses.
    """

    sentence: str
    significant: bool
    tested: bool = True
    note: str = ""
    headline: str = ""
    topic: Topic = "shape"
    value: str = ""
    group: str = ""
    control: str = ""
    effect_size: float | None = None
    is_artefact: bool = False
    stratum: str = ""


def list_findings(results: Sequence[object]) -> list[Finding]:
    """Return the findings on groups, dynamics and turns. Other ``results`` are ignored.

    p is adjusted across all ``results``. Claims come first, then exploratory results and then
    untested ones, each by decreasing effect size.
    """
    findings, confounders = [], []
    is_crossed = any(isinstance(r, DesignAnalysis) and r.replaces_pooled_tests for r in results)
    design_findings = []
    for result in adjust_results(results):
        match result:
            case DesignAnalysis():
                design_findings = _list_design_findings(
                    result, build_design_labels(result, results)
                )
            case ConditionComparison() if is_crossed:
                pass
            case ConditionComparison() if len(result.groups) > 1 and result.overall.empty:
                sentence = format_missing_control(len(result.groups))
                findings.append(Finding(sentence, False, tested=False, headline=sentence))
            case ConditionComparison():
                confounders = result.confounders
                findings += _list_shape_findings(result)
            case Dynamics(skip_reason=None):
                labels = build_dynamics_labels(result)
                contrasts = list_contrast_findings(result.comparisons, labels, "dynamics")
                findings += contrasts or [_summarise_speeds(result)]
            case TurnAnalysis() if result.model is not None:
                findings += _list_turn_findings(result)
    findings = [_note_confounders(item, confounders) for item in findings]
    return sorted([*design_findings, *findings], key=_rank_finding)


def summarise_findings(findings: Sequence[Finding]) -> str:
    """Return one sentence on whether the groups differ."""
    contrasts = [finding for finding in findings if finding.group]
    claim_count = sum(finding.significant for finding in contrasts)
    test_count = sum(finding.tested for finding in contrasts)
    if not contrasts:
        return "No groups were compared."
    if not test_count:
        return "The groups were measured but not tested, for lack of replicates."
    if not claim_count:
        return (
            f"No difference between the groups is established ({format_count(test_count, 'test')})."
        )
    verb = "shows" if claim_count == 1 else "show"
    return f"The groups differ: {claim_count:,} of {format_count(test_count, 'test')} {verb} it."


def list_contrast_findings(
    comparison: pd.DataFrame, labels: ValueLabels, topic: Topic = "shape"
) -> list[Finding]:
    """Describe the rows of a `compare_groups` result whose value is in ``labels``."""
    rows = list_contrast_rows(comparison, labels)
    return [
        _describe_contrast(row, labels, topic) for row in rows if np.isfinite(row["difference"])
    ]


def list_touching_warnings(result: ConditionComparison) -> list[str]:
    """Return the significant findings that are not significant without the touching cells."""
    return [
        f"{finding.sentence} {warning}"
        for finding, warning in _check_without_touching(result)
        if warning
    ]


def _list_shape_findings(result: ConditionComparison) -> list[Finding]:
    return [
        replace(finding, sentence=f"{finding.sentence} {warning}".strip())
        for finding, warning in _check_without_touching(result)
    ]


def _list_design_findings(design: DesignAnalysis, labels: ValueLabels) -> list[Finding]:
    """Return the findings within each stratum, then those on interactions and trends."""
    findings = []
    if not design.strata and (sentence := " ".join(list_design_notices(design))):
        findings.append(Finding(sentence, False, tested=False, headline=sentence))
    for name in design.strata:
        stratum = design.select_stratum(name)
        members = _list_shape_findings(stratum)
        if len(tracks := design.track_comparisons):
            for topic, rows in tracks[tracks["stratum"] == name].groupby("kind"):
                members += list_contrast_findings(rows, labels, topic)
        findings += [
            _name_stratum(_note_confounders(item, stratum.confounders), name) for item in members
        ]
    for row in [*design.interactions.to_dict("records"), *design.trends.to_dict("records")]:
        if np.isfinite(row["p"]) or np.isfinite(row.get("slope", row.get("estimate"))):
            finding = _describe_design_test(design, row, labels)
            findings.append(_name_stratum(finding, row["stratum"]) if "slope" in row else finding)
    return findings


def _name_stratum(finding: Finding, name: str) -> Finding:
    prefix = f"{name}: " if name else ""
    sentence, headline = prefix + finding.sentence, prefix + finding.headline
    return replace(finding, sentence=sentence, headline=headline, stratum=name)


def _describe_design_test(design: DesignAnalysis, row: TestRow, labels: ValueLabels) -> Finding:
    """Describe an interaction or a trend."""
    phrase, unit = labels[row["value"]]
    subject, claim, conjecture, unclear, untested = format_predicates(design, row, phrase)
    is_significant, is_tested = bool(row["p_adjusted"] < ALPHA), bool(np.isfinite(row["p"]))
    statement = f"{subject} {claim if is_significant else unclear if is_tested else untested}"
    if row["p"] < ALPHA and not is_significant:
        statement = f"{'possible artefact' if row['artefact'] else 'exploratory'}: {subject} "
        statement += conjecture
    estimate, interval = format_estimate(row, unit)
    details = [estimate + f", 95% interval {interval}" * bool(interval)]
    if ec50 := format_ec50(row):
        details.append(f"EC50 {ec50}")
    if is_tested:
        details += [
            f"n = {format_count(row['n_units'], row['unit'])}",
            format_p_statement(row["p"]),
        ]
        if np.isfinite(row["p_adjusted"]):
            details[-1] += f", adjusted {format_p_statement(row['p_adjusted'])}"
    else:
        details.append("not tested")
    statement = capitalise_first(statement)
    return Finding(
        f"{statement} ({'; '.join(filter(None, details))}).",
        significant=is_significant,
        tested=is_tested,
        note=row["note"],
        headline=f"{statement} ({estimate})." if estimate else f"{statement}.",
        topic=row["topic"],
        value=row["value"],
        group=row.get("group", design.trend),
        control=row.get("control", ""),
        effect_size=row["effect_size"] if np.isfinite(row["effect_size"]) else None,
        is_artefact=bool(row["artefact"]),
    )


def _rank_finding(finding: Finding) -> tuple[bool, bool, bool, bool, float]:
    effect_size = abs(finding.effect_size or 0)
    if finding.significant and not finding.value:
        effect_size = np.inf  # the mix of shapes precedes the measures that describe it
    is_exploratory, is_untested = not finding.significant, not finding.tested
    return is_exploratory, is_untested, not finding.group, finding.is_artefact, -effect_size


def _note_confounders(finding: Finding, confounders: Sequence[Confounder]) -> Finding:
    """Return ``finding`` with a note if it is a claim about groups that are confounded."""
    if not finding.significant:
        return finding
    names = [
        format_confounder_name(confounder)
        for confounder in confounders
        if confounder.control == finding.control and finding.group in confounder.groups
    ]
    warning = f"These groups share no {' or '.join(names)}, which could explain the difference."
    return replace(finding, note=f"{finding.note} {warning}".strip()) if names else finding


def _check_without_touching(result: ConditionComparison) -> list[tuple[Finding, str]]:
    """Return each finding with a warning if it depends on the touching cells, or else with ""."""
    comparisons = result.comparisons
    comparisons = comparisons[comparisons["kind"].isin(PRIMARY_KINDS) | comparisons["significant"]]
    findings = [
        *map(_describe_distribution_test, result.overall.dropna(subset="p").to_dict("records")),
        *list_contrast_findings(comparisons, build_comparison_labels(result)),
    ]
    retest_p_values = {
        (row.get("value", ""), row["group"], row["control"]): row["p"]
        for table in (result.overall_without_touching, result.comparisons_without_touching)
        for row in table.to_dict("records")
    }
    checked_findings = []
    for finding in findings:
        p_value = retest_p_values.get((finding.value, finding.group, finding.control), 0)
        warning = ""
        if finding.significant and not p_value < ALPHA:
            warning = "This is not significant without the cells that touch others"
            warning += "." if np.isfinite(p_value) else ": too few remain for a test."
        checked_findings.append((finding, warning))
    return checked_findings


def _summarise_speeds(result: Dynamics) -> Finding:
    """State the median speeds, for a study that has no comparison of dynamics."""
    medians = result.steps[["shape_speed", "noise_floor", "migration_speed"]].median()
    shape_speed, noise_floor, migration_speed = map(format_amount, medians)
    sentence = (
        f"Shapes change at a median of {shape_speed} {format_shape_speed_unit(result)}, where "
        f"noise in the outlines gives {noise_floor}, and cells move at {migration_speed} "
        f"{result.length_unit}/{result.time_unit} (n = {len(result.steps):,} steps)."
    )
    control = result.untracked_control
    note = "" if control is None else format_untracked_control(control)
    return Finding(sentence, False, tested=False, note=note, headline=sentence, topic="dynamics")


def _list_turn_findings(result: TurnAnalysis) -> list[Finding]:
    sentence = format_turn_summary(result)
    summary = Finding(
        sentence,
        significant=result.verdict == BETTER_THAN_CHANCE,
        tested=result.verdict != TOO_FEW_CASES,
        headline=sentence
        if result.verdict == TOO_FEW_CASES
        else f"Shape predicts turns {result.verdict}.",
        topic="turns",
    )
    return [
        summary,
        *list_contrast_findings(result.comparisons, build_rate_labels(result), "turns"),
    ]


def _describe_contrast(row: ContrastRow, labels: ValueLabels, topic: Topic) -> Finding:
    phrase, unit = labels[row["value"]]
    group, control = row["group"], row["control"]
    means = "geometric means " * (row["scale"] == "ratio") + " against ".join(
        format_means(row, unit)
    )
    effect, interval = format_effect(row, unit)
    is_higher = row["ratio"] > 1 if row["scale"] == "ratio" else row["difference"] > 0
    comparison = f"{'higher' if is_higher else 'lower'} in {group} than in {control}"
    statement = f"{phrase} in {group} and in {control}"
    details = [effect + f", 95% interval {interval}" * bool(interval), "not tested"]
    if np.isfinite(row["p"]):
        statement = _format_statement(row, phrase, f"is {comparison}", f"may be {comparison}")
        details[1] = format_significance(row)
    if "row_type" in row:
        details.insert(1, f"from {format_row_counts(row)}")
    statement = capitalise_first(statement)
    return replace(
        _create_finding(
            row, f"{statement}: {means} ({'; '.join(details)}).", f"{statement} ({effect})."
        ),
        topic=topic,
        value=row["value"],
        effect_size=row["effect_size"] if np.isfinite(row["effect_size"]) else None,
    )


def _describe_distribution_test(row: SignificanceRow) -> Finding:
    """Describe a row of `compare_distributions` that has a p-value."""
    pair = f"between {row['group']} and {row['control']}"
    subject = "the mix of shapes as a whole"
    statement = capitalise_first(
        _format_statement(row, subject, f"differs {pair}", f"may differ {pair}")
    )
    return _create_finding(row, f"{statement} ({format_significance(row)}).", f"{statement}.")


def _format_statement(row: SignificanceRow, subject: str, claim: str, conjecture: str) -> str:
    """Join ``subject`` to the predicate that the tested ``row`` supports."""
    if row["p_adjusted"] < ALPHA:
        return f"{subject} {claim}"
    if row["p"] >= ALPHA:
        return f"{subject} shows no clear difference between {row['group']} and {row['control']}"
    return (
        f"{'possible artefact' if row.get('artefact') else 'exploratory'}: {subject} {conjecture}"
    )


def _create_finding(row: SignificanceRow, sentence: str, headline: str) -> Finding:
    return Finding(
        sentence,
        significant=bool(row["p_adjusted"] < ALPHA),
        tested=bool(np.isfinite(row["p"])),
        note=row["note"],
        headline=headline,
        group=row["group"],
        control=row["control"],
        is_artefact=bool(row.get("artefact")),
    )
