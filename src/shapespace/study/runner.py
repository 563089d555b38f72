"""What a stage declares, and the runner that derives cache keys and run order from that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from shapespace.edits.model import UserWork
from shapespace.settings import Settings, SettingsGroup
from shapespace.study.storage.artifacts import compute_fingerprint
from shapespace.study.storage.manifest import Artifact, Manifest, Source
from shapespace.study.storage.store import Store


@dataclass(frozen=True, eq=False)
class ExternalInput[Value]:
    """A stage input that no stage computes: the sources, or one kind of user work."""

    select: Callable[[StageRunner], Value]
    summarise: Callable[[Value], object] = lambda value: value  # its part of a cache key


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage[Result]:
    """One step of the pipeline.

    Attributes
    ----------
    name
        Its fixed name on disk.
    algorithm_version
        Raise it with any change to the stage's results or their schema.
    inputs, settings
        All that ``write`` can access. The cache key is made of these.
    write, load
        Store the result in a directory, and read it from there.
    ignored_inputs
        Inputs whose changes leave the result valid until a refit. A stage with any is primary: it
        is never recomputed unasked, because coordinates and regions must not move.
    uses_previous
        Whether the result depends on the stage's previous result, as ``shape_id`` does.
    has_stable_schema
        Whether results of older algorithm versions can be read until the next update.
    columns
        The columns that it adds to the ``shapes`` table, from ``columns.parquet``.
    exports
        Tables by export name. Where stages share a name, their tables are combined.
    sections
        Its report sections, each with its position on the page.
    """

    name: str
    algorithm_version: int
    inputs: Sequence[Stage[Any] | ExternalInput[Any]]
    settings: Sequence[type[SettingsGroup] | str] = ()
    write: Callable[[StageInputs, Path], None]
    load: Callable[[Path], Result]
    ignored_inputs: Sequence[Stage[Any]] = ()
    uses_previous: bool = False
    has_stable_schema: bool = False
    columns: Sequence[str] = ()
    exports: Mapping[str, Callable[[Result], pd.DataFrame]] = field(default_factory=dict)
    sections: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_primary(self) -> bool:
        """Whether the result is kept until a refit."""
        return bool(self.ignored_inputs)

    @property
    def setting_names(self) -> list[str]:
        """The names in ``settings``, with groups expanded."""
        return [
            name
            for item in self.settings
            for name in ([item] if isinstance(item, str) else item.model_fields)
        ]


class PreviousResult(NamedTuple):
    """A stage's result before this update."""

    directory: Path
    settings: Settings
    is_outdated: bool  # computed by another version of the algorithm


class StageInputs:
    """The declared inputs and settings of one stage. Access to any other raises an error."""

    def __init__(self, stage: Stage[Any], runner: StageRunner) -> None:
        self._stage, self._runner = stage, runner
        self.settings = runner.settings.model_copy()
        for name in Settings.model_fields.keys() - stage.setting_names:
            del self.settings.__dict__[name]

    @property
    def stages(self) -> list[Stage[Any]]:
        """The stages among the inputs."""
        return [item for item in self._stage.inputs if isinstance(item, Stage)]

    @property
    def user_shape_ids(self) -> list[int]:
        """The ids of user outlines, which no other object may take."""
        return self._runner.user_work.created_ids

    def get_previous_result(self, stage: Stage[Any] | None = None) -> PreviousResult | None:
        """Return the previous result of this stage, or of another, if it is intact."""
        return self._runner.get_previous_result(stage or self._stage)

    def load[Value](self, item: Stage[Value] | ExternalInput[Value]) -> Value:
        """Return the value of an input."""
        self._require_declared(item)
        return self._runner.load(item) if isinstance(item, Stage) else item.select(self._runner)

    def get_directory(self, stage: Stage[Any]) -> Path:
        """Return the artifact directory of an input stage."""
        self._require_declared(stage)
        return self._runner.get_directory(stage)

    def is_unchanged(self, stage: Stage[Any]) -> bool:
        """Return whether an input stage has the same result as before this update."""
        self._require_declared(stage)
        return self._runner.is_unchanged(stage)

    def _require_declared(self, item: object) -> None:
        if item not in self._stage.inputs:
            raise LookupError(
                f"Stage {self._stage.name!r} reads an input that it does not declare."
            )


