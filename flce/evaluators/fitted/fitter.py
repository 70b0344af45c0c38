"""Fitting one model for a coalition: which part of the data it gets, and what does the fitting.

Worker processes import this module, and must start quickly. So it imports no torch.
"""

import hashlib
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data.federation import Samples, join_rows
from flce.data.originals import Originals
from flce.data.schema import Schema
from flce.joint.predictor import NotStorable, Predictor

_fitting = threading.Lock()  # Random generators, thread limits and warning filters are the process's own.


class Problem(NamedTuple):
    """What one coalition's model learns from, and the rows that it predicts."""

    features: Any
    """A matrix or a DataFrame, as `test` is."""
    targets: np.ndarray
    test: Any
    is_grand: bool = False
    """Whether the coalition is that of all clients, which every valuation fits."""


@dataclass(frozen=True, eq=False)
class Fitter(ABC):
    """A model with its settings, and no data. It is small, and is sent to other processes."""

    engine: str
    """What a valuation names as its engine."""
    fingerprint: str
    """A digest of the model's code and settings, the same in every process."""

    start_seconds: ClassVar[float]
    """About how long a new process takes to import the model's libraries."""

    @property
    def has_probabilities(self) -> bool:
        return True

    @abstractmethod
    def outputs(self, problem: Problem) -> np.ndarray:
        """Fit a new model, and return its logits or predictions (test rows, outputs)."""

    def predictor(self, problem: Problem, schema: Schema, originals: Originals | None) -> Predictor:
        """Fit a new model, and hand it over."""
        raise NotStorable("A model of this kind has no stored form.")

    @abstractmethod
    def on_one_thread(self) -> AbstractContextManager[Any]:
        """Keep the fits in this block to one core, and leave the process's settings as they were."""


@dataclass(frozen=True, eq=False)
class CoalitionData(ABC):
    """What each member adds to a coalition's data. Coalitions have a column for each."""

    members: Mapping[str, Samples]

    @abstractmethod
    def member_digest(self, name: str) -> str:
        """Return a fingerprint of all that one member adds."""

    @abstractmethod
    def problem(self, coalition: np.ndarray) -> Problem:
        """Return fresh arrays, which a model is free to change."""

    def joint_problem(self) -> Problem:
        """Return that of all members, with the features in the order of the encoding."""
        return self.by_digest().problem(np.ones(len(self.members), bool))

    def by_digest(self) -> Self:
        """Sort the members, so that a model's data has one order, whatever they are called or listed as."""
        names = sorted(self.members, key=lambda name: (self.member_digest(name), name))
        return replace(self, members={name: self.members[name] for name in names})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.members)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many numbers each member holds, which is what a fit's time grows with."""
        return np.array([rows.features.size for rows in self.members.values()])

    @property
    @abstractmethod
    def shared_digest(self) -> str:
        """A fingerprint of what every coalition's model is given, besides its members' parts."""

    @cached_property
    def digest(self) -> str:
        return digest(self.shared_digest, [self.member_digest(name) for name in self.members])


@dataclass(frozen=True, eq=False)
class StackedRows(CoalitionData):
    """Members hold different rows, which are stacked."""

    tests: Sequence[Samples]
    """The test rows, in one part or in one for each site."""

    def member_digest(self, name: str) -> str:
        return self.members[name].digest

    def problem(self, coalition: np.ndarray) -> Problem:
        held = list(compress(self.members.values(), coalition))
        targets = np.concatenate([rows.targets for rows in held])
        features, test = (_stack([rows.features for rows in side]) for side in (held, self.tests))
        return Problem(features, targets, test)

    @property
    def shared_digest(self) -> str:
        return digest("rows", [rows.digest for rows in self.tests])


@dataclass(frozen=True, eq=False)
class TableRows(StackedRows):
    """The same rows, as they stand in the user's own table."""

    frame: pd.DataFrame

    def member_digest(self, name: str) -> str:
        return self._digest_of(self.members[name])

    def problem(self, coalition: np.ndarray) -> Problem:
        held, tested = join_rows(compress(self.members.values(), coalition)), join_rows(self.tests)
        features, test = (self.frame.iloc[rows.origins].reset_index(drop=True) for rows in (held, tested))
        return Problem(features, held.targets, test)

    @property
    def shared_digest(self) -> str:
        return digest("table", _types(self.frame), [*map(self._digest_of, self.tests)])

    def _digest_of(self, rows: Samples) -> str:
        return hashlib.sha256(self._row_hashes[rows.origins].tobytes() + rows.targets.tobytes()).hexdigest()

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        return np.asarray(pd.util.hash_pandas_object(self.frame, index=False))


