"""Show the settings as keywords of `Study`'s methods, to editors, `help` and type checkers."""

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, Protocol, cast

from shapespace.settings import SettingsGroup

PathLike = str | os.PathLike[str]
type InputPaths = PathLike | Iterable[PathLike]


class _Run[Result, **Keywords](Protocol):
    def __call__(
        self,
        inputs: InputPaths,
        folder: PathLike,
        saved_map: PathLike | None = None,
        *_: Keywords.args,
        **settings: Keywords.kwargs,
    ) -> Result: ...


class _Update[Result, **Keywords](Protocol):
    def __call__(
        self, refit: bool = False, *_: Keywords.args, **settings: Keywords.kwargs
    ) -> Result: ...


class _Add[Result, **Keywords](Protocol):
    def __call__(
        self,
        inputs: InputPaths,
        condition: str | None = None,
        replicate: str | None = None,
        *_: Keywords.args,
        **options: Keywords.kwargs,
    ) -> Result: ...


class SettingsKeywords[Result, **Keywords]:
    """Decorators that replace a method's ``**settings`` by the fields of a settings group."""

    def __init__(
        self, group: Callable[Keywords, SettingsGroup], get_result_type: Callable[[], type[Result]]
    ) -> None:
        """``get_result_type`` names the methods' return type before that class exists."""
        self._fields = cast("type[SettingsGroup]", group).model_fields

    def declare_run(self, method: Any) -> _Run[Result, Keywords]:
        self._expand_signature(method.__func__)
        return cast("_Run[Result, Keywords]", method)

    def declare_update(self, method: Any) -> _Update[Result, Keywords]:
        self._expand_signature(method)
        return cast("_Update[Result, Keywords]", method)

    def declare_add(self, method: Any) -> _Add[Result, Keywords]:
        self._expand_signature(method)
        return cast("_Add[Result, Keywords]", method)

    def _expand_signature(self, function: Any) -> None:
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        *parameters, _ = inspect.signature(function).parameters.values()
        parameters += [
            inspect.Parameter(
                name, keyword_only, default=field.default, annotation=field.annotation
            )
            for name, field in self._fields.items()
        ]
        function.__signature__ = inspect.Signature(parameters)
