"""Scoring models of which only the outputs are at hand: on the server's test set, or on the clients' own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from flce.core.breakdown import Breakdown
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.tasks import TASK_METRICS
from flce.data.federation import Federation, Samples
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.own_metric import OwnMetric, metric_digest
from flce.scoring.scorer import Scorer
from flce.scoring.site_scores import SiteScores, hold_at_sites
from flce.scoring.tallies import TargetSummary, summarise_targets


class OutputScores(ABC):
    rows: Sequence[Samples]
    """The rows that the outputs must be for, in this order."""
    breakdown: Breakdown
    targets: TargetSummary
    rows_by_site: Mapping[str, int] = {}

    def __init__(self, federation: Federation, metric: OwnMetric | ExtraMetric | None) -> None:
        schema = federation.schema
        self.own_metric = metric.name if metric else None
        self.metrics = TASK_METRICS[schema.task] + ((metric.name,) if metric else ())
        weighting = federation.weighting if federation.client_tests else None
        self.digest = digest(
            weighting, schema.task, schema.n_outputs, schema.target_scale, metric_digest(metric)
        )
        """A fingerprint of how outputs are scored. It leaves out the rows."""

    @abstractmethod
    def score(self, outputs: np.ndarray) -> np.ndarray:
        """Turn outputs (models, rows, outputs) into scores (models, entries, metrics)."""

    @abstractmethod
    def constant_scores(self) -> np.ndarray: ...


class _AtServer(OutputScores):
    def __init__(self, federation: Federation, metric: OwnMetric | ExtraMetric | None) -> None:
        assert federation.test is not None
        super().__init__(federation, metric)
        self.rows, self._scorer = [federation.test], Scorer(federation.schema, federation.test, metric)
        self.breakdown = self._scorer.breakdown
        self.targets = summarise_targets(federation.test.targets, federation.schema)

    def score(self, outputs: np.ndarray) -> np.ndarray:
        return self._scorer.score(torch.from_numpy(outputs))

    def constant_scores(self) -> np.ndarray:
        return self._scorer.constant_scores()


class _AtSites(OutputScores):
    """The outputs are for all sites' rows, one site after another."""

    def __init__(self, federation: Federation, metric: OwnMetric | ExtraMetric | None) -> None:
        if isinstance(metric, OwnMetric):
            raise InputError(
                "A metric of your own needs all test rows in one place, and here the clients hold them. "
                "Give the server a --test file, or use a built-in metric."
            )
        schema, tests, self._metric = federation.schema, federation.client_tests, metric
        self._divided, held = hold_at_sites(tests, schema, federation.weighting)
        self._sites = sites = SiteScores(schema, metric, held, federation.weighting)
        super().__init__(federation, metric)
        self.breakdown, self.targets, self.rows_by_site = sites.breakdown, sites.targets, sites.rows_by_site
        self.rows = [tests[name] for name in self.breakdown.sites]

    def score(self, outputs: np.ndarray) -> np.ndarray:
        by_site = torch.from_numpy(outputs).float().split([len(rows) for rows in self.rows], dim=1)
        reports = {
            name: self._divided[name].report_outputs(own, self._metric, sums=self._sites.needs_sums)
            for name, own in zip(self.breakdown.sites, by_site, strict=True)
        }
        return self._sites.from_reports(reports)

    def constant_scores(self) -> np.ndarray:
        return self._sites.constant_scores()


def output_scores(federation: Federation, metric: OwnMetric | ExtraMetric | None) -> OutputScores:
    return (_AtSites if federation.client_tests else _AtServer)(federation, metric)
