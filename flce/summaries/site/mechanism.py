"""The one way from the rows to a noisy summary. OpenDP adds the noise, and accounts for it.

Two tables are neighbours if one has a row more. The budget is kept as the ρ of zero-concentrated differential
privacy (Bun and Steinke, 2016), which adds up even if each question depends on the earlier answers.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from flce.core.errors import InputError

DELTA = 1e-6
GRID = 2**12
"""Rows are cut to whole multiples of one part in so many, so that their sums are free of rounding."""


class Mechanism:
    """Answers questions about rows until their `share`s of the budget add up to 1."""

    def __init__(self, epsilon: float, rehearsal: np.random.Generator | None = None) -> None:
        """A `rehearsal` draws the noise from NumPy. Its results must stay at the site."""
        self.epsilon, self._rho, self._rehearsal = epsilon, rho_of(epsilon), rehearsal
        self.spent = 0.0
        """The ρ of all answers so far, by OpenDP's count."""

    def products(
        self, left: np.ndarray, right: np.ndarray, share: float, blocks: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Return leftᵀ right with noise, as (blocks, left's columns, right's), and the noise's deviation.

        Any row of either side that is longer than 1 is shortened, so a row moves the answer by at most 1.
        `blocks` (blocks, rows) must mark each row once, in a way that no other row has a say in.
        """
        left, right = _on_grid(left), _on_grid(right)
        parts = np.ones((1, len(left)), bool) if blocks is None else blocks
        exact = np.array([left[rows].T @ right[rows] for rows in parts]).astype(np.int64)
        deviation = 1 / math.sqrt(2 * self._rho * share * (1 - 1e-9))
        gaussian = _gaussian(deviation * GRID**2)
        self.spent += gaussian.map(float(GRID**2))
        if self.spent > self._rho:
            raise RuntimeError("The questions take more than the whole budget.")
        if self._rehearsal:
            return self._rehearsal.normal(exact / GRID**2, deviation), deviation
        return np.reshape(gaussian(exact.ravel().tolist()), exact.shape) / GRID**2, deviation


@cache
def rho_of(epsilon: float) -> float:
    """Return the largest ρ that still gives this ε at `DELTA`."""
    return float(_opendp().binary_search(lambda rho: epsilon_of([rho]) <= epsilon, bounds=(1e-8, 50.0)))


def epsilon_of(rhos: Sequence[float]) -> float:
    """Return the ε, at `DELTA`, of several releases together."""
    combinators = _opendp().c
    together = combinators.make_composition([_gaussian(1 / math.sqrt(2 * rho)) for rho in rhos])
    return float(combinators.make_fix_delta(combinators.make_zCDP_to_approxDP(together), DELTA).map(1.0)[0])


def _on_grid(rows: np.ndarray) -> np.ndarray:
    """Return whole numbers, in rows no longer than `GRID`. Floats hold their sums of products exactly."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    whole = np.trunc(rows / np.maximum(lengths, 1) * GRID)
    # Rounding in the division could leave a row a hair too long.
    return np.where(np.square(whole).sum(axis=1, keepdims=True) <= GRID**2, whole, 0)


def _gaussian(deviation: float) -> Any:
    """Return the discrete Gaussian mechanism, which has none of the leaks of floating-point noise."""
    dp = _opendp()
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64"), deviation)


@cache
def _opendp() -> Any:
    try:
        import opendp.prelude as dp
    except ModuleNotFoundError:
        raise InputError("--epsilon needs OpenDP. Install it with: pip install 'flce[privacy]'") from None
    dp.enable_features("contrib")
    return dp
