"""A study's summary as a few lines of text."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from shapespace.core.errors import WARNING_PREFIX
from shapespace.report.formatting import format_count
from shapespace.report.study_text import abbreviate_orphans, format_orphan

if TYPE_CHECKING:
    from shapespace.study.summary import StudyInfo

_MAX_NOTES = 8
_MAX_FINDINGS = 4
_UPDATE_HINT = "Run: shapespace update STUDY"


def format_summary(info: StudyInfo) -> str:
    """Return the text for the result of `Study.info`."""
    rows = *_iter_input_rows(info), *_iter_map_rows(info), *_iter_user_work_rows(info)
    return "\n".join(f"{title:<12}{text}" for title, text in rows)


def format_stale_warning(changed_inputs: list[str]) -> str:
    """Return why the results are stale: ``changed_inputs``, or else unapplied user work."""
    if changed_inputs:
        return f"{', '.join(changed_inputs[:3])} changed after being read. {_UPDATE_HINT}"
    return f"These results lack the latest corrections, labels or regions. {_UPDATE_HINT}"


def _iter_input_rows(info: StudyInfo) -> Iterator[tuple[str, str]]:
    if info["simulated"]:
        yield "Data", "simulated, not measured"
    objects = format_count(info["shapes"] + info["excluded"], "object")
    yield "Read", f"{objects} in {format_count(len(info['inputs']), 'input')}"
    notes = Counter([*info["notes"], *(note for row in info["inputs"] for note in row["notes"])])
    by_priority = sorted(
        notes,
        key=lambda note: (
            not note.startswith(WARNING_PREFIX),
            note not in info["notes"],
            -notes[note],
        ),
    )
    yield from (("", note) for note in by_priority[:_MAX_NOTES])
    if len(notes) > _MAX_NOTES:
        yield "", f"The report has {format_count(len(notes) - _MAX_NOTES, 'more note')}."
    counts = {"shape": info["shapes"], "track": info["tracks"], "movie": info["movies"]}
    yield "Kept", ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
    reasons = (f"{count:,} {reason}" for reason, count in info["excluded_by_reason"].items())
    yield "Left out", ", ".join(reasons) or "nothing"
    if info["conditions"]:
        yield "Conditions", ", ".join(info["conditions"])
    yield "Units", ", ".join(info["length_units"] + info["time_units"])


def _iter_map_rows(info: StudyInfo) -> Iterator[tuple[str, str]]:
    map_info, solver = info["map"], "exact"
    if map_info["n_landmarks"] and map_info["landmark_error"]:
        error = max(map_info["landmark_error"])
        solver = f"{map_info['n_landmarks']:,} landmarks, error up to {error:.1%} of an axis's SD"
    eigenvalues = map_info["eigenvalues"]
    fractions = ", ".join(f"{value / sum(eigenvalues):.0%}" for value in eigenvalues)
    yield "Map", f"{solver}; the coordinates hold {fractions}"
    if count := info["placed"]:
        placed = f"{format_count(count, 'shape')} {'was' if count == 1 else 'were'} placed"
        yield "", f"{placed} on it later. To map all afresh: shapespace update --refit"
    if info["unlike_reference"]:
        yield "", f"{info['unlike_reference']:,} of them are unlike any of the map's own."
    yield from (("Found", sentence) for sentence in info["findings"][:_MAX_FINDINGS])


def _iter_user_work_rows(info: StudyInfo) -> Iterator[tuple[str, str]]:
    if info["edits"]:
        yield "Edits", f"{info['edits']:,}"
    orphans = [
        format_orphan(orphan["description"], orphan["movie"], orphan["track"], orphan["frames"])
        for orphan in info["orphaned_edits"]
    ]
    yield from (("Orphaned", sentence) for sentence in abbreviate_orphans(orphans))
    yield from (("Labels", warning) for warning in info["label_warnings"])
    for name in info["stale_regions"]:
        yield "Stale", f"Region {name} was drawn on an earlier map."
    if info["stale"]:
        yield "Stale", format_stale_warning(info["changed_inputs"])
    if outdated := set(info["outdated_stages"]):
        refit = " --refit" * bool(outdated & {"read", "map", "partition"})
        yield "Outdated", f"An older release computed some results. {_UPDATE_HINT}{refit}"
