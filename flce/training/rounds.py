"""One federated round, for a chunk of coalitions. Every engine and every method runs this code."""

import numpy as np
import torch
from torch import Tensor

from flce.engines.engine import Engine
from flce.models.flat import count_trainable, flatten
from flce.training.batches import Batches, shuffled_batches
from flce.training.job import Job
from flce.training.server import Server
from flce.training.strategies import State


class Rounds:
    """Plays rounds: clients train on an engine, and the server aggregates."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.job: Job = engine.job
        self.server = Server(self.job.strategy, count_trainable(self.job.model))
        self._sizes = self.job.federation.sizes
        self._free_riders = [i for i, samples in enumerate(self.job.clients) if samples.free_ride is not None]

    def start(self, n_coalitions: int) -> tuple[Tensor, State]:
        """Return the initial models (coalitions, params), all alike, and the strategy's first state."""
        params = flatten(self.job.model).to(self.job.device).repeat(n_coalitions, 1)
        return params, self.server.init(params)

    def play(self, params: Tensor, state: State, coalitions: np.ndarray, number: int) -> tuple[Tensor, State]:
        """Return each non-empty coalition's model and strategy state after round `number`, from 1."""
        weights = self.weights(coalitions, number)
        if self.job.strategy.averages and not self._free_riders:
            mean = self.engine.mean_update(params, weights, self._batches(number))
            return self.server.apply(params, mean, state, number)
        updates = self.updates(params, weights > 0, number)
        return self.server.aggregate(
            params, updates, torch.as_tensor(weights, device=params.device), state, number
        )

    def weights(self, coalitions: np.ndarray, number: int) -> np.ndarray:
        """Return each client's share of the rows that take part in its coalition's round."""
        rows = coalitions * self._sizes
        return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32)

    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        """Return what each member sends, as (coalitions, clients, params), with zeros for the absent."""
        trainers = members.copy()
        trainers[:, self._free_riders] = False
        updates = self.engine.updates(params, trainers, self._batches(number))
        for client in self._free_riders:
            samples = self.job.clients[client]
            rng = np.random.default_rng([self.job.training.seed, number, int(samples.digest[:8], 16)])
            noise = rng.normal(0, samples.free_ride or 0, self.server.n_trainable).astype(np.float32)
            sent = torch.as_tensor(members[:, client, None], device=params.device)
            updates[:, client, : len(noise)] = sent * torch.as_tensor(noise, device=params.device)
        return updates

    def _batches(self, number: int) -> list[Batches]:
        return [shuffled_batches(size, number, self.job.training) for size in self._sizes.tolist()]
