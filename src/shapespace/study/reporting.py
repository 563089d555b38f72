"""Render a study's report and figures, sharing the sections with a worker process."""

from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path, PurePath
from zipfile import ZIP_DEFLATED, ZipFile

from shapespace.analysis.turns.model import StateModel
from shapespace.core.progress import iterate_with_progress
from shapespace.report.content import InputSummary, MapSummary, ReportContent
from shapespace.report.design_text import list_design_notices
from shapespace.report.study_text import abbreviate_orphans, format_orphan, iter_study_notices
from shapespace.study.objects import build_label_table
from shapespace.study.render_worker import get_render_worker
from shapespace.study.results import StudyResults
from shapespace.study.stages import LABELS, SECTION_NAMES, STAGES
from shapespace.study.storage.manifest import Manifest
from shapespace.study.storage.store import Store

_MAX_WORKER_SHAPES = 100_000  # the worker holds its own copy of the tables


def render_study_report(results: StudyResults, title: str) -> str:
    """Return the report's HTML."""
    # Matplotlib is slow to import, and opening a study does not need it.
    from shapespace.report.page import render_report, render_section

    content = build_report_content(results, title)
    sections = _map_sections(render_section, results, content, "Drawing the report")
    return render_report(content, [section for section in sections if section])


def write_figures(results: StudyResults, path: Path) -> None:
    """Write a zip with every figure of the report in every format, its caption and its table."""
    from shapespace.report.page import encode_section_files

    content = build_report_content(results)
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for files in _map_sections(encode_section_files, results, content, "Saving figures"):
            for name, data in files.items():
                archive.writestr(name, data)


def build_report_content(results: StudyResults, title: str = "") -> ReportContent:
    """Return all that the report's sections draw on."""
    space, manifest = results.space, results.manifest
    # Reports are shared, so they name inputs only as fully as it takes to distinguish them.
    paths = [PurePath(source.location.absolute) for source in manifest.sources]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    inputs = [
        InputSummary("/".join(path.parts[common_depth:]), row.read, tuple(row.notes), row.kept)
        for path, row in zip(paths, results.inputs.itertuples(), strict=True)
    ]
    return ReportContent(
        title=title,
        outlines=results.outlines,
        shapes=results.shapes,
        excluded=results.excluded,
        inputs=inputs,
        map=MapSummary(
            space.eigenvalues_,
            space.bandwidth_,
            space.solver_,
            space.n_landmarks_,
            space.landmark_error_,
        ),
        settings=manifest.settings,
        versions=results.versions,
        simulated=manifest.simulated,
        notices=_list_notices(results),
        results=[results.load_result(stage) for stage in STAGES if stage.sections],
        previews=results.previews,
        findings=results.findings,
        scale_outlines=space.compared,
        open_raw_images=results.open_raw_images,
    )


def _list_notices(results: StudyResults) -> list[str]:
    user_work, map_id = results.runner.user_work, results.map_id
    states = results.runner.load(LABELS).states
    model_json = user_work.state_model_json
    notices = iter_study_notices(
        placed_count=int(results.placement["placed"].sum()),
        novel_count=int(results.placement["unlike_reference"].sum()),
        stale_regions=[step.name for step in user_work.select_regions(map_id, stale=True)],
        excluded_label_count=len(states) - len(build_label_table(results.outlines.table, states)),
        has_stale_state_model=bool(
            model_json and StateModel.from_json(model_json).map_id != map_id
        ),
    )
    orphans = [
        format_orphan(orphan["description"], orphan["movie"], orphan["track"], orphan["frames"])
        for orphan in results.orphaned_edits.to_dict("records")
    ]
    return [
        *list_design_notices(results.design),
        *results.manifest.notes,
        *notices,
        *abbreviate_orphans(orphans),
    ]


def _map_sections[Output](
    render: Callable[[str, ReportContent], Output],
    results: StudyResults,
    content: ReportContent,
    step: str,
) -> list[Output]:
    """Return ``render`` of each section, in page order.

    The worker starts at the last section and this process at the first, until they meet.
    """
    futures: dict[str, Future[Output]] = {}
    worker = get_render_worker()
    is_shareable = not results.runner.store.has_scratch_artifacts
    if worker and is_shareable and len(results.coordinates) <= _MAX_WORKER_SHAPES:
        manifest_json = results.manifest.model_dump_json()
        task: Callable[[str], Output] = partial(
            _render_in_worker, results.directory, manifest_json, render
        )
        with suppress(BrokenProcessPool):
            for name in reversed(SECTION_NAMES):
                futures[name] = worker.submit(task, name)

    def render_or_collect(name: str) -> Output:
        if name in futures and not futures[name].cancel():
            with suppress(BrokenProcessPool):
                return futures[name].result()
        return render(name, content)

    return list(
        iterate_with_progress(map(render_or_collect, SECTION_NAMES), step, len(SECTION_NAMES))
    )


def _render_in_worker[Output](
    directory: Path, manifest_json: str, render: Callable[[str, ReportContent], Output], name: str
) -> Output:
    return render(name, _load_content(directory, manifest_json))


@lru_cache(maxsize=1)
def _load_content(directory: Path, manifest_json: str) -> ReportContent:
    store = Store(directory, directory, Manifest.model_validate_json(manifest_json), False)
    return build_report_content(StudyResults.from_store(store))
