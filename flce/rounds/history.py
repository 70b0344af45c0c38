"""The rounds of the grand coalition's training, which gradient reuse and the cosine utility read.

This module imports no torch, so that a table of utilities can be valued without it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError, WrongTask

if TYPE_CHECKING:
    from torch import Tensor

    from flce.extensions.baselines.inspection import Inspector
    from flce.scoring.extra_metrics import ExtraMetric
    from flce.training.server import Server
    from flce.training.strategies import State

StepsOfRound = Callable[["History", "Round"], "Tensor"]
"""From a round in which all are present to what each client adds to the model, as (clients, params)."""


def checkpoints(n_rounds: int) -> set[int]:
    """Return rounds 1, 2, 4, 8 and so on, and the last."""
    return {n_rounds, *(2**power for power in range(n_rounds.bit_length()))}


@dataclass(frozen=True, eq=False)
class Round:
    """What the server saw in one round."""

    number: int
    start: Tensor
    """(params,): the global model that the clients were sent."""
    updates: Tensor
    """(clients, params): local minus global parameters; zeros for the absent."""
    weights: np.ndarray
    """(clients,): proportional to the rows that each client trained on; 0 for the absent."""
    state: State
    """The strategy's state before this round, with a coalition axis of 1."""
    end: Tensor
    """(params,): the global model that the round produced."""
    step: int | None = None
    """The strategy's own count of rounds, if it is not `number`: a restarted server counts from 1 again."""

    @property
    def present(self) -> np.ndarray:
        """(clients,): who took part. It may be nobody."""
        return self.weights > 0

    def without_absent(self) -> Round:
        """Return the round as if the clients that took part were the only ones."""
        if self.present.all():
            return self
        rows = np.flatnonzero(self.present)
        return replace(self, updates=self.updates[rows], weights=self.weights[self.present])


