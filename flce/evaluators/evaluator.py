"""What a retraining game asks of whatever trains and scores its coalitions' models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flce.core.breakdown import Breakdown
from flce.federated.client_group import Member
from flce.scoring.sums.targets import TargetSummary

Advance = Callable[[np.ndarray, float], None]
"""Reports progress: the positions of some coalitions, and the share of their training just done."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Coalitions that were trained together."""

    rows: np.ndarray
    """Their positions among those asked for."""
    scores: np.ndarray
    """(coalitions, entries, metrics), where the evaluator's `breakdown` names the entries."""
    seconds: float


class Evaluator(ABC):
    """Turns coalitions, which have a column per member, into their models' scores."""

    members: Sequence[Member]
    """In the order of their digests, so that neither names nor the order given change a result."""
    metrics: tuple[str, ...]
    own_metric: str | None = None
    """The one of them that is scored only on request."""
    breakdown = Breakdown()
    targets: TargetSummary
    """A summary of the test rows' targets."""
    rows_by_site: Mapping[str, int] = {}
    """Each client's count of test rows, if the clients hold them."""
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
        """Return the scores (entries, metrics) of the best constant prediction."""

    @abstractmethod
    def learning_curve(self) -> np.ndarray:
        """Return the grand coalition's scores (steps, metrics) on all test rows, from the start on."""

    def seconds(self, n_coalitions: int) -> float | None:
        """Return the expected time to train this many coalitions of half the members, or None if unknown."""
        return None
