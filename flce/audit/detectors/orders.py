"""How well the models that clients train alone put rows in order.

The measure is the share of pairs in the right order: the AUC, or for regression (1 + Kendall's τ)/2. Label
skew shifts a model's outputs, which ruins its accuracy but leaves this as it is.
"""

import numpy as np
import torch

from flce.rounds.trained import TrainedHistory
from flce.scoring.metrics.auc import auc_variance


def measure_orders(history: TrainedHistory) -> list[np.ndarray]:
    """Return each solo model's test AUC, the best one's AUC on each client's rows, and a standard error.

    A solo model is trained on one client's data alone. The standard error is that of
    (AUC on the client's rows) − (0.5 + best test AUC) / 2. A regression has only the test concordance.
    """
    assert history.test_set is not None
    client_group, n = history.client_group, len(history.clients)
    models = torch.cat(list(history.retrain(np.eye(n, dtype=bool))))
    alone = history.scorer.concordance(models)
    if client_group.job.schema.task == "regression":
        return [alone, *np.full((2, n), np.nan)]
    alone[[client_group.members[place].has_one_label for place in history.order]] = np.nan
    best = models[int(np.nan_to_num(alone).argmax())]
    judged, variance = client_group.order_training_rows(best)[history.order].T
    return [alone, judged, np.sqrt(variance + auc_variance(history.test_set.targets.sums) / 4)]