class History(ABC):
    """One training's rounds, streamed so that memory stays flat however many there are."""

    clients: tuple[str, ...]
    n_rounds: int
    server: Server
    metrics: tuple[str, ...]
    """The names of the columns of `score`; none without a test set."""
    own_metric: str | None = None
    """The one of them that the user added to the built-in ones."""
    why_unscored: str = "This utility needs a test set. Give --test, or choose --utility cosine-gradient."
    """What to tell a user who asks for a metric when there are none."""
    breakdown = Breakdown()
    """What `score_in_detail` knows of each score."""
    class_counts: Mapping[str, int] = {}
    """The test rows of each class, if those are known."""
    n_test_rows = 0
    """0 if it is not known."""
    digest: str = ""
    """A fingerprint of the rounds and of what scores them."""
    diagnostics: Mapping[str, Any] = {}
    """What a valuation should say about these rounds; complete once they have been read."""
    floats_per_scoring = 0
    """How many parameters, over all models, to collect for one call to score. 0 means: do not wait."""
    first_round = 1
    """The training's own number of the first of these rounds. `Round.number` always counts from 1."""
    levelled = False
    """Whether the default method and utility are those that level the updates."""

    @abstractmethod
    def __iter__(self) -> Iterator[Round]: ...

    @abstractmethod
    def score(self, params: Tensor) -> np.ndarray:
        """Return the test metrics (models, metrics) of flat models (models, params)."""

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        """Return one metric's entries (models, entries), as `breakdown` names them."""
        return self.score(params)[:, [metric]]

    def with_metric(self, metric: ExtraMetric) -> History:
        """Return these rounds, scored by one more metric."""
        raise InputError(f"The utility {metric.name} needs the model's outputs. Give a model and a test set.")

    def concordance(self, params: Tensor) -> np.ndarray:
        """Return the share of pairs of test rows that each model puts in the right order; NaN if unknown."""
        if "auc" not in self.metrics:
            return np.full(len(params), np.nan)
        return self.score(params)[:, self.metrics.index("auc")]

    def recalls(self, params: Tensor) -> np.ndarray:
        """Return each model's recall (models, classes) of each class that the test set holds."""
        if not (self.class_counts and self.breakdown.classes):
            raise WrongTask(
                "This method scores each class, so it needs a task with classes, a torch model, and one test "
                "set at the server. Use a method such as multi-round."
            )
        counts = np.array(list(self.class_counts.values()))
        parts = self.score_in_detail(params, self.metrics.index("accuracy"))[:, self.breakdown.at_classes]
        return np.asarray(parts[:, counts > 0] * counts.sum() / counts[counts > 0])

    def inspector(self) -> Inspector:
        """Return what looks inside these rounds' models."""
        raise InputError(
            "This method looks inside the model, so it needs a torch model and one test set at the server. "
            "Give those, or use a method such as multi-round."
        )

    def initial(self) -> Tensor:
        """Return the model (params,) that the first round started from."""
        return next(iter(self)).start

    def trainable(self, params: Tensor) -> Tensor:
        """Return the part of flat models or updates (..., params) that is learnt: no buffers."""
        return params[..., : self.server.n_trainable]

    def limit_threads(self) -> AbstractContextManager[None]:
        """Run torch on the threads that the user allowed."""
        return nullcontext()

    def retrain(self, coalitions: np.ndarray) -> Iterator[Tensor]:
        """Train non-empty coalitions on their own data alone, and yield their final models in chunks."""
        raise InputError(
            "This utility trains a model for each coalition, which needs the clients' data. "
            "For a recording, choose --utility cosine-gradient."
        )

    def rebuild(self, round_: Round, coalitions: np.ndarray) -> Tensor:
        """Return the models that the strategy would have made had only each coalition taken part.

        Every coalition must hold a client that was present in the round.
        """
        return self.replay(round_, coalitions, round_.start[None], round_.state)[0]

    def replay_all(self, rounds: Iterator[Round], coalitions: np.ndarray) -> Tensor:
        """Return each coalition's final model. One with no member in a round sits that round out."""
        params = self.initial().repeat(len(coalitions), 1)
        state = self.server.init(params)
        for round_ in rounds:
            if round_.step == 1:
                state = self.server.init(params)
            elif round_.number == 1:  # These rounds may begin in the middle of a training.
                state = tuple(tensor.repeat_interleave(len(params), dim=0) for tensor in round_.state)
            members = coalitions[:, round_.present]
            rows = np.flatnonzero(members.any(axis=1))
            if len(rows):
                own = tuple(tensor[rows] for tensor in state)
                params[rows], own = self.replay(round_.without_absent(), members[rows], params[rows], own)
                for tensor, stepped in zip(state, own, strict=True):
                    tensor[rows] = stepped
        return params

    def adding(self, round_: Round, steps: StepsOfRound) -> Callable[[np.ndarray], Tensor]:
        """Return a function from coalitions to the round's first model plus their members' steps."""
        with self.limit_threads():
            added = steps(self, round_)
        return partial(self._add, round_.start, added)

    def best_along(self, steps: StepsOfRound, metric: int, coalitions: np.ndarray) -> Tensor:
        """Add each coalition's steps to the initial model, and return its best model at the `checkpoints`."""
        initial = self.initial()
        best, best_scores = initial.repeat(len(coalitions), 1), np.full(len(coalitions), -np.inf)
        totals = initial.new_zeros(len(self.clients), len(initial))
        for round_ in self:
            if round_.present.any():
                with self.limit_threads():
                    totals[np.flatnonzero(round_.present)] += steps(self, round_.without_absent())
            if round_.number in checkpoints(self.n_rounds):
                models = self._add(initial, totals, coalitions)
                scores = self.score(models)[:, metric]
                better = np.flatnonzero(scores > best_scores)
                best[better], best_scores[better] = models[better], scores[better]
        return best

    def _add(self, start: Tensor, added: Tensor, coalitions: np.ndarray) -> Tensor:
        # One client at a time, so that a model's rounding does not depend on the other coalitions.
        result = start.repeat(len(coalitions), 1)
        with self.limit_threads():
            for members, step in zip(added.new_tensor(coalitions.T), added, strict=True):
                result += members[:, None] * step
        return result

    def replay(
        self, round_: Round, coalitions: np.ndarray, params: Tensor, state: State
    ) -> tuple[Tensor, State]:
        """As `rebuild`, but apply the members' updates to other models and states, and return both."""
        rows = coalitions * round_.weights.astype(float)
        weights = params.new_tensor(rows / rows.sum(axis=1, keepdims=True))
        with self.limit_threads():
            return self.server.aggregate(
                params, round_.updates[None], weights, state, round_.step or round_.number
            )
