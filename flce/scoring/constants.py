"""The predictions that ignore a row's features. The best of them is what the empty coalition is worth."""

import torch
from torch import Tensor

from flce.core.tasks import DENSE_TASKS
from flce.data.schema import Schema
from flce.scoring.positions import constant_summaries


def constant_outputs(targets: Tensor, schema: Schema) -> Tensor:
    """Return the outputs (candidates, outputs) among which a metric seeks its best constant.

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


def _constant_labels(shares: Tensor) -> Tensor:
    """Return logits for the labels' shares, for naming all labels, and for naming those that suit F1 best."""
    ordered = shares.sort(descending=True).values
    f1 = 2 * ordered.cumsum(dim=0) / (torch.arange(1, len(shares) + 1) + shares.sum())
    commonest = torch.where(shares >= ordered[f1.argmax()], 1.0, -1.0)
    return torch.stack([shares.logit(eps=1e-7), torch.ones_like(shares), commonest])
