"""A score's noise and parts, from the sums that each site reports over its sets of test rows.

Rows are held out site by site, so each site is a stratum: a block is compared with its site's other blocks.
A site with a single block is compared with all rows, which counts its difference from the others as noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.digests import digest
from flce.core.tasks import TASK_METRICS
from flce.data.schema import Schema
from flce.scoring.coarse_histograms import band_means, spread_over_bins
from flce.scoring.divisions import Division, class_sets
from flce.scoring.extra_metrics import ExtraMetric
from flce.scoring.formulas import FORMULAS, Formula, Sums, jackknife, ratio
from flce.scoring.scorer import N_BLOCKS

MOST_BLOCKS = 2 * N_BLOCKS
"""Beyond this, blocks of different sites share an entry. Sites are independent, so their deviations add."""
_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class SiteSums:
    """One site's report on some models."""

    division: Division
    sums: Sums
    """By set, as `flce.scoring.formulas` names them, without those that the division holds."""
    histograms: np.ndarray | None = None
    """(models, outputs, 2, bins), as in a `Tally`."""
    bands: np.ndarray | None = None
    """(models, sets, outputs, 2, bands): each set's histograms, coarsely."""

    def of_models(self, models: slice) -> "SiteSums":
        histograms, bands = (None if each is None else each[models] for each in (self.histograms, self.bands))
        return SiteSums(self.division, {name: s[models] for name, s in self.sums.items()}, histograms, bands)


def joint_breakdown(sites: tuple[str, ...], divisions: Sequence[Division], schema: Schema) -> Breakdown:
    """Name the entries that `join` makes of the sites' own."""
    n_blocks = min(MOST_BLOCKS, sum(division.n_blocks for division in divisions))
    n_strata = sum(division.n_blocks > 1 for division in divisions)
    return Breakdown(
        sites,
        n_blocks if n_blocks > 1 else 0,
        class_sets(schema),
        tuple(sorted({name for division in divisions for name in division.slices})),
        int(np.clip(n_strata, 1, N_BLOCKS)),
        digest([(division.digest, division.slices) for division in divisions]),
    )


def join(by_site: Sequence[np.ndarray], divisions: Sequence[Division], breakdown: Breakdown) -> np.ndarray:
    """Add each site's entries (models, sets, metrics) up to (models, entries, metrics).

    The entries of the sites' own scores are left at 0.
    """
    entries, first = np.zeros((len(by_site[0]), breakdown.size, by_site[0].shape[2])), 0
    slices = {name: breakdown.at_slices.start + place for place, name in enumerate(breakdown.slices)}
    for own, division in zip(by_site, divisions, strict=True):
        entries[:, 0] += own[:, 0]
        if breakdown.n_blocks:
            blocks = breakdown.at_blocks.start + (first + np.arange(division.n_blocks)) % breakdown.n_blocks
            entries[:, blocks] += own[:, division.at_blocks]
        entries[:, breakdown.at_classes] += own[:, division.at_classes]
        entries[:, [slices[name] for name in division.slices]] += own[:, division.at_slices]
        first += division.n_blocks
    return entries


