"""Each round's Shapley values, from updates whose length and claimed weight do not count."""

from dataclasses import replace

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.combine import Combine, RoundDecay, combine_rounds
from flce.estimators.reuse.per_round import value_rounds
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.games.metered import MeteredGame
from flce.rounds.normalise import normalised_steps


@method(
    "levelled-rounds",
    description="a client’s part in each round’s gain, by the Shapley value of the direction of its update. "
    "An update’s length and claimed weight do not count, and copies count once",
)
def levelled_rounds(
    rounds: Rounds,
    budget: int | None,
    rng: np.random.Generator,
    *,
    combine: Combine = "sum",
    decay: RoundDecay = 0.95,
) -> Estimate:
    """Return each round's Shapley values of v(S) = score(θₜ + S's normalised steps), times `net_share`.

    Steps are added and not averaged, so a client that sends zeros gets exactly 0. It costs what multi-round
    costs. The server's strategy plays no part, and the contributions need not add up to the model's gain.
    """

    def value(game: MeteredGame, allowed: int) -> Estimate:
        estimate = tmc_shapley(game, allowed, rng)
        factor = net_share(estimate.values)
        intervals = None if estimate.intervals is None else factor * estimate.intervals
        return Estimate(factor * estimate.values, intervals)

    def combined(by_game: np.ndarray) -> np.ndarray:
        return combine_rounds(np.array([net_share(own) * own for own in by_game[1:]]), combine, decay=decay)

    return replace(value_rounds(rounds, value, combine, decay, normalised_steps), games_value=combined)


def net_share(values: np.ndarray) -> float:
    """Return max(0, Σ φ) / Σ |φ|: how much of what the clients did in a round was left as a gain.

    Under label skew, clients undo each other in every round. Unweighted, that tug of war would outweigh the
    rounds in which the model learnt.
    """
    return float(max(values.sum(), 0) / (np.abs(values).sum() or 1))
