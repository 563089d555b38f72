"""Colours shared by the figures and the explorer. This module does not import Matplotlib."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle

INK = "#1c2733"
MUTED = "#5b6876"
FAINT = "#c3cbd4"
NEUTRAL_ACCENT = "#7b5cc4"  # outside the palette, so that it is never read as a group

# The Okabe-Ito palette, which is safe for colour-blind readers. Yellow has low contrast on white,
# so it comes last.
CATEGORY_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#333333",
    "#f0e442",
)
ACCENT = CATEGORY_COLOURS[0]
_GROUP_PALETTE = (*CATEGORY_COLOURS[:-1], "#b3a400")  # a yellow that is visible as single points
_GOLDEN_ANGLE = 2.39996  # radians

# The palette's nearest colours to the paper's red, green, yellow and blue.
PAPER_STATE_PALETTE_INDICES = {
    "polarised": 1,
    "depolarised": 2,
    "depolarising": 7,
    "repolarising": 0,
}
PAPER_STATE_COLOURS = {
    name: CATEGORY_COLOURS[index] for name, index in PAPER_STATE_PALETTE_INDICES.items()
}


def assign_state_colours(names: Sequence[str]) -> dict[str, str]:
    """Assign a colour to each state.

    The paper's states have fixed colours. Other states cycle through the rest of the palette.

    Parameters
    ----------
    names : sequence of str
        The states, as in ``StateModel.names``.

    Returns
    -------
    dict of str to str
        The hex colour of each state, in the order of ``names``.
    """
    reserved = {PAPER_STATE_COLOURS.get(name) for name in names}
    available = cycle(colour for colour in CATEGORY_COLOURS if colour not in reserved)
    return {name: PAPER_STATE_COLOURS.get(name) or next(available) for name in names}


def assign_group_colours(names: Iterable[str]) -> dict[str, str]:
    """Assign a colour to each group, as the report and the explorer do.

    Parameters
    ----------
    names : iterable of str
        The groups in display order, as in ``study.comparison.groups``.

    Returns
    -------
    dict of str to str
        The hex colour of each group. Hues after the eighth are generated.
    """
    return {name: _get_group_colour(index) for index, name in enumerate(names)}


def _get_group_colour(index: int) -> str:
    """Return the same colour as ``getCategoryColour`` in the explorer's colours.js."""
    if index < len(_GROUP_PALETTE):
        return _GROUP_PALETTE[index]
    phases = (index * _GOLDEN_ANGLE + channel * math.tau / 3 for channel in range(3))
    channels = (round(120 + 30 * (index % 2) + 85 * math.cos(phase)) for phase in phases)
    return f"#{bytes(channels).hex()}"
