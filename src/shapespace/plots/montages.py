"""Montages of turning cells. Lengths in the layout are in units of the side of a still."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array

from shapespace.analysis.turns.examples import compute_box_centre
from shapespace.analysis.turns.result import Montage
from shapespace.plots.colours import FAINT, INK, MUTED
from shapespace.plots.style import LABEL_SIZE, TICK_SIZE
from shapespace.plots.turns import draw_state_path

MONTAGE_WIDTH, MONTAGE_HEIGHT = 8.3, 1.42
_STILL_PITCH = 1.03
_PATH_PANEL_SIZE = np.array([1.9, 1.15])
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def plot_montages(
    montages: Sequence[Montage],
    titles: Sequence[str],
    colours: Mapping[str, str],
    *,
    ax: Axes,
    in_frames: bool = False,
) -> None:
    """Draw one row per montage: its stills, then their outlines along the path of the centroid.

    Parameters
    ----------
    montages : sequence of Montage
        ``study.turns.examples`` or ``study.turns.mode_examples``.
    titles : sequence of str
        The title of each montage.
    colours : mapping of str to str
        The colour of each state, from `assign_state_colours`.
    ax : matplotlib.axes.Axes
        The axes to draw on. Stills are square if the axes measure 8.3 in width to 1.42 in height
        per montage. y points down, as in the images.
    in_frames : bool
        Label the stills in frames instead of minutes, for movies without a frame interval.
    """
    for index, (montage, title) in enumerate(zip(montages, titles, strict=True)):
        top = index * MONTAGE_HEIGHT + 0.22
        ax.text(0, top - 0.06, title, color=INK, fontsize=LABEL_SIZE, parse_math=False)
        still_states = montage.path["state"].iloc[montage.stills]
        still_colours = to_rgba_array([colours[state] for state in still_states])
        _draw_stills(montage, still_colours, top, ax)
        _label_stills(montage, in_frames, top, ax)
        panel_centre = np.array([MONTAGE_WIDTH - _PATH_PANEL_SIZE[0] / 2, top + 0.45])
        _draw_path_panel(montage, still_colours, colours, panel_centre, ax)
    ax.set(xlim=(-0.01, MONTAGE_WIDTH), ylim=(len(montages) * MONTAGE_HEIGHT, 0))
    ax.set_axis_off()


def _draw_stills(montage: Montage, still_colours: np.ndarray, top: float, ax: Axes) -> None:
    """Draw the outlines over their images, or filled if there are no images."""
    corners = np.array([[index * _STILL_PITCH, top] for index in range(len(montage.stills))])
    shapes = [
        (vertices - compute_box_centre(vertices)) / montage.side_length + corner + 0.5
        for vertices, corner in zip(montage.outlines, corners, strict=True)
    ]
    if montage.images is None:
        borders = list(corners[:, None] + _UNIT_SQUARE)
        ax.add_collection(PolyCollection(borders, facecolors="none", edgecolors=FAINT, lw=0.6))
        ax.add_collection(PolyCollection(shapes, facecolors=still_colours, edgecolors=INK, lw=0.5))
    else:
        padding = round((_STILL_PITCH - 1) * montage.images.shape[1])
        padded = np.pad(montage.images, [(0, 0), (0, 0), (0, padding)], constant_values=255)
        ax.imshow(
            np.hstack(list(padded)),
            "gray",
            vmin=0,
            vmax=255,
            extent=(0, len(corners) * _STILL_PITCH, top + 1, top),
            aspect="auto",
            interpolation="none",
        )
        ax.add_collection(
            PolyCollection(shapes, facecolors="none", edgecolors=still_colours, lw=0.7)
        )
        marker_x, marker_y = corners[:, 0] + 0.91, corners[:, 1] + 0.09
        ax.scatter(marker_x, marker_y, s=45, c=still_colours, edgecolors="white", lw=0.6)
    bar_colour = INK if montage.images is None else "white"
    draw_scale_bar(0.05, top + 0.95, 1 / montage.side_length, montage.length_unit, bar_colour, ax)


def _label_stills(montage: Montage, in_frames: bool, top: float, ax: Axes) -> None:
    times, frames = montage.path["minutes"].to_numpy(), montage.path["frame"].to_numpy()
    if in_frames:
        times = frames - frames[np.abs(times).argmin()]
    for index, time in enumerate(times[montage.stills]):
        unit = ("frame" if abs(time) == 1 else "frames") if in_frames else "min"
        label = f"{round(time, 1):+g} {unit}".replace("-", "−").replace("+0 ", "0 ")
        ax.text(
            index * _STILL_PITCH + 0.5,
            top + 1.13,
            label,
            color=MUTED,
            fontsize=TICK_SIZE,
            ha="center",
        )


def _draw_path_panel(
    montage: Montage,
    still_colours: np.ndarray,
    state_colours: Mapping[str, str],
    panel_centre: np.ndarray,
    ax: Axes,
) -> None:
    """Draw the path of the centroid and the stills' outlines, scaled to fit the panel."""
    points = montage.path[["x", "y"]].to_numpy(float)
    all_points = np.vstack([points, *montage.outlines])
    data_centre = compute_box_centre(all_points)
    scale = float((_PATH_PANEL_SIZE / np.ptp(all_points, axis=0)).min())
    path, *shapes = (
        (vertices - data_centre) * scale + panel_centre for vertices in (points, *montage.outlines)
    )
    face_colours = still_colours * [1, 1, 1, 0.15]
    ax.add_collection(PolyCollection(shapes, facecolors=face_colours, edgecolors=still_colours))
    draw_state_path(path, montage.path["state"], state_colours, 7, ax=ax)
    left = panel_centre[0] - _PATH_PANEL_SIZE[0] / 2
    draw_scale_bar(left, panel_centre[1] + 0.68, scale, montage.length_unit, INK, ax)


def draw_scale_bar(x: float, y: float, scale: float, unit: str, colour: str, ax: Axes) -> None:
    """Draw the longest round length of at most 0.4 stills. ``scale`` is in stills per ``unit``."""
    lengths = 10 ** np.floor(np.log10(0.4 / scale)) * np.array([1, 2, 2.5, 5])
    length = lengths[lengths * scale <= 0.4001].max()
    ax.plot([x, x + length * scale], [y, y], color=colour, lw=2, solid_capstyle="butt")
    ax.text(x, y - 0.04, f"{length:g} {unit}", color=colour, fontsize=TICK_SIZE - 1.5)
