"""Differences between coalitions' scores, with what other test rows and other seeds would make of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from flce.core.advice import Ranged
from flce.core.game import Game

FEWEST_BLOCKS = 4
"""With fewer, the test rows cannot be halved."""


def scores_with_noise(game: Game, coalitions: np.ndarray) -> np.ndarray:
    """Return (coalitions, 1 + blocks): each one's score, and how far each block of test rows pulls it."""
    game(coalitions)
    entries = game.entries(coalitions)
    return np.column_stack([entries[:, 0], entries[:, game.breakdown.at_blocks]])


def padded(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Stack tables of scores with noise. A block that some lack pulls nothing there."""
    width = max(table.shape[-1] for table in tables)
    return np.array([np.pad(t, [(0, 0)] * (t.ndim - 1) + [(0, width - t.shape[-1])]) for t in tables])


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Some linear functions of scores, such as differences."""

    by_seed: np.ndarray
    """(seeds, contrasts, 1 + blocks), as `scores_with_noise` gives them."""
    widening: float = 1.0
    """The factor on the margin that the test rows leave."""

    def __sub__(self, other: "Contrasts") -> Self:
        return replace(self, by_seed=self.by_seed - other.by_seed)

    def __getitem__(self, which: int | Sequence[int] | np.ndarray) -> Self:
        return replace(self, by_seed=self.by_seed[:, np.atleast_1d(which)])

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.by_seed[..., 0].mean(axis=0))

    @property
    def n_blocks(self) -> int:
        return self.by_seed.shape[2] - 1

    @property
    def margins(self) -> np.ndarray:
        """Half of each 95% interval's width. It counts whichever of the two noises was measured."""
        n_seeds, margins = len(self.by_seed), np.zeros(self.by_seed.shape[1])
        if self.n_blocks > 1:
            pulls = np.linalg.norm(self.by_seed[..., 1:].mean(axis=0), axis=1)
            margins = stdtrit(self.n_blocks - 1, 0.975) * self.widening * np.nan_to_num(pulls)
        if n_seeds > 1:
            errors = self.by_seed[..., 0].std(axis=0, ddof=1) / np.sqrt(n_seeds)
            margins = np.hypot(margins, stdtrit(n_seeds - 1, 0.975) * errors)
        return margins

    def ranged(self) -> list[Ranged]:
        values, margins = self.values, self.margins
        return list(np.column_stack([values, values - margins, values + margins]).tolist())

    @property
    def can_be_halved(self) -> bool:
        """A user's own metric may be undefined without some block, which then has no known pull."""
        return self.n_blocks >= FEWEST_BLOCKS and bool(np.isfinite(self.by_seed).all())

    def halves(self) -> tuple["Contrasts", "Contrasts"]:
        """Return the same as every other block of rows gives it, and as the remaining blocks do."""
        scores, pulls, n = self.by_seed[..., :1], self.by_seed[..., 1:], self.n_blocks

        def half(own: np.ndarray) -> Contrasts:
            # What each block alone would score, by the jackknife's pseudo-values.
            alone, count = scores + np.sqrt(n * (n - 1)) * own, own.shape[2]
            mean = alone.mean(axis=2, keepdims=True)
            by_seed = np.concatenate([mean, (alone - mean) / np.sqrt(count * (count - 1))], axis=2)
            return replace(self, by_seed=by_seed)

        return half(pulls[..., ::2]), half(pulls[..., 1::2])
