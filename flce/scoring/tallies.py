"""What a holder of test rows reports about models, and how several such reports make one score.

A report holds scores and counts. It never holds a row, or the prediction for one.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flce.core.tasks import TASK_METRICS
from flce.data.schema import Schema
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.metrics import f1_score, score_outputs

LARGEST_LOG_ODDS = 30.0
"""Histograms cover the log-odds within ± this value. Their bins are narrowest near 0."""
CONSTANTS = np.linspace(-1, 1, 17)
"""The standardised predictions among which the best constant for the mean absolute error is sought."""


class Tally(NamedTuple):
    scores: np.ndarray
    """(models, metrics): every test metric on the holder's rows alone."""
    confusion: np.ndarray | None = None
    """(models, 2, classes): for each class, the count of correct predictions and of all predictions."""
    histograms: np.ndarray | None = None
    """(models, outputs, 2, bins): the log-odds of each class, on the other classes' rows and on its own."""


class TargetSummary(NamedTuple):
    """A holder's test targets, as far as scores need them."""

    n_rows: int
    sums: np.ndarray
    """The rows of each class. For regression: Σy, Σy², and then Σ|y − c| for each of `CONSTANTS`."""

    @property
    def variance(self) -> float:
        """The variance of a regression's targets, or 0 if they differ only by rounding."""
        mean, square = self.sums[:2] / self.n_rows
        return float(square - mean**2) if square - mean**2 > 1e-12 * square else 0.0

    def varies(self, schema: Schema) -> bool:
        """Say whether there are two different targets."""
        return self.variance > 0 if schema.task == "regression" else bool(np.count_nonzero(self.sums) > 1)


def summarise_targets(targets: np.ndarray, schema: Schema) -> TargetSummary:
    if targets.ndim > 1:  # Masks, tokens and the like have no sums. This tells whether two rows differ.
        like_first = sum(np.array_equal(row, targets[0]) for row in targets)
        return TargetSummary(len(targets), np.array([like_first, len(targets) - like_first]))
    if schema.task != "regression":
        return TargetSummary(len(targets), np.bincount(targets, minlength=len(schema.classes)))
    values = targets.astype(float)
    distances = [np.abs(values - constant).sum() for constant in CONSTANTS]
    return TargetSummary(len(values), np.array([values.sum(), np.square(values).sum(), *distances]))