@dataclass(frozen=True, eq=False)
class JoinedColumns(CoalitionData):
    """Members hold different columns of the same rows, which are put side by side."""

    tests: Mapping[str, Samples]
    """Each member's columns of the test rows."""

    def member_digest(self, name: str) -> str:
        return digest(self.members[name].digest, self.tests[name].digest)

    def problem(self, coalition: np.ndarray) -> Problem:
        held = list(compress(self.members.values(), coalition))
        tests = [self.tests[name] for name in compress(self.members, coalition)]
        features, test = (np.hstack([rows.features for rows in side]) for side in (held, tests))
        return Problem(features, held[0].targets.copy(), test)

    def joint_problem(self) -> Problem:
        by_name = replace(self, members=dict(sorted(self.members.items())))
        return by_name.problem(np.ones(len(self.members), bool))

    @property
    def shared_digest(self) -> str:
        return digest("columns")  # Each member's own digest covers the targets.


@dataclass(frozen=True, eq=False)
class TableColumns(JoinedColumns):
    """The same columns, as they stand in the users' own tables."""

    frame: pd.DataFrame
    holders: np.ndarray
    """The member that holds each column."""
    keeps_width: bool
    """Whether the columns that a coalition lacks stay in their places, each with one value in every row."""

    def member_digest(self, name: str) -> str:
        rows, test, own = self.members[name], self.tests[name], self.frame.loc[:, self.holders == name]
        content = [_content(own.iloc[part.origins]) + part.targets.tobytes() for part in (rows, test)]
        place = [*dict.fromkeys(self.holders), name].index(name)  # A tree can depend on the columns' order.
        return digest(place, _types(own), [hashlib.sha256(part).hexdigest() for part in content])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(rows) * np.sum(self.holders == name) for name, rows in self.members.items()])

    def problem(self, coalition: np.ndarray) -> Problem:
        names = list(compress(self.members, coalition))
        is_held, rows = np.isin(self.holders, names), self.members[names[0]]
        frame = self.frame.loc[:, is_held]
        if self.keeps_width:
            blank = self._blank_row.loc[:, ~is_held].iloc[np.zeros(len(frame), int)].set_axis(frame.index)
            frame = pd.concat([frame, blank], axis=1)[self.frame.columns]
        features, test = (frame.iloc[p.origins].reset_index(drop=True) for p in (rows, self.tests[names[0]]))
        return Problem(features, rows.targets.copy(), test)

    @property
    def shared_digest(self) -> str:
        blank = [_types(self.frame), _content(self._blank_row).hex()] if self.keeps_width else None
        return digest("table columns", blank)

    @cached_property
    def _blank_row(self) -> pd.DataFrame:
        """Each column's first value. Unlike a gap or a zero, that is one which the model surely takes."""
        firsts = {n: cells.iloc[[cells.notna().argmax()]].array for n, cells in self.frame.items()}
        return pd.DataFrame(firsts)


def _types(frame: pd.DataFrame) -> str:
    kinds = frame.dtypes.items()
    return repr([(str(name), repr(kind), [*getattr(kind, "categories", ())]) for name, kind in kinds])


def _content(frame: pd.DataFrame) -> bytes:
    return np.asarray(pd.util.hash_pandas_object(frame, index=False)).tobytes() if frame.shape[1] else b""


class Fitted(NamedTuple):
    outputs: np.ndarray
    """(coalitions, test rows, outputs)."""
    seconds: float
    warnings: list[str]


def fit_coalitions(parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray) -> Fitted:
    """Fit a model for each coalition in turn, on one thread of this process."""
    outputs = []
    with _fitting, fitter.on_one_thread(), warnings.catch_warnings(record=True) as caught:
        started = time.perf_counter()
        for coalition in coalitions:
            try:
                problem = parts.problem(coalition)._replace(is_grand=coalition.all())
                outputs.append(fitter.outputs(problem))
            except (InputError, MemoryError) as error:
                names = sorted(compress(parts.names, coalition))
                cause = error if isinstance(error, InputError) else "Memory ran out. Lower --threads."
                raise InputError(f"Coalition {{{', '.join(names)}}}: {cause}") from error
    notes = (f"{w.category.__name__}: {str(w.message).strip().partition(chr(10))[0]}" for w in caught)
    return Fitted(np.stack(outputs), time.perf_counter() - started, list(dict.fromkeys(notes)))


def _stack(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Stack rows as a matrix. An image becomes one long row."""
    return np.concatenate([block.reshape(len(block), -1) for block in blocks])
