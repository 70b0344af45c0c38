"""The server's side of a round: a strategy steps the trainable parameters, and buffers are averaged."""

from dataclasses import dataclass

import torch
from torch import Tensor

from flce.training.strategies import FedAvg, State, weighted_mean


@dataclass(frozen=True)
class Server:
    """Models and states have a leading coalition axis, which may be 1 where all coalitions share them."""

    strategy: FedAvg
    n_trainable: int
    """Flat models hold this many trainable parameters, then buffers such as BatchNorm's statistics."""

    def init(self, params: Tensor) -> State:
        return self.strategy.init(params[:, : self.n_trainable])

    def aggregate(
        self, params: Tensor, updates: Tensor, weights: Tensor, state: State, round_number: int
    ) -> tuple[Tensor, State]:
        """Return the next models from updates (coalitions or 1, clients, params) and their weights."""
        update = self.strategy.combine(updates[..., : self.n_trainable], weights, round_number)
        if self.n_trainable < params.shape[1]:
            update = torch.cat([update, weighted_mean(updates[..., self.n_trainable :], weights)], dim=1)
        return self.apply(params, update, state, round_number)

    def apply(self, params: Tensor, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        """Return the next models from updates that are already combined, as (coalitions, params)."""
        change, state = self.strategy.step(update[:, : self.n_trainable], state, round_number)
        if self.n_trainable < params.shape[1]:
            change = torch.cat([change, update[:, self.n_trainable :]], dim=1)
        return params + change, state
