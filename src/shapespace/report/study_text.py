"""Sentences on the state of a study, for its report and for the command's summary."""

from collections.abc import Iterator, Sequence

from shapespace.report.formatting import format_count

_MAX_LISTED_ORPHANS = 20


def format_orphan(description: str, movie: str, track: int | None, frames: Sequence[int]) -> str:
    """Return where an edit no longer finds its objects."""
    if not movie:
        return f"“{description}”: {format_count(len(frames), 'outline')} no longer in the study."
    location = movie if track is None else f"{movie}, track {track}"
    if len(frames) > 3:
        location += f", {len(frames):,} frames from {frames[0]} to {frames[-1]}"
    elif frames:
        location += f", frame{'s' * (len(frames) > 1)} {', '.join(map(str, frames))}"
    return f"“{description}” no longer matches the outlines of {location}."


def abbreviate_orphans(sentences: Sequence[str]) -> list[str]:
    """Return the first of the `format_orphan` sentences, and where to find the others."""
    omitted_count = len(sentences) - _MAX_LISTED_ORPHANS
    if omitted_count <= 0:
        return list(sentences)
    remainder = f"{omitted_count:,} more are listed by: shapespace info STUDY --json"
    return [*sentences[:_MAX_LISTED_ORPHANS], remainder]


def iter_study_notices(
    *,
    placed_count: int,
    novel_count: int,
    stale_regions: Sequence[str],
    excluded_label_count: int,
    has_stale_state_model: bool,
) -> Iterator[str]:
    """Yield what the reader of a report should know about placed shapes and unused user work."""
    if placed_count:
        yield (
            f"{placed_count:,} of these shapes were placed on the map after it was computed. "
            "To map all shapes afresh: shapespace update --refit."
        )
    if novel_count:
        yield (
            f"{novel_count:,} of those are unlike any shape that the map was made from, so their "
            "coordinates are uncertain. The column unlike_reference marks them."
        )
    for name in stale_regions:
        yield f"The region “{name}” was drawn on an earlier map. Draw it again to use it."
    if excluded_label_count:
        yield f"{excluded_label_count:,} labelled shapes are excluded, and trained nothing."
    if has_stale_state_model:
        yield "The imported state model belongs to an earlier map, and was not used."
