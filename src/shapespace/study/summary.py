"""A JSON-compatible summary of a study."""

from typing import TypedDict

from shapespace.edits.model import UserWork
from shapespace.report.design_text import list_design_notices
from shapespace.report.turn_summary import list_rare_label_warnings
from shapespace.study.results import StudyResults
from shapespace.study.sources import READ_ALGORITHM_VERSION
from shapespace.study.stages import STAGES
from shapespace.study.storage.history import compute_history_key


class MapInfo(TypedDict):
    """How the map was computed."""

    solver: str
    bandwidth: float
    eigenvalues: list[float]
    n_landmarks: int | None
    landmark_error: list[float] | None


class InputInfo(TypedDict):
    """A row of ``study.inputs``."""

    file: str
    read: int
    kept: int
    notes: list[str]
    sha256: str


class OrphanInfo(TypedDict):
    """A row of ``study.orphaned_edits``."""

    number: int
    kind: str
    movie: str
    track: int | None
    frame: int | None
    frames: list[int]
    description: str
    missing: int


class StudyInfo(TypedDict):
    """The output of ``shapespace info --json``."""

    format_version: int
    simulated: bool
    shapes: int
    excluded: int
    excluded_by_reason: dict[str, int]
    placed: int
    unlike_reference: int
    stale_regions: list[str]
    edits: int
    stale: bool
    changed_inputs: list[str]
    outdated_stages: list[str]  # computed by an algorithm that this release has changed
    orphaned_edits: list[OrphanInfo]
    label_warnings: list[str]
    findings: list[str]
    notes: list[str]
    movies: int
    tracks: int
    conditions: list[str]
    length_units: list[str]
    time_units: list[str]
    map: MapInfo
    inputs: list[InputInfo]
    settings: dict[str, object]
    versions: dict[str, str]


def summarise_study(
    results: StudyResults, user_work: UserWork, changed_inputs: list[str]
) -> StudyInfo:
    """Return the summary of ``results``, given the current user work and state of the inputs."""
    shapes, space, manifest = results.outlines.table, results.space, results.manifest
    landmark_error, map_id = space.landmark_error_, results.map_id
    reason_counts = results.excluded["reason"].value_counts()
    return StudyInfo(
        format_version=manifest.format_version,
        simulated=manifest.simulated,
        shapes=len(shapes),
        excluded=len(results.excluded),
        excluded_by_reason={reason: int(count) for reason, count in reason_counts.items()},
        placed=int(results.placement["placed"].sum()),
        unlike_reference=int(results.placement["unlike_reference"].sum()),
        stale_regions=[step.name for step in user_work.select_regions(map_id, stale=True)],
        edits=len(user_work.active_edits),
        stale=bool(changed_inputs) or compute_history_key(user_work) != manifest.history_key,
        changed_inputs=changed_inputs,
        outdated_stages=_list_outdated_stages(results),
        orphaned_edits=results.orphaned_edits.to_dict("records"),
        label_warnings=list_rare_label_warnings(results.turns),
        findings=[finding.sentence for finding in results.findings if finding.significant],
        notes=[*list_design_notices(results.design), *manifest.notes],
        movies=shapes["movie"].nunique(),
        tracks=shapes.groupby(["movie", "track"]).ngroups,
        conditions=shapes["condition"].dropna().unique().tolist(),
        length_units=shapes["length_unit"].unique().tolist(),
        time_units=shapes["time_unit"].unique().tolist(),
        map=MapInfo(
            solver=space.solver_,
            bandwidth=space.bandwidth_,
            eigenvalues=space.eigenvalues_.tolist(),
            n_landmarks=space.n_landmarks_,
            landmark_error=None if landmark_error is None else landmark_error.tolist(),
        ),
        inputs=results.inputs.to_dict("records"),
        settings=results.settings.model_dump(),
        versions=results.versions,
    )


def _list_outdated_stages(results: StudyResults) -> list[str]:
    manifest = results.manifest
    stored = {name: artifact.algorithm_version for name, artifact in manifest.artifacts.items()}
    read_versions = {source.artifact.algorithm_version for source in manifest.sources}
    return ["read"] * (read_versions != {READ_ALGORITHM_VERSION}) + [
        stage.name for stage in STAGES if stored.get(stage.name) != stage.algorithm_version
    ]
