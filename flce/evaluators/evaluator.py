"""What a retraining game asks of whatever trains and scores its coalitions' models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flce.core.member import Member
from flce.scoring.test_sets.test_set import TestSet

Advance = Callable[[np.ndarray, float], None]
"""Reports progress: the positions of some coalitions, and the share of their training just done."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Coalitions that were trained together."""

    rows: np.ndarray
    """Their positions among those asked for."""
    scores: np.ndarray
    """(coalitions, entries, metrics), where the test set's `breakdown` names the entries."""
    seconds: float


class Evaluator(ABC):
    """Turns coalitions, which have a column per member, into their models' scores."""

    members: Sequence[Member]
    """In the order of their digests, so that neither names nor the order given change a result."""
    metrics: tuple[str, ...]
    test_set: TestSet | None
    """Without one, only the rounds can be read."""
    affordable: int
    """The most coalitions that the `auto` method evaluates in order to be exact."""
    models_a_minute: float
    """About how many coalitions of half the members a usual core trains in a minute. It is never timed."""
    is_closed_form = False
    """Whether models are solved so quickly that sampling more beats learning a surrogate of their scores."""
    divergence_remedy = "Look for extreme values in their data."

    @property
    def scored_on(self) -> TestSet:
        assert self.test_set is not None, "A utility that needs a test set is refused without one."
        return self.test_set

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that a coalition's scores depend on, apart from its members' rows."""

    @abstractmethod
    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        """Train and score non-empty coalitions. Yield each chunk when it is done, so it can be cached."""

    def constant_scores(self, only: str | None = None) -> np.ndarray:
        """Return the scores (entries, metrics) of the best constant prediction, as the test set does."""
        return self.scored_on.constant_scores(only)

    def learning_curve(self) -> np.ndarray:
        """Return the grand coalition's scores (rounds + 1, metrics). A fit in one piece has none."""
        return np.empty((0, len(self.metrics)))

    def seconds(self, n_coalitions: int) -> float | None:
        """Return the expected time to train this many coalitions of half the members, or None if unknown."""
        return None
