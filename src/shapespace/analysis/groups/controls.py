"""The choice of the control from the names of the groups, and the order of the groups."""

import re
from collections.abc import Sequence

from natsort import natsorted, ns

from shapespace.core.errors import InputError

_TREATMENT_CONTROL = (
    r"(si|sh|sg)?(controls?|ctrl|ctl|scr|scrambled?|nt|non.?targeting)|untreated|dmso|veh(icle)?"
    r"|mock|baseline|un(stimulated|induced|infected|transfected)|no.?(drug|treatment)|^none$"
)
_GENOTYPE_CONTROL = r"wt|wild.?type|parental"
_POSITIVE_CONTROL = r"\+|rescue|(?<![a-z])pos(itive)?(?![a-z])"
_NUMBER = r"\d+(?:[.,p]\d+)?|[.,]\d+"
_DOSE_UNIT = r"[pnuµμm]?(?:m|mol|molar|g|l)|i?u|gy|%|s|sec|min|h|hrs?|hours?|d|days?"
_DOSE_PREFIX = r"dose|conc|concentration|moi|day|time|t|d"
# A number alone, before a unit or after a prefix. "clone 0" and "Y27632" are no doses.
_DOSE = re.compile(
    rf"^({_NUMBER})$|({_NUMBER})[\s_-]*(?:{_DOSE_UNIT})(?![a-z])"
    rf"|(?<![a-z])(?:{_DOSE_PREFIX})[\s_=-]*({_NUMBER})"
)


def choose_control(group_names: Sequence[str], control: str | None = None) -> str | None:
    """Return ``control`` if given, else the one group that is named like a control or a zero dose.

    Returns None if no group qualifies, or if several do equally well.
    """
    if control is not None:
        if control not in group_names:
            raise InputError(
                f"The setting control={control!r} is not one of the groups "
                f"({', '.join(group_names)}). Name one of them with --control, or reset the "
                "setting with --control default."
            )
        return control
    scores = [_score_control_name(name) for name in group_names]
    best_score = max(scores)
    is_unique = best_score[0] and scores.count(best_score) == 1
    return group_names[scores.index(best_score)] if is_unique else None


def order_groups(group_names: Sequence[str], control: str | None) -> list[str]:
    """Return the control first, then the other groups in the given order.

    A dose series, and groups without a control, are in natural order instead, so that the order of
    the rows does not decide the direction of a comparison.
    """
    others = [name for name in group_names if name != control]
    if control is None or _is_zero_dose(control):
        others = natsorted(sorted(others), alg=ns.FLOAT | ns.IGNORECASE)
    return others if control is None else [control, *others]


def _is_zero_dose(name: str) -> bool:
    """Return whether ``name`` states at least one dose or time, and all of them are zero."""
    doses = ["".join(match) for match in _DOSE.findall(name.strip().lower())]
    return bool(doses) and not re.search("[1-9]", "".join(doses))


def _score_control_name(name: str) -> tuple[bool, int, int]:
    """Return a sort key whose first element is whether ``name`` denotes a negative control."""
    is_treatment_control, is_genotype_control = (
        bool(re.search(rf"(?<![a-z])({pattern})(?![a-z])", name.lower()))
        for pattern in (_TREATMENT_CONTROL, _GENOTYPE_CONTROL)
    )
    # "WT vehicle" ranks above "WT drug" by its treatment, and "WT" by its shorter name.
    rank = 4 * is_treatment_control + 2 * _is_zero_dose(name) + is_genotype_control
    is_negative_control = bool(rank) and not re.search(_POSITIVE_CONTROL, name.lower())
    # "KO 0 µM" and "line 2, 0 µM" are equally good.
    length = len(name) if is_treatment_control or is_genotype_control else 0
    return is_negative_control, rank, -length
