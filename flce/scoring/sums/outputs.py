"""Models' outputs on test rows, and the sums of them that several metrics share."""

import numpy as np

from flce.data.schema import Schema
from flce.scoring.sums.row_sets import RowSets
from flce.scoring.sums.sums import Sums

MOST_CUTS = 512
"""Histograms by set of rows are cut at no more outputs than this. That of all rows alone is exact."""


class Outputs:
    def __init__(self, values: np.ndarray, targets: np.ndarray, schema: Schema, sets: RowSets) -> None:
        """The rows must be in the order of the sets."""
        self.values = values
        """(models, outputs, rows): logits, or a regression's standardised predictions."""
        self.targets, self.schema, self.sets = targets, schema, sets
        self._log_probabilities: np.ndarray | None = None

    def log_probabilities(self) -> np.ndarray:
        """Return a multi-class model's (models, classes, rows). They are computed only once."""
        if self._log_probabilities is None:
            shifted = self.values - self.values.max(axis=1, keepdims=True)
            self._log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return self._log_probabilities

    def count_answers(self) -> Sums:
        """Count the rows that are named as each class, and those that are so named rightly."""
        sets, targets, n_classes = self.sets, self.targets, len(self.schema.classes)
        if self.schema.task == "binary":
            alarms, actual = self.values[:, 0] > 0, sets.count(targets[None], 2)
            positives, found = sets.sum(alarms), sets.sum(alarms & (targets == 1))
            return {
                "named": np.stack([actual.sum(axis=2) - positives, positives], axis=2),
                "hits": np.stack([actual[..., 0] - positives + found, found], axis=2),
            }
        named = self.values.argmax(axis=1)
        wrong, hits = np.split(sets.count(named + n_classes * (named == targets), 2 * n_classes), 2, axis=2)
        return {"named": wrong + hits, "hits": hits}

    def count_in_bins(self, sought: int) -> Sums:
        """Return histograms in which each output of a row of one class is a bin, and so is each gap."""
        logits = self.values[:, 0]
        cuts = np.sort(logits[:, self.targets == sought], axis=1)
        if self.sets.ways:
            cuts = cuts[:, :: -(-cuts.shape[1] // MOST_CUTS) or 1]
        n_bins, bins = 2 * cuts.shape[1] + 1, np.empty(logits.shape, np.intp)
        for model, (own, values) in enumerate(zip(cuts, logits, strict=True)):
            below = own.searchsorted(values)
            bins[model] = 2 * below + (np.append(own, np.nan)[below] == values)
        counts = self.sets.count(bins + n_bins * self.targets, 2 * n_bins)
        return {"histograms": counts.reshape(len(logits), -1, 2, n_bins)}
