"""The coalitions evaluated so far, and a model of the rest that is tested on each new batch."""

import logging
from typing import Any

import numpy as np

from flce.core.game import Game
from flce.estimators.subsets import gains
from flce.estimators.surrogate.features import describe_clients
from flce.estimators.surrogate.posterior import MOST_ANCHORS, Posterior, on_one_thread
from flce.estimators.surrogate.prior import Prior
from flce.estimators.surrogate.strata import new_coalitions, size_weights

MOST_FITTED = 640
"""The prior's parameters are fitted on at most so many coalitions."""
POOR_FIT = 0.3
"""A held-out R² below this draws a warning."""


def even_stages(n: int, budget: int, most_batches: int | None = None) -> list[int]:
    """Return the count evaluated after each batch: a quarter, four equal steps, then any budget beyond 2,048.

    With `most_batches`, of at least two, there are fewer steps.
    """
    chosen, steps = min(budget, MOST_ANCHORS), min(4, max(1, (most_batches or 5) - 1))
    first = n + 1 + (chosen - n - 1) // 4
    return sorted({first + (chosen - first) * step // steps for step in range(steps + 1)} | {budget})


class Explorer:
    """Starts with `count` coalitions: the singletons, the grand coalition, and others at random."""

    def __init__(
        self, game: Game, count: int, rng: np.random.Generator, others: np.ndarray | None = None
    ) -> None:
        """`others` are the coalitions to take in place of the random ones."""
        self.n_clients = n = game.n_clients
        self._game, self._rng = game, rng
        ends = np.vstack([np.eye(n, dtype=bool), np.ones(n, dtype=bool)])
        others = new_coalitions(ends, count - n - 1, size_weights(n), rng) if others is None else others
        self.coalitions = np.vstack([ends, others])
        self.gain = gains(game, self.coalitions)
        """v(S) − v(empty) of each coalition."""
        self.total = float(self.gain[n])
        alone = self.gain[:n] / (np.abs(self.gain).max() or 1.0)
        self._prior = Prior(describe_clients(alone, game.profiles))
        self._held_out = np.zeros((2, 0))
        """Gains, and what was predicted for them before they were evaluated."""
        self._fit()

    def evaluate(self, batch: np.ndarray) -> None:
        """Evaluate new coalitions, note how well they were predicted, and learn from them."""
        gain = gains(self._game, batch)
        latest = max(len(batch), 64)  # Earlier batches tested a model that knew less.
        self._held_out = np.hstack([self._held_out, [gain, self.mean(batch)]])[:, -latest:]
        self.coalitions, self.gain = np.vstack([self.coalitions, batch]), np.append(self.gain, gain)
        self._fit()

    @on_one_thread()
    def mean(self, coalitions: np.ndarray) -> np.ndarray:
        """Return the expected gains of coalitions not yet evaluated."""
        if self.is_additive:
            return self._additive(coalitions)
        return self._centre + self.unit * self.posterior.mean(coalitions)

    def predict(self, coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected gains and their deviations, at a cost of O(anchors²) for each coalition."""
        mean, deviation = self.posterior.predict(coalitions)
        if self.is_additive:
            return self._additive(coalitions), 0 * deviation
        return self._centre + self.unit * mean, self.unit * deviation

    def check_fit(self) -> dict[str, Any]:
        """Score the predictions made for coalitions before they were evaluated, and warn if they are poor."""
        gain, predicted = (self._held_out - self._centre) / self.unit
        error = float(np.mean((gain - predicted) ** 2))
        r2 = 1 - error / max(float(np.mean(gain**2)), 1e-6)
        if r2 < POOR_FIT:
            logging.getLogger("flce").warning(
                "The surrogate predicts this game poorly, so the result is rough and its stated error may be "
                "too small. Raise --budget."
            )
        return {"held_out_r2": r2, "held_out_rmse": self.unit * error**0.5, "poor_fit": r2 < POOR_FIT}

    def _additive(self, coalitions: np.ndarray) -> np.ndarray:
        """Return the constant plus a worth per member that matches the singletons and the grand coalition."""
        alone = self.gain[: self.n_clients]
        constant = (alone.sum() - self.total) / (self.n_clients - 1)
        return constant + coalitions @ (alone - constant)

    @on_one_thread()
    def _fit(self) -> None:
        scale = np.abs(self.gain).max() or 1.0  # Squares of very large or small gains would be lost.
        misfit = np.abs(self._additive(self.coalitions) - self.gain).max()
        self.is_additive = bool(misfit <= 1e-10 * scale)
        self._centre = float(self.gain.mean())
        self.unit = float(scale * max((self.gain / scale).std(), 1e-9))
        """The gain that the posterior's value 1 stands for."""
        utilities = (self.gain - self._centre) / self.unit
        if not self.is_additive:
            rows = self._rng.permutation(len(utilities))[:MOST_FITTED]
            self._prior.fit(self.coalitions[rows], utilities[rows])
        self.posterior = Posterior(self._prior, self.coalitions, utilities)
