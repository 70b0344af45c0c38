"""The models that coalitions would have had, rebuilt from their members' updates in the real rounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from flce.rounds.history import History, Round

if TYPE_CHECKING:
    from torch import Tensor

    from flce.training.strategies import State

StepsOfRound = Callable[[History, Round], "Tensor"]
"""From a round in which all are present to what each client adds to the model, as (clients, params)."""


def checkpoints(n_rounds: int) -> set[int]:
    """Return rounds 1, 2, 4, 8 and so on, and the last."""
    return {n_rounds, *(2**power for power in range(n_rounds.bit_length()))}


def replay(
    history: History, round_: Round, coalitions: np.ndarray, params: Tensor, state: State
) -> tuple[Tensor, State]:
    """Have the strategy apply each coalition's updates to a model and a state, and return both.

    Every coalition must hold a client that was present in the round.
    """
    rows = coalitions * round_.weights.astype(float)
    weights = params.new_tensor(rows / rows.sum(axis=1, keepdims=True))
    with history.limit_threads():
        return (round_.server or history.server).aggregate(
            params, round_.updates[None], weights, state, round_.step or round_.number
        )


def rebuild(history: History, round_: Round, coalitions: np.ndarray) -> Tensor:
    """Return the models that the strategy would have made had only each coalition taken part in a round."""
    return replay(history, round_, coalitions, round_.start[None], round_.state)[0]


def replay_all(history: History, rounds: Iterator[Round], coalitions: np.ndarray) -> Tensor:
    """Return each coalition's final model. One with no member in a round sits that round out."""
    params = history.initial().repeat(len(coalitions), 1)
    state = history.server.init(params)
    for round_ in rounds:
        if round_.step == 1:
            state = history.server.init(params)
        elif round_.number == 1:  # These rounds may begin in the middle of a training.
            state = tuple(tensor.repeat_interleave(len(params), dim=0) for tensor in round_.state)
        members = coalitions[:, round_.present]
        rows = np.flatnonzero(members.any(axis=1))
        if len(rows):
            own = tuple(tensor[rows] for tensor in state)
            params[rows], own = replay(history, round_.without_absent(), members[rows], params[rows], own)
            for tensor, stepped in zip(state, own, strict=True):
                tensor[rows] = stepped
    return params


def adding_steps(history: History, round_: Round, steps: StepsOfRound) -> Callable[[np.ndarray], Tensor]:
    """Return a function from coalitions to the round's first model plus their members' steps."""
    with history.limit_threads():
        added = steps(history, round_)
    return partial(_add, history, round_.start, added)


def best_along(history: History, steps: StepsOfRound, metric: int, coalitions: np.ndarray) -> Tensor:
    """Add each coalition's steps to the initial model, and return its best model at the `checkpoints`."""
    initial = history.initial()
    best, best_scores = initial.repeat(len(coalitions), 1), np.full(len(coalitions), -np.inf)
    totals = initial.new_zeros(len(history.clients), len(initial))
    for round_ in history:
        if round_.present.any():
            with history.limit_threads():
                totals[np.flatnonzero(round_.present)] += steps(history, round_.without_absent())
        if round_.number in checkpoints(history.n_rounds):
            models = _add(history, initial, totals, coalitions)
            scores = history.score(models)[:, metric]
            better = np.flatnonzero(scores > best_scores)
            best[better], best_scores[better] = models[better], scores[better]
    return best


def _add(history: History, start: Tensor, added: Tensor, coalitions: np.ndarray) -> Tensor:
    # One client at a time, so that a model's rounding does not depend on the other coalitions.
    result = start.repeat(len(coalitions), 1)
    with history.limit_threads():
        for members, step in zip(added.new_tensor(coalitions.T), added, strict=True):
            result += members[:, None] * step
    return result
