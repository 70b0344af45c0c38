"""Volatility: how far reward shares move with the aggregation strategy (Geimer et al., 2025).

Two controls say what to make of it: the same strategy under another seed, and an equal payout.
"""

from itertools import combinations
from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import Field

from flce.core.figures import COLOURS, shorten
from flce.estimators.reuse.combine import Combine
from flce.pipelines.studies import shares
from flce.pipelines.studies.cell import Cell, CellRows
from flce.pipelines.studies.panels import Findings, draw_panels, style
from flce.pipelines.studies.shares import (
    DISTANCES,
    by_dataset,
    by_run,
    distances,
    ratio_of_means,
    run_shares,
    score_runs,
    share_table,
)
from flce.pipelines.studies.statistics import mean, summarise_measures
from flce.pipelines.studies.study import Study

VERSION = shares.VERSION
EQUAL, RESEEDED = "equal payout", "between two seeds"
CHANGES = {"both": "other strategy and seed", "strategy": "other strategy", "seed": "other seed"}


def measure(
    cell: Cell,
    *,
    runs: Annotated[int, Field(ge=2, le=100)] = 2,
    combine: Combine = "linear",
    test_rows: Annotated[int, Field(ge=2)] | None = None,
) -> CellRows:
    """Return a row per run and client. Runs differ in the training seed alone."""
    return [row for run in range(runs) for row in run_shares(cell, run, combine, test_rows)]


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by = ["dataset", *study.vary]
    federation, variants = [*by, "seed"], list(rows.variant.unique())
    gaps = pair_differences(rows, federation)
    away = summarise_measures(size_distances(rows, federation), [*by, "variant"], list(DISTANCES))
    noise = split_volatility(gaps, federation, list(rows.dataset.unique()))
    unpaired = gaps[gaps.change != "strategy"].assign(difference=gaps.difference.abs())
    pairs = unpaired.groupby(["dataset", "variant", "other"], sort=False).difference.agg(["mean", "max"])
    scores = score_runs(rows, federation, "variant")
    tables = {"noise": noise, "pairs": pairs.reset_index(), "distances": away, "scores": scores}

    figures: dict[str, Figure] = {}
    if len(gaps):
        title = f"{study.name}: a client's share in two runs on the same data"
        figures |= draw_panels(
            gaps, [], _draw_tail, "differences", title=title,
            xlabel="Difference, % of the reward", ylabel="% that differ by more", share_y=True,
        )  # fmt: skip
        figures |= draw_panels(
            tables["pairs"], [], lambda axes, part: _draw_pairs(axes, part, variants), "pairs",
            title=f"{study.name}: mean difference in a client's share, in % of the reward; the diagonal is "
            "the seed alone", xlabel="", share_y=True,
        )  # fmt: skip
    across, *conditions = list(study.vary) or ["dataset"]
    for name, table in away.groupby("measure"):
        figures |= draw_panels(
            table, conditions, lambda axes, part: _draw_distances(axes, part, across, variants),
            f"distance-{name}", xlabel=across.replace("_", " "), ylabel="Distance",
            title=f"{study.name}: {'Euclidean' if name == 'euclidean' else 'L∞'} distance from the shares of "
            f"the data ({study.seed_count})",
        )  # fmt: skip
    headline = noise.set_index(["dataset", "measure"]).value
    return Findings(headline.rename("how much a client's share of the reward moves"), tables, figures)


def pair_differences(rows: pd.DataFrame, federation: list[str]) -> pd.DataFrame:
    """Return a row per client and two runs of a federation: what changed, and the gap in its share."""
    records = []
    for labels, part in rows.groupby(federation, sort=False):
        table, _ = share_table(part, "variant")
        for ((one, run), a), ((other, rerun), b) in combinations(by_run(table).items(), 2):
            change = "seed" if one == other else "strategy" if run == rerun else "both"
            records += [(*labels, one, other, change, difference) for difference in a - b]
    return pd.DataFrame(records, columns=[*federation, "variant", "other", "change", "difference"])


