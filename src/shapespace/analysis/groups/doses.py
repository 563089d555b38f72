"""Doses with units, and their positions on a linear or logarithmic axis."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from shapespace.analysis.groups.controls import choose_control
from shapespace.analysis.groups.design import format_group_name, require_column
from shapespace.core.errors import InputError

DoseScale = Literal["auto", "linear", "log"]

MIN_DOSE_COUNT = 3
_MIN_LOG_RANGE = 4.0  # the highest dose over the lowest positive one
# Text may precede the number, as in "nocodazole 3 µM", but not touch it, as in "Y27632".
_DOSE = re.compile(
    r"(?:.*?[\s_=])??(?P<number>[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?)"
    r"[\s_]*(?P<unit>[^\s\d_.,]*)(?:[\s_]+[^\W\d]\S*)*"
)
_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "d": 0.1, "": 1.0, "k": 1e3}
_PREFIXED_UNIT = re.compile(r"([fpnumdk]?)(m|mol|g|l|pa|gy|u|iu)")
_MINUTES = {"s": 1 / 60, "sec": 1 / 60, "min": 1, "h": 60, "hr": 60, "hour": 60, "d": 1440}
_MINUTES |= {"day": 1440, "mins": 1, "hrs": 60, "hours": 60, "days": 1440}


@dataclass(frozen=True, eq=False)
class DoseAxis:
    """The distinct doses of a series, ascending, and the scale on which a slope is fitted."""

    doses: np.ndarray
    is_logarithmic: bool

    @classmethod
    def from_doses(cls, doses: np.ndarray, scale: DoseScale = "auto") -> Self:
        """With "auto", the axis is logarithmic if that spaces the doses more evenly."""
        doses = np.unique(doses[np.isfinite(doses)])
        positive = doses[doses > 0]
        allows_log = len(positive) >= 2 and doses[0] >= 0
        if scale == "log" and not allows_log:
            raise InputError("dose_scale='log' needs two positive doses and no negative one.")
        if scale != "auto" or not allows_log or positive[-1] < _MIN_LOG_RANGE * positive[0]:
            return cls(doses, scale == "log")
        linear_unevenness, log_unevenness = (
            float(steps.std() / steps.mean())
            for steps in (np.diff(doses), np.diff(np.log(positive)))
        )
        return cls(doses, log_unevenness < linear_unevenness)

    @property
    def positions(self) -> np.ndarray:
        """The doses, or their log10 with zero one mean step below the lowest positive dose."""
        if not self.is_logarithmic:
            return self.doses
        logarithms = np.log10(self.doses[self.doses > 0])
        zero_position = logarithms[0] - np.diff(logarithms).mean()
        return logarithms if self.doses[0] else np.append(zero_position, logarithms)


def parse_doses(table: pd.DataFrame, column: str) -> tuple[np.ndarray, str]:
    """Return each row's dose (NaN if blank) in the unit of the highest dose, and that unit.

    A label such as "DMSO" is the dose 0. Raises `InputError` for other text without a number, and
    for units that cannot be converted into each other.
    """
    require_column(table, "trend", column)
    if pd.api.types.is_numeric_dtype(table[column]):
        return table[column].to_numpy(float, na_value=np.nan), ""
    codes, labels = pd.factorize(table[column])
    quantities = [_parse_dose(format_group_name(label), column) for label in labels]
    nonzero = [(number, unit) for number, unit in quantities if abs(number) > 0]
    examples = {_parse_unit(unit)[0]: f"{number:g} {unit}".strip() for number, unit in nonzero}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(
            f"trend={column!r} has the doses {first!r} and {second!r}, whose units cannot be "
            "converted. Give every dose a unit of one kind, such as nM and µM."
        )
    _, common_unit = max(nonzero, key=lambda q: q[0] * _parse_unit(q[1])[1], default=(0, ""))
    # Rounding makes 300 nM and 0.3 µM one dose.
    doses = [
        float(f"{number * _parse_unit(unit)[1] / _parse_unit(common_unit)[1]:.12g}")
        for number, unit in quantities
    ]
    return np.array([*doses, np.nan])[codes], common_unit


def _parse_dose(label: str, column: str) -> tuple[float, str]:
    text = unicodedata.normalize("NFKC", label).strip().replace("μ", "µ").replace("−", "-")
    if not text:
        return np.nan, ""
    match = _DOSE.fullmatch(text)
    # The number in "0.1% DMSO" is not a dose of the drug.
    if (not match or "%" in text) and choose_control([text]):
        return 0.0, ""
    if not match or re.fullmatch(r"[1-9]\d{0,2},\d{3}", match["number"]):
        raise InputError(
            f"trend={column!r} has the value {label!r}, which is not an unambiguous dose. Write it "
            "like 0.3 µM or 1000 nM, or leave it blank to exclude its rows from the trend."
        )
    return float(match["number"].replace(",", ".")), match["unit"]


def _parse_unit(unit: str) -> tuple[tuple[str, ...], float]:
    """Return the base units of ``unit`` and its factor. An unknown unit is its own base."""
    unit = unit.lower().replace("µ", "u").replace("mol/l", "m")
    if unit in _MINUTES:
        return ("min",), _MINUTES[unit]
    bases, factor = [], 1.0
    for index, term in enumerate(unit.split("/")):
        match = _PREFIXED_UNIT.fullmatch(term)
        bases.append(match[2] if match else term)
        factor *= _PREFIXES[match[1] if match else ""] ** (-1 if index else 1)
    return tuple(bases), factor
