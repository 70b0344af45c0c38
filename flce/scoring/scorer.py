"""Scoring models on one test set, with the noise and the parts of each score."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError
from flce.core.tasks import TASK_METRICS
from flce.data.federation import Samples
from flce.data.name_order import in_reading_order
from flce.data.schema import Schema
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.formulas import FORMULAS, Sums, jackknife, ratio
from flce.scoring.metrics import constant_outputs, score_outputs
from flce.scoring.own_metric import OwnMetric
from flce.scoring.pairs import misordered_pairs
from flce.scoring.sums import (
    MOST_CUTS,
    RowSets,
    class_sums,
    confusion_sums,
    histograms,
    regression_sums,
)

N_BLOCKS = 20
SUMMED_TASKS = ("binary", "multiclass", "regression")
"""The tasks whose metrics have formulas. Any other metric is called again without each block of rows."""
_NUMBERS_AT_ONCE = 2**16
"""Arrays of this size stay in the CPU's cache."""


def assign_blocks(n_rows: int, groups: np.ndarray | None, most: int = N_BLOCKS) -> np.ndarray:
    """Return each row's block: at random, the same every time, and one for all rows of a group."""
    if groups is None:
        groups = np.arange(n_rows)
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    blocks = np.random.default_rng(0).permutation(len(first_rows)) % most
    return np.asarray(blocks[first_rows.argsort().argsort()][group_of_row])


