"""Styling and drawing primitives that all figures share, and the encoding of figures as files."""

import io
import threading
import warnings
from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colorizer import ColorizingArtist
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from matplotlib.transforms import Affine2D, Transform

from shapespace.plots.colours import CATEGORY_COLOURS, FAINT, INK, MUTED
from shapespace.plots.text import apply_fallback_fonts, measure_text_width, shorten_name, wrap_name
from shapespace.plots.view import orient_outlines

# One hue with monotonic lightness is readable with any colour vision and in greyscale.
DENSITY_COLOURMAP = LinearSegmentedColormap.from_list(
    "density", ["#ffffff", "#bfdcf0", "#6db1de", "#1b76b5"]
)
VALUE_COLOURMAP = "viridis"
LABEL_SIZE = 10
TICK_SIZE = 8.5
CHARACTER_WIDTH = 0.58  # as a fraction of the font size
_RC_PARAMS_LOCK = threading.Lock()  # rcParams are shared by all threads


def style_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    """Set the axis labels, and apply the report's style to the spines and ticks.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to style.
    xlabel, ylabel : str
        The axis labels, which are not parsed as mathtext.
    """
    ax.set_xlabel(xlabel, color=INK, fontsize=LABEL_SIZE, parse_math=False)
    ax.set_ylabel(ylabel, color=INK, fontsize=LABEL_SIZE, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(FAINT)
    ax.tick_params(color=FAINT, labelcolor=MUTED, labelsize=TICK_SIZE, length=3)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))


def set_title(ax: Axes, name: str, detail: str, *, width: int = 34) -> None:
    """Set a title of ``name``, wrapped to two lines of ``width`` characters, above ``detail``.

    ``name`` may be user input, so it is never parsed as mathtext.
    """
    title = "\n".join(filter(None, [wrap_name(name, width), detail]))
    # An explicit y skips Matplotlib's slow automatic positioning.
    ax.set_title(title, color=INK, fontsize=LABEL_SIZE, y=1.0, parse_math=False, usetex=False)


def add_group_legend(colours: Mapping[str, str], *, ax: Axes) -> None:
    """Add a legend of the names and colours of ``colours`` above ``ax``, in rows that fit it."""
    max_characters = int(get_axes_size_inches(ax)[0] * 72 / (CHARACTER_WIDTH * TICK_SIZE))
    labels = [shorten_name(name, max(max_characters // 2 - 4, 12)) for name in colours]
    column_count = max(max_characters // (max(map(measure_text_width, labels)) + 4), 1)
    legend = ax.legend(
        [Line2D([], [], ls="", marker="o", color=colour) for colour in colours.values()],
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=column_count,
        frameon=False,
        fontsize=TICK_SIZE,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1,
        handletextpad=0.3,
        labelspacing=0.15,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, color=INK)


def add_colour_bar(artist: ColorizingArtist, label: str, *, ax: Axes) -> None:
    """Draw the colour bar of ``artist`` in ``ax``, with both ends extended for clipped values."""
    colour_bar = Colorbar(
        ax, artist, extend="both", ticks=MaxNLocator(5), format=StrMethodFormatter("{x:,g}")
    )
    colour_bar.set_label(label, color=INK, fontsize=LABEL_SIZE, parse_math=False)
    ax.spines["outline"].set_visible(False)
    ax.tick_params(color=FAINT, labelcolor=MUTED, labelsize=TICK_SIZE, length=3)


def get_axes_size_inches(ax: Axes) -> np.ndarray:
    """Return the width and height of ``ax`` in inches."""
    return np.array([ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi])


def get_region_colours(regions: np.ndarray | int) -> np.ndarray:
    """Return the RGBA colour of each 1-based region number. The palette repeats after eight."""
    palette = to_rgba_array(CATEGORY_COLOURS)
    return np.asarray(palette[(np.asarray(regions) - 1) % len(palette)])


def split_complex_vertices(shapes: np.ndarray) -> list[np.ndarray]:
    """Convert complex outlines, shape (n_shapes, n_nodes), to a list of (n_nodes, 2) arrays."""
    return list(np.stack([shapes.real, shapes.imag], axis=-1))


def draw_shapes(
    nodes: np.ndarray,
    centres: np.ndarray,
    size_inches: float,
    colours: np.ndarray | str = INK,
    *,
    ax: Axes,
    transform: Transform | None = None,
    is_filled: bool = True,
) -> None:
    """Draw outlines with a bounding-box diagonal of ``size_inches``, skipping rows of NaN.

    ``centres``, shape (n_shapes, 2), are in data coordinates unless ``transform`` is given.
    """
    is_finite = np.isfinite(nodes[:, 0])
    rgba = np.broadcast_to(to_rgba_array(colours), (len(nodes), 4))[is_finite]
    collection = PolyCollection(
        split_complex_vertices(orient_outlines(nodes[is_finite][:, ::4])),
        offsets=np.asarray(centres)[is_finite],
        offset_transform=transform or ax.transData,
        transform=Affine2D().scale(size_inches) + ax.figure.dpi_scale_trans,
        facecolors=0.82 + 0.18 * rgba if is_filled else "none",
        edgecolors=rgba * [0.85, 0.85, 0.85, 1],  # darkened, so that yellow is visible on white
        linewidths=min(1.1, 0.4 + size_inches),
        clip_on=False,
        zorder=3,
    )
    ax.add_collection(collection, autolim=False)


def encode_figure(figure: Figure, file_format: str, *, dpi: int = 150) -> bytes:
    """Return ``figure`` as a reproducible "svg", "pdf" or "png" file. Vector text is editable."""
    buffer = io.BytesIO()
    # savefig has no keywords for these. A fixed salt makes the SVG element ids deterministic.
    rc_params = mpl.rc_context(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "shapespace",
            "svg.image_inline": True,
            "pdf.fonttype": 42,
        }
    )
    with _RC_PARAMS_LOCK, rc_params, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not")
        if file_format != "svg":  # an SVG viewer finds its own fallback fonts
            apply_fallback_fonts(figure)
        date_key = "CreationDate" if file_format == "pdf" else "Date"
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata={date_key: None})
    return buffer.getvalue()
