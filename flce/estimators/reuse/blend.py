"""The mean of two readings of the normalised updates, whose errors tend to be opposite."""

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.levelled import levelled_rounds, net_share
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.rounds.normalise import normalised_steps
from flce.rounds.replay import checkpoints

STRETCH = 2
"""A coalition holds half the clients on average. Doubled, its steps are then as long as everybody's."""


@method(
    "levelled-blend",
    description="the mean of a client’s part in each round’s gain, and its part in the best model that a "
    "group’s own updates add up to. An update’s length and claimed weight do not count",
)
def levelled_blend(rounds: Rounds, budget: int | None, rng: np.random.Generator) -> Estimate:
    """Return the mean of `levelled-rounds` and the Shapley values of one more game, at equal weight.

    In that game, v(S) is the best score that the initial model reaches as S's normalised steps are added up.
    One step from the shared model flatters a client with few rows, and a long walk on its own steps is hard
    on it. A client that sends zeros gets exactly 0 from both.
    """
    in_rounds = levelled_rounds(rounds, budget, rng)
    game = rounds.game(lambda history, round_: STRETCH * normalised_steps(history, round_))
    on_their_own = tmc_shapley(game, rounds.budget(game.n_clients), rng)

    parts = np.array([in_rounds.values, on_their_own.values])
    factors, margins = equalising_factors(parts), np.zeros(parts.shape)
    for row, part in enumerate([in_rounds, on_their_own]):
        if part.intervals is not None and np.isfinite(part.intervals).all():
            margins[row] = factors[row] * (part.intervals[:, 1] - part.values)
    values, margin = factors @ parts, np.linalg.norm(margins, axis=0)
    evenly = rounds.attendance / rounds.attendance.sum(axis=0).clip(1)
    return Estimate(
        values,
        np.column_stack([values - margin, values + margin]) if margin.any() else None,
        {"checkpoint_scorings": game.evaluations * len(checkpoints(len(rounds)))},
        by_round=factors[0] * in_rounds.by_round + factors[1] * on_their_own.values * evenly,
        games_value=_blend,
    )


def equalising_factors(parts: np.ndarray) -> np.ndarray:
    """Return factors that give each row's positive values the same sum, and all rows together their mean."""
    sums = parts.clip(0).sum(axis=1)
    return np.divide(sums.mean() / len(parts), sums, out=np.zeros(len(parts)), where=sums > 1e-9 * sums.max())


def _blend(by_game: np.ndarray) -> np.ndarray:
    parts = np.array([np.sum([net_share(values) * values for values in by_game[1:]], axis=0), by_game[0]])
    return np.asarray(equalising_factors(parts) @ parts)
