"""The least core and the nucleolus: contributions that leave no coalition much reason to break away.

A coalition's excess is v(S) − v(empty) − Σ of its members' contributions. The deficit is the largest excess.
"""

import logging

import numpy as np
from scipy.linalg import null_space

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.programs import TOLERANCE, least_deficit, least_norm
from flce.estimators.subsets import all_coalitions, gains
from flce.estimators.traits import CORE, method

MOST_CORE_CLIENTS = 500
"""For least cores over sampled coalitions, whose linear programs are dense."""


@method("least-core", description=f"the least core: {CORE}", scheme="least-core", enumerates=True)
def least_core(game: Game) -> Estimate:
    """Return the contributions of least norm among those of least deficit, from 2ⁿ − 1 coalitions."""
    coalitions = all_coalitions(game.n_clients, instead="mc-least-core")[1:]
    gain = gains(game, coalitions)
    values, deficit = solve_least_core(coalitions, gain, gain[-1])
    return Estimate(values, diagnostics={"deficit": deficit})


def solve_least_core(coalitions: np.ndarray, gain: np.ndarray, total: float) -> tuple[np.ndarray, float]:
    """Return the contributions (clients,) and the deficit of the least core over any (rows, clients).

    Minimise e subject to Σ φ = total and φ(S) + e ≥ gain(S) (Chen et al., equation 4), then ‖φ‖ at that e.
    `gain` and `total` are net of v(empty). Rows for the empty and the grand coalition are ignored.
    The rest must bound e, as all singletons do, or any coalition with its complement.
    """
    n = coalitions.shape[1]
    if n == 1:
        return np.array([total], dtype=float), 0.0
    proper = coalitions.any(axis=1) & ~coalitions.all(axis=1)
    scale = max(np.abs(gain).max(initial=0), abs(total)) or 1.0  # The solvers' tolerances are absolute.
    coalitions, gain, total = coalitions[proper], gain[proper] / scale, total / scale
    _, deficit, _ = least_deficit(coalitions, gain, np.ones((1, n)), np.array([total]))
    values = least_norm(coalitions, gain - deficit, total)
    return _rescale(values, scale), float(_rescale(deficit, scale))


@method(
    "nucleolus",
    description=f"the nucleolus: {CORE}, then the next group, and so on",
    scheme="nucleolus",
    enumerates=True,
)
def nucleolus(game: Game) -> Estimate:
    """Minimise the largest excess, then the next, and so on (Schmeidler, 1969), from 2ⁿ − 1 coalitions.

    Each client gets at least what it gains alone. If the total is too small for that, the condition is
    dropped, which gives the prenucleolus. Each of at most n − 1 linear programs settles the coalitions
    that bind in all of its solutions.
    """
    n = game.n_clients
    coalitions = all_coalitions(n, instead="mc-least-core")[1:]
    gain = gains(game, coalitions)
    scale = np.abs(gain).max() or 1.0
    gain = gain / scale
    alone = gain[2 ** np.arange(n) - 1]
    shortfall = alone.sum() - gain[-1]
    floor = alone - max(shortfall, 0) / n if shortfall <= TOLERANCE else None
    if floor is None:
        logging.getLogger("flce").warning(
            "The clients gain more apart than together, so no split gives each what it gains alone and "
            "there is no nucleolus. This is the prenucleolus, which drops that condition."
        )

    values, deficits = gain[-1:], []  # Already the answer for one client.
    settled, sums = np.ones((1, n)), gain[-1:]
    while (freedom := null_space(settled)).size:
        free = np.abs(coalitions @ freedom).max(axis=1) > TOLERANCE
        coalitions, gain = coalitions[free], gain[free]
        values, deficit, binding = least_deficit(coalitions, gain, settled, sums, floor)
        deficits.append(deficit)
        for coalition in coalitions[binding]:
            if np.linalg.matrix_rank(wider := np.vstack([settled, coalition])) > len(settled):
                settled = wider
        sums = settled @ values
    deficit = float(_rescale(deficits[0], scale)) if deficits else 0.0
    return Estimate(_rescale(values, scale), diagnostics={"deficit": deficit, "prenucleolus": floor is None})


def _rescale(scaled: np.ndarray | float, scale: float) -> np.ndarray:
    """Return to the utility's units, clearing the solvers' rounding so that a zero is not paid as a gain."""
    return np.where(np.abs(scaled) < 1e-13, 0.0, scaled * scale)
