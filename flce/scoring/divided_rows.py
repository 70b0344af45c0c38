"""A holder's side of scoring in detail: from models' outputs to sums over its sets of test rows."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flce.core.errors import InputError
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.engines.engine import Engine
from flce.scoring.coarse_histograms import band_of_bin, n_bands
from flce.scoring.divisions import BlockPlan, Division, divide
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.site_breakdown import SiteSums, break_down
from flce.scoring.sums import confusion_sums, regression_sums
from flce.scoring.tallies import count_cells, histogram_cells, n_bins, tally_outputs
from flce.training.job import Job

Report = dict[str, np.ndarray]
"""What a site tells about some models. `report_shapes` lists the arrays, which have a row for each model."""
SUMS = ("named", "hits", "loss", "squared", "absolute")


class DividedRows:
    def __init__(self, rows: Samples, schema: Schema, plan: BlockPlan, fewest: int = 1) -> None:
        """`fewest` is the least number of rows that may stand behind a sum."""
        self.rows, self._schema = rows, schema
        self._sets, self.division = divide(rows, schema, plan, fewest)

    def report(self, engine: Engine, params: Tensor, *, sums: bool) -> Report:
        """With `sums`, report what pooling the sites by rows needs. Without, break its own scores down."""
        scores = engine.score(params, self.rows).cpu().numpy()
        groups = engine.predict_in_groups(params, self.rows)
        return self._report(groups, scores, extra_metric(engine.job), sums)

    def report_outputs(self, outputs: Tensor, extra: ExtraMetric | None, *, sums: bool) -> Report:
        """As `report`, for outputs (models, rows, outputs) that no engine has scored."""
        scores = tally_outputs([outputs], self.rows.targets, self._schema, False, extra).scores
        return self._report([outputs], scores, extra, sums)

    def _report(
        self, groups: Iterable[Tensor], scores: np.ndarray, extra: ExtraMetric | None, sums: bool
    ) -> Report:
        parts = [self._count(outputs) for outputs in groups]
        report = {"scores": scores} | {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        return report if sums else without_sums(report, self.division, self._schema, extra)

    def _count(self, outputs: Tensor) -> Report:
        """Sum outputs (models, rows, outputs) over each set."""
        schema, sets = self._schema, self._sets
        outputs, targets = outputs.cpu()[:, sets.order].nan_to_num(), self.rows.targets[sets.order]
        if schema.task == "regression":
            with np.errstate(over="ignore"):
                sums = regression_sums(outputs[..., 0].numpy(), targets, schema.target_scale, sets)
            return {"squared": sums["squared"], "absolute": sums["absolute"]}
        labels, sums = torch.from_numpy(targets), confusion_sums(outputs.mT.numpy(), targets, sets)
        if schema.task == "binary":
            losses = functional.softplus(outputs[..., 0] * (1 - 2 * labels))
        else:
            losses = -outputs.log_softmax(dim=2)[:, torch.arange(len(labels)), labels]
        cells, bins, count = histogram_cells(outputs, labels, schema), n_bins(schema), n_bands(schema)
        histograms = count_cells(cells, 2 * bins).unflatten(2, (2, bins)).numpy()
        kinds = (band_of_bin(histograms, count) + count * np.arange(2)[:, None]).reshape(-1, 2 * bins)
        bands = sets.count(np.take_along_axis(kinds, cells.flatten(0, 1).numpy(), axis=1), 2 * count)
        return {
            "named": sums["named"].astype(np.int32),
            "hits": sums["hits"].astype(np.int32),
            "loss": sets.sum(losses.numpy()),
            "histograms": histograms,
            "bands": bands.reshape(*cells.shape[:2], -1, 2, count).swapaxes(1, 2).astype(np.int32),
        }


def report_shapes(
    division: Division, schema: Schema, n_metrics: int, *, sums: bool
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return the type of each array of a report, and its shape for one model."""
    n_sets, scores = len(division.targets), {"scores": ("float64", (n_metrics,))}
    if not sums:
        return {**scores, "entries": ("float64", (n_sets, n_metrics))}
    if schema.task == "regression":
        return {**scores, "squared": ("float64", (n_sets,)), "absolute": ("float64", (n_sets,))}
    return {
        **scores,
        "named": ("int32", (n_sets, len(schema.classes))),
        "hits": ("int32", (n_sets, len(schema.classes))),
        "loss": ("float64", (n_sets,)),
        "histograms": ("int32", (schema.n_outputs, 2, n_bins(schema))),
        "bands": ("int32", (n_sets, schema.n_outputs, 2, n_bands(schema))),
    }


def counts_add_up(report: Report, division: Division) -> bool:
    """Say whether a report of the right shapes counts each row of each set once."""
    if "bands" not in report:
        return True
    named, hits, histograms, bands = (report[name] for name in ("named", "hits", "histograms", "bands"))
    sides = division.sides(bands.shape[2])
    return bool(
        min(hits.min(), histograms.min(), bands.min()) >= 0
        and (hits <= np.minimum(named, division.targets)).all()
        and (named.sum(axis=2) == division.targets.sum(axis=1)).all()
        and (bands.sum(axis=4) == sides).all()
        and (histograms.sum(axis=3) == sides[0]).all()
    )


def without_sums(report: Report, division: Division, schema: Schema, extra: ExtraMetric | None) -> Report:
    """Replace the sums by the entries that they give for the site's own scores."""
    (entries,) = break_down([site_sums(division, report)], report["scores"], schema, extra)
    return {"scores": report["scores"], "entries": entries}


def extra_metric(job: Job) -> ExtraMetric | None:
    """Return the job's further metric, which must be one that sums can give."""
    if job.own_metric is None or isinstance(job.own_metric, ExtraMetric):
        return job.own_metric
    raise InputError(
        "A metric of your own needs all test rows in one place, and here the clients hold them. "
        "Give the server a --test file, or use a built-in metric."
    )


def site_sums(division: Division, report: Mapping[str, np.ndarray]) -> SiteSums:
    sums = {name: report[name] for name in SUMS if name in report}
    return SiteSums(division, sums, report.get("histograms"), report.get("bands"))
