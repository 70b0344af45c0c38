"""How well log-risks order (time, event) targets."""

import numpy as np

from flce.data.schema import Schema
from flce.scoring.metrics.metric import RowMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.sums import Sums, ratio
from flce.scoring.sums.targets import TargetSummary
from flce.scoring.sums.times import discordant_pairs


class Concordance(RowMetric):
    """Harrell's C. If the clients hold the test rows, only pairs of rows at one client count."""

    name, reads, is_negated, needs_two_targets = "concordance", "discordant", False, True
    meaning = (
        "how often it gives the earlier of two events the higher risk: 0.5 is guessing, and 1 is perfect"
    )
    tasks = ("survival",)

    def by_row(self, outputs: Outputs) -> np.ndarray:
        return discordant_pairs(outputs.values[:, 0], outputs.targets)

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        """Rows without any comparable pair score as a guess does."""
        return np.where(
            total["pairs"], ratio(part["discordant"], total["pairs"]), part["rows"] / total["rows"] / 2
        )

    def pulls(self, blocks: Sums, total: Sums) -> np.ndarray:
        """A block holds half of each of its pairs, and leaving it out would take both halves."""
        expected = blocks["pairs"] * ratio(total["discordant"], total["pairs"])
        return 2 * ratio(expected - blocks["discordant"], total["pairs"])

    def sum_constants(self, constants: np.ndarray, targets: TargetSummary, schema: Schema) -> np.ndarray:
        return np.tile(targets.by_set[:, 2] / 2, (len(constants), 1))
