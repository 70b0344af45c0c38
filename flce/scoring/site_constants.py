"""What a site would report about constant predictions. The server works it out from the site's targets."""

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Weighting
from flce.data.schema import Schema
from flce.scoring.coarse_histograms import n_bands
from flce.scoring.divided_rows import Report
from flce.scoring.divisions import ANCHORS, Division
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.metrics import constant_outputs
from flce.scoring.tallies import CONSTANTS, Tally, TargetSummary, tally_outputs


def candidates(summaries: list[TargetSummary], schema: Schema, weighting: Weighting) -> Tensor:
    """Return the outputs (candidates, outputs) among which every metric finds its best constant."""
    sums = np.sum([summary.sums for summary in summaries], axis=0)
    if schema.task == "regression":
        return torch.tensor(np.append(CONSTANTS, sums[0] / sum(each.n_rows for each in summaries)))[:, None]
    constants = constant_outputs(torch.tensor(np.repeat(np.arange(len(sums)), sums)), schema)
    if weighting == "rows":
        return constants
    shares = np.mean([each.sums / each.n_rows for each in summaries], axis=0)
    prior = torch.tensor(shares, dtype=torch.float32).clamp(min=1e-30).log()[None]
    return torch.cat([constants, prior.diff(dim=1) if schema.task == "binary" else prior])


def tally_constants(
    constants: Tensor, summary: TargetSummary, schema: Schema, sums: bool, extra: ExtraMetric | None
) -> Tally:
    """Score constants on one site. The mean absolute error is known only for `CONSTANTS`."""
    if schema.task != "regression":
        groups = [constant.expand(1, summary.n_rows, -1) for constant in constants]
        return tally_outputs(
            groups, np.repeat(np.arange(len(summary.sums)), summary.sums), schema, sums, extra
        )
    values, known = constants[:, 0].numpy(), dict(zip(CONSTANTS, summary.sums[2:], strict=True))
    squared = summary.variance + (values - summary.sums[0] / summary.n_rows) ** 2
    absolute = np.array([known.get(value, np.inf) for value in values]) / summary.n_rows
    r2, scale = 1 - squared / (summary.variance or np.nan), schema.target_scale
    return Tally(np.column_stack([r2, -scale * np.sqrt(squared), -scale * absolute]))


def report_constants(
    constants: Tensor, summary: TargetSummary, division: Division, schema: Schema, extra: ExtraMetric | None
) -> Report:
    """As `DividedRows.report` with sums. A set's absolute error is interpolated between the anchors."""
    tally, targets = tally_constants(constants, summary, schema, True, extra), division.targets
    if schema.task == "regression":
        values, scale = constants.numpy(), schema.target_scale
        squared = targets[:, 2] - 2 * values * targets[:, 1] + values**2 * targets[:, 0]
        absolute = np.column_stack([np.interp(values[:, 0], ANCHORS, each[3:]) for each in targets])
        return {"scores": tally.scores, "squared": scale**2 * squared, "absolute": scale * absolute}
    logits = torch.cat([0 * constants, constants], dim=1) if schema.task == "binary" else constants
    is_named = np.eye(len(schema.classes))[logits.argmax(dim=1).numpy(), None]
    rows, sides = targets.sum(axis=1, keepdims=True), division.sides(schema.n_outputs)
    bands = np.zeros((len(constants), *sides.shape, n_bands(schema)))
    bands[..., 0] = sides  # Rows with one output share the first band.
    return {
        "scores": tally.scores,
        "named": rows * is_named,
        "hits": targets * is_named,
        "loss": -logits.double().log_softmax(dim=1).numpy() @ targets.T,
        "histograms": np.asarray(tally.histograms),
        "bands": bands,
    }
