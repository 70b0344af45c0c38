"""Importing and calling a user's own code, so that its mistakes become `InputError`s."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flce.core.errors import InputError
from flce.core.memory import is_out_of_memory
from flce.core.scikit import has_scikit_interface

FRAMEWORKS = frozenset(
    {"flce", "torch", "numpy", "pytorch_lightning", "lightning", "lightning_fabric", "lightning_utilities"}
    | sys.stdlib_module_names
)
"""Top-level packages whose code is never the user's."""


@contextmanager
def blame(what: str, remedy: str = "") -> Iterator[None]:
    """Report an error in users' code as "`what` failed", with its cause and their innermost line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):  # A smaller chunk may fit.
            raise
        lines = [
            f" at {Path(frame.f_code.co_filename).name}:{line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in FRAMEWORKS
            and not frame.f_code.co_filename.startswith("<frozen")
        ]
        place = lines[-1] if lines else ""
        raise InputError(f"{what} failed{place} ({summarise(error)}). {remedy}".strip()) from error


def summarise(error: BaseException) -> str:
    """Return an error's type and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"


def resolve(kind: str, choice: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the object that "package.module:name" names, looking in the working folder first."""
    if not isinstance(choice, str):
        return choice
    module, _, name = choice.rpartition(":")
    form = (
        f"Name the {kind} as package.module:name, without .py, for a module that is installed "
        "or in the working folder."
    )
    if module.endswith(".py") or not all(p.isidentifier() for p in [*module.split("."), *name.split(".")]):
        raise InputError(f"Bad {kind} {choice!r}. {form}")
    # The folder stays on the path, as under `python -m`: the code may import its neighbours as it runs.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    with blame(f"Importing the {kind} {choice!r}", form):
        found = pkgutil.resolve_name(choice)
    if not (callable(found) or (kind == "model" and has_scikit_interface(found))):
        raise InputError(
            f"The {kind} {choice!r} is of type {type(found).__name__}: name a class or function."
        )
    return found
