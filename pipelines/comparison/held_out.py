"""Scoring an order of removal on test rows and training seeds that did not make it."""

from collections.abc import Callable

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.valuation import Valuation
from flce.pipelines.comparison.entries import values_of
from flce.valuing.quality import removal_coalitions


def held_out_removal_gap(
    valuation: Valuation,
    entries_of: Callable[[np.ndarray], np.ndarray],
    breakdown: Breakdown,
    n_splits: int,
    seed: int,
) -> float:
    """Order the clients by one half of the test rows, and score their removal on the other half.

    `entries_of` gives coalitions' entries under other training seeds. Each split is used both ways round.
    A half's figures follow from the blocks' deviations, so nothing is trained or scored again for it.
    """
    rng, values, noise = np.random.default_rng(seed), values_of(valuation), valuation.record.test_noise
    halves = half_weights(breakdown.n_blocks, n_splits)
    on_half = values + (halves @ noise.deviations[:-1].T if noise else np.zeros((len(halves), 1)))
    coalitions = np.array([removal_coalitions(own, rng) for own in on_half])
    entries = entries_of(coalitions.reshape(-1, len(values))).reshape(len(halves), 2 * len(values), -1)
    on_other_half = entries[..., 0] - np.einsum("hcb,hb->hc", entries[..., breakdown.at_blocks], halves)
    best_first, worst_first = np.split(on_other_half, 2, axis=1)
    return float(worst_first.mean() - best_first.mean())


def half_weights(n_blocks: int, n_splits: int) -> np.ndarray:
    """Return (2 · splits, blocks): a figure plus these times its deviations is the figure on half the blocks.

    That is exact for a mean over rows in equal blocks, and otherwise true to first order.
    """
    signs = np.random.default_rng(0).permuted(np.tile((-1.0) ** np.arange(n_blocks), (n_splits, 1)), axis=1)
    return np.asarray(np.vstack([signs, -signs]) * np.sqrt((n_blocks - 1) / n_blocks))
