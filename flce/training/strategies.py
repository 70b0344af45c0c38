"""How the server turns its clients' updates into the next global model."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from flce.errors import choose
from flce.training.settings import Training
from flce.validation import resolve_options

State = tuple[Tensor, ...]
"""What a strategy remembers between rounds. Each tensor has a leading coalition axis, which may be 1."""


@dataclass(frozen=True, kw_only=True)
class FedAvg:
    """The mean update, weighted by rows (McMahan et al., 2017). Other strategies override parts of it."""

    averages: ClassVar[bool] = True
    """Whether `combine` is the weighted mean, which engines compute without keeping each update."""

    @property
    def proximal(self) -> float:
        """μ of the term μ/2 ‖w − w_global‖² that clients add to their loss."""
        return 0.0

    def init(self, params: Tensor) -> State:
        return ()

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        """Reduce updates (coalitions or 1, clients, params) to (coalitions, params).

        Weights are (coalitions, clients) with rows that sum to 1. A client of weight 0 is absent.
        """
        return weighted_mean(updates, weights)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        """Turn the combined update into the change of the global model, and the next state."""
        return update, state


def weighted_mean(updates: Tensor, weights: Tensor) -> Tensor:
    """Average updates (coalitions or 1, clients, params) by weights (coalitions, clients).

    Clients are added one by one, so that a row's rounding does not depend on the other rows.
    """
    mean = updates.new_zeros(len(weights), updates.shape[2])
    for client in range(updates.shape[1]):
        mean += weights[:, client, None] * updates[:, client]
    return mean


STRATEGIES: dict[str, type[FedAvg]] = {"fedavg": FedAvg}


def build_strategy(training: Training) -> FedAvg:
    strategy = choose("strategy", training.strategy, STRATEGIES)
    return strategy(**resolve_options(training.strategy, strategy, training.strategy_options))
