"""Command-line options, derived from the declarations in `shapespace.settings`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from shapespace.cli.runtime import exit_on_user_error
from shapespace.settings import SETTINGS_GROUPS, SettingsGroup, get_text_format, parse_setting

type Command = Callable[..., None]

SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Distribute the work over this Dask cluster.")
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Threads to use. Default: all cores.")
]


def add_setting_options(model: type[SettingsGroup]) -> Callable[[Command], Command]:
    """Return a decorator that gives a command an option for each setting of ``model``.

    The command receives the options that the user typed, as ``**settings``.
    """
    parameters = [
        _create_parameter(name, field, group.title)
        for group in SETTINGS_GROUPS
        for name, field in group.model_fields.items()
        if issubclass(model, group)
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_with_settings(**arguments: object) -> None:
            with exit_on_user_error():
                for name in (parameter.name for parameter in parameters):
                    if (value := arguments.pop(name)) is not None:
                        arguments[name] = (
                            parse_setting(name, value) if isinstance(value, str) else value
                        )
            command(**arguments)

        *command_parameters, _ = inspect.signature(command).parameters.values()
        signature = inspect.Signature(command_parameters + parameters)
        run_with_settings.__signature__ = signature  # type: ignore[attr-defined]
        run_with_settings.__annotations__ = {
            name: parameter.annotation for name, parameter in signature.parameters.items()
        }
        return run_with_settings

    return decorate


def _create_parameter(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    """Return the parameter of one setting. Its default of None means "not given"."""
    is_flag, help_text = field.annotation is bool, field.description
    value_type = getattr(field.annotation, "__value__", field.annotation)
    choices = get_args(value_type) if get_origin(value_type) is Literal else ()
    if field.default is not None and not is_flag:
        is_list = isinstance(field.default, tuple)
        help_text = (
            f"{help_text} Default: {', '.join(field.default) if is_list else field.default}."
        )
    metavar = get_text_format(name).metavar or "|".join(choices) or None
    option = typer.Option(metavar=metavar, help=help_text, rich_help_panel=panel)
    annotation = Annotated[bool | None, option] if is_flag else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
