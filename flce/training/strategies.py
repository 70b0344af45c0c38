"""How the server turns its clients' updates into the next global model.

Δ is the combined update. The formulas are those of Flower's strategies, so recorded runs replay.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from torch import Tensor

from flce.core import plugins
from flce.core.errors import InputError, choose
from flce.core.options import Bounds, name_of, resolve_options
from flce.core.user_code import blame
from flce.training.robust import krum_choice, trimmed_mean

if TYPE_CHECKING:
    from flce.training.settings import Training

State = tuple[Tensor, ...]
"""What a strategy remembers between rounds. Each tensor has a leading coalition axis, which may be 1."""

Positive = Annotated[float, Bounds(ge=1e-30, le=1e30)]
Decay = Annotated[float, Bounds(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class FedAvg:
    """The mean update, weighted by rows (McMahan et al., 2017). Other strategies override parts of it."""

    @property
    def averages(self) -> bool:
        """Whether `combine` is the weighted mean, which engines compute without keeping each update."""
        return type(self).combine is FedAvg.combine

    @property
    def adds(self) -> bool:
        """Whether `step` adds the combined update as it is."""
        return type(self).step is FedAvg.step

    @property
    def proximal(self) -> float:
        """μ of the term μ/2 ‖w − w_global‖² that clients add to their loss."""
        return 0.0

    @property
    def partial_work(self) -> float:
        """The chance that a client sends its update before it has finished a round's steps."""
        return 0.0

    def init(self, params: Tensor) -> State:
        return ()

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        """Reduce updates (coalitions or 1, clients, params) to (coalitions, params).

        Weights are (coalitions, clients) with rows that sum to 1. A client of weight 0 is absent.
        """
        return weighted_mean(updates, weights)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        """Turn the combined update into the change of the global model, and the next state."""
        return update, state


Strategy = FedAvg
"""The base of users' own strategies: a frozen dataclass that overrides `combine`, or `init` and `step`."""


def weighted_mean(updates: Tensor, weights: Tensor) -> Tensor:
    """Average updates (coalitions or 1, clients, params) by weights (coalitions, clients).

    Clients are added one by one, so that a row's rounding does not depend on the other rows.
    """
    mean = updates.new_zeros(len(weights), updates.shape[2])
    for client in range(updates.shape[1]):
        mean += weights[:, client, None] * updates[:, client]
    return mean


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """Clients are pulled towards the global model, and stragglers' partial work counts (Li et al., 2020)."""

    mu: Annotated[float, Bounds(ge=0, le=1e30)] = 0.01
    stragglers: Annotated[float, Bounds(ge=0, le=1)] = 0.0

    @property
    def proximal(self) -> float:
        return self.mu

    @property
    def partial_work(self) -> float:
        return self.stragglers


@dataclass(frozen=True, kw_only=True)
class FedAvgM(FedAvg):
    """Server momentum (Hsu et al., 2019): b ← βb + Δ; x ← x + ηb."""

    server_lr: Positive = 1.0
    momentum: Decay = 0.9

    def init(self, params: Tensor) -> State:
        return (torch.zeros_like(params),)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        velocity = self.momentum * state[0] + update
        return self.server_lr * velocity, (velocity,)


@dataclass(frozen=True, kw_only=True)
class FedAdagrad(FedAvg):
    """Reddi et al. (2021): v ← v + Δ²; x ← x + ηΔ/(√v + τ)."""

    server_lr: Positive = 0.1
    tau: Positive = 1e-3

    def init(self, params: Tensor) -> State:
        return (torch.zeros_like(params),)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        v = state[0] + update.square()
        return self.server_lr * update / (v.sqrt() + self.tau), (v,)


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvg):
    """Reddi et al. (2021): m ← β₁m + (1 − β₁)Δ; v ← β₂v + (1 − β₂)Δ²; x ← x + ηₜm/(√v + τ).

    ηₜ = η √(1 − β₂^(t+1)) / (1 − β₁^(t+1)) in round t from 1: Flower's correction, one round ahead of Adam's.
    """

    server_lr: Positive = 0.1
    beta1: Decay = 0.9
    beta2: Decay = 0.99
    tau: Positive = 1e-3

    def init(self, params: Tensor) -> State:
        return torch.zeros_like(params), torch.zeros_like(params)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        m = self.beta1 * state[0] + (1 - self.beta1) * update
        v = self.beta2 * state[1] + (1 - self.beta2) * update.square()
        t = round_number + 1
        rate = self.server_lr * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        return rate * m / (v.sqrt() + self.tau), (m, v)


@dataclass(frozen=True, kw_only=True)
class FedYogi(FedAdam):
    """Reddi et al. (2021): FedAdam with v ← v − (1 − β₂)Δ² sign(v − Δ²), and no bias correction."""

    server_lr: Positive = 0.01

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        squared = update.square()
        m = self.beta1 * state[0] + (1 - self.beta1) * update
        v = state[1] - (1 - self.beta2) * squared * (state[1] - squared).sign()
        return self.server_lr * m / (v.sqrt() + self.tau), (m, v)


