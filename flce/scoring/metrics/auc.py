"""The chance that a row of a class outscores a row of another, a tie counting half (Mann-Whitney)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.data.schema import Schema
from flce.scoring.metrics.metric import SummedMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.pairs import misordered_pairs
from flce.scoring.sums.sums import Sums, ratio
from flce.scoring.sums.tensors import labels_held

if TYPE_CHECKING:
    from torch import Tensor


class Auc(SummedMetric):
    """With several classes or labels, it is the mean of each one's AUC against the rest.

    Sites cannot rank each other's rows. Their `misordered` sums come from histograms, and not from here.
    """

    name, reads, needs_two_targets = "auc", "misordered", True
    meaning = "how often it ranks a true case above another row: 0.5 is guessing, and 1 is perfect"
    tasks = ("binary", "multiclass", "multilabel")

    def sum_outputs(self, outputs: Outputs) -> Sums:
        targets, sets = outputs.targets, outputs.sets
        if outputs.schema.task == "binary":
            return {"misordered": sets.sum(misordered_pairs(outputs.values[:, 0], targets == 1))[..., None]}
        # As in `__call__`, equal probabilities that were computed in float64 stay tied.
        by_class = outputs.log_probabilities().astype(np.float32, copy=False).swapaxes(0, 1)
        sums = [sets.sum(misordered_pairs(own, targets == label)) for label, own in enumerate(by_class)]
        return {"misordered": np.stack(sums, axis=2)}

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        """Two rows in the wrong order share that shortfall."""
        return _per_pair(part["misordered"], total) / 2

    def pulls(self, blocks: Sums, total: Sums) -> np.ndarray:
        """Compare a block's misordered pairs with those of as many average rows (DeLong et al., 1988)."""
        (own, others), (all_own, all_others) = _sides(blocks), _sides(total)
        expected = total["misordered"] / 2 * (ratio(own, all_own) + ratio(others, all_others))
        return _per_pair(expected - blocks["misordered"], total)

    def best_constant(self, usual: Tensor, targets: Tensor, schema: Schema) -> tuple[Tensor, float] | None:
        """Every constant ties all rows, so none has to be ranked."""
        return (usual[0], 0.5) if schema.task == "multilabel" or (targets != targets[0]).any() else None

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        actual = labels_held(targets, schema)
        if schema.task == "binary":
            return _by_ranks(outputs.mT, actual)[:, 0]
        held = actual.any(dim=1)
        if schema.task == "multiclass":  # Equal probabilities in float64 stay tied.
            by_class = _by_ranks(outputs.log_softmax(dim=2).mT.float(), actual)
            return by_class.where(held, 0).sum(dim=1) / held.sum()
        varies = held & ~actual.all(dim=1)
        above_chance = (_by_ranks(outputs.mT, actual) - 0.5).where(varies, 0)
        return 0.5 + above_chance.sum(dim=1) / varies.sum().clamp(min=1)


def auc_variance(class_counts: np.ndarray) -> float:
    """Return the variance of a random guess's AUC, given two classes' counts. A good model's is smaller."""
    return float((class_counts.sum() + 1) / (12 * class_counts.astype(float).prod()))


def _sides(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """Return (1, sets, outputs) twice: the rows of each output's class, and the other rows."""
    own = sums["actual"][..., -sums["misordered"].shape[2] :]
    return own, sums["rows"][..., None] - own


def _per_pair(counts: np.ndarray, total: Sums) -> np.ndarray:
    """Divide counts (models, sets, outputs) by each output's pairs, and average over those that have any."""
    pairs = np.multiply(*_sides(total))
    return ratio(ratio(counts, pairs).sum(axis=-1), np.count_nonzero(pairs, axis=-1))


def _by_ranks(scores: Tensor, positive: Tensor) -> Tensor:
    """Return the AUCs (models, outputs) of scores (models, outputs, rows)."""
    import torch

    ordered, order = scores.contiguous().sort(dim=-1)
    twice_rank = torch.searchsorted(ordered, ordered) + torch.searchsorted(ordered, ordered, right=True)
    rank_sum = (twice_rank * positive.expand_as(order).gather(-1, order)).sum(dim=-1).double() / 2
    n_positive = positive.sum(dim=-1).double()
    return (rank_sum - n_positive.square() / 2) / (n_positive * (positive.shape[-1] - n_positive))
