"""The Shapley value of whole trainings that are replayed from the recorded updates (Song et al., 2019)."""

from functools import partial

import numpy as np
from torch import Tensor

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.ledger import Ledger, game_budget
from flce.estimators.sampling.blocks import Truncation
from flce.estimators.sampling.permutations import tmc_shapley
from flce.training.history import History

MOST_FLOATS = 2**24
"""The history is read once for each chunk of models that holds about this many parameters."""


def one_round(
    history: History,
    metric: int,
    budget: int | None,
    rng: np.random.Generator,
    *,
    truncation: Truncation = 0.0,
) -> Estimate:
    """Return the Shapley values of v(S) = score(θ₀ + Σₜ S's weighted mean update of round t).

    Under another strategy than FedAvg, each coalition's updates go through that strategy, with a state of
    the coalition's own. Each coalition is scored once; past `budget`, they are sampled by random orders.
    """
    ledger, everyone = Ledger(history, metric), np.ones(len(history.clients), dtype=bool)
    allowed, initial = game_budget(len(everyone), budget), history.initial()
    build = partial(_replay, history, ledger, initial)
    game = ledger.game(everyone, build, max(1, MOST_FLOATS // len(initial)), 0, allowed)
    estimate = tmc_shapley(game, allowed, rng, truncation=truncation)
    ledger.keep(game, 0, everyone)
    intervals = None if estimate.diagnostics["exact"] else estimate.intervals
    diagnostics = {**history.diagnostics, **estimate.diagnostics}
    return Estimate(estimate.values, intervals, diagnostics, ledger.report(None))


def _replay(history: History, ledger: Ledger, initial: Tensor, coalitions: np.ndarray) -> Tensor:
    """Return each coalition's final model. One with no member in a round sits that round out."""
    params = initial.repeat(len(coalitions), 1)
    state = history.server.init(params)
    for round_ in history:
        ledger.follow(round_)
        if round_.step == 1:
            state = history.server.init(params)
        members = coalitions[:, round_.present]
        rows = np.flatnonzero(members.any(axis=1))
        if len(rows):
            own = tuple(tensor[rows] for tensor in state)
            params[rows], own = history.replay(round_.without_absent(), members[rows], params[rows], own)
            for tensor, stepped in zip(state, own, strict=True):
                tensor[rows] = stepped
    return params
