"""How a method's contributions would change with the utilities. Nothing is trained to find that out."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.fft import dct

from flce.core.errors import InputError
from flce.core.game import Game
from flce.estimators.semivalues import shapley_of_table
from flce.games.metered import coalition_keys

TINY_STEP = 1e-6
"""A change by this share of the utilities is far above rounding, and alters none of a method's choices."""


class NotEvaluated(InputError):
    """A method that is run again asked for a coalition that it had not asked for the first time."""


class KnownGame(Game):
    """Answers only for some coalitions, whose utilities are given. Nothing is trained."""

    def __init__(
        self, clients: Iterable[str], coalitions: np.ndarray, utilities: np.ndarray, like: Game | None = None
    ) -> None:
        """A method finds the same profiles and limit on batches as in the game that this one is `like`."""
        super().__init__(clients)
        if like:
            self.profiles, self.most_batches = like.profiles, like.most_batches
        self.coalitions, self._utilities = coalitions, np.asarray(utilities, dtype=float)
        self._row_of = {key: row for row, key in enumerate(coalition_keys(coalitions))}

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return self._utilities[self.rows(coalitions)]

    def rows(self, coalitions: np.ndarray) -> list[int]:
        """Return the places of some coalitions among the known ones."""
        rows = [self._row_of.get(key, -1) for key in coalition_keys(np.asarray(coalitions, bool))]
        if -1 in rows:
            members = ", ".join(self.members(coalitions[rows.index(-1)]))
            raise NotEvaluated(f"The method asks for the coalition {{{members}}}, which the record lacks.")
        return rows


def slopes(value: Callable[[np.ndarray], np.ndarray], at: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return the derivatives (clients, changes) of `value` at some utilities, along each of the changes."""
    start, scale = value(at), np.abs(at).max() or 1.0
    found = []
    for change in changes.T:
        step = TINY_STEP * scale / (np.abs(change).max() or scale)
        found.append((value(at + step * change) - start) / step)
    return np.array(found).reshape(-1, len(start)).T


def shifts(value: Callable[[np.ndarray], np.ndarray], at: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the deviations (clients, blocks) of a method with kinks, such as the least core.

    Each step mixes all blocks' deviations, and so is as large as the noise itself. The mixtures are
    orthogonal, so that a linear method would get the covariance that `slopes` gives it.
    """
    start, size = value(at), np.sqrt(deviations.shape[1])
    steps = size * dct(deviations, type=4, norm="ortho", axis=1)
    return np.array([value(at + step) - start for step in steps.T]).T / size


def shapley_by_regression(coalitions: np.ndarray, utilities: np.ndarray) -> np.ndarray:
    """Return the Shapley values (clients, games) of utilities (coalitions, games), exact if none is missing.

    The coalitions are distinct, and include the empty and the grand one. If they are a sample, the values
    are the slopes of a regression on membership within each size, under the weights of Charnes et al. (1988).
    """
    n, sizes = coalitions.shape[1], coalitions.sum(axis=1)
    if n < 63 and len(coalitions) == 2**n:
        return shapley_of_table(utilities[np.argsort(coalitions @ (1 << np.arange(n)))].T).T
    gram, moments = np.zeros((n, n)), np.zeros((n, utilities.shape[1]))
    for size in np.unique(sizes[(sizes > 0) & (sizes < n)]):
        members, values = coalitions[sizes == size].astype(float), utilities[sizes == size]
        centred = (members - members.mean(axis=0)) / (len(members) * size * (n - size))
        gram, moments = gram + centred.T @ members, moments + centred.T @ values
    gain = utilities[sizes == n][0] - utilities[sizes == 0][0]
    return np.asarray(gain / n + np.linalg.lstsq(gram, moments, rcond=1e-10)[0])
