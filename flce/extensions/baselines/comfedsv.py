"""The completed federated Shapley value (Fan et al., 2022)."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from flce.core.errors import InputError
from flce.estimators.estimate import Estimate
from flce.estimators.response import shapley_by_regression
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import prefixes
from flce.estimators.subsets import affords_all, all_coalitions, check_budget, gains
from flce.estimators.traits import method

SWEEPS = 200


@method(
    "comfedsv",
    description="the Shapley value of a client’s update in each round, with a guess at what it would have "
    "added in the rounds that it missed",
    baseline=True,
)
def comfedsv(
    rounds: Rounds, rng: np.random.Generator, *, rank: PositiveInt = 2, penalty: PositiveFloat = 0.01
) -> Estimate:
    """Return the Shapley values of Σₜ U[t, S], where U holds each coalition's gain in each round.

    U[t, S] is known if all of S took part in round t. The rest is filled in from a fit of low rank.
    """
    n = len(rounds.clients)
    coalitions = _coalitions(n, rounds.budget(n), rng)
    table = np.zeros((len(rounds), len(coalitions)))
    for row, round_ in enumerate(rounds):
        if round_.present.any():
            table[row] = gains(round_.game(), coalitions[:, round_.present])
    # A client that never came is in no coalition's way.
    missed = rounds.attendance.any(axis=0) & ~rounds.attendance
    if missed.any(axis=1).all():
        raise InputError(
            "comfedsv needs one round in which every client took part, and there is none. Use multi-round."
        )
    known = ~(missed @ coalitions.T)
    if not known.all():
        table = np.where(known, table, fit_low_rank(table, known, rank, penalty))
    by_round = shapley_by_regression(coalitions, table.T).T
    return Estimate(by_round.sum(axis=0), diagnostics={"known": float(known.mean())}, by_round=by_round)


def _coalitions(n: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Return every coalition, or the empty one and those that random orders of arrival pass through."""
    check_budget(n, budget, n, "comfedsv")
    if affords_all(n, budget):
        return all_coalitions(n)
    passed = prefixes(rng.random((budget // n, n)).argsort(axis=1)).reshape(-1, n)
    return np.unique(np.vstack([np.zeros(n, dtype=bool), passed]), axis=0)


def fit_low_rank(table: np.ndarray, known: np.ndarray, rank: int, penalty: float) -> np.ndarray:
    """Return A·Hᵀ of least squared error on the known entries plus penalty · (‖A‖² + ‖H‖²).

    The entries are scaled to a mean square of 1, and the two factors are solved for in turn.
    """
    scale = np.sqrt(np.mean(table[known] ** 2)) or 1.0
    seen = np.where(known, table / scale, 0)

    def solve(other: np.ndarray, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        grams = np.tensordot(mask, other[:, :, None] * other[:, None], axes=1)
        return np.linalg.solve(grams + penalty * np.eye(other.shape[1]), (values @ other)[..., None])[..., 0]

    _, sizes, directions = np.linalg.svd(seen, full_matrices=False)
    by_coalition = directions[:rank].T * np.sqrt(sizes[:rank])
    for _ in range(SWEEPS):
        by_round = solve(by_coalition, seen, known)
        by_coalition = solve(by_round, seen.T, known.T)
    return np.asarray(scale * by_round @ by_coalition.T)
