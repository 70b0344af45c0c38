"""A score's noise and parts, from the sums of those who hold the test rows: the server, or several sites.

Rows are held out holder by holder, so each is a stratum: a block is compared with its holder's other blocks.
A holder with a single block is compared with all rows, which counts its difference from the others as noise.
"""

from collections.abc import Sequence

import numpy as np

from flce.core.breakdown import Breakdown
from flce.scoring.metrics.metric import SummedMetric
from flce.scoring.sums.sums import Sums, add_up, of_sets, ratio


def jackknife(without: np.ndarray) -> np.ndarray:
    """Turn the scores (models, blocks, ...) without each block into deviations (Tukey, 1958)."""
    n_blocks = without.shape[1]
    return (without.mean(axis=1, keepdims=True) - without) * np.sqrt((n_blocks - 1) / n_blocks)


def break_down(
    holders: Sequence[tuple[Breakdown, Sums]], metrics: Sequence[SummedMetric], scores: np.ndarray
) -> list[np.ndarray]:
    """Divide the scores (models, metrics) on all holders' rows together.

    Return (models, sets, metrics) for each holder: a deviation for a block, and a part for any other set.
    A score that is not finite, such as a diverged model's, has neither.
    """
    total = add_up([sums for _, sums in holders])
    # Rounding and histograms leave a small gap to the scores, which is spread evenly over the rows.
    gaps = np.where(np.isfinite(scores), scores, np.nan) - np.hstack([each.score(total) for each in metrics])
    by_holder = []
    for breakdown, sums in holders:
        entries = np.stack([metric.parts(sums, total) for metric in metrics], axis=2)
        entries += gaps[:, None] * (sums["rows"] / total["rows"])[..., None]
        own, blocks = of_sets(sums, slice(1)), of_sets(sums, breakdown.at_blocks)
        deviations = np.stack(_deviations(metrics, blocks, own, total), axis=2)
        entries[:, breakdown.at_blocks] = np.where(np.isnan(gaps)[:, None], np.nan, deviations)
        by_holder.append(entries)
    return by_holder


def _deviations(metrics: Sequence[SummedMetric], blocks: Sums, own: Sums, total: Sums) -> list[np.ndarray]:
    """Return (models, blocks) for each metric, by the stratified delete-a-block jackknife."""
    n_blocks, without = blocks["rows"].shape[1], _without_each_block(blocks, own, total)
    deviations = []
    for metric in metrics:
        pulls = metric.pulls(blocks, total)
        if n_blocks == 1:
            root = np.sqrt(without["rows"] / total["rows"])
            gain = metric.score(total) - metric.score(without)
            deviations.append(np.nan_to_num(gain * root) if pulls is None else ratio(pulls, root))
        elif pulls is None:
            deviations.append(jackknife(metric.score(without)))
        else:
            centred = pulls - pulls.sum(axis=1, keepdims=True) * blocks["rows"] / own["rows"]
            deviations.append(centred * np.sqrt(n_blocks / (n_blocks - 1)))
    return deviations


def _without_each_block(blocks: Sums, own: Sums, total: Sums) -> Sums:
    """A holder's other blocks stand in for the one that is left out, so that it keeps its weight."""
    if blocks["rows"].shape[1] == 1 or own["rows"] == total["rows"]:
        return {name: total[name] - blocks[name] for name in total}
    weights = (own["rows"] / (own["rows"] - blocks["rows"]))[0]
    return {
        name: total[name] - own[name] + np.einsum("mb...,b->mb...", own[name] - blocks[name], weights)
        for name in total
    }
