"""Digests of users' code as earlier releases made them, by which their tuning studies and cells are found.

Neither records what its key was made from, so the only way to find one is to make that key again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from flce.core.progress import quietly
from flce.models.bytecode import Bytecode
from flce.models.fingerprint import Walk, walk_in_use

HOMES = {"Plain": "flce.models.own", "OutputReader": "flce.models.outputs"}
"""Where the classes lay that wrap a user's model."""
STEP_COUNTS = {"estimated_stepping_batches", "num_training_batches", "max_steps"}


class _EarlierWalk(Walk):
    def _code(self, code: CodeType) -> Any:
        return code

    def _home(self, cls: type) -> str:
        return HOMES.get(cls.__name__, cls.__module__) if super()._home(cls) == "flce" else cls.__module__

    def _function(self, function: FunctionType) -> list[Any]:
        names, home = {*Bytecode(function).names}, function.__globals__.get("__name__") or ""
        reads_steps = "trainer" in {*names, *function.__code__.co_varnames} and STEP_COUNTS & names
        marks = ["the Trainer knows its number of steps"] if reads_steps and self._is_own(home) else []
        return super()._function(function) + marks


@contextmanager
def earlier_digests() -> Iterator[None]:
    """Within this block, `code_digest` gives the earlier digests. Warnings are not logged a second time."""
    token = walk_in_use.set(_EarlierWalk)
    try:
        with quietly():
            yield
    finally:
        walk_in_use.reset(token)
