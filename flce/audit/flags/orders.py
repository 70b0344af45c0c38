"""How well the models that clients train alone put rows in order.

The measure is the share of pairs in the right order: the AUC, or for regression (1 + Kendall's τ)/2. Label
skew shifts a model's outputs, which ruins its accuracy but leaves this as it is.
"""

import numpy as np
import torch

from flce.federated.history import TrainedHistory
from flce.training.metrics import auc_variance


def measure_orders(history: TrainedHistory) -> list[np.ndarray]:
    """Return each solo model's test AUC, the best one's AUC on each client's rows, and a standard error.

    A solo model is trained on one client's data alone. The standard error is that of
    (AUC on the client's rows) − (0.5 + best test AUC) / 2. A regression has only the test concordance.
    """
    assert history.judge is not None
    cohort, n = history.cohort, len(history.clients)
    models = torch.cat(list(history.retrain(np.eye(n, dtype=bool))))
    alone = history.concordance(models)
    if cohort.job.schema.task == "regression":
        return [alone, *np.full((2, n), np.nan)]
    alone[[cohort.members[place].has_one_label for place in history.order]] = np.nan
    best = models[int(np.nan_to_num(alone).argmax())]
    judged, variance = cohort.order_training_rows(best)[history.order].T
    return [alone, judged, np.sqrt(variance + auc_variance(history.judge.targets.sums) / 4)]
