"""Sums over all rows in torch, on whichever device the outputs are. This module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flce.data.schema import Schema

if TYPE_CHECKING:
    from torch import Tensor

SUMMARY = ("positions", "hits", "loss", "dice", "iou")
"""For masks and tokens, a row's output is this summary of its positions. A user's own metric follows it."""


def mean(values: Tensor) -> Tensor:
    """Average over the last axis, in float64."""
    import torch

    return values.mean(dim=-1, dtype=torch.float64)


def labels_held(targets: Tensor, schema: Schema) -> Tensor:
    """Return (outputs, rows): whether each row has the class or the label that an output stands for."""
    import torch

    if schema.task == "multiclass":
        return targets == torch.arange(schema.n_outputs, device=targets.device)[:, None]
    return targets.reshape(len(targets), -1).T.bool()


def hits_and_errors(logits: Tensor, targets: Tensor, schema: Schema) -> tuple[Tensor, Tensor]:
    """Count each label's hits, and its misses and false alarms together. Both are (models, outputs)."""
    import torch

    actual = labels_held(targets, schema)
    if schema.task == "multiclass":
        named = logits.argmax(dim=2)[:, None] == torch.arange(len(actual), device=logits.device)[:, None]
    else:
        named = logits.mT > 0
    return (named & actual).sum(dim=2).double(), (named != actual).sum(dim=2).double()


def mean_over_positions(summaries: Tensor, name: str, schema: Schema) -> Tensor:
    """Average a column of summaries (models, rows, `SUMMARY`). Every mask counts alike, or every token."""
    counts, sums = (summaries[..., SUMMARY.index(column)].double() for column in ("positions", name))
    if name in ("dice", "iou"):  # These two are means over a row already.
        sums = counts * sums
    if schema.task == "segmentation":
        weights = 1 / (counts.clamp(min=1) * counts.count_nonzero(dim=1).clamp(min=1)[:, None])
    else:
        weights = 1 / counts.sum(dim=1, keepdim=True).clamp(min=1)
    return (weights * sums).sum(dim=1)
