"""How well outputs put rows in the order of their targets.

Skewed labels shift a model's outputs, which ruins its accuracy but leaves this as it is. Wrong labels do not.
"""

import numpy as np
import torch
from torch import Tensor

from flce.data.schema import Schema
from flce.scoring.metrics.auc import Auc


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
