"""The rounds of the grand coalition's training, which gradient reuse and some utilities read.

This module imports no torch, so that a table of utilities can be valued without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from flce.core.errors import InputError
from flce.federated.scorer import Scorer
from flce.joint.predictor import NotStorable, Predictor

if TYPE_CHECKING:
    from torch import Tensor

    from flce.data.federation import Samples
    from flce.training.server import Server
    from flce.training.strategies import State

DIVERGENCE_REMEDY = "Lower the learning rate, or value the earlier rounds only with --rounds."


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
    server: Server | None = None
    """The server of this round, if it is not the same in all, as under a schedule of its learning rate."""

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


class Inspector(Protocol):
    """Looks inside flat models (params,). `flce.Rounds` has the same methods, and explains them."""

    def gradient(self, params: Tensor, along: Tensor | None = None) -> Tensor: ...

    def score_on_client(self, params: Tensor, client: int) -> float: ...

    def class_sums(self, params: Tensor) -> np.ndarray: ...


def _refuse_to_retrain(coalitions: np.ndarray) -> NoReturn:
    raise InputError(
        "This utility trains a model for each coalition, which needs the clients' data. "
        "For a recording, choose --utility cosine-gradient."
    )


def _refuse_a_predictor() -> NoReturn:
    raise NotStorable("These rounds come with no model to run.")


@dataclass(eq=False, repr=False)
class History:
    """One training's clients, strategy and rounds, and what scores its models. Iterate to get the rounds.

    All that it can do is in its fields, so a copy that is made by `with_changes` loses nothing.
    """

    clients: tuple[str, ...]
    server: Server
    n_rounds: int
    read: Callable[[], Iterator[Round]]
    """It streams the rounds, so that memory stays flat however many there are."""
    initial: Callable[[], Tensor]
    """It returns the model (params,) that the first round started from."""
    scorer: Scorer = field(default_factory=Scorer)
    first_round: int = 1
    """The training's own number of the first of these rounds. `Round.number` always counts from 1."""
    digest: str = ""
    """A fingerprint of the rounds and of what scores them."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """What a valuation should say about these rounds. It is complete once they have been read."""
    learnt: Callable[[], Tensor | None] = lambda: None
    """It marks the learnt entries of a flat model, unless they are those that the strategy steps."""
    limit_threads: Callable[[], AbstractContextManager[None]] = nullcontext
    """It has torch run on the threads that the user allowed."""
    retrain: Callable[[np.ndarray], Iterator[Tensor]] = _refuse_to_retrain
    """It trains non-empty coalitions on their own data alone, and yields their final models in chunks."""
    client_rows: Callable[[], Sequence[Samples]] | None = None
    """It returns each client's training rows, if they are in this process."""
    last_predictor: Callable[[], Predictor] = _refuse_a_predictor
    """It returns the model that the last round produced, if the rounds are a recording's."""
    inspector: Inspector | None = None
    """What stands in for a torch model, where the training is a made-up one."""

    def __iter__(self) -> Iterator[Round]:
        return self.read()

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the columns of `score`. There are none without a test set."""
        return self.scorer.metrics

    def score(self, params: Tensor) -> np.ndarray:
        """Return the test metrics (models, metrics) of flat models (models, params)."""
        return self.scorer.score(params)

    def trainable(self, params: Tensor) -> Tensor:
        """Return the part of flat models or updates (..., params) that is learnt: no buffers."""
        learnt = self.learnt()
        return params[..., : self.server.n_trainable] if learnt is None else params[..., learnt]

    def with_changes(self, **changes: Any) -> History:
        """Return a plain history that shares all other fields with this one."""
        return History(**{each.name: getattr(self, each.name) for each in fields(History)} | changes)


def history_of(clients: Sequence[str], server: Server, rounds: Sequence[Round], scorer: Scorer) -> History:
    """Return the history of rounds that are all in memory."""
    return History(tuple(clients), server, len(rounds), rounds.__iter__, lambda: rounds[0].start, scorer)
