"""The names and keyword options of methods, utilities, strategies and models.

pydantic is imported only to check a value, so that engines run where only torch and Lightning are installed.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from flce.core.errors import InputError, suggest


class Bounds:
    """In `Annotated`: pydantic's bounds, such as `ge=0`, or a function that first converts the value."""

    def __init__(self, convert: Callable[[Any], Any] = lambda value: value, **bounds: float) -> None:
        self._convert, self._bounds = convert, bounds

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        bounded = {**handler(source), **self._bounds}
        return core_schema.no_info_before_validator_function(self._convert, bounded)


def describe(value: Any) -> str:
    """Name a class or function as module:name, which imports it again, and anything else by its type."""
    if isinstance(value, str):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return f"<{describe(type(value))} instance>"


def name_of(choice: str | Callable[..., Any]) -> str:
    """Return a built-in's name as it is, or the name of a user's function."""
    return choice if isinstance(choice, str) else getattr(choice, "__name__", type(choice).__name__)


def first_parameter(function: Callable[..., Any]) -> str:
    """Return the name by which a method or utility says what it reads, such as `game` or `rounds`."""
    return next(iter(inspect.signature(function).parameters), "")


def keyword_options(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return a function's options: its keyword-only parameters that have a default."""
    parameters = inspect.signature(function, eval_str=True).parameters
    return {n: p for n, p in parameters.items() if p.kind is p.KEYWORD_ONLY and p.default is not p.empty}


def resolve_options(owner: str, function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert users' options by the function's annotations, and fill in the defaults."""
    parameters = keyword_options(function)
    options = {name: parameter.default for name, parameter in parameters.items()}
    for spelling, value in given.items():
        from pydantic import ConfigDict, TypeAdapter, ValidationError

        name = spelling.replace("-", "_")
        if name not in parameters:
            raise InputError(f"{owner} has no option {spelling!r}. {suggest(name, parameters)}")
        annotation = parameters[name].annotation
        kind = Any if annotation is inspect.Parameter.empty else annotation
        adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))
        try:
            options[name] = adapter.validate_python(value)
        except ValidationError as error:
            raise InputError(f"Bad {spelling} {value!r} for {owner}: {error.errors()[0]['msg']}.") from None
    return options
