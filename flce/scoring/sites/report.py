"""What a site tells about some models. A report holds scores and counts, and never the output for a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flce.core.errors import InputError
from flce.data.schema import Schema
from flce.scoring.columns import metric_columns
from flce.scoring.metrics.metric import Metric, RowMetric, SummedMetric
from flce.scoring.sites.divisions import SiteTestRows
from flce.scoring.sites.histograms import n_bands, n_bins
from flce.scoring.sums.targets import TargetSummary

Report = dict[str, np.ndarray]
"""`ReportForm.shapes` lists the arrays, which have a row for each model."""


@dataclass(frozen=True, eq=False)
class ReportForm:
    """What a report must hold, besides the site's own scores."""

    schema: Schema
    metrics: Sequence[SummedMetric]
    in_detail: bool
    """Whether it covers all the site's sets of rows, or only set 0."""
    has_sums: bool
    """Whether it has the sums that pooling sites by rows needs. If not, a site breaks its own scores down."""

    @property
    def row_metrics(self) -> dict[str, RowMetric]:
        """A metric for each error that is summed over rows, by the name of that sum."""
        return {metric.reads: metric for metric in self.metrics if isinstance(metric, RowMetric)}

    def shapes(self, site: SiteTestRows) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Return the type of each array, and its shape for one model."""
        schema, n_sets = self.schema, len(site.targets(self.in_detail).by_set)
        shapes: dict[str, tuple[str, tuple[int, ...]]] = {"scores": ("float64", (len(self.metrics),))}
        if not self.has_sums:
            return shapes | ({"entries": ("float64", (n_sets, len(self.metrics)))} if self.in_detail else {})
        shapes |= dict.fromkeys(self.row_metrics, ("float64", (n_sets,)))
        if schema.classes:
            shapes["named"] = shapes["hits"] = ("int32", (n_sets, len(schema.classes)))
            shapes["histograms"] = ("int32", (schema.n_outputs, 2, n_bins(schema)))
            if self.in_detail:
                shapes["bands"] = ("int32", (n_sets, schema.n_outputs, 2, n_bands(schema)))
        return shapes

    def counts_add_up(self, report: Report, site: SiteTestRows) -> bool:
        """Say whether a report of the right shapes counts each row of each set once."""
        if "histograms" not in report:
            return True
        targets, named, hits = site.targets(self.in_detail), report["named"], report["hits"]
        sides, histograms = rows_by_side(targets, self.schema), report["histograms"]
        bands = report.get("bands", histograms[:, None])
        return bool(
            min(hits.min(), histograms.min(), bands.min()) >= 0
            and (hits <= np.minimum(named, targets.by_set)).all()
            and (named.sum(axis=2) == targets.rows_by_set).all()
            and (bands.sum(axis=4) == sides).all()
            and (histograms.sum(axis=3) == sides[0]).all()
        )


def site_metrics(schema: Schema, extra: Metric | None) -> list[SummedMetric]:
    """Return the metrics of a result, and refuse one that sums cannot give."""
    if extra and not isinstance(extra, SummedMetric):
        raise InputError(
            "A metric of your own needs all test rows in one place, and here the clients hold them. "
            "Give the server a --test file, or use a built-in metric."
        )
    return [metric for metric in metric_columns(schema, extra) if isinstance(metric, SummedMetric)]


def rows_by_side(targets: TargetSummary, schema: Schema) -> np.ndarray:
    """Return (sets, outputs, 2): the rows of the other classes than each output's, and of its own."""
    own = targets.by_set[:, -schema.n_outputs :]
    return np.stack([targets.rows_by_set[:, None] - own, own], axis=2)
