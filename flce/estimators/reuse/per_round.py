"""What the per-round methods share: a game for each round, valued on its own, and then combined."""

from collections.abc import Callable

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.combine import Combine, round_weights
from flce.estimators.rounds import Rounds
from flce.estimators.subsets import check_budget
from flce.games.metered import MeteredGame
from flce.rounds.replay import StepsOfRound

PER_ROUND = "the Shapley value of a client’s update in each round of one training, combined over the rounds"


def value_rounds(
    rounds: Rounds,
    value: Callable[[MeteredGame, int], Estimate],
    combine: Combine,
    decay: float,
    steps: StepsOfRound | None = None,
) -> Estimate:
    """Apply `value(game, budget)` to each round's game, whose clients are those that took part in it.

    Rounds are sampled independently, so the squares of their margins add up.
    For `steps`, see `RoundView.game`.
    """
    by_round, margins = np.zeros((2, len(rounds), len(rounds.clients)))
    for row, round_ in enumerate(rounds):
        players = round_.present
        if not players.any():
            continue
        game = round_.game(steps)
        assert game.budget is not None
        # An interval takes at least two orders of the clients.
        check_budget(game.n_clients, game.budget, 2 * game.n_clients - 1, f"Round {round_.number}")
        estimate = value(game, game.budget)
        by_round[row, players] = estimate.values
        # Where no order moved the score at all, a sampler has no scale for its margin.
        if estimate.intervals is not None and np.ptp(game.seen()[1]) > 0:
            margins[row, players] = estimate.intervals[:, 1] - estimate.values
        del game  # It holds this round's updates, which must go before the next are read.

    weights = round_weights(by_round, combine, decay)
    values, margin = weights @ by_round, np.linalg.norm(weights[:, None] * margins, axis=0)
    intervals = np.column_stack([values - margin, values + margin]) if margin.any() else None
    return Estimate(values, intervals, by_round=by_round)
