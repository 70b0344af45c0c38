"""How good a method's contributions are: by removing clients in their order, and against exact values."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from flce.core.breakdown import Breakdown
from flce.core.game import Game
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation


def removal_curves(game: Game, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the utility after removing 0, 1, ..., n − 1 clients: best first, and worst first.

    Good contributions make the first curve fall fast and keep the second high (Chen et al., 2024).
    """
    utilities = game(removal_coalitions(values, rng))
    return utilities[: len(values)], utilities[len(values) :]


def removal_coalitions(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the coalitions (2n, n) of both curves. Ties are broken at random, so no listing order helps."""
    n = len(values)
    rank = np.argsort(np.lexsort((rng.random(n), values)))  # 0 is the worst client.
    removed = np.arange(n)[:, None]
    return np.concatenate([rank < n - removed, rank >= removed])


def best_removal_curves(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the curves of least and of greatest area that any order of removal achieves.

    `table` holds all 2^n utilities by bit mask. Dynamic programming over subsets costs n·2^n.
    """
    return -_highest_curve(-table), _highest_curve(table)


def agreement(values: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    """Return the errors against exact values, and Spearman's correlation, which is NaN for a constant."""
    varied = np.ptp(values) > 0 and np.ptp(exact) > 0
    return {
        "rmse": float(np.sqrt(np.mean((values - exact) ** 2))),
        "max_error": float(np.abs(values - exact).max()),
        "rank_correlation": float(stats.spearmanr(values, exact).statistic) if varied else np.nan,
    }


def misallocated(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the share of a pot that misses the clients whom `reference` pays: all, if `values` pay none."""
    return np.asarray((pot_shares(reference) - pot_shares(values)).clip(min=0).sum(axis=-1))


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
    rng, noise = np.random.default_rng(seed), valuation.record.test_noise
    values = np.array(list(valuation.contributions.values()))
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


def _highest_curve(table: np.ndarray) -> np.ndarray:
    masks = np.arange(len(table))
    sizes = np.bitwise_count(masks)
    bits = 1 << np.arange(sizes[-1], dtype=np.int64)
    total, following = np.zeros(len(table)), np.zeros(len(table), dtype=np.int64)
    for size in range(1, len(bits) + 1):
        layer = masks[sizes == size]
        smaller = layer[:, None] & ~bits
        choice = np.where(smaller < layer[:, None], total[smaller], -np.inf).argmax(axis=1)
        following[layer] = smaller[np.arange(len(layer)), choice]
        total[layer] = table[layer] + total[following[layer]]
    path = [masks[-1]]
    while following[path[-1]]:
        path.append(following[path[-1]])
    return table[path]
