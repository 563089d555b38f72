"""Server state that persists between requests: the open study, its cache and the background job."""

import logging
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from shapespace.core.errors import USER_ERRORS, StudyError, format_error_message
from shapespace.core.progress import on_progress
from shapespace.study.corrections import Corrections
from shapespace.study.storage.artifacts import compute_fingerprint
from shapespace.study.storage.history import HISTORY_NAME
from shapespace.study.storage.manifest import MANIFEST_NAME
from shapespace.study.study import Study

UNEXPECTED_ERROR_MESSAGE = (
    "An internal error occurred in shapespace. The terminal that started it shows the traceback."
)
_CONFLICT_MESSAGE = (
    "The study was changed in another window or by a command. Check it, and try again."
)
_MAX_CACHE_ENTRIES = 64

# Setting names and values from a request. `Settings.replace` validates them.
SettingValues = dict[str, Any]
type JobState = Literal["running", "done", "failed", "cancelled"]


class JobStatus(TypedDict):
    """The progress of a job. ``message`` is the error message of a failed one."""

    id: str
    title: str
    status: JobState
    step: str
    completed_count: int
    total_count: int
    message: str


class StudyStatus(TypedDict):
    """The summary of the open study that the page polls."""

    name: str
    shape_count: int
    is_simulated: bool
    settings: SettingValues
    is_stale: bool  # the results do not include all edits
    results_id: str
    revision: str


class SessionStatus(TypedDict):
    """The most recent job and the open study, if any."""

    job: JobStatus | None
    study: StudyStatus | None


class _JobCancelled(BaseException):
    """Derives from BaseException so that no file reader reports it as a corrupt file."""


class Job:
    """A task that starts immediately in its own thread, with progress and cancellation."""

    def __init__(self, title: str, task: Callable[[], object]) -> None:
        self.id, self.title = uuid.uuid4().hex, title
        self.status: JobState = "running"
        self._error_message = ""
        self._progress = ("Starting", 0, 0)
        self._cancel_event = threading.Event()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run_task, task), daemon=True
        )
        self._thread.start()

    def cancel(self) -> None:
        """Stop the task at its next progress report."""
        self._cancel_event.set()

    def wait(self) -> None:
        """Block until the task has ended."""
        self._thread.join()

    def get_status(self) -> JobStatus:
        """Return the job's current state and progress."""
        step, completed_count, total_count = self._progress
        return JobStatus(
            id=self.id,
            title=self.title,
            status=self.status,
            step=step,
            completed_count=completed_count,
            total_count=total_count,
            message=self._error_message,
        )

    def _record_progress(self, step: str, completed_count: int, total_count: int) -> None:
        if self._cancel_event.is_set():
            raise _JobCancelled
        self._progress = step, completed_count, total_count

    def _run_task(self, task: Callable[[], object]) -> None:
        try:
            with on_progress(self._record_progress):
                task()
        except _JobCancelled:
            self.status = "cancelled"
        except USER_ERRORS as error:
            self._error_message, self.status = format_error_message(error), "failed"
        except Exception:
            logging.getLogger(__name__).exception("%s failed", self.title)
            self._error_message, self.status = UNEXPECTED_ERROR_MESSAGE, "failed"
        else:
            self.status = "done"