class StageRunner:
    """Finds or computes each stage's result for one set of sources, settings and user work.

    ``previous`` holds the artifacts that may be reused. For a store that is not writable, they are
    the study's results, and only missing, corrupt or unreadable ones are recomputed.
    """

    def __init__(
        self,
        store: Store,
        sources: Sequence[Source],
        settings: Settings,
        user_work: UserWork,
        previous: Manifest,
        *,
        refit: bool = False,
    ) -> None:
        self.store, self.sources, self.settings, self.user_work = (
            store,
            sources,
            settings,
            user_work,
        )
        self._previous, self._refit = previous, refit
        self._artifacts: dict[str, Artifact] = {}
        self._results: dict[str, Any] = {}

    def get_artifact(self, stage: Stage[Any]) -> Artifact:
        """Return a stage's artifact, computing it and its inputs if necessary."""
        if stage.name not in self._artifacts:
            previous = self._previous.artifacts.get(stage.name)
            if previous is None or not self._can_reuse(stage, previous):
                self._artifacts[stage.name] = self._build_artifact(stage, previous)
            else:
                self._artifacts[stage.name] = previous
        return self._artifacts[stage.name]

    def get_directory(self, stage: Stage[Any]) -> Path:
        """Return the directory of a stage's artifact."""
        hint = "run shapespace update --refit, which computes the map and its regions again"
        return self.store.get_directory(self.get_artifact(stage), hint)

    def load[Result](self, stage: Stage[Result]) -> Result:
        """Return a stage's result."""
        if stage.name not in self._results:
            self._results[stage.name] = stage.load(self.get_directory(stage))
        result: Result = self._results[stage.name]
        return result

    def get_previous_result(self, stage: Stage[Any]) -> PreviousResult | None:
        """Return the result of ``stage`` in ``previous``, if it is intact."""
        artifact = self._previous.artifacts.get(stage.name)
        if artifact is None or not self.store.is_intact(artifact):
            return None
        is_outdated = artifact.algorithm_version != stage.algorithm_version
        return PreviousResult(
            self.store.get_directory(artifact), self._previous.settings, is_outdated
        )

    def _can_reuse(self, stage: Stage[Any], artifact: Artifact) -> bool:
        if stage.is_primary and not self._refit:
            # A corrupt one is kept too: `get_directory` then names the file and the remedy.
            return all(
                self.is_unchanged(item) for item in stage.inputs if item not in stage.ignored_inputs
            ) and all(
                getattr(self._previous.settings, name) == getattr(self.settings, name)
                for name in stage.setting_names
            )
        if self.store.is_writable:
            is_valid = artifact.key == self._compute_key(stage)
        else:
            is_valid = stage.has_stable_schema or (
                artifact.algorithm_version == stage.algorithm_version
            )
        return is_valid and self.store.is_intact(artifact)

    def is_unchanged(self, item: Stage[Any] | ExternalInput[Any]) -> bool:
        """Return whether ``item`` is a stage that keeps its artifact from ``previous``."""
        if not isinstance(item, Stage) or item.name not in self._previous.artifacts:
            return False
        return self.get_artifact(item).name == self._previous.artifacts[item.name].name

    def _compute_key(self, stage: Stage[Any]) -> str:
        inputs = [
            self.get_artifact(item).name
            if isinstance(item, Stage)
            else item.summarise(item.select(self))
            for item in stage.inputs
        ]
        settings = select_changed_settings(self.settings, stage.setting_names)
        return compute_fingerprint(stage.name, stage.algorithm_version, inputs, settings)

    def _build_artifact(self, stage: Stage[Any], previous: Artifact | None) -> Artifact:
        key = identity = self._compute_key(stage)
        if stage.uses_previous:
            # New ids avoid those of user outlines, so the history counts as well.
            history_length = len(self.user_work.entries)
            identity = compute_fingerprint(key, previous and previous.name, history_length)
        write = partial(stage.write, StageInputs(stage, self))
        return self.store.build_artifact(
            f"{stage.name}-{identity}", key, stage.algorithm_version, write
        )


def select_changed_settings(settings: SettingsGroup, names: Iterable[str]) -> dict[str, object]:
    """Return those of the named settings that differ from their defaults.

    Cache keys use only these, so adding a setting invalidates nothing. A change of a default must
    raise the ``algorithm_version`` of the stages that read it.
    """
    return settings.model_dump(include=set(names), exclude_defaults=True)
