"""The error that users can act on, and the checks that raise it."""

import difflib
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Data or settings that flce cannot use. The message names the cause and the remedy."""


class WrongTask(InputError):
    """A method or a utility is defined for other tasks than the one at hand."""


class Refusal(InputError):
    """A live site will not do what was asked. The message quotes no data, so the server may read it."""


class ClusterError(InputError):
    """The fault is a Dask cluster's, so a training with other settings would fail too."""


def require_extra(extra: str, need: str, *modules: str) -> None:
    """Raise unless the modules of one of flce's extras are installed. `need` says what needs them."""
    if not all(map(find_spec, modules)):
        raise InputError(f'{need}. Install flce with its extra: pip install ".[{extra}]"')


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped name to the valid ones."""
    choices = list(choices)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    if not choices:
        return "There are none to choose from."
    return f"Choose from: {', '.join(choices[:30])}{', ...' if len(choices) > 30 else ''}."


def choose(kind: str, name: str, table: Mapping[str, T]) -> T:
    """Look a name up in one of the tables of methods, utilities, data sets and so on."""
    if name not in table:
        raise InputError(f"Unknown {kind} {name!r}. {suggest(name, table)}")
    return table[name]