def size_distances(rows: pd.DataFrame, federation: list[str]) -> pd.DataFrame:
    """Return each federation's mean distances from the size shares by variant, and the two controls."""
    records = []
    for labels, part in rows.groupby(federation, sort=False):
        table, sizes = share_table(part, "variant")
        gaps = [(variant, share - sizes) for (variant, _), share in by_run(table).items()]
        gaps.append((EQUAL, 1 / len(sizes) - sizes))
        for _, runs in table.groupby(level="variant"):
            gaps += [(RESEEDED, a - b) for a, b in combinations(runs.to_numpy(), 2)]
        place = dict(zip(federation, labels, strict=True))
        records += [place | {"variant": variant} | distances(gap) for variant, gap in gaps]
    return pd.DataFrame(records).groupby([*federation, "variant"], sort=False).mean().reset_index()


def split_volatility(gaps: pd.DataFrame, federation: list[str], datasets: list[str]) -> pd.DataFrame:
    """Return each data set's mean gaps and the seed's part in them, with intervals over its federations.

    For runs that differ in strategy and seed, E(gap²) = (gap between the strategies' means)² + both seed
    variances. Runs that differ in the seed alone measure the second term, so the ratio is the seed's part.
    """
    gaps = gaps.assign(absolute=gaps.difference.abs(), squared=gaps.difference**2)
    records = []
    for dataset, part in by_dataset(gaps, datasets):
        means = part.groupby([*federation, "change"])[["absolute", "squared"]].mean()
        absolute, squared = (means[name].unstack().reindex(columns=list(CHANGES)) for name in means)
        for change, description in CHANGES.items():
            samples = absolute[change].dropna().to_numpy(float)
            records.append((dataset, f"mean gap, {description}", *mean(samples), len(samples)))
        seed, both = squared[["seed", "both"]].dropna().to_numpy(float).T
        records.append((dataset, "seed's part of the squared gap", *ratio_of_means(seed, both), len(seed)))
    return pd.DataFrame(records, columns=["dataset", "measure", "value", "low", "high", "federations"])


def _draw_tail(axes: Axes, gaps: pd.DataFrame) -> None:
    for colour, (change, description) in zip(COLOURS, CHANGES.items(), strict=False):
        if len(sizes := gaps.difference[gaps.change == change].abs()):
            beyond = np.linspace(0, 1, 201)
            axes.plot(100 * sizes.quantile(1 - beyond), 100 * beyond, color=colour, label=description)
    axes.set(xlim=(0, max(1, 100 * gaps.difference.abs().quantile(0.99))), ylim=(0, 100))


def _draw_pairs(axes: Axes, pairs: pd.DataFrame, variants: list[str]) -> None:
    matrix = np.full((len(variants), len(variants)), np.nan)
    for one, other, value in zip(pairs.variant, pairs.other, 100 * pairs["mean"], strict=True):
        column, row = sorted([variants.index(one), variants.index(other)])
        matrix[row, column] = value
        axes.text(column, row, f"{value:.0f}", ha="center", va="center", fontsize="x-small")
    axes.imshow(matrix, cmap="Oranges", vmin=0, vmax=45, aspect="auto")
    names = [shorten(variant) for variant in variants]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize="x-small")
    axes.set_yticks(range(len(names)), names, fontsize="x-small")
    axes.grid(visible=False)


def _draw_distances(axes: Axes, table: pd.DataFrame, across: str, variants: list[str]) -> None:
    places = list(table[across].unique())
    for variant, line in table.groupby("variant", sort=False):
        control = {"color": "black", "linestyle": "--" if variant == EQUAL else ":", "marker": "_"}
        look = style(variant, variants) if variant in variants else control
        positions = [places.index(place) for place in line[across]]
        axes.plot(positions, line["mean"], label=shorten(variant), linewidth=1.1, **look)
    labels = [f"{place:g}" if isinstance(place, float) else shorten(str(place)) for place in places]
    axes.set_xticks(range(len(places)), labels)
    axes.set_ylim(bottom=0)
