"""What a retraining game asks of whatever trains and scores its coalitions' models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flce.federated.cohort import Member

Advance = Callable[[np.ndarray, float], None]
"""Reports progress: the positions of some coalitions, and the share of their training just done."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Coalitions that were trained together."""

    rows: np.ndarray
    """Their positions among those asked for."""
    scores: np.ndarray
    """(coalitions, 1 + blocks, metrics): on all test rows, and then on each block of them."""
    seconds: float


class Evaluator(ABC):
    """Turns coalitions, which have a column per member, into their models' scores."""

    members: Sequence[Member]
    """In the order of their digests, so that neither names nor the order given change a result."""
    metrics: tuple[str, ...]
    blocks: tuple[str, ...] = ()
    """The names of the blocks of test rows that are also scored on their own."""
    affordable: int
    """The most coalitions that the `auto` method evaluates in order to be exact."""
    divergence_remedy = "Look for extreme values in their data."

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that a coalition's scores depend on, apart from its members' rows."""

    @abstractmethod
    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        """Train and score non-empty coalitions. Yield each chunk when it is done, so it can be cached."""

    @abstractmethod
    def constant_scores(self) -> np.ndarray:
        """Return the scores (1 + blocks, metrics) of the best constant prediction."""

    @abstractmethod
    def learning_curve(self) -> np.ndarray:
        """Return the grand coalition's scores (steps, metrics) on all test rows, from the start on."""

    def seconds(self, n_coalitions: int) -> float | None:
        """Return the expected time to train this many coalitions of half the members, or None if unknown."""
        return None
