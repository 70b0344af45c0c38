"""What a table of standings answers: the most accurate method, the cheapest, and those unbeaten in both."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flce.pipelines.comparison.contest import EQUAL_PAY
from flce.valuing.uncertainty.averaging import possible_ranks, tied_with

MEASURES = {"misallocated": 1, "rmse": 1, "held_out_removal_gap": -1, "removal_gap": -1}
"""The first of these that a table has measures accuracy. Times its sign, lower is better."""
AS_CHEAP = 1.25
"""Times are measured once, and have no interval. Those within this factor are called a tie."""


@dataclass(frozen=True)
class Verdict:
    measure: str | None
    """None if nothing measures accuracy, as for a recording."""
    most_accurate: str | None
    tied: list[str]
    cheapest: str | None
    as_cheap: list[str]
    better_than_equal_pay: list[str] | None
    """The cheapest comes first, as among the unbeaten. None if equal pay was not scored."""
    unbeaten: list[str]


def judge(table: pd.DataFrame) -> Verdict:
    """Judge a `standings_table`. Controls win nothing, nor does a method that pays nobody if another pays."""
    measure, rows = _measure(table), table.set_index("method")
    losses = (MEASURES[measure] * rows[measure]).round(9) if measure else pd.Series(np.nan, rows.index)
    methods = rows[~rows.control & rows.cold_seconds.notna()]
    if "pays_nobody" in methods and not methods.pays_nobody.all():
        methods = methods[~methods.pays_nobody]
    least = methods.cold_seconds.min()
    # The table is sorted by accuracy, which so decides among those that tie for the least time.
    cost = methods.cold_seconds.mask(methods.cold_seconds <= AS_CHEAP * least, least).sort_values(
        kind="stable"
    )
    loss = losses[methods.index].dropna()
    best = str(loss.idxmin()) if len(loss) else None
    ties = str(rows.tied_with[best]).split("; ") if best and "tied_with" in rows else []
    loss = loss[[name for name in cost.index if name in loss]]

    def is_beaten(name: str) -> bool:
        no_worse = (loss <= loss[name]) & (cost[loss.index] <= cost[name])
        return bool((no_worse & ((loss < loss[name]) | (cost[loss.index] < cost[name]))).any())

    return Verdict(
        measure,
        most_accurate=best,
        tied=[name for name in methods.index if name in ties],
        cheapest=next(iter(cost.index), None),
        as_cheap=list(cost.index[cost == least][1:]),
        better_than_equal_pay=list(loss.index[loss < losses[EQUAL_PAY]]) if EQUAL_PAY in losses else None,
        unbeaten=[name for name in loss.index if not is_beaten(name)],
    )


def over_data_sets(tables: Mapping[str, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the mean of several data sets' standings, and each one's scores as a column.

    A data set that lacks the measure is left out. A method that one of the others lacks has no mean.
    """
    stacked = pd.concat(tables, names=["dataset", None]).reset_index("dataset")
    measure = _measure(stacked) or "cold_seconds"
    stacked = stacked[stacked.groupby("dataset")[measure].transform("count") > 0]
    first = stacked.drop_duplicates("method").set_index("method")

    def by_dataset(column: str) -> pd.DataFrame:
        cells = stacked.pivot(index="method", columns="dataset", values=column).astype(float)
        return cells.reindex(index=first.index, columns=stacked.dataset.unique())

    scores, table = by_dataset(measure), first[["control"]].copy()
    for column in stacked.filter([*MEASURES, "evaluations", "cold_seconds"]):
        table[column] = by_dataset(column).mean(axis=1, skipna=False)
    if "pays_nobody" in stacked:
        table["pays_nobody"] = by_dataset("pays_nobody").min(axis=1) == 1
    if "misallocated_low" in stacked:
        for end, sign in (("misallocated_low", -1), ("misallocated_high", 1)):
            # The data sets' noise is independent, so the distances to their intervals' ends add in squares.
            squares = ((by_dataset(end) - scores) ** 2).sum(axis=1, skipna=False)
            table[end] = table[measure] + sign * np.sqrt(squares) / scores.shape[1]
        table = table.join(_ranks(table[~table.control].dropna(subset="misallocated_low")))
    signs = {name: sign for name, sign in (MEASURES | {"cold_seconds": 1}).items() if name in table}
    table = table.sort_values(list(signs), key=lambda column: signs[str(column.name)] * column.round(9))
    return table.reset_index(), scores


def _measure(table: pd.DataFrame) -> str | None:
    return next((name for name in MEASURES if name in table and table[name].notna().any()), None)


def _ranks(methods: pd.DataFrame) -> pd.DataFrame:
    """Two methods are tied if their intervals overlap."""
    low, high = (methods[f"misallocated_{end}"].round(9).to_numpy() for end in ("low", "high"))
    is_better = high[:, None] < low
    ranks = pd.DataFrame(possible_ranks(is_better), methods.index, ["rank_best", "rank_worst"])
    return ranks.assign(tied_with=list(map("; ".join, tied_with(list(methods.index), is_better).values())))
