"""Formatting of numbers and names for the report. This module does not import Matplotlib."""

import numpy as np
import pandas as pd
from natsort import natsorted

from shapespace.analysis.groups.design import ExperimentDesign, format_group_names
from shapespace.settings import ComparisonOptions, Settings

MISSING_NAME = "(not given)"


def pluralize(count: int, singular: str) -> str:
    """Return ``singular`` if ``count`` is 1, and else its regular plural."""
    return singular if count == 1 else f"{singular}s"


def format_count(count: int, singular: str) -> str:
    """Return ``count`` with its noun, such as "1 shape" or "1,200 shapes"."""
    return f"{count:,} {pluralize(count, singular)}"


def format_percent(numerator: float, denominator: float = 1) -> str:
    """Format a fraction as a percentage. Only exactly 0 and 1 give "0%" and "100%"."""
    if not denominator:
        return "–"
    fraction = numerator / denominator
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}".replace(".0%", "%")


def format_number(value: float) -> str:
    """Format ``value`` with three significant digits, or as an integer from 100 upwards."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def group_row_indices(names: pd.Series) -> dict[str, np.ndarray]:
    """Return the row indices of each name in natural order, then those of `MISSING_NAME` if any."""
    codes, unique_names = pd.factorize(names)
    order = np.argsort(codes, kind="stable")
    group_starts = np.searchsorted(codes[order], np.arange(len(unique_names)))
    missing_rows, *named_rows = np.split(order, group_starts)
    groups = dict(zip(map(str, unique_names), named_rows, strict=True))
    sorted_groups = {name: groups[name] for name in natsorted(groups)}
    return sorted_groups | ({MISSING_NAME: missing_rows} if len(missing_rows) else {})


def list_group_names(shapes: pd.DataFrame, settings: Settings) -> list[str]:
    """Return the names of the compared groups, in the order of all figures, tables and legends."""
    options = settings.select(ComparisonOptions)
    return ExperimentDesign.from_table(shapes[~shapes[options.group].duplicated()], options).groups


def index_groups(shapes: pd.DataFrame, column: str, settings: Settings) -> dict[str, np.ndarray]:
    """Return `group_row_indices` of ``column``, in `list_group_names` order if it is compared."""
    groups = group_row_indices(format_group_names(shapes[column]))
    if column != settings.group:
        return groups
    return {name: groups[name] for name in list_group_names(shapes, settings)} | groups
