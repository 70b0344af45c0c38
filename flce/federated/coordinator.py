"""One federated round, for a chunk of coalitions. Every engine and every method runs this code."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flce.engines.engine import Engine
from flce.federated.draws import Draws
from flce.federated.participation import SELECTIONS
from flce.models.flat import count_trainable, flatten
from flce.training.batches import Batches, shuffled_batches
from flce.training.job import Job
from flce.training.server import Server
from flce.training.strategies import State

_MOST_FLOATS = 2**25
"""Where each client's update must be kept, coalitions play in groups whose updates hold this many numbers."""


class Played(NamedTuple):
    """A round in full. Everything has a leading coalition axis."""

    params: Tensor
    state: State
    updates: Tensor
    """(coalitions, clients, params): what the clients sent, with zeros for the absent."""
    weights: np.ndarray
    """(coalitions, clients): shares of the rows that took part."""
    strategy_state: State
    """The strategy's part of the state from before the round."""


class Coordinator:
    """Plays rounds: clients are selected and train on an engine, and the server aggregates."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.job: Job = engine.job
        self.server = Server(self.job.strategy, count_trainable(self.job.model))
        training = self.job.training
        self._sizes = self.job.federation.sizes
        self._free_riders = [i for i, samples in enumerate(self.job.clients) if samples.free_ride is not None]
        self._draws = Draws(self.job.clients, training.seed)
        self._selection = SELECTIONS[training.selection](training.client_fraction, self._sizes, self._draws)
        self._n_remembered = len(self._selection.init(0))
        self._mean_is_enough = self.job.strategy.averages and not (
            self._free_riders or self._n_remembered or training.clip_norm
        )

    def start(self, n_coalitions: int) -> tuple[Tensor, State]:
        """Return the initial models (coalitions, params) and state: the selection's, then the strategy's."""
        params = flatten(self.job.model).to(self.job.device).repeat(n_coalitions, 1)
        return params, self._selection.init(n_coalitions) + self.server.init(params)

    def play(self, params: Tensor, state: State, coalitions: np.ndarray, number: int) -> tuple[Tensor, State]:
        """Return each non-empty coalition's model and state after round `number`, from 1."""
        if self._mean_is_enough:
            weights = self._weights(coalitions, number)
            mean = self.engine.mean_update(params, weights, self._batches(number))
            return self.server.apply(params, mean, state, number)
        group = max(1, _MOST_FLOATS // (coalitions.shape[1] * params.shape[1]))
        parts = [slice(first, first + group) for first in range(0, len(coalitions), group)]
        models, states = zip(
            *(
                self.play_in_full(params[p], tuple(t[p] for t in state), coalitions[p], number)[:2]
                for p in parts
            ),
            strict=True,
        )
        return torch.cat(models), tuple(torch.cat(tensors) for tensors in zip(*states, strict=True))

    def at_once(self, coalitions: np.ndarray) -> int:
        """Return how many rounds `play_several` may take: 1 unless the server only averages everyone."""
        plain = self._mean_is_enough and self.job.strategy.adds and self.job.training.client_fraction == 1
        return self.engine.rounds_at_once(coalitions) if plain else 1

    def play_several(
        self, params: Tensor, state: State, coalitions: np.ndarray, numbers: range
    ) -> tuple[Tensor, State]:
        """Return the models after each round, as (rounds, coalitions, params), and the last state."""
        if len(numbers) == 1:
            params, state = self.play(params, state, coalitions, numbers[0])
            return params[None], state
        weights, batches = self._weights(coalitions, numbers[0]), [self._batches(n) for n in numbers]
        return self.engine.average_rounds(params, weights, batches), state

    def play_in_full(self, params: Tensor, state: State, coalitions: np.ndarray, number: int) -> Played:
        """Play a round as `play` does, and keep what the server saw."""
        remembered, before = state[: self._n_remembered], state[self._n_remembered :]
        weights = self._weights(coalitions, number, remembered)
        updates = self._updates(params, weights > 0, number)
        shares = torch.as_tensor(weights, device=params.device)
        params, after = self.server.aggregate(params, updates, shares, before, number)
        remembered = self._selection.observe(remembered, updates[..., : self.server.n_trainable], shares)
        return Played(params, remembered + after, updates, weights, before)

    def _weights(self, coalitions: np.ndarray, number: int, remembered: State = ()) -> np.ndarray:
        """Return each client's share of the rows that take part in its coalition's round."""
        rows = self._selection.choose(coalitions, remembered, number) * self._sizes
        return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32)

    def _updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        """Return what each member sends, as (coalitions, clients, params), with zeros for the absent."""
        trainers = members.copy()
        trainers[:, self._free_riders] = False
        updates = self.engine.updates(params, trainers, self._batches(number))
        trainable = updates[..., : self.server.n_trainable]
        if self._free_riders:
            deviations = [samples.free_ride or 0.0 for samples in self.job.clients]
            self._add_noise(trainable, members & ~trainers, deviations, b"free ride", number)
        if limit := self.job.training.clip_norm:
            trainable *= limit / trainable.norm(dim=2, keepdim=True).clamp(min=limit)
            if deviation := self.job.training.noise_multiplier * limit:
                self._add_noise(trainable, members, [deviation] * members.shape[1], b"privacy", number)
        return updates

    def _add_noise(
        self, updates: Tensor, senders: np.ndarray, deviations: list[float], purpose: bytes, number: int
    ) -> None:
        for rows, client, rng in self._draws.each(purpose, senders, number):
            noise = deviations[client] * rng.standard_normal(updates.shape[2], dtype=np.float32)
            updates[rows, client] += torch.as_tensor(noise, device=updates.device)

    def _batches(self, number: int) -> list[Batches]:
        batches = [shuffled_batches(size, number, self.job.training) for size in self._sizes.tolist()]
        if chance := self.job.strategy.partial_work:
            for client, whole in enumerate(batches):
                rng = self._draws.generator(b"straggler", client, number)
                if rng.random() < chance and len(whole) > 1:
                    bounds = whole.bounds[: rng.integers(1, len(whole)) + 1]
                    batches[client] = Batches(whole.order[: bounds[-1]], bounds)
        return batches