def n_bins(schema: Schema) -> int:
    """Many classes get coarser histograms, which keeps a report about the size of a small model."""
    return max(32, min(512, 4096 // schema.n_outputs))


def make_tally(
    scores: Tensor, groups: Iterable[Tensor], targets: np.ndarray, schema: Schema, sums: bool
) -> Tally:
    """With `sums`, add the counts that pooling classifiers needs, from outputs (models, rows, outputs)."""
    if not sums or schema.task == "regression":
        return Tally(scores.cpu().numpy())
    parts = [_count(outputs.cpu(), torch.tensor(targets), schema) for outputs in groups]
    return Tally(scores.cpu().numpy(), *(torch.cat(column).numpy() for column in zip(*parts, strict=True)))


def tally_outputs(
    groups: Sequence[Tensor],
    targets: np.ndarray,
    schema: Schema,
    sums: bool,
    extra: ExtraMetric | None = None,
) -> Tally:
    """As `make_tally`, for outputs that no engine has scored."""
    labels = torch.tensor(targets)
    scores = torch.cat([score_outputs(outputs, labels, schema) for outputs in groups])
    if extra:
        scores = torch.column_stack([scores, torch.cat([extra(outputs, labels) for outputs in groups])])
    return make_tally(scores, groups, targets, schema, sums)


def _count(outputs: Tensor, labels: Tensor, schema: Schema) -> tuple[Tensor, Tensor]:
    outputs, n_classes, bins = outputs.nan_to_num(), len(schema.classes), n_bins(schema)
    predicted = (outputs[..., 0] > 0).long() if schema.task == "binary" else outputs.argmax(dim=2)
    wrong, right = count_cells(predicted + n_classes * (predicted == labels), 2 * n_classes).chunk(2, dim=1)
    histograms = count_cells(histogram_cells(outputs, labels, schema), 2 * bins).unflatten(2, (2, bins))
    return torch.stack([right, right + wrong], dim=1), histograms


def histogram_cells(outputs: Tensor, labels: Tensor, schema: Schema) -> Tensor:
    """Return (models, outputs, rows): each row's bin, plus the count of bins if the output is its class's."""
    bins = n_bins(schema)
    if schema.task == "binary":
        log_odds, own = outputs.mT, labels[None]
    else:
        log_shares = outputs.double().log_softmax(dim=2).mT
        log_odds = log_shares - torch.log(-log_shares.expm1())
        own = (labels == torch.arange(len(schema.classes))[:, None]).long()
    # This is asinh, for which torch has no fast kernel.
    spread = log_odds.clamp(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
    spread = spread.square().add_(1).sqrt_().add_(spread.abs()).log_().copysign_(spread)
    cells = spread.mul_(bins / 2 / np.arcsinh(LARGEST_LOG_ODDS)).add_(bins / 2).clamp_(0, bins - 1).long()
    return cells.add_(bins * own)


def count_cells(cells: Tensor, n_cells: int) -> Tensor:
    """Count the values along the last axis."""
    counts = torch.zeros(*cells.shape[:-1], n_cells, dtype=torch.int32)
    return counts.scatter_add_(-1, cells, torch.ones((), dtype=torch.int32).expand_as(cells))


def pool_rows(
    tallies: Sequence[Tally],
    summaries: Sequence[TargetSummary],
    schema: Schema,
    extra: ExtraMetric | None = None,
) -> np.ndarray:
    """Return the scores (models, metrics) on all holders' rows together.

    They are those of the pooled rows, except that two rows in one bin of the histograms count as a tie.
    """
    sizes, scores = np.array([summary.n_rows for summary in summaries]), np.array([t.scores for t in tallies])
    total = TargetSummary(int(sizes.sum()), np.sum([summary.sums for summary in summaries], axis=0))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(sizes @ values / total.n_rows)

    if schema.task == "regression":
        squared = mean(scores[..., 1] ** 2)
        r2 = 1 - squared / schema.target_scale**2 / total.variance
        return np.column_stack([r2, -np.sqrt(squared), mean(scores[..., 2])])
    hits, predictions = (
        np.array([tally.confusion for tally in tallies], dtype=float).sum(axis=0).transpose(1, 0, 2)
    )
    f1, held = (
        f1_score(torch.tensor(hits), torch.tensor(predictions + total.sums - 2 * hits)).numpy(),
        total.sums > 0,
    )
    histograms = functools.reduce(np.add, [np.asarray(tally.histograms) for tally in tallies])
    auc, accuracy = _auc(histograms), hits.sum(axis=1) / total.n_rows
    likelihood = mean(scores[..., TASK_METRICS[schema.task].index("log-loss")])
    if schema.task == "binary":
        pooled = np.column_stack([accuracy, f1[:, 1], f1.mean(axis=1), likelihood, auc[:, 0]])
    else:
        pooled = np.column_stack([accuracy, f1[:, held].mean(axis=1), likelihood, auc[:, held].mean(axis=1)])
    if extra:
        sums = {"rows": np.array([total.n_rows]), "actual": total.sums[None], "named": predictions}
        sums |= {"hits": hits, "histograms": histograms[:, 0]}
        pooled = np.hstack([pooled, extra.formula.score({name: s[:, None] for name, s in sums.items()})])
    return np.where(np.isnan(likelihood)[:, None], np.nan, pooled)  # A diverged model has no scores.


def _auc(histograms: np.ndarray) -> np.ndarray:
    others, own = histograms[..., 0, :].astype(float), histograms[..., 1, :].astype(float)
    wins = np.vecdot(own, others.cumsum(axis=-1)) - np.vecdot(own, others) / 2
    return np.asarray(wins / np.maximum(own.sum(axis=-1) * others.sum(axis=-1), 1))