@dataclass(frozen=True, kw_only=True)
class FedMedian(FedAvg):
    """Each coordinate's unweighted median; of an even number, the middle two's mean (Yin et al., 2018)."""

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        return trimmed_mean(updates, weights, lambda n: (n - 1) // 2)


@dataclass(frozen=True, kw_only=True)
class FedTrimmedAvg(FedAvg):
    """Each coordinate's unweighted mean, less ⌊trim · n⌋ values at each end (Yin et al., 2018)."""

    trim: Annotated[float, Bounds(ge=0, lt=0.5)] = 0.2

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        return trimmed_mean(updates, weights, lambda n: int(self.trim * n))


@dataclass(frozen=True, kw_only=True)
class Krum(FedAvg):
    """The update nearest its neighbours (Blanchard et al., 2017); multi-Krum averages the best `keep`."""

    malicious: Annotated[int, Bounds(ge=0, lt=2**31)] = 0
    keep: Annotated[int, Bounds(ge=1, lt=2**31)] = 1

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        kept = weights * krum_choice(updates, weights, self.malicious, self.keep)
        # In float64 the sum is exact, so it does not depend on where the absent clients' zeros stand.
        return weighted_mean(updates, (kept / kept.double().sum(dim=1, keepdim=True)).to(updates.dtype))


def _pool(given: Any) -> Any:
    """Accept "a,b" and [a, b], as well as {a: options, b: options}."""
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",")]
    if isinstance(given, list | tuple):
        return {str(name): {} for name in given}
    return {name: options or {} for name, options in given.items()} if isinstance(given, dict) else given


@dataclass(frozen=True, kw_only=True)
class FedRandom(FedAvg):
    """Draws a strategy from a pool each round (Geimer et al.), the same one for every coalition.

    Each keeps its own state and its own count of rounds, which advance only when it is drawn.
    """

    seed: int = field(default=0, kw_only=False)
    """The training seed: not an option of its own."""
    pool: Annotated[dict[str, dict[str, Any]] | None, Bounds(_pool)] = None

    def __post_init__(self) -> None:
        pool = _pool("fedavg,fedavgm,fedadagrad,fedadam,fedyogi") if self.pool is None else self.pool
        if not pool or pool.keys() & {"fedprox", "fedrandom"}:
            raise InputError(
                "fedrandom's pool needs one or more strategies other than fedprox and fedrandom."
            )
        # Defaults are spelt out, so that equal pools have equal cache keys.
        options = {name: asdict(_pool_member(name, pool[name])) for name in sorted(pool)}
        object.__setattr__(self, "pool", options)

    @cached_property
    def members(self) -> list[FedAvg]:
        assert self.pool is not None
        return [STRATEGIES[name](**options) for name, options in self.pool.items()]

    @property
    def averages(self) -> bool:
        return all(member.averages for member in self.members)

    def draws(self, n_rounds: int) -> np.ndarray:
        """Return the position in `members` of each of the first rounds' strategies."""
        uniform = np.random.default_rng([self.seed, *b"fedrandom"]).random(n_rounds)
        return (uniform * len(self.members)).astype(int)

    def init(self, params: Tensor) -> State:
        return tuple(tensor for member in self.members for tensor in member.init(params))

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        return self.members[self.draws(round_number)[-1]].combine(updates, weights, round_number)

    def step(self, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        draws = self.draws(round_number)
        drawn = draws[-1]
        lengths = [len(member.init(torch.empty(0))) for member in self.members]
        first, last = sum(lengths[:drawn]), sum(lengths[: drawn + 1])
        change, own = self.members[drawn].step(update, state[first:last], int((draws == drawn).sum()))
        return change, (*state[:first], *own, *state[last:])


_ALL = FedAvg, FedAvgM, FedAdagrad, FedAdam, FedYogi, FedMedian, FedTrimmedAvg, Krum, FedProx, FedRandom
STRATEGIES: dict[str, type[FedAvg]] = {strategy.__name__.lower(): strategy for strategy in _ALL}


@dataclass(frozen=True)
class OwnCombination(FedAvg):
    """A user's function from a coalition's updates (members, params) and weights (members,) to (params,)."""

    function: Callable[..., Any]
    options: dict[str, Any]

    def combine(self, updates: Tensor, weights: Tensor, round_number: int) -> Tensor:
        remedy = "It takes updates (members, params) and weights (members,), and returns a tensor (params,)."
        with blame(f"The strategy {name_of(self.function)}", remedy):
            combined = [
                self.function(sent[shares > 0], shares[shares > 0], **self.options)
                for sent, shares in zip(updates.expand(len(weights), -1, -1), weights, strict=True)
            ]
            return torch.stack([torch.as_tensor(row).to(updates).view(updates.shape[2]) for row in combined])


def find_strategy(choice: str | Callable[..., Any]) -> Callable[..., Any]:
    found: Callable[..., Any] = plugins.find("strategy", choice, STRATEGIES)
    return found


def build_strategy(training: "Training") -> FedAvg:
    found = find_strategy(training.strategy)
    options = resolve_options(name_of(training.strategy), found, training.strategy_options)
    if found is FedRandom:
        return FedRandom(training.seed, **options)
    if not isinstance(found, type):
        return OwnCombination(found, options)
    if not issubclass(found, FedAvg):
        raise InputError(f"The strategy {found.__name__} must be a function, or a subclass of flce.Strategy.")
    return found(**options)


def _pool_member(name: str, given: dict[str, Any]) -> FedAvg:
    strategy = choose("strategy", name, STRATEGIES)
    return strategy(**resolve_options(name, strategy, given))
