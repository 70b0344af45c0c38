"""The test set that the clients hold between them. The server gets only their reports."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from flce.core.breakdown import N_BLOCKS, Breakdown
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data.federation import Samples, Weighting
from flce.data.schema import Schema
from flce.scoring.columns import score_outputs
from flce.scoring.metrics.metric import Metric
from flce.scoring.sites.constants import report_constants, usual_constants
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.divisions import SiteTestRows, class_sets, plan_blocks
from flce.scoring.sites.pooling import entries_by_site, pooled_scores
from flce.scoring.sites.report import Report, ReportForm, site_metrics
from flce.scoring.sums.targets import TargetSummary
from flce.scoring.test_sets.test_set import TestSet

MOST_BLOCKS = {"rows": 2 * N_BLOCKS, "site": 50 * N_BLOCKS}
"""Beyond this, blocks of different sites share an entry. Sites are independent, so their deviations add.

Where every site counts alike, its own blocks also give the noise of its own score.
"""


class SiteTestSet(TestSet):
    def __init__(
        self,
        schema: Schema,
        sites: Mapping[str, SiteTestRows],
        weighting: Weighting,
        extra: Metric | None = None,
    ) -> None:
        super().__init__(schema, extra)
        self.weighting, self.rows, self._columns = weighting, [], site_metrics(schema, extra)
        names = tuple(
            sorted(sites, key=lambda name: (sites[name].breakdown.dealt_from, sites[name].digest, name))
        )
        self._sites = [sites[name] for name in names]
        self.breakdown = _joint_breakdown(names, [site.breakdown for site in self._sites], schema, weighting)
        self.digest = digest([site.digest for site in self._sites], weighting)
        sums = np.sum([site.summary.by_set for site in self._sites], axis=0)
        self.targets = TargetSummary(sums, not schema.classes)
        self.rows_by_site = {name: site.summary.n_rows for name, site in sites.items()}
        varies = np.array([site.summary.varies(schema) for site in self._sites])
        self._has_metric = varies[:, None] | [not metric.needs_two_targets for metric in self._columns]
        if weighting == "site" and not varies.any():
            raise InputError(
                "No client's test rows hold two different targets, so no site can tell good models from "
                "bad. Use --weighting rows, or give the clients more test rows."
            )

    @classmethod
    def of_rows(
        cls, schema: Schema, tests: Mapping[str, Samples], weighting: Weighting, extra: Metric | None = None
    ) -> "SiteTestSet":
        """Return the test set of rows that are all in this process, and still count as each client's own."""
        plan = plan_blocks([len(rows) for rows in tests.values()], weighting)
        held = {name: DividedRows(rows, schema, plan) for name, rows in tests.items()}
        test_set = cls(schema, {name: own.described for name, own in held.items()}, weighting, extra)
        test_set.held_by_sites, test_set.rows = held, [tests[name] for name in test_set.breakdown.sites]
        return test_set

    def form(self, *, in_detail: bool) -> ReportForm:
        """Return what to ask the sites for."""
        return ReportForm(self.schema, self._columns, in_detail, has_sums=self.weighting == "rows")

    def score(self, outputs: Tensor) -> np.ndarray:
        by_site, reports = outputs.float().split([len(rows) for rows in self.rows], dim=1), {}
        for name, rows, own in zip(self.breakdown.sites, self.rows, by_site, strict=True):
            scores = score_outputs(own, torch.tensor(rows.targets), self.schema, self.extra)
            reports[name] = self.held_by_sites[name].report(scores, [own], self.form(in_detail=True))
        return self.entries_from(reports)

    def scores_from(self, reports: Mapping[str, Report]) -> np.ndarray:
        """Return the scores (models, metrics) on all rows. The reports need not be detailed."""
        ordered = [reports[name] for name in self.breakdown.sites]
        if self.weighting == "rows":
            return pooled_scores(ordered, self._sites, self.form(in_detail=False))
        by_site = np.stack([report["scores"] for report in ordered], axis=1)
        return np.asarray(np.where(self._has_metric, by_site, 0).sum(axis=1) / self._has_metric.sum(axis=0))

    def entries_from(self, reports: Mapping[str, Report]) -> np.ndarray:
        """Return (models, entries, metrics), from detailed reports."""
        scores, ordered = self.scores_from(reports), [reports[name] for name in self.breakdown.sites]
        return self._join(scores, ordered)

    def concordance_from(self, by_site: Mapping[str, np.ndarray]) -> np.ndarray:
        """Average the sites' concordances by their pairs of rows: rows at two sites cannot be compared."""
        shares = np.ma.masked_invalid([by_site[name] for name in self.breakdown.sites])
        pairs = [self.rows_by_site[name] * (self.rows_by_site[name] - 1) for name in self.breakdown.sites]
        return np.asarray(np.ma.filled(np.ma.average(shares, axis=0, weights=pairs), np.nan))

    def constant_scores(self, only: str | None = None) -> np.ndarray:
        usual = usual_constants([site.summary for site in self._sites], self.schema, self.weighting == "site")
        candidates = torch.cat([usual, *(metric.further_constants(usual) for metric in self._columns)])
        scores = self.scores_from(self._report_constants(candidates, in_detail=False))
        best = scores.argmax(axis=0)
        # Detailed reports would give a regression's scores from coarser summaries, so these scores stay.
        reports = self._report_constants(candidates[best], in_detail=True)
        return self._join(scores[best], list(reports.values())).diagonal(axis1=0, axis2=2).copy()

    def claims(self, reports: Mapping[str, Report]) -> dict[str, np.ndarray]:
        """Return (models, 2 × metrics) by site: the scores that it states, and those that its sums give."""
        claims, form = {}, self.form(in_detail=False)
        for name, site in zip(self.breakdown.sites, self._sites, strict=True):
            stated = reports[name]["scores"]
            counted = pooled_scores([reports[name]], [site], form) if form.has_sums else stated
            claims[name] = np.hstack([stated, counted])
        return claims

    def _report_constants(self, constants: Tensor, in_detail: bool) -> dict[str, Report]:
        sites, form = zip(self.breakdown.sites, self._sites, strict=True), self.form(in_detail=in_detail)
        return {name: report_constants(constants, site, form) for name, site in sites}

    @np.errstate(invalid="ignore")  # A diverged model's entries are not finite.
    def _join(self, scores: np.ndarray, reports: list[Report]) -> np.ndarray:
        """Return every entry: the scores, each site's own, and the sites' deviations and parts added up."""
        if self.weighting == "rows":
            by_site = entries_by_site(reports, self._sites, self.form(in_detail=True), scores)
        else:
            by_site = [self._share_of_mean(place, report, scores) for place, report in enumerate(reports)]
        joint, first = self.breakdown, 0
        entries = np.zeros((len(scores), joint.size, len(self.metrics)))
        stated = np.stack([report["scores"] for report in reports], axis=1)
        entries[:, 0], entries[:, joint.at_sites] = scores, np.where(self._has_metric, stated, np.nan)
        slices = {name: joint.at_slices.start + place for place, name in enumerate(joint.slices)}
        for own, sets in zip(by_site, (site.breakdown for site in self._sites), strict=True):
            if joint.n_blocks:
                blocks = joint.at_blocks.start + (first + np.arange(sets.n_blocks)) % joint.n_blocks
                entries[:, blocks] += own[:, sets.at_blocks]
            entries[:, joint.at_classes] += own[:, sets.at_classes]
            entries[:, [slices[name] for name in sets.slices]] += own[:, sets.at_slices]
            first += sets.n_blocks
        return entries

    def _share_of_mean(self, place: int, report: Report, mean: np.ndarray) -> np.ndarray:
        """Turn a site's own entries into what it adds to those of the mean over sites."""
        entries, n_sites = report["entries"].copy(), self._has_metric.sum(axis=0)
        if self._sites[place].breakdown.n_blocks == 1:
            entries[:, 1] = (report["scores"] - mean) * np.sqrt(n_sites / np.maximum(1, n_sites - 1))
        return np.where(self._has_metric[place], entries / n_sites, 0)


def _joint_breakdown(
    sites: tuple[str, ...], by_site: list[Breakdown], schema: Schema, weighting: Weighting
) -> Breakdown:
    counts = tuple(own.n_blocks for own in by_site)
    n_blocks = min(MOST_BLOCKS[weighting], sum(counts))
    return Breakdown(
        sites,
        n_blocks if n_blocks > 1 else 0,
        class_sets(schema),
        tuple(sorted({name for own in by_site for name in own.slices})),
        int(np.clip(sum(own.n_blocks > 1 for own in by_site), 1, N_BLOCKS)),
        digest([(own.digest, own.slices) for own in by_site]),
        min(own.dealt_from for own in by_site),
        counts if sum(counts) == n_blocks > 1 else (),
    )
