"""The rounds of the grand coalition's training, which gradient reuse and the cosine utility read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flce.core.digests import digest
from flce.core.progress import Progress
from flce.federated.coordinator import Coordinator
from flce.training.metrics import kendall_concordance
from flce.training.server import Server
from flce.training.strategies import State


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

    def without_absent(self) -> "Round":
        """Return the round as if the clients that took part were the only ones."""
        if self.present.all():
            return self
        rows = torch.as_tensor(np.flatnonzero(self.present), device=self.updates.device)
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
    digest: str = ""
    """A fingerprint of the rounds and of what scores them."""
    diagnostics: Mapping[str, Any] = {}
    """What a valuation should say about these rounds; complete once they have been read."""

    @abstractmethod
    def __iter__(self) -> Iterator[Round]: ...

    @abstractmethod
    def score(self, params: Tensor) -> np.ndarray:
        """Return the test metrics (models, metrics) of flat models (models, params)."""

    def concordance(self, params: Tensor) -> np.ndarray:
        """Return the share of pairs of test rows that each model puts in the right order; NaN if unknown."""
        if "auc" not in self.metrics:
            return np.full(len(params), np.nan)
        return self.score(params)[:, self.metrics.index("auc")]

    def initial(self) -> Tensor:
        """Return the model (params,) that the first round started from."""
        return next(iter(self)).start

    def trainable(self, params: Tensor) -> Tensor:
        """Return the part of flat models or updates (..., params) that is learnt: no buffers."""
        return params[..., : self.server.n_trainable]

    def limit_threads(self) -> AbstractContextManager[None]:
        """Run torch on the threads that the user allowed."""
        return nullcontext()

    def rebuild(self, round_: Round, coalitions: np.ndarray) -> Tensor:
        """Return the models that the strategy would have made had only each coalition taken part.

        Every coalition must hold a client that was present in the round.
        """
        return self.replay(round_, coalitions, round_.start[None], round_.state)[0]

    def replay(
        self, round_: Round, coalitions: np.ndarray, params: Tensor, state: State
    ) -> tuple[Tensor, State]:
        """As `rebuild`, but apply the members' updates to other models and states, and return both."""
        rows = coalitions * round_.weights.astype(float)
        weights = torch.as_tensor(rows / rows.sum(axis=1, keepdims=True)).to(params)
        with self.limit_threads():
            return self.server.aggregate(
                params, round_.updates[None], weights, state, round_.step or round_.number
            )


class LiveHistory(History):
    """Trains the grand coalition while it is read; each pass trains it again, to the same result."""

    def __init__(
        self, rounds: Coordinator, clients: tuple[str, ...], progress: Progress | None = None
    ) -> None:
        job = rounds.job
        self.clients = clients
        self.n_rounds = job.training.rounds
        self.server = rounds.server
        self.metrics = () if job.federation.test is None else job.metrics
        self.own_metric = job.own_metric.name if job.own_metric else None
        self.digest = digest(job.federation.digest, job.fingerprint())
        self.trained = 0
        """How many coalitions have been trained so far, counting each pass as one."""
        self._rounds = rounds
        self._order = [job.federation.names.index(client) for client in clients]
        self._progress = progress or Progress()

    def __iter__(self) -> Iterator[Round]:
        self.trained += 1
        params, state = self._rounds.start(1)
        grand = np.ones((1, len(self.clients)), dtype=bool)
        self._progress.start("Rounds", self.n_rounds)
        for number in range(1, self.n_rounds + 1):
            with self.limit_threads():
                played = self._rounds.play_in_full(params, state, grand, number)
            updates, weights = played.updates[0, self._order], played.weights[0, self._order]
            yield Round(number, params[0], updates, weights, played.strategy_state, played.params[0])
            params, state = played.params, played.state
            self._progress.advance(1)

    def score(self, params: Tensor) -> np.ndarray:
        with self.limit_threads():
            return self._rounds.engine.score(params).cpu().numpy()

    def concordance(self, params: Tensor) -> np.ndarray:
        federation, predict = self._rounds.job.federation, self._rounds.engine.predict
        if federation.task != "regression" or federation.test is None:
            return super().concordance(params)
        with self.limit_threads():
            return np.array(
                [kendall_concordance(predict(m[None])[0], federation.test.targets) for m in params]
            )

    def initial(self) -> Tensor:
        return self._rounds.start(1)[0][0]

    def limit_threads(self) -> AbstractContextManager[None]:
        return self._rounds.job.limit_threads()

    def retrain(self, coalitions: np.ndarray) -> Iterator[Tensor]:
        """Train non-empty coalitions on their own data alone, and yield their final models in chunks."""
        self.trained += len(coalitions)
        size = self._rounds.engine.capacity()
        self._progress.start("Coalitions", len(coalitions))
        for first in range(0, len(coalitions), size):
            chunk = coalitions[first : first + size, np.argsort(self._order)]
            params, state = self._rounds.start(len(chunk))
            for number in range(1, self.n_rounds + 1):
                with self.limit_threads():
                    params, state = self._rounds.play(params, state, chunk, number)
                self._progress.advance(len(chunk) / self.n_rounds)
            yield params
