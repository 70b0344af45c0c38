"""Summaries of masks and tokens, which have a class at each position of a row.

A test set's logits would not fit in memory. So each batch's are summed up by row as soon as they are made,
and it is those summaries that engines return as outputs. `SUMMARY` in `sums/tensors.py` names their columns.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flce.data.schema import Schema
from flce.models.losses import IGNORED, position_labels

_POSITIONS_AT_ONCE = 2**22


def summarise_logits(logits: Tensor, targets: Tensor, schema: Schema) -> Tensor:
    """Turn one model's logits (rows, positions, classes) into summaries (rows, `SUMMARY`)."""
    labels = position_labels(schema.task, targets)
    losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return _summarise(logits.argmax(dim=2), losses.view_as(labels), labels, schema)


def constant_summaries(targets: Tensor, schema: Schema) -> Tensor:
    """Return (candidates, rows, `SUMMARY`) for models that give every position the classes' shares.

    They name the commonest class, or for masks each class in turn, since Dice leaves the background out.
    """
    parts = targets.split(max(1, _POSITIONS_AT_ONCE // targets[0].numel()))
    n_classes = max(2, schema.n_outputs)
    counts = torch.zeros(n_classes, dtype=torch.float64)
    for part in parts:
        labels = position_labels(schema.task, part)
        counts += labels[labels != IGNORED].bincount(minlength=n_classes)
    surprise = -(counts / counts.sum().clamp(min=1)).clamp(min=1e-30).log().float()

    def naming(label: int, part: Tensor) -> Tensor:
        labels = position_labels(schema.task, part)
        losses = surprise[labels.clamp(min=0)] * (labels != IGNORED)
        return _summarise(torch.full_like(labels, label), losses, labels, schema)

    named = counts.nonzero()[:, 0].tolist() if schema.task == "segmentation" else []
    named = named or [int(counts.argmax())]
    return torch.stack([torch.cat([naming(label, part) for part in parts]) for label in named])


def _summarise(predicted: Tensor, losses: Tensor, labels: Tensor, schema: Schema) -> Tensor:
    labelled, hits = labels != IGNORED, predicted == labels
    sums = [labelled.sum(dim=1), hits.sum(dim=1), losses.sum(dim=1)]
    if schema.task == "segmentation":
        sums += _overlaps(predicted * labelled, labels * labelled, max(2, schema.n_outputs))
    else:
        sums += [torch.zeros_like(sums[0])] * 2
    return torch.stack([column.float() for column in sums], dim=1)


def _overlaps(predicted: Tensor, labels: Tensor, n_classes: int) -> list[Tensor]:
    """Return each row's Dice, 2|A ∩ B| / (|A| + |B|), and its intersection over union.

    Both are means over the classes after 0 that the mask or the prediction holds, and 1 if there are none.
    """

    def count(classes: Tensor) -> Tensor:
        cells = classes.new_zeros(len(classes), n_classes + 1)  # The last is for classes that no mask has.
        return cells.scatter_add_(1, classes.clamp(max=n_classes), torch.ones_like(classes))[:, 1:-1]

    both, sizes = count(labels * (predicted == labels)), count(labels) + count(predicted)
    held = sizes.count_nonzero(dim=1)
    shares = 2 * both / sizes.clamp(min=1), both / (sizes - both).clamp(min=1)
    return [(share.sum(dim=1) / held).where(held > 0, 1) for share in shares]
