"""How well the models that clients train alone put rows in order.

The measure is the share of pairs in the right order: the AUC, or for regression (1 + Kendall's τ)/2. Label
skew shifts a model's outputs, which ruins its accuracy but leaves this as it is.
"""

import numpy as np
import torch
from torch import Tensor

from flce.core.tasks import METRICS
from flce.data.federation import Federation, Samples
from flce.data.outliers import CODE_GAP, lying_apart
from flce.engines.reference import predict_rows
from flce.training.job import Job
from flce.training.metrics import score_outputs
from flce.valuing.sources import FederatedData

MOST_ROWS = 5_000
"""So many of a client's rows are put in order."""
DROWNED = 0.5
"""Ordinary targets are drowned out if their deviation is below this share of that of all targets."""


def has_extreme_targets(federation: Federation) -> bool:
    """Tell whether a few far values, such as 9999, set the scale of a regression target.

    Standardising then leaves the other targets nearly equal. An honest client's model learns next to nothing
    from them, and puts test rows in the right or the wrong order by chance.
    """
    if federation.task != "regression":
        return False
    targets = np.concatenate([samples.targets for samples in federation.clients.values()])
    ordinary = targets[~np.isin(targets, lying_apart(targets, CODE_GAP))]
    return bool(ordinary.std() < DROWNED * targets.std())


def measure_orders(source: FederatedData) -> list[np.ndarray]:
    """Return `Evidence`'s `alone`, `judged` and `error`."""
    history, job = source.history(), source.scores.job
    test, n = job.federation.test, len(history.clients)
    assert test is not None
    models = torch.cat(list(history.retrain(np.eye(n, dtype=bool))))
    alone = history.concordance(models)
    if job.federation.task == "regression":
        return [alone, *np.full((2, n), np.nan)]
    alone[[not np.ptp(job.federation.clients[client].targets) for client in history.clients]] = np.nan
    best = models[int(np.nan_to_num(alone).argmax())]
    judged, variance = np.transpose([_judge(job, best, job.federation.clients[c]) for c in history.clients])
    return [alone, judged, np.sqrt(variance + _variance(test.targets) / 4)]


def _judge(job: Job, model: Tensor, samples: Samples) -> tuple[float, float]:
    """Return a model's AUC on a client's rows, and its variance; NaN if they are of one class."""
    samples = samples.take(np.random.default_rng(0).permutation(len(samples))[:MOST_ROWS])
    if not np.ptp(samples.targets):
        return np.nan, np.nan
    outputs = predict_rows(job, model, samples.features).cpu()
    (scores,) = score_outputs(outputs[None], torch.tensor(samples.targets), job.federation)
    return float(scores[METRICS["binary"].index("auc")]), _variance(samples.targets)


def _variance(targets: np.ndarray) -> float:
    """Return the variance of a guess's AUC, which is more than that of a good model's."""
    return float((len(targets) + 1) / (12 * np.bincount(targets).astype(float).prod()))
