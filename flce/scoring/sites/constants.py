"""What a site would report about constant predictions. The server works it out from the site's targets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flce.data.schema import Schema
from flce.scoring.constants import constant_outputs
from flce.scoring.sites.divisions import SiteTestRows
from flce.scoring.sites.histograms import count_in_bins, n_bands
from flce.scoring.sites.pooling import without_sums
from flce.scoring.sites.report import Report, ReportForm, rows_by_side
from flce.scoring.sums.targets import FINE_ANCHORS, TargetSummary

NUMBERS_AT_ONCE = 2**20


def usual_constants(summaries: Sequence[TargetSummary], schema: Schema, sites_count_alike: bool) -> Tensor:
    """Return what `constant_outputs` would for the sites' rows. Known anchors stand in for a median."""
    sums = np.sum([summary.sums for summary in summaries], axis=0)
    if schema.task == "survival":
        return torch.zeros(1, 1)
    if schema.task == "regression":
        return torch.tensor(np.append(FINE_ANCHORS, sums[1] / sums[0]))[:, None]
    constants = constant_outputs(torch.tensor(_labels(sums)), schema)
    if not sites_count_alike:
        return constants
    shares = np.mean([each.sums / each.n_rows for each in summaries], axis=0)
    prior = torch.tensor(shares, dtype=torch.float32).clamp(min=1e-30).log()[None]
    return torch.cat([constants, prior.diff(dim=1) if schema.task == "binary" else prior])


def report_constants(constants: Tensor, site: SiteTestRows, form: ReportForm) -> Report:
    """Return what `DividedRows.report` would for constant outputs (constants, outputs)."""
    schema, targets = form.schema, site.targets(form.in_detail)

    def sum_errors(summary: TargetSummary) -> Report:
        values = constants.numpy()
        return {name: each.sum_constants(values, summary, schema) for name, each in form.row_metrics.items()}

    report = sum_errors(targets)
    if schema.classes:
        report |= _count(constants, site, form)
    else:
        sums = site.summary.named_sums(schema) | sum_errors(site.summary)
        report["scores"] = np.hstack([metric.score(sums) for metric in form.metrics])
    return without_sums(report, site, form) if form.in_detail and not form.has_sums else report


def _count(constants: Tensor, site: SiteTestRows, form: ReportForm) -> Report:
    """The order of the rows plays no part, so any with the site's counts of classes will do."""
    schema, targets, labels = form.schema, site.targets(form.in_detail), _labels(site.summary.sums)
    at_once = max(1, NUMBERS_AT_ONCE // (len(labels) * constants.shape[1]))
    outputs = [part[:, None].expand(-1, len(labels), -1) for part in constants.split(at_once)]
    scores = [
        torch.stack([each(own, torch.tensor(labels), schema) for each in form.metrics], 1) for own in outputs
    ]
    logits = torch.cat([0 * constants, constants], dim=1) if schema.task == "binary" else constants
    is_named = np.eye(len(schema.classes))[logits.argmax(dim=1).numpy(), None]
    sides = rows_by_side(targets, schema)
    bands = np.zeros((len(constants), *sides.shape, n_bands(schema)))
    bands[..., 0] = sides  # Rows with one output share the first band.
    return {
        "scores": torch.cat(scores).double().numpy(),
        "named": targets.rows_by_set[:, None] * is_named,
        "hits": targets.by_set * is_named,
        "histograms": np.concatenate([count_in_bins(own, labels, schema)[0] for own in outputs]),
        "bands": bands,
    }


def _labels(class_counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(class_counts)), class_counts.astype(int))
