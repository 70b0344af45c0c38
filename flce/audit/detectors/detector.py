"""What every detector is made of. A new one is a subclass in a file of its own, and a line in `catalogue.py`.

An exception in a detector leaves every client unexamined, and so withholds their amounts.
Reports read the detectors' headlines without torch, so no detector imports it at the top of its file.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import compress
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import BaseModel

from flce.core.errors import InputError
from flce.core.features import Need

if TYPE_CHECKING:
    from torch import Tensor

    from flce.evaluators.federated import FederatedEvaluator
    from flce.rounds.history import History, Round
    from flce.sources.source import Source

Measures = TypeVar("Measures")

MOST_HELD = 2**27
"""The limit on clients × parameters. The detectors hold two such arrays, which together take a gigabyte."""
MOST_FLOATS = 2**22
"""Models are built and scored in chunks of about this many parameters."""


class FlagKind(NamedTuple):
    name: str
    """Saved results hold it, so no kind may be renamed or removed."""
    headline: str
    """The rest of a sentence that begins with the client's name."""


# Several detectors raise these.
FREE_RIDER = FlagKind("free rider", "looks like a free rider")
HARMFUL = FlagKind("harmful", "looks harmful")
SHARED_ROWS = FlagKind("shared rows", "holds the same rows as another client")


class Flag(BaseModel):
    client: str
    kind: str
    evidence: str
    numbers: dict[str, float]


def suspect(client: str, kind: FlagKind, evidence: str, **numbers: float) -> Flag:
    return Flag(client=client, kind=kind.name, evidence=evidence, numbers=numbers)


class Detector(ABC, Generic[Measures]):
    """Measures the clients of one source, and judges the measures. Making one must cost nothing."""

    name: ClassVar[str]
    """It completes the words "The check of ...", and is part of the cache key."""
    needs: ClassVar[tuple[Need, ...]]
    raises: ClassVar[tuple[FlagKind, ...]]
    cached_as: Callable[..., Measures] | None = None
    """The class of the measures, if they are worth caching: a named tuple of float arrays of one shape."""
    version: ClassVar[int] = 1
    """Part of the cache key: raise it whenever a measure changes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.clients = source.recording.clients if source.recording else tuple(sorted(source.names))
        """Arrays of measures have the clients in this order, which is that of the rounds."""

    def applies(self) -> bool:
        """Say whether the check suits a source that meets its needs."""
        return True

    @abstractmethod
    def measure(self) -> Measures: ...

    @abstractmethod
    def judge(self, found: Measures) -> Iterable[Flag]: ...

    @abstractmethod
    def note(self, found: Measures) -> Iterable[str]:
        """Say what was looked for, and what could not be."""

    def examined(self, found: Measures) -> Iterable[str]:
        """Name the clients of which this check saw enough to clear them for payment."""
        return ()

    def where(self, mask: np.ndarray) -> list[str]:
        return list(compress(self.clients, mask))

    @property
    def federated_evaluator(self) -> FederatedEvaluator:
        """Only a source that offers both `Need.TRAINING` and `Need.ROUNDS` has one."""
        return cast("FederatedEvaluator", self.source.learners[0].evaluator)


class UpdateDetector(Detector[Measures]):
    """Is shown each of the grand coalition's rounds before it measures. All of these share one reading."""

    needs: ClassVar[tuple[Need, ...]] = (Need.ROUNDS,)

    @property
    def history(self) -> History:
        return self.source.history()

    def start(self, n_parameters: int) -> None:
        """Make room for what is kept from round to round."""

    @abstractmethod
    def read(self, round_: Round, updates: Tensor) -> None:
        """`updates` (clients, parameters) is the part of the round's updates that is learnt: no buffers."""


def count_parameters(history: History) -> int:
    """Return how many parameters are learnt. Refuse a model that is too large to keep for each client."""
    n_clients, n_parameters = len(history.clients), len(history.trainable(history.initial()))
    if n_clients * n_parameters > MOST_HELD:
        raise InputError(f"{n_clients:,} clients × {n_parameters:,} parameters exceed {MOST_HELD:,}")
    return n_parameters


def upper_quartile(values: np.ndarray) -> float:
    """Return the value that a quarter of the measured clients reach, or 0 if none was measured."""
    known = values[np.isfinite(values)]
    return float(np.quantile(known, 0.75, method="higher")) if len(known) else 0.0


def directions(vectors: Tensor) -> Tensor:
    """Scale vectors (..., parameters) to length 1. A zero vector stays zero."""
    scaled: Tensor = vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-30)
    return scaled


def means(sums: np.ndarray, counts: np.ndarray, least: int = 1) -> np.ndarray:
    """Divide sums by counts. The mean of fewer than `least` numbers is NaN."""
    return sums / np.where(counts >= least, counts, np.nan)