class Scorer:
    """Turns outputs (models, rows, outputs) into scores (models, entries, metrics)."""

    def __init__(self, schema: Schema, rows: Samples, own: OwnMetric | ExtraMetric | None = None) -> None:
        self._schema, self._own, self._rows, self._targets = schema, own, rows, rows.targets
        self.metrics = TASK_METRICS[schema.task] + ((own.name,) if own else ())
        self.wanted = self.metrics
        blocks = assign_blocks(len(rows), rows.groups)
        n_blocks = int(blocks.max()) + 1
        classes = schema.classes if schema.task in ("binary", "multiclass") else ()
        labels = [] if rows.slices is None else rows.slices.tolist()
        names = {name: number for number, name in enumerate(in_reading_order(set(labels)))}
        slices = np.array([names[label] for label in labels], dtype=int)
        ways = [(blocks, n_blocks), (rows.targets, len(classes)), (slices, len(names))]
        self._ways = [(numbers, count) for numbers, count in ways if count]
        self._sets = RowSets(self._ways)
        self.order = self._sets.order
        """The order of the rows that `break_down_ordered` takes."""
        content = hashlib.sha256(np.append(blocks, slices).astype("<i8").tobytes()).hexdigest()
        self.breakdown = Breakdown((), n_blocks, classes, tuple(map(str, names)), digest=content)

    def only(self, *metrics: int) -> "Scorer":
        """Return a scorer that saves time by breaking down these metrics alone."""
        scorer = copy.copy(self)
        scorer.wanted = tuple(self.metrics[metric] for metric in metrics)
        return scorer

    def score(self, outputs: Tensor) -> np.ndarray:
        """Return every entry. A diverged model has NaN throughout."""
        scores = self.score_all_rows(outputs).cpu().numpy()
        return self.break_down_ordered(outputs.cpu().numpy().swapaxes(1, 2)[..., self.order], scores)

    def score_all_rows(self, outputs: Tensor) -> Tensor:
        """Return just the scores (models, metrics) on all rows."""
        targets = torch.tensor(self._targets, device=outputs.device)
        scores = score_outputs(outputs, targets, self._schema)
        return torch.column_stack([scores, self._own(outputs, targets)]) if self._own else scores

    def constant_scores(self) -> np.ndarray:
        """Return the entries (entries, metrics) of the constant prediction that is best by each metric."""
        targets = torch.tensor(self._targets)
        constants = constant_outputs(targets, self._schema)
        plain = Scorer(self._schema, self._rows) if isinstance(self._own, OwnMetric) else self
        scores = torch.cat([plain.score_all_rows(_for_every_row(each, targets)) for each in constants])
        best, position = scores.nan_to_num(-np.inf).argmax(dim=0).unique(return_inverse=True)
        entries = np.concatenate([plain.score(_for_every_row(constants[i], targets)) for i in best])
        entries = entries[position, :, np.arange(len(position))].T
        if not isinstance(self._own, OwnMetric):
            return entries
        own = np.full((self.breakdown.size, 1), np.nan)
        if (constant := self._own.best_constant(targets)) is not None:
            outputs = _for_every_row(constant, targets)
            own = self._call_again(self._own_column, outputs, self._own_column(outputs, targets).numpy())[0]
        return np.column_stack([entries, own])

    def break_down_ordered(self, outputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return every entry, given outputs (models, outputs, rows in `order`) and their scores."""
        entries = np.full((len(scores), self.breakdown.size, len(self.metrics)), np.nan)
        finite = np.flatnonzero(np.isfinite(scores).all(axis=1))
        step = max(1, _NUMBERS_AT_ONCE // outputs[0].size)
        with np.errstate(all="ignore"):  # Huge outputs overflow; their entries are then not finite.
            for models in np.split(finite, range(step, len(finite), step)) if len(finite) else ():
                entries[models] = self._break_down(outputs[models], scores[models])
        entries[:, 0] = scores
        return entries

    def _break_down(self, outputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        entries = np.full((len(scores), self.breakdown.size, len(self.metrics)), np.nan)
        is_summed, n_usual = self._schema.task in SUMMED_TASKS, len(TASK_METRICS[self._schema.task])
        for name, found in self._from_sums(outputs) if is_summed else ():
            column = self.metrics.index(name)
            # The engine's scores differ from these by rounding. The parts must add up to the engine's.
            parts = self.breakdown.at_parts
            found[:, parts] += (scores[:, [column]] - found[:, :1]) * self._sets.shares[parts]
            entries[..., column] = found
        calls_own = isinstance(self._own, OwnMetric) and self._own.name in self.wanted
        if calls_own or not is_summed:
            as_given = torch.from_numpy(outputs[..., self.order.argsort()].swapaxes(1, 2))
            if not is_summed:
                usual = partial(score_outputs, schema=self._schema)
                entries[..., :n_usual] = self._call_again(usual, as_given, scores[:, :n_usual])
            if calls_own:
                entries[..., n_usual:] = self._call_again(self._own_column, as_given, scores[:, n_usual:])
        return entries

    def _from_sums(self, outputs: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the entries (models, entries) of each wanted metric that has a formula."""
        targets, sets, wanted = self._targets[self.order], self._sets, self.wanted
        formulas = {name: FORMULAS[name] for name in wanted if name in FORMULAS}
        if self._schema.task == "regression":
            sums = regression_sums(outputs[:, 0], targets, self._schema.target_scale, sets)
        else:
            needs_answers = bool({*wanted} - {"log-loss", "auc"})
            sums = (
                confusion_sums(outputs, targets, sets)
                if needs_answers
                else class_sums(outputs, targets, sets)
            )
            ranked = (
                outputs
                if outputs.shape[1] == 1 or not {"log-loss", "auc"} & {*wanted}
                else _log_shares(outputs)
            )
            if "log-loss" in wanted:
                sums["loss"] = sets.sum(_losses(ranked, targets))
            if "auc" in wanted:
                # As in `score_outputs`, equal probabilities that were computed in float64 stay tied.
                rounded = ranked if ranked.shape[1] == 1 else ranked.astype(np.float32, copy=False)
                yield "auc", self._auc(rounded, targets, sums)
            if isinstance(self._own, ExtraMetric) and self._own.name in wanted:
                formulas[self._own.name] = self._own.formula
                if (sought := self._own.sought_class) is not None:
                    sums["histograms"] = histograms(outputs[:, 0], targets, sought, sets, MOST_CUTS)
        at_blocks = self.breakdown.at_blocks
        total, blocks = ({name: each[:, at] for name, each in sums.items()} for at in (slice(1), at_blocks))
        without = {name: total[name] - each for name, each in blocks.items()}
        for name, formula in formulas.items():
            entries = formula.parts(sums, total)
            entries[:, at_blocks] = jackknife(formula.score(without))
            yield name, entries

    def _auc(self, ranked: np.ndarray, targets: np.ndarray, sums: Sums) -> np.ndarray:
        """Two rows in the wrong order share that shortfall. Deviations follow DeLong et al. (1988)."""
        rows, actual, at_blocks = sums["rows"], sums["actual"], self.breakdown.at_blocks
        held = [1] if ranked.shape[1] == 1 else np.flatnonzero(actual[0, 0]).tolist()
        entries = np.zeros((len(ranked), self.breakdown.size))
        for label in held:
            own, others = actual[..., label], rows - actual[..., label]
            scores = ranked[:, min(label, ranked.shape[1] - 1)]
            wrong = ratio(
                self._sets.sum(misordered_pairs(scores, targets == label)), own[:, :1] * others[:, :1]
            )
            parts = rows / len(targets) - wrong / 2
            pairs = ratio(own, own[:, :1]) + ratio(others, others[:, :1])
            parts[:, at_blocks] = (wrong[:, :1] / 2 * pairs - wrong)[:, at_blocks]
            entries += parts / len(held)
        entries[:, at_blocks] *= np.sqrt(self.breakdown.n_blocks / max(1, self.breakdown.n_blocks - 1))
        return entries

    def _own_column(self, outputs: Tensor, targets: Tensor) -> Tensor:
        assert self._own is not None
        return self._own(outputs, targets)[:, None]

    def _call_again(
        self, metrics: Callable[[Tensor, Tensor], Tensor], outputs: Tensor, scores: np.ndarray
    ) -> np.ndarray:
        """Break down metrics that have no formula. Only one that is a mean over rows has parts."""

        def on(rows: np.ndarray) -> np.ndarray:
            try:
                return metrics(outputs[:, rows], torch.tensor(self._targets[rows])).cpu().numpy()
            except InputError:  # A user's metric may be undefined on some rows, such as those of one class.
                return np.full(scores.shape, np.nan)

        (blocks, n_blocks), *ways = self._ways
        entries = [scores[:, None], jackknife(np.stack([on(blocks != b) for b in range(n_blocks)], axis=1))]
        for numbers, count in ways:
            sets = [numbers == number for number in range(count)]
            parts = np.stack([rows.mean() * on(rows) if rows.any() else 0 * scores for rows in sets], axis=1)
            add_up = np.isclose(parts.sum(axis=1), scores, rtol=1e-5, atol=1e-7)
            entries.append(np.where(add_up[:, None], parts, np.nan))
        return np.concatenate(entries, axis=1)


def _for_every_row(constant: Tensor, targets: Tensor) -> Tensor:
    return constant.expand(1, len(targets), -1)


def _log_shares(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each row's log-loss, from a binary model's logits or from the log-probability of each class."""
    if outputs.shape[1] > 1:
        return -outputs[:, targets, np.arange(len(targets))]
    against = outputs[:, 0] * (1 - 2 * targets).astype(np.float32)
    return np.asarray(np.maximum(against, 0) + np.log(1 + np.exp(-np.abs(against))))
