"""The server's side of a round, for a chunk of coalitions. Pooled and live federations both run this code."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flce.federated.client_group import ClientGroup
from flce.federated.selection import SELECTIONS
from flce.models.flat import flatten
from flce.training.server import Server
from flce.training.strategies import State

_MOST_FLOATS = 2**25
"""If a strategy needs each client's update, coalitions play in groups with this many numbers in updates."""


class Played(NamedTuple):
    """The outcome of a round, with what the server saw in it. Everything has a leading coalition axis."""

    params: Tensor
    state: State
    updates: Tensor
    """(coalitions, clients, params): what the clients sent, with zeros for the absent."""
    weights: np.ndarray
    """(coalitions, clients): shares of the rows that took part."""
    strategy_state: State
    """The strategy's part of the state from before the round."""


class Coordinator:
    """Plays rounds: it selects clients, has them train, and aggregates their updates."""

    def __init__(self, client_group: ClientGroup) -> None:
        self.client_group, self.job = client_group, client_group.job
        self.server = Server(self.job.strategy, self.job.n_trainable)
        training = self.job.training
        selection = SELECTIONS[training.selection]
        self._selection = selection(training.client_fraction, client_group.sizes, client_group.draws)
        self._n_selection_tensors = len(self._selection.init(0))
        # Whether the server needs only the mean update, and never each client's own.
        self._mean_is_enough = (
            self.job.strategy.averages and client_group.averages_updates and not self._n_selection_tensors
        )

    def capacity(self) -> int:
        """Return the most coalitions to `play` at once."""
        return self.client_group.capacity(mean_only=self._mean_is_enough)

    def start(self, n_coalitions: int) -> tuple[Tensor, State]:
        """Return the initial models (coalitions, params) and state: the selection's, then the strategy's."""
        params = flatten(self.job.model).to(self.client_group.device).repeat(n_coalitions, 1)
        return params, self._selection.init(n_coalitions) + self.server.init(params)

    def play(self, params: Tensor, state: State, coalitions: np.ndarray, number: int) -> tuple[Tensor, State]:
        """Return each non-empty coalition's model and state after round `number`, from 1."""
        if self._mean_is_enough:
            weights = self._weights(coalitions, number)
            mean = self.client_group.mean_update(params, weights, number)
            return self.server.apply(params, mean, state, number)
        group = max(1, _MOST_FLOATS // (coalitions.shape[1] * params.shape[1]))
        parts = [slice(first, first + group) for first in range(0, len(coalitions), group)]
        inputs = ((params[part], tuple(tensor[part] for tensor in state), coalitions[part]) for part in parts)
        models, states = zip(*(self.play_in_full(*own, number)[:2] for own in inputs), strict=True)
        return torch.cat(models), tuple(torch.cat(tensors) for tensors in zip(*states, strict=True))

    def play_all(
        self, coalitions: np.ndarray, after_round: Callable[[Tensor], None] = lambda _: None
    ) -> Tensor:
        """Train non-empty coalitions from the start, and return their final models."""
        params, state = self.start(len(coalitions))
        with self.client_group.limit_threads():
            for number in range(1, self.job.training.rounds + 1):
                params, state = self.play(params, state, coalitions, number)
                after_round(params)
        return params

    @property
    def only_averages(self) -> bool:
        """Whether every round just adds the mean of all members' updates."""
        return self._mean_is_enough and self.job.strategy.adds and self.job.training.client_fraction == 1

    def at_once(self, coalitions: np.ndarray) -> int:
        """Return how many rounds `play_several` may take."""
        return self.client_group.rounds_at_once(coalitions) if self.only_averages else 1

    def play_several(
        self, params: Tensor, state: State, coalitions: np.ndarray, numbers: range
    ) -> tuple[Tensor, State]:
        """Return the models after each round, as (rounds, coalitions, params), and the last state."""
        if len(numbers) == 1:
            params, state = self.play(params, state, coalitions, numbers[0])
            return params[None], state
        return self.client_group.average_rounds(params, self._weights(coalitions, numbers[0]), numbers), state

    def play_in_full(self, params: Tensor, state: State, coalitions: np.ndarray, number: int) -> Played:
        """Play a round as `play` does, and keep what the server saw."""
        selection_state, before = state[: self._n_selection_tensors], state[self._n_selection_tensors :]
        weights = self._weights(coalitions, number, selection_state)
        updates = self.client_group.updates(params, weights > 0, number)
        shares = torch.as_tensor(weights, device=params.device)
        params, after = self.server.aggregate(params, updates, shares, before, number)
        trainable = updates[..., : self.server.n_trainable]
        selection_state = self._selection.observe(selection_state, trainable, shares)
        return Played(params, selection_state + after, updates, weights, before)

    def _weights(self, coalitions: np.ndarray, number: int, selection_state: State = ()) -> np.ndarray:
        """Return each client's share of the rows that take part in its coalition's round."""
        rows = self._selection.choose(coalitions, selection_state, number) * self.client_group.sizes
        return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32)
