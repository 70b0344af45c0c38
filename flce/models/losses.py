"""The usual loss of each task."""

import torch
from torch import Tensor
from torch.nn import functional

from flce.core.tasks import DENSE_TASKS
from flce.data.row_form import UNLABELLED

IGNORED = -100
LEVEL_PENALTY = 1e-3


def task_loss(task: str, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean loss of outputs (rows, outputs), or for masks and tokens (rows, positions, classes)."""
    if task == "multiclass":
        return functional.cross_entropy(outputs, targets)
    if task == "binary":
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets.to(outputs.dtype))
    if task == "regression":
        return functional.mse_loss(outputs[:, 0], targets)
    if task in DENSE_TASKS:
        labels = position_labels(task, targets).flatten()
        total = functional.cross_entropy(outputs.flatten(0, 1), labels, reduction="sum", ignore_index=IGNORED)
        return total / (labels != IGNORED).sum().clamp(min=1)
    if task == "survival":
        # Cox's loss ignores the risks' level. Adam would turn the rounding in that zero gradient into steps.
        risks = outputs[:, 0].float()
        return cox_loss(risks, targets) + LEVEL_PENALTY * risks.mean().square()
    loss = functional.binary_cross_entropy_with_logits if task == "multilabel" else functional.mse_loss
    return loss(outputs.float(), targets.flatten(1))


def position_labels(task: str, targets: Tensor) -> Tensor:
    """Return the class (rows, positions) that each position's output should name, or `IGNORED`."""
    labels = targets.flatten(1).long()
    if task == "next-token":
        return functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
    if task == "segmentation":
        return labels.masked_fill((labels < 0) | (labels == UNLABELLED), IGNORED)
    return labels


def cox_loss(risks: Tensor, targets: Tensor) -> Tensor:
    """Return minus Cox's partial log-likelihood per event, for log-risks (..., rows) and (time, event) rows.

    An event costs log Σ exp(risk) over the rows that lasted at least as long, minus its own risk. So tied
    events are all at risk together (Breslow's rule).
    """
    earliness, order = (-targets[:, 0]).sort()
    risks, events = risks[..., order], targets[order, 1]
    last_at_risk = torch.searchsorted(earliness, earliness, right=True) - 1
    costs = risks.logcumsumexp(dim=-1)[..., last_at_risk] - risks
    return (costs * events).sum(dim=-1) / events.sum().clamp(min=1)
