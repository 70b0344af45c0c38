"""The rounds of the grand coalition's training, which gradient reuse and the cosine utility read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flce.training.rounds import Rounds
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


class History(ABC):
    """One training's rounds, streamed so that memory stays flat however many there are."""

    clients: tuple[str, ...]
    n_rounds: int
    server: Server
    metrics: tuple[str, ...]
    """The names of the columns of `score`; none without a test set."""

    @abstractmethod
    def __iter__(self) -> Iterator[Round]: ...

    @abstractmethod
    def score(self, params: Tensor) -> np.ndarray:
        """Return the test metrics (models, metrics) of flat models (models, params)."""

    def rebuild(self, round_: Round, coalitions: np.ndarray) -> Tensor:
        """Return the models that the strategy would have made had only each coalition taken part.

        Every coalition must hold a client that was present in the round.
        """
        rows = coalitions * round_.weights
        weights = torch.as_tensor(rows / rows.sum(axis=1, keepdims=True)).to(round_.start)
        return self.server.aggregate(
            round_.start[None], round_.updates[None], weights, round_.state, round_.number
        )[0]


class LiveHistory(History):
    """Trains the grand coalition while it is read; each pass trains it again, to the same result."""

    def __init__(self, rounds: Rounds, clients: tuple[str, ...]) -> None:
        self.clients = clients
        self.n_rounds = rounds.job.training.rounds
        self.server = rounds.server
        self.metrics = () if rounds.job.federation.test is None else rounds.job.metrics
        self._rounds = rounds
        self._order = [rounds.job.federation.names.index(client) for client in clients]

    def __iter__(self) -> Iterator[Round]:
        params, state = self._rounds.start(1)
        grand = np.ones((1, len(self.clients)), dtype=bool)
        for number in range(1, self.n_rounds + 1):
            weights = self._rounds.weights(grand, number)
            with self._rounds.job.limit_threads():
                updates = self._rounds.updates(params, weights > 0, number)
                end, next_state = self.server.aggregate(
                    params, updates, torch.as_tensor(weights).to(params), state, number
                )
            yield Round(number, params[0], updates[0, self._order], weights[0, self._order], state, end[0])
            params, state = end, next_state

    def score(self, params: Tensor) -> np.ndarray:
        with self._rounds.job.limit_threads():
            return self._rounds.engine.score(params).cpu().numpy()