class Session:
    """The study that all browser tabs share. Hold ``lock`` while using ``corrections``.

    Parameters
    ----------
    root_directory
        Input files can be selected only below this directory.
    study_directory
        The study to open or, if it holds none, the default directory of a new study.
    """

    def __init__(self, root_directory: Path, study_directory: Path | None = None) -> None:
        self.root_directory = root_directory.resolve()
        self.initial_study_directory = study_directory
        self.lock = threading.RLock()
        self.job: Job | None = None
        self._study: Study | None = None
        self._manifest_signature = self._history_signature = ""
        self._cache: OrderedDict[Hashable, object] = OrderedDict()
        if study_directory is not None and is_study_directory(study_directory):
            self.open_study(study_directory)

    def open_study(self, directory: Path) -> None:
        """Replace the open study with the one in ``directory``, and clear the cache."""
        with self.lock:
            # Stat before reading, so that a concurrent change is detected on the next access.
            manifest_signature = _get_stat_signature(directory / MANIFEST_NAME)
            history_signature = _get_stat_signature(directory / HISTORY_NAME)
            self._study = Study.open(directory)
            self._manifest_signature = manifest_signature
            self._history_signature = history_signature
            self._cache = OrderedDict()

    @property
    def is_open(self) -> bool:
        """Whether a study is open."""
        return self._study is not None

    @property
    def study(self) -> Study:
        """The open study, reloaded if it has changed on disk."""
        with self.lock:
            if self._study is None:
                raise StudyError("No study is open. Create or open one under Start.")
            directory = self._study.directory
            history_signature = _get_stat_signature(directory / HISTORY_NAME)
            if _get_stat_signature(directory / MANIFEST_NAME) != self._manifest_signature:
                self.open_study(directory)
            elif history_signature != self._history_signature:
                self._history_signature = history_signature
                # `corrections` caches replayed movies, so keep it across this session's own edits.
                if "corrections" in vars(self._study) and not self._study.corrections.is_current:
                    del self._study.corrections
            return self._study

    @property
    def corrections(self) -> Corrections:
        """The corrections of the open study, up to date with its history file."""
        return self.study.corrections

    @property
    def results_id(self) -> str:
        """An identifier of the current results. Row indices are valid only until it changes."""
        with self.lock:
            return compute_fingerprint(self.study.directory.name, self._manifest_signature)

    @property
    def revision(self) -> str:
        """An identifier that changes with the results and with every entry in the history."""
        with self.lock:
            return compute_fingerprint(self.results_id, self._history_signature)

    def get_status(self) -> SessionStatus:
        """Return the state that the page polls."""
        # Read the job first, so that a finished job is never paired with the results before it.
        job_status = self.job.get_status() if self.job else None
        if not self.is_open:
            return SessionStatus(job=job_status, study=None)
        with self.lock:
            study = self.study
            study_status = StudyStatus(
                name=study.directory.name,
                shape_count=len(study.coordinates),
                is_simulated=study.manifest.simulated,
                settings=study.settings.model_dump(),
                is_stale=study.has_unapplied_edits,
                results_id=self.results_id,
                revision=self.revision,
            )
        return SessionStatus(job=job_status, study=study_status)

    def get_displayed_study(self, results_id: str | None) -> Study:
        """Return the study, or raise StudyError if the page's ``results_id`` is out of date."""
        with self.lock:
            if results_id and results_id != self.results_id:
                raise StudyError(_CONFLICT_MESSAGE)
            return self.study

    @contextmanager
    def lock_for_edit(self, revision: str | None) -> Iterator[Study]:
        """Yield the locked study; raise StudyError if ``revision`` is stale or a job is running."""
        with self.lock:
            self.raise_if_busy()
            if revision != self.revision:
                raise StudyError(_CONFLICT_MESSAGE)
            yield self.study

    def get_cached[Value](self, key: Hashable, compute: Callable[[Study], Value]) -> Value:
        """Return ``compute(study)``, cached under ``key`` until the results change."""
        with self.lock:
            study, cache = self.study, self._cache
            if key in cache:
                cache.move_to_end(key)
                return cast("Value", cache[key])
        value = compute(study)
        with self.lock:
            cache[key] = value
            if len(cache) > _MAX_CACHE_ENTRIES:
                cache.popitem(last=False)
        return value

    def start_job(self, title: str, task: Callable[[], object]) -> Job:
        """Run ``task`` in the background, or raise StudyError if a job is already running."""
        with self.lock:
            self.raise_if_busy()
            self.job = Job(title, task)
            return self.job

    def start_update(self, settings: SettingValues) -> Job:
        """Validate ``settings``, and update the study with them in the background.

        The job opens its own `Study`, so that requests are served from the previous results.
        """
        study = self.study
        study.settings.replace(**settings)
        return self.start_job(
            "Updating the results", lambda: Study.open(study.directory).update(**settings)
        )

    def cancel_job(self) -> None:
        """Request cancellation of the running job, if any."""
        if self.job is not None:
            self.job.cancel()

    def close(self) -> None:
        """Cancel the running job, and wait until it has removed its temporary files."""
        if self.job is not None:
            self.job.cancel()
            self.job.wait()

    def raise_if_busy(self) -> None:
        """Raise StudyError if a job is running."""
        if self.job is not None and self.job.status == "running":
            raise StudyError(f"{self.job.title} is in progress. Wait for it, or cancel it.")


def is_study_directory(directory: Path) -> bool:
    """Return whether ``directory`` contains a study manifest."""
    return (directory / MANIFEST_NAME).exists()


def _get_stat_signature(path: Path) -> str:
    """Return a string that changes when ``path`` is replaced or appended to; "" if it is absent."""
    if not path.exists():
        return ""
    status = path.stat()
    return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"
