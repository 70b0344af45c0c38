"""The server's side of scoring at sites: from their reports to the scores of all their rows together.

These are the scores of the pooled rows, except that two rows in one bin of the histograms count as a tie.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from flce.scoring.entries import break_down
from flce.scoring.sites.divisions import SiteTestRows
from flce.scoring.sites.histograms import band_means, misordered_by_bin, spread_over_bins
from flce.scoring.sites.report import Report, ReportForm
from flce.scoring.sums.sums import Sums, add_up

_NUMBERS_AT_ONCE = 2**17


def pooled_scores(reports: Sequence[Report], sites: Sequence[SiteTestRows], form: ReportForm) -> np.ndarray:
    """Return (models, metrics), from set 0 of reports that have sums. A diverged model has NaN throughout."""
    scores = np.empty_like(reports[0]["scores"])
    for models, part in _few_models_at_a_time(reports):
        total = add_up([_sums(report, site, form, False) for report, site in zip(part, sites, strict=True)])
        if form.schema.classes:
            histograms = reduce(np.add, [report["histograms"] for report in part])
            total["histograms"] = histograms  # A binary model's one output stands where the one set would.
            misordered = np.einsum("moab,moab->mo", misordered_by_bin(histograms), histograms)
            total["misordered"] = misordered[:, None]
        with np.errstate(all="ignore"):
            scores[models] = np.hstack([metric.score(total) for metric in form.metrics])
    scores[np.any([np.isnan(report["scores"]).all(axis=1) for report in reports], axis=0)] = np.nan
    return scores


def entries_by_site(
    reports: Sequence[Report], sites: Sequence[SiteTestRows], form: ReportForm, scores: np.ndarray
) -> list[np.ndarray]:
    """Return what `break_down` makes of the scores (models, metrics), from detailed reports with sums."""
    needs_bins, chunks = any(metric.reads == "histograms" for metric in form.metrics), []
    for models, part in _few_models_at_a_time(reports):
        by_site = [_sums(report, site, form, True) for report, site in zip(part, sites, strict=True)]
        if form.schema.classes:
            misordered = misordered_by_bin(reduce(np.add, [report["histograms"] for report in part]))
            for sums, report in zip(by_site, part, strict=True):
                bands, histograms = report["bands"], report["histograms"]
                by_band = band_means(misordered, histograms, bands.shape[-1])
                sums["misordered"] = np.einsum("msoab,moab->mso", bands, by_band)
                if needs_bins:
                    sums["histograms"] = spread_over_bins(bands[:, :, 0], histograms[:, 0])
        holders = [(site.breakdown, sums) for site, sums in zip(sites, by_site, strict=True)]
        with np.errstate(all="ignore"):  # A diverged model's sums are not finite.
            chunks.append(break_down(holders, form.metrics, scores[models]))
    return [np.concatenate(own) for own in zip(*chunks, strict=True)]


def without_sums(report: Report, site: SiteTestRows, form: ReportForm) -> Report:
    """Replace a detailed report's sums by the entries that they give for the site's own scores."""
    (entries,) = entries_by_site([report], [site], form, report["scores"])
    return {"scores": report["scores"], "entries": entries}


def _sums(report: Report, site: SiteTestRows, form: ReportForm, in_detail: bool) -> Sums:
    names = [*form.row_metrics, *(("named", "hits") if form.schema.classes else ())]
    return site.targets(in_detail).named_sums(form.schema) | {name: report[name] for name in names}


def _few_models_at_a_time(reports: Sequence[Report]) -> Iterator[tuple[slice, list[Report]]]:
    """Split the models, which bounds the memory of the arrays that are made from their histograms."""
    size = reports[0]["histograms"][0].size if "histograms" in reports[0] else 1
    step = max(1, _NUMBERS_AT_ONCE // size)
    for first in range(0, len(reports[0]["scores"]), step):
        models = slice(first, first + step)
        yield models, [{name: array[models] for name, array in report.items()} for report in reports]
