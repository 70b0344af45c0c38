"""The squared error of the chances that a model gives to the classes (Brier, 1950)."""

import numpy as np
from scipy.special import expit

from flce.scoring.metrics.metric import RowMetric
from flce.scoring.sums.outputs import Outputs


class Brier(RowMetric):
    """With two classes it counts the chance of one of them, and with more those of all."""

    name, reads = "brier", "squared"
    meaning = "the squared error of the chances that it gives, with a minus sign, so that 0 is perfect"
    tasks = ("binary", "multiclass")

    def by_row(self, outputs: Outputs) -> np.ndarray:
        if outputs.schema.task == "binary":
            return np.asarray((expit(outputs.values[:, 0]) - outputs.targets) ** 2)
        is_true = np.arange(len(outputs.schema.classes))[:, None] == outputs.targets
        return np.asarray(np.square(np.exp(outputs.log_probabilities()) - is_true).sum(axis=1))
