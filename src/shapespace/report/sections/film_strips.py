"""The section with film strips of the raw images."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.regions.descriptions import select_typical_rows
from shapespace.core.errors import InputError
from shapespace.plots.colours import INK
from shapespace.plots.film_strips import plot_film_strip
from shapespace.plots.style import LABEL_SIZE
from shapespace.plots.text import shorten_name
from shapespace.report.blocks import PAGE_WIDTH, FigureBlock, Section
from shapespace.report.content import ReportContent
from shapespace.report.formatting import MISSING_NAME, format_number

_STILL_COUNT = 7
_MIN_STRIPS, _MAX_STRIPS = 2, 6
_MAX_SPAN_FRAMES = 37  # from the first still of a track to its last
_STRIP_INCHES, _STILL_INCHES = 1.85, 1.33


class _Strip(NamedTuple):
    group: str
    rows: np.ndarray  # of the shapes table, all in one movie
    images: list[np.ndarray]  # one whole frame per row


def build_section(content: ReportContent) -> Section | None:
    """Show a track of each group over time, or several cells of a still, if there are images."""
    movies = {preview.movie for preview, _, _ in content.previews}
    if not movies:
        return None
    has_image = content.shapes["movie"].isin(movies).to_numpy(bool)
    groups = {name: rows[has_image[rows]] for name, rows in content.groups.items()}
    groups = dict([item for item in groups.items() if len(item[1])][:_MAX_STRIPS])
    strips = [
        _Strip(name, rows, images)
        for name, group_rows in groups.items()
        for rows in _select_rows(content.shapes, group_rows, -(-_MIN_STRIPS // len(groups)))
        if (images := _read_images(content, rows))
    ]
    if not strips:
        return None
    figure = Figure((PAGE_WIDTH, _STRIP_INCHES * len(strips)))
    for index, strip in enumerate(strips):
        _draw_strip(content, strip, figure, top=1 - index / len(strips))
    caption = (
        "Crops of the raw images, centred on the outline that was analysed. A row is a typical "
        "cell among the longest tracks, or typical cells of one image if there are no tracks. The "
        "images are brightened, with one contrast and one scale per row."
    )
    table = content.get_source_table("movie", "track", "frame", content.settings.group)
    table = table.iloc[np.concatenate([strip.rows for strip in strips])]
    block = FigureBlock("film-strips", figure, table, "Cells in the raw images", caption)
    return Section("film-strips", "Film strips", [block], "Typical cells in the raw images.")


def _select_rows(shapes: pd.DataFrame, rows: np.ndarray, strip_count: int) -> list[np.ndarray]:
    """Return the rows of up to ``strip_count`` strips: of long tracks, or else of full images."""
    keys = shapes[["movie", "track", "frame"]].iloc[rows].set_axis(rows)
    if keys["track"].isna().all():
        images = sorted(keys.groupby(["movie", "frame"]).groups.values(), key=len, reverse=True)
        return [
            select_typical_rows(shapes, np.asarray(image_rows), _STILL_COUNT)
            for image_rows in images[:strip_count]
        ]
    tracks = keys.groupby(["movie", "track"])
    lengths = tracks["frame"].transform("size").to_numpy(float, na_value=0)
    long_rows = rows[lengths >= 0.75 * min(lengths.max(), _MAX_SPAN_FRAMES)]
    strips = []
    for row in select_typical_rows(shapes, long_rows, strip_count):
        track = tracks.get_group(tuple(keys.loc[row, ["movie", "track"]]))
        track_rows = track.sort_values("frame").index.to_numpy()[:_MAX_SPAN_FRAMES]
        strips.append(
            track_rows[:: max((len(track_rows) - 1) // (_STILL_COUNT - 1), 1)][:_STILL_COUNT]
        )
    return strips


def _read_images(content: ReportContent, rows: np.ndarray) -> list[np.ndarray]:
    """Return the frame of each of ``rows``, or [] if the images have been moved or changed."""
    frames = content.shapes["frame"].iloc[rows].tolist()
    try:
        if (opened := content.open_raw_images(content.shapes["movie"].iloc[rows[0]])) is None:
            return []
        raw_images, movie = opened
        with raw_images:
            images = {frame: raw_images.read_plane(movie, frame) for frame in set(frames)}
    except InputError:
        return []
    return [images[frame] for frame in frames]


def _draw_strip(content: ReportContent, strip: _Strip, figure: Figure, top: float) -> None:
    """Draw ``strip`` and its title below ``top``, a fraction of the figure's height."""
    shapes, inch = content.outlines.table.iloc[strip.rows], 1 / figure.get_figheight()
    first = shapes.iloc[0]
    title = shorten_name(first["movie"], 50)
    if strip.group != MISSING_NAME:
        title = f"{shorten_name(strip.group, 40)}: {title}"
    if pd.isna(first["track"]):
        labels = [f"shape {shape_id}" for shape_id in shapes["shape_id"]]
    else:
        title += f", track {first['track']}"
        labels = [f"frame {frame}" for frame in shapes["frame"]]
        if first["time_unit"] == "min":
            labels = [f"{format_number(time)} min" for time in shapes["time"]]
    figure.text(0.02, top - 0.2 * inch, title, color=INK, size=LABEL_SIZE, parse_math=False)
    ax = figure.add_axes(
        (0.02, top - (0.28 + _STILL_INCHES) * inch, 0.96, _STILL_INCHES * inch), anchor="W"
    )
    plot_film_strip(
        strip.images,
        list(content.outlines.polygons.take(strip.rows)),
        labels,
        ax=ax,
        colour=content.group_colours[strip.group],
        pixel_size=first["pixel_width"],
        length_unit=first["length_unit"],
    )
