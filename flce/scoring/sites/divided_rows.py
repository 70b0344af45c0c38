"""A site's side of scoring: from models' outputs on its test rows to its report."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.scoring.sites.divisions import BlockPlan, divide
from flce.scoring.sites.histograms import band_of_bin, count_in_bins, n_bands
from flce.scoring.sites.pooling import without_sums
from flce.scoring.sites.report import Report, ReportForm
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.row_sets import undivided


class DividedRows:
    """A site's test rows, in their sets."""

    def __init__(self, rows: Samples, schema: Schema, plan: BlockPlan, fewest: int = 1) -> None:
        """`fewest` is the least number of rows that may stand behind a sum."""
        self.rows = rows
        self._sets, self.cells, self.described = divide(rows, schema, plan, fewest)

    def report(self, scores: Tensor, groups: Iterable[Tensor], form: ReportForm) -> Report:
        """Report on models, from their scores on these rows and their outputs (models, rows, outputs).

        The outputs come a few models at a time, and are read only if the form needs them.
        """
        report = {"scores": scores.cpu().numpy()}
        if not (form.in_detail or form.has_sums):
            return report
        with np.errstate(over="ignore", invalid="ignore"):  # A diverged model's sums are not finite.
            parts = [self._sum(outputs.cpu().nan_to_num(), form) for outputs in groups]
        report |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return report if form.has_sums else without_sums(report, self.described, form)

    def _sum(self, values: Tensor, form: ReportForm) -> Report:
        schema, sets, targets = form.schema, undivided(len(self.rows)), self.rows.targets
        if form.in_detail:
            sets, values, targets = self._sets, values[:, self._sets.order], targets[self._sets.order]
        outputs, report = Outputs(values.mT.contiguous().numpy(), targets, schema, sets), Report()
        for metric in form.row_metrics.values():
            report |= metric.sum_outputs(outputs)
        if not schema.classes:
            return report
        report |= {name: counts.astype(np.int32) for name, counts in outputs.count_answers().items()}
        report["histograms"], cells = count_in_bins(values, targets, schema)
        if form.in_detail:
            count, (n_models, n_outputs, n_rows) = n_bands(schema), cells.shape
            band_of_cell = band_of_bin(report["histograms"], count) + count * np.arange(2)[:, None]
            by_row = np.take_along_axis(band_of_cell.reshape(n_models, n_outputs, -1), cells, axis=2)
            bands = sets.count(by_row.reshape(-1, n_rows), 2 * count).astype(np.int32)
            report["bands"] = bands.reshape(n_models, n_outputs, -1, 2, count).swapaxes(1, 2)
        return report
