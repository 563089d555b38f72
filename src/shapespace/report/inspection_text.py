"""The table of `inspect_inputs` as text, for the command and the explorer."""

from typing import Any

import pandas as pd

MAX_ROWS_PER_INPUT = 12

_UNCALIBRATED = "unknown"


def format_inspection(table: pd.DataFrame, *, show_all: bool = False) -> str:
    """Return a summary line and aligned columns for each input in ``table``."""
    blocks = []
    for path, rows in table.groupby("input", sort=False):
        lines = [f"{path}: {summarize_input(rows)}"]
        cells = format_movie_rows(rows if show_all else rows.head(MAX_ROWS_PER_INPUT))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines += [
            "  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells
        ]
        if not show_all and len(rows) > MAX_ROWS_PER_INPUT:
            lines.append(f"  and {len(rows) - MAX_ROWS_PER_INPUT:,} more, which --all lists")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def summarize_input(rows: pd.DataFrame) -> str:
    """Return a sentence on the ``rows`` of one input."""
    if rows["movie"].isna().all():
        return f"{_format_count(rows['files'].sum(), 'file')}, read as {rows['format'].iloc[0]}."
    included = rows[rows["content"] != "ignored"]
    is_still = included["time"].isin(["still", "stills"])
    counts = {"movie": (~is_still).sum(), "still": included["frames"][is_still].sum()}
    return " and ".join(_format_count(n, noun) for noun, n in counts.items() if n) + "."


def format_movie_rows(rows: pd.DataFrame) -> list[list[str]]:
    """Return a header and the cells of each movie; nothing for an input in an outline format."""
    movies = [_format_movie(row) for row in rows.dropna(subset="movie").itertuples()]
    return [list(movies[0]), *(list(movie.values()) for movie in movies)] if movies else []


def _format_movie(row: Any) -> dict[str, str]:
    sizes = dict.fromkeys(f"{size:.5g}" for size in (row.pixel_width, row.pixel_height))
    has_one_channel = row.channels == row.channel
    return {
        "Name": row.movie,
        "Content": row.content,
        "Read as": "movie if cells continue" if row.time == "if cells continue" else row.time,
        "Files": f"{row.files:,}",
        "Frames": f"{row.frames:,}",
        "Z": str(row.z_planes),
        "Channel": "one" if has_one_channel else f"{row.channel} of {row.channels}",
        "Size": f"{row.width} × {row.height}",
        "Pixel": _UNCALIBRATED if pd.isna(row.pixel_width) else f"{' × '.join(sizes)} µm",
        "Interval": _UNCALIBRATED
        if pd.isna(row.frame_interval)
        else f"{row.frame_interval:.4g} min",
    }


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"
