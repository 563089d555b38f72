"""Words for the members of a region. This module does not import Matplotlib."""

import numpy as np
import pandas as pd

# Each term applies from its lower bound on the members' median.
_ELONGATION_TERMS = {
    0.7: "not elongated",
    0.5: "slightly elongated",
    0.3: "elongated",
    0: "very elongated",
}
_CONCAVITY_TERMS = {0.82: "slightly indented", 0.7: "indented", 0: "deeply indented"}
_MIN_CONVEX_SOLIDITY = 0.92
# A star has an axis ratio near 1 too, so only convex shapes are called round or oval.
_CONVEX_TERMS = {0.85: "round", 0.7: "roundish", 0.5: "oval", 0.3: "elongated", 0: "very elongated"}


def describe_members(axis_ratio: float, solidity: float) -> str:
    """Describe shapes with these median features, as in "elongated, indented"; "" if unknown."""
    if not np.isfinite([axis_ratio, solidity]).all():
        return ""
    if solidity >= _MIN_CONVEX_SOLIDITY:
        return _get_term(_CONVEX_TERMS, axis_ratio)
    return f"{_get_term(_ELONGATION_TERMS, axis_ratio)}, {_get_term(_CONCAVITY_TERMS, solidity)}"


def _get_term(terms: dict[float, str], value: float) -> str:
    return next(term for lower_bound, term in terms.items() if value >= lower_bound)


def describe_regions(profiles: pd.DataFrame) -> dict[str, str]:
    """Return each region of `profile_regions` with its description: "cluster 2 (round)"."""
    descriptions = {
        row.region: describe_members(row.axis_ratio, row.solidity) for row in profiles.itertuples()
    }
    return {name: f"{name} ({text})" if text else name for name, text in descriptions.items()}
