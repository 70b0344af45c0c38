"""Why reward shares move: the seed, the strategy, the test rows, or the replay of one training's updates.

Every run is valued twice: by the study's method, which replays rounds, and by exact Shapley over retrained
coalitions. Causes are measured as mean squared gaps between two runs' shares, because those add up.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import Field

from flce.pipelines.studies import shares
from flce.pipelines.studies.cell import Cell, CellRows
from flce.pipelines.studies.panels import Findings, draw_intervals, draw_panels
from flce.pipelines.studies.shares import by_run, ratio_of_means, run_shares, score_runs, share_table
from flce.pipelines.studies.statistics import mean, summarise
from flce.pipelines.studies.study import Study

VERSION = shares.VERSION
REPLAY, RETRAINING = "replay", "retraining"
VALUATIONS: dict[str, dict[str, Any]] = {
    REPLAY: {},
    RETRAINING: {"method": "shapley", "method_options": {}, "budget": None},
}
GAPS = {
    "seed": "other seed",
    "strategy": "other strategy",
    "test": "other test rows",
    "all": "all three",
    "clients": "another client",
}
PARTS = {"seed": "seed", "strategy": "strategy", "test_added": "test rows"}
SWAPS = {"seed_swaps": "other seed", "strategy_swaps": "other strategy and seed"}


def measure(
    cell: Cell,
    *,
    runs: Annotated[int, Field(ge=2, le=100)] = 2,
    test_rows: Annotated[int, Field(ge=2)] | None = None,
) -> CellRows:
    """Return a row per valuation, run and client. A run has the same training seed in both valuations."""
    return [
        {"valuation": name} | row
        for name, changes in VALUATIONS.items()
        for run in range(runs)
        for row in run_shares(cell, run, None, test_rows, **changes)
    ]


def report(rows: pd.DataFrame, study: Study) -> Findings:
    federation = ["dataset", *study.vary, "seed"]
    squares = squared_gaps(rows, federation)
    causes = summarise_causes(squares)
    by_strategy = squared_gaps(rows, [*federation, "variant"])
    seed_gaps = by_strategy.groupby(["dataset", "variant", "valuation"], sort=False).seed_gap.mean() ** 0.5
    strategies = score_runs(rows, federation, "variant", "valuation")
    strategies = strategies.merge((100 * seed_gaps).reset_index(), how="left")
    wrong = summarise(misallocations(rows, federation), ["dataset", "payout"], "misallocated")

    names = list(GAPS.values())
    gaps = causes.assign(variant=causes.measure.map({f"gap, {name}": name for name in names}))

    def draw(axes: Axes, part: pd.DataFrame) -> None:
        draw_intervals(axes, part, "value", names)
        axes.set_xlim(0, 1.05 * gaps[gaps.variant.notna()][["value", "high"]].max(axis=None))

    figures = {}
    if len(drawn := gaps.dropna(subset=["variant", "value"])):
        figures = draw_panels(
            drawn, ["valuation"], draw, "causes", xlabel="Root mean square, points of the reward",
            title=f"{study.name}: the gap between two shares, by what differs (95% intervals)", share_y=True,
        )  # fmt: skip
    headline = causes.set_index(["dataset", "measure", "valuation"]).value
    tables = {"causes": causes, "federations": squares, "strategies": strategies, "misallocated": wrong}
    return Findings(headline.rename("why shares move (gaps in points of the reward)"), tables, figures)


def squared_gaps(rows: pd.DataFrame, federation: list[str]) -> pd.DataFrame:
    """Return a row per federation and valuation, with the columns of `split_gaps`."""
    by = [*federation, "valuation"]
    groups = rows.groupby(by, sort=False)
    return pd.DataFrame([dict(zip(by, labels, strict=True)) | split_gaps(part) for labels, part in groups])


def split_gaps(rows: pd.DataFrame) -> dict[str, float]:
    """Return the mean squared gaps in a client's share, for one federation under one valuation.

    Two runs on the same test rows differ by `seed` if only that changes, and by `seed + strategy` if both do.
    Shared test rows hide twice the covariance of the two runs' test noise, which is `test_added`: the three
    add up to `all`. `test` is the gap when the same models meet other test rows. It exceeds `test_added`,
    because part of it depends on the models, and so already counts as the seed's or the strategy's.

    `clients` is the gap between two clients' mean shares, for scale. Swaps are the part of all pairs of
    clients that two runs put in opposite orders. A run whose test noise is unknown counts for the rest.
    """
    table, _ = share_table(rows, "variant")
    noise = rows.set_index(["variant", "run", "client"]).test_deviations.to_dict()
    runs = [
        (*key, share, np.array([noise[*key, client] or [np.nan] for client in table.columns]))
        for key, share in by_run(table).items()
    ]
    pairs = pd.DataFrame(
        [
            (one == other, np.mean((a - b) ** 2), 2 * np.sum(moved_a * moved_b) / len(a), _swaps(a, b))
            for (one, run, a, moved_a), (other, rerun, b, moved_b) in combinations(runs, 2)
            if run != rerun
        ],
        columns=["same_strategy", "squared", "hidden", "swaps"],
    )
    means = pairs.astype(float).groupby("same_strategy").mean().reindex([1.0, 0.0])
    reseeded, changed = means.loc[1.0], means.loc[0.0]
    if rows.variant.nunique() == 1:  # Then no strategy differs.
        changed = reseeded
    return {
        "seed_gap": reseeded.squared,
        "strategy_gap": changed.squared - reseeded.squared,
        "test_added_gap": changed.hidden,
        "all_gap": changed.squared + changed.hidden,
        "test_gap": pd.Series([2 * np.sum(moved**2) / len(moved) for *_, moved in runs], dtype=float).mean(),
        "clients_gap": 2 * table.mean().var(),
        "seed_swaps": reseeded.swaps,
        "strategy_swaps": changed.swaps,
    }


def misallocations(rows: pd.DataFrame, federation: list[str]) -> pd.DataFrame:
    """Return each federation's mean part of the pot that a payout gives to other clients than retraining.

    The reference is retraining under the same strategy and another seed.
    """
    records = []
    for labels, part in rows.groupby([*federation, "variant"], sort=False):
        table, sizes = share_table(part, "valuation")
        runs = by_run(table)
        for (kind, run), reference in runs.items():
            if kind == RETRAINING:
                payouts = [(name, share) for (name, rerun), share in runs.items() if rerun != run]
                payouts += [("by rows", sizes), ("equal", np.full(len(sizes), 1 / len(sizes)))]
                records += [(*labels, name, np.abs(share - reference).sum() / 2) for name, share in payouts]
    table = pd.DataFrame(records, columns=[*federation, "variant", "payout", "misallocated"])
    return table.groupby([*federation, "payout"], sort=False).misallocated.mean().reset_index()


def summarise_causes(squares: pd.DataFrame) -> pd.DataFrame:
    """Return a row per data set, measure and valuation, with its interval over federations."""
    datasets = squares.groupby("dataset", sort=False)
    records = [(dataset, *record) for dataset, part in datasets for record in _summary(part)]
    return pd.DataFrame(records, columns=["dataset", "measure", "valuation", "value", "low", "high"])


def _swaps(first: np.ndarray, second: np.ndarray) -> float:
    i, j = np.triu_indices(len(first), k=1)
    return float(np.mean((first[i] - first[j]) * (second[i] - second[j]) < 0))


def _summary(squares: pd.DataFrame) -> Iterator[tuple[str, str, float, float, float]]:
    """Yield one data set's measures. A federation counts only if both valuations had shares to compare."""
    sides = [squares[squares.valuation == name].reset_index(drop=True) for name in VALUATIONS]
    complete = sides[0].all_gap.notna() & sides[1].all_gap.notna()
    if not complete.any():
        yield "gap, all three", REPLAY, np.nan, np.nan, np.nan
        return
    kept = {name: side[complete] for name, side in zip(VALUATIONS, sides, strict=True)}
    for column, words in GAPS.items():
        for name, side in kept.items():
            centre, low, high = 100 * np.sqrt(np.maximum(mean(side[f"{column}_gap"].to_numpy()), 0))
            yield f"gap, {words}", name, centre, low, high
    for column, words in PARTS.items():
        for name, side in kept.items():
            part = ratio_of_means(side[f"{column}_gap"].to_numpy(), side.all_gap.to_numpy())
            yield f"part of the squared gap, {words}", name, *part
    ratio, low, high = ratio_of_means(kept[RETRAINING].all_gap.to_numpy(), kept[REPLAY].all_gap.to_numpy())
    yield "part that retraining removes", REPLAY, 1 - ratio, 1 - high, 1 - low
    for column, words in SWAPS.items():
        for name, side in kept.items():
            yield f"swapped pairs, {words}", name, *mean(side[column].to_numpy())
