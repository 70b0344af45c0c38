"""Every test-set metric, for many models at once. More is better: errors are negated."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flce.data.schema import Schema


def score_outputs(outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
    """Score outputs (models, rows, outputs) as float64 (models, metrics), in the order of `METRICS`.

    A model with any output that is not finite has diverged, and scores NaN throughout.
    """
    if schema.task == "binary":
        scores = _binary(outputs[..., 0], targets)
    elif schema.task == "multiclass":
        scores = _multiclass(outputs, targets)
    else:
        scores = _regression(outputs[..., 0], targets, schema.target_scale)
    finite = outputs.flatten(1).abs().amax(dim=1, keepdim=True).isfinite()
    return torch.stack(scores, dim=1).where(finite, torch.nan)


def constant_outputs(targets: Tensor, schema: Schema) -> Tensor:
    """Return the outputs (candidates, outputs) among which every metric finds its best constant."""
    if schema.task == "regression":
        return torch.stack([targets.mean(), targets.median()])[:, None]
    prior = targets.bincount(minlength=len(schema.classes)).div(len(targets)).clamp(min=1e-30).log()
    # The prior is best for accuracy and log-loss; for F1 it can be always naming another class.
    constants = torch.cat([prior[None], torch.eye(len(prior))])
    return constants.diff(dim=1) if schema.task == "binary" else constants


def constant_scores(targets: Tensor, schema: Schema) -> Tensor:
    """Return each metric's best score by a model that gives every test row the same output."""
    outputs = (constant.expand(1, len(targets), -1) for constant in constant_outputs(targets, schema))
    return torch.cat([score_outputs(output, targets, schema) for output in outputs]).amax(dim=0)


def _binary(logits: Tensor, targets: Tensor) -> list[Tensor]:
    positive, predicted = targets.bool(), logits > 0
    hits = (predicted & positive).sum(dim=1).double()
    errors = (predicted != positive).sum(dim=1).double()
    f1, negative_f1 = f1_score(hits, errors), f1_score(len(targets) - errors - hits, errors)
    loss = _mean(functional.softplus(logits * (1 - 2 * targets)))
    return [1 - errors / len(targets), f1, (f1 + negative_f1) / 2, -loss, _auc(logits, positive)]


def _multiclass(logits: Tensor, targets: Tensor) -> list[Tensor]:
    """Macro-F1 and the one-against-the-rest AUC average over the classes that the test set holds."""
    classes = torch.arange(logits.shape[2], device=logits.device)[:, None]
    actual = targets == classes
    held = actual.any(dim=1)
    predicted = logits.argmax(dim=2)[:, None] == classes
    hits = (predicted & actual).sum(dim=2).double()
    f1 = f1_score(hits, (predicted != actual).sum(dim=2).double())
    log_probabilities = logits.log_softmax(dim=2).transpose(1, 2)
    likelihood = log_probabilities.gather(1, targets.expand(len(logits), 1, -1))[:, 0]
    auc = _auc(log_probabilities, actual)
    macro_f1, macro_auc = (values.where(held, 0).sum(dim=1) / held.sum() for values in (f1, auc))
    return [hits.sum(dim=1) / len(targets), macro_f1, _mean(likelihood), macro_auc]


def _regression(predictions: Tensor, targets: Tensor, scale: float) -> list[Tensor]:
    errors = (predictions - targets).double()
    squared = _mean(errors.square())
    return [
        1 - squared / targets.double().var(correction=0),
        -scale * squared.sqrt(),
        -scale * _mean(errors.abs()),
    ]


def _mean(values: Tensor) -> Tensor:
    return values.mean(dim=-1, dtype=torch.float64)


def f1_score(hits: Tensor, errors: Tensor) -> Tensor:
    return 2 * hits / (2 * hits + errors).clamp(min=1)


def _auc(scores: Tensor, positive: Tensor) -> Tensor:
    """Return the chance that a positive row outscores a negative one, a tie counting half (Mann-Whitney)."""
    ordered, order = scores.contiguous().sort(dim=-1)
    twice_rank = torch.searchsorted(ordered, ordered) + torch.searchsorted(ordered, ordered, right=True)
    rank_sum = (twice_rank * positive.expand_as(order).gather(-1, order)).sum(dim=-1).double() / 2
    n_positive = positive.sum(dim=-1).double()
    return (rank_sum - n_positive.square() / 2) / (n_positive * (positive.shape[-1] - n_positive))


def kendall_concordance(outputs: Tensor, targets: np.ndarray) -> float:
    """Return (1 + Kendall's τ)/2 for one regression's outputs (rows, 1): its counterpart of the AUC."""
    from scipy.stats import kendalltau

    return float(1 + kendalltau(outputs[:, 0].cpu().numpy(), targets).statistic) / 2


def auc_variance(class_counts: np.ndarray) -> float:
    """Return the variance of a random guess's AUC, given two classes' counts. A good model's is smaller."""
    return float((class_counts.sum() + 1) / (12 * class_counts.astype(float).prod()))
