"""Scoring models on the test rows that the clients hold."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.tasks import METRICS
from flce.data.federation import Weighting
from flce.federated.cohort import Cohort
from flce.federated.judges import Judge
from flce.federated.tallies import (
    CONSTANTS,
    Tally,
    TargetSummary,
    pool_rows,
    tally_outputs,
)
from flce.training.metrics import constant_outputs


class SiteJudge(Judge):
    """Clients hold the test rows, and report only scores and sums. Each holder is a block."""

    def __init__(
        self, cohort: Cohort, sites: Mapping[str, tuple[str, TargetSummary]], weighting: Weighting
    ) -> None:
        """`sites` gives each holder's digest of its test rows, and a summary of their targets."""
        if cohort.job.own_metric:
            raise InputError(
                "A metric of your own needs all test rows in one place, and here the clients hold them. "
                "Give the server a --test file, or use a built-in metric."
            )
        self._cohort, self._schema, self._by_rows = cohort, cohort.job.schema, weighting == "rows"
        self.blocks = tuple(sorted(sites, key=lambda name: (sites[name][0], name)))
        self._summaries = [sites[name][1] for name in self.blocks]
        self.digest = digest([sites[name][0] for name in self.blocks], weighting)
        sizes, sums = zip(*self._summaries, strict=True)
        self.targets = TargetSummary(sum(sizes), np.sum(sums, axis=0))
        self.floats_per_scoring = cohort.floats_per_scoring
        self._has_metric = np.array([self._has_score(summary) for summary in self._summaries])
        if not (self._by_rows or self._has_metric.any(axis=0).all()):
            raise InputError(
                "No client's test rows hold two different targets, so no site can tell good models from "
                "bad. Use --weighting rows, or give the clients more test rows."
            )

    def score(self, params: Tensor) -> Tensor:
        tallies = self._cohort.tally(params, sums=self._by_rows)
        return torch.from_numpy(self._combine([tallies[name] for name in self.blocks]))

    def constant_scores(self) -> np.ndarray:
        tally = (
            self._tally_constant_values if self._schema.task == "regression" else self._tally_constant_classes
        )
        scores = self._combine([tally(summary) for summary in self._summaries])
        return np.take_along_axis(scores, scores[:, :1].argmax(axis=0)[None], axis=0)[0]

    def regression_concordance(self, params: Tensor) -> np.ndarray:
        """Average the sites' concordances by their pairs of rows: rows at two sites cannot be compared."""
        by_site = self._cohort.order_test_rows(params)
        shares = np.ma.masked_invalid([by_site[name] for name in self.blocks])
        pairs = [summary.n_rows * (summary.n_rows - 1) for summary in self._summaries]
        return np.asarray(np.ma.filled(np.ma.average(shares, axis=0, weights=pairs), np.nan))

    def _combine(self, tallies: list[Tally]) -> np.ndarray:
        by_site = np.stack([tally.scores for tally in tallies], axis=1)
        if self._by_rows:
            overall = pool_rows(tallies, self._summaries, self._schema)
        else:
            overall = np.where(self._has_metric, by_site, 0).sum(axis=1) / self._has_metric.sum(axis=0)
        return np.concatenate([overall[:, None], np.where(self._has_metric, by_site, np.nan)], axis=1)

    def _has_score(self, summary: TargetSummary) -> list[bool]:
        """Say which metrics a site has: the AUC and R² need two different targets."""
        varies = summary.varies(self._schema)
        return [varies or metric not in ("auc", "r2") for metric in METRICS[self._schema.task]]

    def _tally_constant_classes(self, summary: TargetSummary) -> Tally:
        """Score constant predictions on one site. Its counts of the classes are enough for that."""
        classes = np.arange(len(summary.sums))
        constants = constant_outputs(torch.tensor(np.repeat(classes, self.targets.sums)), self._schema)
        if not self._by_rows:
            shares = np.mean([each.sums / each.n_rows for each in self._summaries], axis=0)
            prior = torch.tensor(shares, dtype=torch.float32).clamp(min=1e-30).log()[None]
            constants = torch.cat([constants, prior.diff(dim=1) if self._schema.task == "binary" else prior])
        groups = [constant.expand(1, summary.n_rows, -1) for constant in constants]
        return tally_outputs(groups, np.repeat(classes, summary.sums), self._schema, self._by_rows)

    def _tally_constant_values(self, summary: TargetSummary) -> Tally:
        """Score `CONSTANTS` and the mean of all test targets on one site. The mean's MAE is unknown."""
        constants = np.append(CONSTANTS, self.targets.sums[0] / self.targets.n_rows)
        squared = summary.variance + (constants - summary.sums[0] / summary.n_rows) ** 2
        absolute = np.append(summary.sums[2:] / summary.n_rows, np.inf)
        r2, scale = 1 - squared / (summary.variance or np.nan), self._schema.target_scale
        return Tally(np.column_stack([r2, -scale * np.sqrt(squared), -scale * absolute]))
