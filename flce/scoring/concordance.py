"""How well outputs put rows in the order of their targets.

Skewed labels shift a model's outputs, which ruins its accuracy but leaves this as it is. Wrong labels do not.
"""

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.scoring.metrics.auc import Auc, auc_variance

MOST_ORDERED_ROWS = 5_000
"""The AUC on a client's training rows, which can reveal wrong labels, uses at most this many."""


def concordance(outputs: Tensor | np.ndarray, targets: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the share of pairs of rows that each model's outputs (models, rows, outputs) put in order.

    That is the AUC for classes, and (1 + Kendall's τ)/2 for a regression. It is NaN for any other task, for
    a diverged model, and if all targets are alike.
    """
    from scipy.stats import kendalltau  # It is slow to import.

    values = torch.as_tensor(outputs).cpu()
    if schema.task not in ("regression", *Auc.tasks) or not np.ptp(targets):
        return np.full(len(values), np.nan)
    if schema.task == "regression":
        shares = np.array([(1 + kendalltau(own, targets).statistic) / 2 for own in values[..., 0].numpy()])
    else:
        shares = Auc()(values, torch.tensor(targets), schema).numpy()
    return np.where(values.flatten(1).isfinite().all(dim=1).numpy(), shares, np.nan)


def sample_to_order(rows: Samples) -> Samples:
    return rows.take(np.random.default_rng(0).permutation(len(rows))[:MOST_ORDERED_ROWS])


def auc_with_variance(outputs: Tensor | np.ndarray, targets: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the AUC of a binary model's outputs (rows, 1) and its variance. With one class both are NaN."""
    if not np.ptp(targets):
        return np.full(2, np.nan)
    return np.append(concordance(outputs[None], targets, schema), auc_variance(np.bincount(targets)))
