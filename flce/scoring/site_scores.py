"""Combining what the holders of test rows report into scores, whatever kind of model they scored."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.tasks import TASK_METRICS
from flce.data.federation import Samples, Weighting
from flce.data.schema import Schema
from flce.scoring.divided_rows import DividedRows, Report, site_sums, without_sums
from flce.scoring.divisions import Division, plan_blocks
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.site_breakdown import break_down, join, joint_breakdown
from flce.scoring.site_constants import candidates, report_constants, tally_constants
from flce.scoring.tallies import Tally, TargetSummary, pool_rows, summarise_targets


class SiteTestRows(NamedTuple):
    """What the server knows of one site's test rows."""

    digest: str
    summary: TargetSummary
    division: Division


def hold_at_sites(
    tests: Mapping[str, Samples], schema: Schema, weighting: Weighting
) -> tuple[dict[str, DividedRows], dict[str, SiteTestRows]]:
    """Return the sites' side and the server's side of test rows that are all in this process."""
    plan = plan_blocks([len(rows) for rows in tests.values()], weighting)
    divided = {name: DividedRows(rows, schema, plan) for name, rows in tests.items()}
    return divided, {
        name: SiteTestRows(rows.digest, summarise_targets(rows.targets, schema), divided[name].division)
        for name, rows in tests.items()
    }


class SiteScores:
    def __init__(
        self,
        schema: Schema,
        extra: ExtraMetric | None,
        sites: Mapping[str, SiteTestRows],
        weighting: Weighting,
    ) -> None:
        self._schema, self._extra, self._weighting = schema, extra, weighting
        self.needs_sums = weighting == "rows"
        """Whether tallies and reports must come with their sums."""
        self._names = tuple(sorted(sites, key=lambda name: (sites[name].digest, name)))
        self._summaries = [sites[name].summary for name in self._names]
        self._divisions = [sites[name].division for name in self._names]
        self.breakdown = joint_breakdown(self._names, self._divisions, self._schema)
        self.digest = digest([sites[name].digest for name in self._names], weighting)
        sizes, sums = zip(*self._summaries, strict=True)
        self.targets = TargetSummary(sum(sizes), np.sum(sums, axis=0))
        self.rows_by_site = {name: held.summary.n_rows for name, held in sites.items()}
        self._has_metric = np.array([self._has_score(summary) for summary in self._summaries])
        if not (self.needs_sums or self._has_metric.any(axis=0).all()):
            raise InputError(
                "No client's test rows hold two different targets, so no site can tell good models from "
                "bad. Use --weighting rows, or give the clients more test rows."
            )

    def from_tallies(self, tallies: Mapping[str, Tally]) -> np.ndarray:
        """Return (models, 1 + sites, metrics): the scores on all rows, and on each site's."""
        return self._combine([tallies[name] for name in self._names])

    def from_reports(self, reports: Mapping[str, Report]) -> np.ndarray:
        """Return (models, entries, metrics), with every entry of the breakdown."""
        return self._entries([reports[name] for name in self._names])

    def constant_scores(self) -> np.ndarray:
        """Return (entries, metrics): those of the constant prediction that is best by each metric."""
        schema, extra = self._schema, self._extra
        constants = candidates(self._summaries, schema, self._weighting)
        tallies = [
            tally_constants(constants, each, schema, self.needs_sums, extra) for each in self._summaries
        ]
        best, reports = constants[self._combine(tallies)[:, 0].argmax(axis=0)], []
        for summary, division in zip(self._summaries, self._divisions, strict=True):
            report = report_constants(best, summary, division, schema, extra)
            reports.append(report if self.needs_sums else without_sums(report, division, schema, extra))
        return self._entries(reports).diagonal(axis1=0, axis2=2).copy()

    def claims(self, reports: Mapping[str, Report]) -> dict[str, np.ndarray]:
        """Return (models, 2 × metrics) by site: the scores that it states, and those that its counts give."""
        claims = {}
        for name, summary in zip(self._names, self._summaries, strict=True):
            tally = _tally(reports[name])
            is_counted = tally.confusion is not None
            counted = pool_rows([tally], [summary], self._schema, self._extra) if is_counted else tally.scores
            claims[name] = np.hstack([tally.scores, counted])
        return claims

    def _combine(self, tallies: list[Tally]) -> np.ndarray:
        """Return (models, 1 + sites, metrics)."""
        by_site = np.stack([tally.scores for tally in tallies], axis=1)
        if self.needs_sums:
            overall = pool_rows(tallies, self._summaries, self._schema, self._extra)
        else:
            overall = np.where(self._has_metric, by_site, 0).sum(axis=1) / self._has_metric.sum(axis=0)
        return np.concatenate([overall[:, None], np.where(self._has_metric, by_site, np.nan)], axis=1)

    def _entries(self, reports: list[Report]) -> np.ndarray:
        scores = self._combine([_tally(report) for report in reports])
        if self.needs_sums:
            sums = [site_sums(*site) for site in zip(self._divisions, reports, strict=True)]
            by_site = break_down(sums, scores[:, 0], self._schema, self._extra)
        else:
            by_site = [self._share_of_mean(place, each, scores[:, 0]) for place, each in enumerate(reports)]
        with np.errstate(invalid="ignore"):  # A diverged model's entries are not finite.
            entries = join(by_site, self._divisions, self.breakdown)
        entries[:, : scores.shape[1]] = scores
        return entries

    def _share_of_mean(self, place: int, report: Report, mean: np.ndarray) -> np.ndarray:
        """Turn a site's own entries into what it adds to those of the mean over sites."""
        entries, n_sites = report["entries"].copy(), self._has_metric.sum(axis=0)
        with np.errstate(invalid="ignore"):
            if self._divisions[place].n_blocks == 1:
                entries[:, 1] = (report["scores"] - mean) * np.sqrt(n_sites / np.maximum(1, n_sites - 1))
        return np.where(self._has_metric[place], entries / n_sites, 0)

    def _has_score(self, summary: TargetSummary) -> list[bool]:
        """Say which metrics a site has: R² and those that rank rows need two different targets."""
        varies, extra = summary.varies(self._schema), self._extra
        usual = [varies or metric not in ("auc", "r2") for metric in TASK_METRICS[self._schema.task]]
        return [*usual, varies or extra.sought_class is None] if extra else usual


def _tally(report: Report) -> Tally:
    if "histograms" not in report:
        return Tally(report["scores"])
    confusion = np.stack([report["hits"][:, 0], report["named"][:, 0]], axis=1)
    return Tally(report["scores"], confusion, report["histograms"])
