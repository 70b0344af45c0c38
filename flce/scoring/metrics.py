"""Every test-set metric, for many models at once. More is better: errors are negated."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flce.core.tasks import DENSE_TASKS
from flce.data.schema import Schema
from flce.scoring.positions import constant_summaries, score_summaries
from flce.scoring.survival import score_risks


def score_outputs(outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
    """Score outputs (models, rows, outputs) as float64 (models, metrics), in the order of `TASK_METRICS`.

    A model with any output that is not finite has diverged, and scores NaN throughout.
    """
    if schema.task == "binary":
        scores = _binary(outputs[..., 0], targets)
    elif schema.task == "multiclass":
        scores = _multiclass(outputs, targets)
    elif schema.task == "multilabel":
        scores = _multilabel(outputs, targets)
    elif schema.task == "multioutput":
        scores = _multioutput(outputs, targets.flatten(1))
    elif schema.task == "survival":
        scores = score_risks(outputs[..., 0], targets)
    elif schema.task in DENSE_TASKS:
        scores = score_summaries(outputs, schema)
    else:
        scores = _regression(outputs[..., 0], targets, schema.target_scale)
    finite = outputs.flatten(1).abs().amax(dim=1, keepdim=True).isfinite()
    return torch.stack(scores, dim=1).where(finite, torch.nan)


def constant_outputs(targets: Tensor, schema: Schema) -> Tensor:
    """Return the outputs (candidates, outputs) among which every metric finds its best constant.

    For masks and tokens, they are each row's summary of such outputs: (candidates, rows, summary).
    """
    if schema.task in DENSE_TASKS:
        return constant_summaries(targets, schema)
    if schema.task == "survival":
        return torch.zeros(1, 1)
    if schema.task == "multioutput":
        return torch.stack([targets.mean(dim=0), targets.median(dim=0).values]).flatten(1)
    if schema.task == "multilabel":
        return _constant_labels(targets.mean(dim=0))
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
    auc = _auc(log_probabilities.float(), actual)  # Equal probabilities in float64 stay tied.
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


def _multilabel(logits: Tensor, targets: Tensor) -> list[Tensor]:
    """F1 pools all labels. Macro-F1 averages over those that occur, and the AUC over those that vary."""
    logits, actual = logits.mT, targets.T.bool()
    predicted, held = logits > 0, actual.any(dim=1)
    hits, errors = (predicted & actual).sum(dim=2).double(), (predicted != actual).sum(dim=2).double()
    varies = held & ~actual.all(dim=1)
    return [
        f1_score(hits.sum(dim=1), errors.sum(dim=1)),
        f1_score(hits, errors).sum(dim=1) / held.sum().clamp(min=1),
        1 - errors.sum(dim=1) / actual.numel(),
        -_mean(functional.softplus(logits * (1 - 2 * targets.T)).flatten(1)),
        0.5 + (_auc(logits, actual) - 0.5).where(varies, 0).sum(dim=1) / varies.sum().clamp(min=1),
    ]


def _constant_labels(shares: Tensor) -> Tensor:
    """Return logits for the labels' shares, for naming all labels, and for naming those that suit F1 best."""
    ordered = shares.sort(descending=True).values
    f1 = 2 * ordered.cumsum(dim=0) / (torch.arange(1, len(shares) + 1) + shares.sum())
    commonest = torch.where(shares >= ordered[f1.argmax()], 1.0, -1.0)
    return torch.stack([shares.logit(eps=1e-7), torch.ones_like(shares), commonest])


def _multioutput(predictions: Tensor, targets: Tensor) -> list[Tensor]:
    """R² averages over the outputs that vary. Errors are in standard deviations, since units differ."""
    errors, variances = (predictions - targets).double(), targets.double().var(dim=0, correction=0)
    squared, varies = errors.square().mean(dim=1), variances > 0
    r2 = (1 - squared / variances).where(varies, 0).sum(dim=1) / varies.sum().clamp(min=1)
    return [r2, -_mean(squared).sqrt(), -_mean(errors.abs().flatten(1))]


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
