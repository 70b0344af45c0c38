"""What the per-round methods share: a game for each round, valued on its own, and then combined."""

from collections.abc import Callable
from functools import partial

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.combine import Combine, round_weights
from flce.estimators.reuse.ledger import Ledger, game_budget
from flce.estimators.subsets import check_budget
from flce.games.metered import MeteredGame
from flce.training.history import History

MOST_FLOATS = 2**22
"""Models are rebuilt and scored in chunks of about this many parameters."""


def value_rounds(
    history: History,
    metric: int,
    budget: int | None,
    value: Callable[[MeteredGame, int], Estimate],
    combine: Combine,
    decay: float,
) -> Estimate:
    """Apply `value(game, budget)` to each round's game, whose clients are those that took part in it.

    v(S) is the score of the model that the strategy would have made from S's updates, so v(empty) is the
    previous global model's score. Rounds are sampled independently, so their margins add in quadrature.
    """
    ledger = Ledger(history, metric)
    by_round, margins = np.zeros((2, history.n_rounds, len(history.clients)))
    for row, round_ in enumerate(history):
        ledger.follow(round_)
        players = round_.present
        if not players.any():
            continue
        n = int(players.sum())
        allowed = game_budget(n, budget)
        check_budget(n, allowed, 2 * n - 1, f"Round {round_.number}")  # Two orders, to have an interval.
        build = partial(history.rebuild, round_.without_absent())
        chunk = max(1, MOST_FLOATS // len(round_.start))
        game = ledger.game(players, build, chunk, round_.number, allowed)
        estimate = value(game, allowed)
        ledger.keep(game, round_.number, players)
        by_round[row, players] = estimate.values
        # Where no order moved the score at all, a sampler has no scale for its margin.
        if estimate.intervals is not None and np.ptp(game.seen()[1]) > 0:
            margins[row, players] = estimate.intervals[:, 1] - estimate.values
        del game, build  # They hold this round's updates, which must go before the next are read.

    weights = round_weights(by_round, combine, decay)
    values, margin = weights @ by_round, np.linalg.norm(weights[:, None] * margins, axis=0)
    intervals = np.column_stack([values - margin, values + margin]) if margin.any() else None
    return Estimate(values, intervals, dict(history.diagnostics), ledger.report(by_round))