def break_down(
    sites: Sequence[SiteSums], scores: np.ndarray, schema: Schema, extra: ExtraMetric | None
) -> list[np.ndarray]:
    """Divide the scores (models, metrics) on all sites' rows together.

    Return (models, sets, metrics) for each site: a deviation for a block, and a part for any other set.
    """
    is_ranked = extra is not None and extra.sought_class is not None
    largest = max(1 if site.histograms is None else site.histograms[0].size for site in sites)
    step = max(1, _NUMBERS_AT_ONCE // (largest * N_BLOCKS if is_ranked else 8 * largest))
    with np.errstate(all="ignore"):  # A diverged model's sums are not finite.
        chunks = [
            _break_down([site.of_models(slice(first, first + step)) for site in sites], schema, extra)
            for first in range(0, len(scores), step)
        ]
    by_site = [np.concatenate(own) for own in zip(*chunks, strict=True)]
    # Rounding and histograms leave a small gap to the scores, which is spread evenly over the rows.
    rows = [site.division.sums(schema)["rows"][0] for site in sites]
    known = np.where(np.isfinite(scores), scores, np.nan)
    gap = (known - sum(own[:, 0] for own in by_site)) / sum(counts[0] for counts in rows)
    for own, site, counts in zip(by_site, sites, rows, strict=True):
        counts = counts.copy()
        counts[site.division.at_blocks] = 0
        own += gap[:, None] * counts[:, None]
    return by_site


def _break_down(sites: Sequence[SiteSums], schema: Schema, extra: ExtraMetric | None) -> list[np.ndarray]:
    sums = [site.division.sums(schema) | site.sums for site in sites]
    divisions, columns = [site.division for site in sites], []
    for name in TASK_METRICS[schema.task]:
        columns.append(_auc(sites) if name == "auc" else _by_formula(FORMULAS[name], sums, divisions))
    if extra:
        if extra.sought_class is not None:
            sums = [own | {"histograms": _histograms(site)} for own, site in zip(sums, sites, strict=True)]
        columns.append(_by_formula(extra.formula, sums, divisions))
    return [np.stack(own, axis=2) for own in zip(*columns, strict=True)]


def _histograms(site: SiteSums) -> np.ndarray:
    assert site.bands is not None and site.histograms is not None
    return spread_over_bins(site.bands[:, :, 0], site.histograms[:, 0])


def _by_formula(formula: Formula, sums: list[Sums], divisions: list[Division]) -> Iterator[np.ndarray]:
    """The deviations are those of the stratified delete-a-block jackknife."""
    total = {name: np.sum([own[name][:, :1] for own in sums], axis=0) for name in sums[0]}
    for own, division in zip(sums, divisions, strict=True):
        entries, at_blocks = formula.parts(own, total), division.at_blocks
        site, blocks = ({name: each[:, at] for name, each in own.items()} for at in (slice(1), at_blocks))
        others = {name: total[name] - site[name] for name in total}
        if division.n_blocks == 1:
            pull = formula.score(total) - formula.score(others)
            entries[:, at_blocks] = np.nan_to_num(pull * np.sqrt(others["rows"] / total["rows"]))
        else:
            # The site's other blocks stand in for the one that is left out, so the site keeps its weight.
            weights = (site["rows"] / (site["rows"] - blocks["rows"]))[0]
            without = {
                name: others[name] + np.einsum("mb...,b->mb...", site[name] - blocks[name], weights)
                for name in total
            }
            entries[:, at_blocks] = jackknife(formula.score(without))
        yield entries


def _auc(sites: Sequence[SiteSums]) -> Iterator[np.ndarray]:
    """Two rows in the wrong order share that shortfall. The deviations are those of DeLong et al. (1988)."""
    pooled = np.asarray(sum(np.asarray(site.histograms) for site in sites))
    counts = np.sum(pooled, axis=-1, keepdims=True)
    shares = ratio(pooled, counts)
    below = shares.cumsum(axis=-1) - shares / 2
    # For a row in each bin: the share of the other side's rows that are on the wrong side of it.
    wrong = np.stack([below[:, :, 1], 1 - below[:, :, 0]], axis=2)
    overall = (wrong * shares).sum(axis=-1, keepdims=True)
    held = (counts > 0).all(axis=2, keepdims=True)
    weights = ratio(held, counts * held.sum(axis=1, keepdims=True))
    n_rows = counts[0, 0].sum()
    for site in sites:
        assert site.bands is not None and site.histograms is not None
        by_band = band_means(wrong, site.histograms, site.bands.shape[-1])
        rows, at_blocks = site.division.targets.sum(axis=1), site.division.at_blocks
        entries = rows / n_rows - np.einsum("msoab,moab->ms", site.bands, by_band * weights) / 2
        pulls = np.einsum("msoab,moab->ms", site.bands[:, at_blocks], (overall - by_band) * weights)
        if (n_blocks := site.division.n_blocks) == 1:
            entries[:, at_blocks] = ratio(pulls, np.sqrt(1 - rows[0] / n_rows))
        else:
            centred = pulls - pulls.sum(axis=1, keepdims=True) * rows[at_blocks] / rows[0]
            entries[:, at_blocks] = centred * np.sqrt(n_blocks / (n_blocks - 1))
        yield entries
