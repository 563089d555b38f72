"""The joint adjustment of all comparisons of a study, which decides what the study claims."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import ConditionComparison
from shapespace.analysis.groups.multiplicity import adjust_tables
from shapespace.analysis.turns.result import TurnAnalysis

_TABLE_FIELDS: dict[type, tuple[str, ...]] = {
    ConditionComparison: ("overall", "comparisons"),
    Dynamics: ("comparisons",),
    TurnAnalysis: ("comparisons",),
    DesignAnalysis: ("overall", "comparisons", "track_comparisons", "interactions", "trends"),
}


def adjust_results(results: Sequence[Any]) -> list[Any]:
    """Return ``results`` with ``p_adjusted`` and ``significant`` computed across all of them.

    Each analysis adjusts only for its own tests, so that it can be cached without the others.
    Results without comparisons are returned as they are. The function is idempotent.
    In a crossed design, the tests that pool or cross its strata are removed.
    """
    if any(isinstance(item, DesignAnalysis) and item.replaces_pooled_tests for item in results):
        results = [_remove_pooled_tests(result) for result in results]
    keys = [
        (index, name)
        for index, result in enumerate(results)
        for name in _TABLE_FIELDS.get(type(result), ())
        if len(getattr(result, name))
    ]
    tables = adjust_tables([getattr(results[index], name) for index, name in keys])
    adjusted = list(results)
    for (index, name), table in zip(keys, tables, strict=True):
        adjusted[index] = replace(adjusted[index], **{name: table})
    return adjusted


def _remove_pooled_tests(result: Any) -> Any:
    if isinstance(result, DesignAnalysis) or type(result) not in _TABLE_FIELDS:
        return result
    return replace(
        result, **{name: getattr(result, name)[:0] for name in _TABLE_FIELDS[type(result)]}
    )
