"""Test metrics as functions of sums over rows, so that sums over any set of rows can be added or taken away.

A score is the best possible score less a shortfall, and each row has a share of that shortfall. So
`shortfall(part, total)` is the share of some rows, and `shortfall(total, total)` is the whole.

`Sums` holds arrays whose first two axes are (models or 1, sets of rows):

| Name | Further axes | Sums |
|---|---|---|
| rows | | 1 |
| actual, named, hits | classes | The rows of each class, those that a model names so, and both |
| loss | | The log-loss |
| histograms | 2, bins | A binary model's outputs in ascending bins: the negative rows', then the positive's |
| squared, absolute | | A regression's errors, in the unit of the target |
| target, target_squared | | A regression's targets, likewise |
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Sums = dict[str, np.ndarray]


@dataclass(frozen=True)
class Formula:
    best: float
    shortfall: Callable[[Sums, Sums], np.ndarray]

    def score(self, sums: Sums) -> np.ndarray:
        return self.best - self.shortfall(sums, sums)

    def parts(self, parts: Sums, total: Sums) -> np.ndarray:
        """Return the parts (models, sets of rows) that add up to the score."""
        return self.best * parts["rows"] / total["rows"] - self.shortfall(parts, total)


def jackknife(without: np.ndarray) -> np.ndarray:
    """Turn the scores (models, blocks, ...) without each block into deviations (Tukey, 1958)."""
    n_blocks = without.shape[1]
    return (without.mean(axis=1, keepdims=True) - without) * np.sqrt((n_blocks - 1) / n_blocks)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, with 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def mean_over_classes(values: np.ndarray, total: Sums) -> np.ndarray:
    """Average over the classes that the rows hold."""
    held = total["actual"] > 0
    return ratio((values * held).sum(axis=-1), held.sum(axis=-1))


def _errors(part: Sums, total: Sums) -> np.ndarray:
    return ratio(part["rows"] - part["hits"].sum(axis=-1), total["rows"])


def _f1_by_class(part: Sums, total: Sums) -> np.ndarray:
    """F1 = 1 − errors / (actual + named). A class that is neither held nor named has no errors."""
    return ratio(part["actual"] + part["named"] - 2 * part["hits"], total["actual"] + total["named"])


def _unexplained(part: Sums, total: Sums) -> np.ndarray:
    spread = total["target_squared"] - total["target"] ** 2 / total["rows"]
    return ratio(part["squared"], np.where(spread > 1e-12 * total["target_squared"], spread, 0))


def _root_mean_square(part: Sums, total: Sums) -> np.ndarray:
    return ratio(part["squared"], np.sqrt(np.abs(total["squared"]) * total["rows"]))


FORMULAS = {
    "accuracy": Formula(1, _errors),
    "f1": Formula(1, lambda part, total: _f1_by_class(part, total)[..., 1]),
    "macro-f1": Formula(1, lambda part, total: mean_over_classes(_f1_by_class(part, total), total)),
    "log-loss": Formula(0, lambda part, total: part["loss"] / total["rows"]),
    "r2": Formula(1, _unexplained),
    "rmse": Formula(0, _root_mean_square),
    "mae": Formula(0, lambda part, total: part["absolute"] / total["rows"]),
}
"""Every metric that is always scored but the AUC, which is a sum over pairs of rows."""
