"""FedRandom against fixed strategies: the spread and the bias of reward shares, at equal numbers of runs.

Geimer et al. set FedRandom beside one run of each fixed strategy. Two more rivals show where a gain comes
from: only the strategies in FedRandom's pool, and plain FedAvg under other seeds. They do not define bias,
so it is read in both ways: as the distance of the runs' mean, and as the mean of the runs' distances.
"""

from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import Field

from flce.core.errors import InputError
from flce.estimators.reuse.combine import Combine
from flce.pipelines.studies import shares
from flce.pipelines.studies.cell import Cell, CellRows
from flce.pipelines.studies.panels import Findings, draw_panels, style
from flce.pipelines.studies.shares import (
    by_dataset,
    distances,
    ratio_of_means,
    run_shares,
    score_runs,
    share_table,
)
from flce.pipelines.studies.study import Study
from flce.training.strategies import FedRandom, build_strategy

VERSION = shares.VERSION
RIVALS = {"fixed": "all fixed strategies", "pool": "the pool's strategies", "fedavg": "fedavg, reseeded"}
MEASURES = {
    "spread": "deviation between runs",
    "euclidean": "Euclidean distance of the mean",
    "largest": "L∞ distance of the mean",
    "euclidean per run": "mean Euclidean distance of a run",
    "largest per run": "mean L∞ distance of a run",
}


def measure(
    cell: Cell,
    *,
    others: tuple[str, ...] = ("fedmedian", "fedtrimmedavg", "krum"),
    combine: Combine = "linear",
    test_rows: Annotated[int, Field(ge=2)] | None = None,
) -> CellRows:
    """Return a row per arm, run and client. The fixed strategies are the pool's, then the `others`.

    Run k has the same seed in every arm, and no two runs of an arm share one.
    """
    drawn = build_strategy(cell.settings)
    if not isinstance(drawn, FedRandom):
        raise InputError("This study needs the strategy fedrandom. Leave --strategy out.")
    assert drawn.pool is not None
    fixed = {name: drawn.pool.get(name, {}) for name in [*drawn.pool, *others]}
    if len(fixed) < 2:
        raise InputError("A spread needs two runs or more. Add a strategy to the pool, or to `others`.")
    rows = []
    for run, (name, options) in enumerate(fixed.items()):
        arms = {
            "fixed": (name, options),
            "fedrandom": ("fedrandom", {"pool": drawn.pool}),
            "fedavg": ("fedavg", {}),
        }
        for arm, (strategy, chosen) in arms.items():
            found = run_shares(cell, run, combine, test_rows, strategy=strategy, strategy_options=chosen)
            labels = [arm, "pool"] if arm == "fixed" and name in drawn.pool else [arm]
            rows += [{"arm": label, "aggregation": strategy} | row for label in labels for row in found]
    return rows


def report(rows: pd.DataFrame, study: Study) -> Findings:
    federation = ["dataset", *study.vary, "variant", "seed"]
    contests = compare_arms(rows, federation)
    datasets, variants = list(rows.dataset.unique()), list(rows.variant.unique())
    summary = pd.concat(
        summarise_contests(contests[contests.variant == variant], datasets).assign(variant=variant)
        for variant in variants
    )
    compared = ["variant"] if len(variants) > 1 else []
    scores = score_runs(rows, federation, *compared, "arm")
    figures = {}
    if len(contests):
        figures = draw_panels(
            contests.assign(measure=contests.measure.map(MEASURES)),
            [*compared, "measure"],
            _draw_contests,
            "fedrandom",
            title=f"{study.name}: a point per federation and rival; FedRandom is better below the line",
            xlabel="Rival",
            ylabel="FedRandom",
        )
    ratios = summary.set_index(["dataset", *compared, "measure", "rival"]).ratio
    name = "FedRandom's spread and distance from the size shares over its rival's (below 1 is better)"
    tables = {"federations": contests, "summary": summary, "scores": scores}
    tables["strategies"] = score_runs(rows[rows.arm == "fixed"], federation, *compared, "aggregation")
    return Findings(ratios.rename(name), tables, figures)


def compare_arms(rows: pd.DataFrame, federation: list[str]) -> pd.DataFrame:
    """Return a row per federation, rival and measure. A run without shares is dropped from both sides."""
    records = []
    for labels, part in rows.groupby(federation, sort=False):
        table, sizes = share_table(part, "arm")
        arms = {arm: runs.droplevel("arm") for arm, runs in table.groupby(level="arm")}
        for rival in RIVALS:
            if not {rival, "fedrandom"} <= arms.keys():
                continue
            ours, theirs = arms["fedrandom"].align(arms[rival], join="inner", axis=0)
            if len(ours) > 1:
                equal = pd.DataFrame(np.full(ours.shape, 1 / len(sizes)))
                sides = [_measures(runs, sizes) for runs in (ours, theirs, equal)]
                records += [(*labels, rival, m, len(ours), *(each[m] for each in sides)) for m in MEASURES]
    columns = [*federation, "rival", "measure", "runs", "fedrandom", "theirs", "equal_payout"]
    return pd.DataFrame(records, columns=columns)


def _measures(runs: pd.DataFrame, sizes: np.ndarray) -> dict[str, float]:
    """Return the clients' mean deviation between runs, and both readings of the distance from the sizes."""
    per_run = pd.DataFrame([distances(run - sizes) for run in runs.to_numpy()]).mean().add_suffix(" per run")
    return {"spread": float(runs.std().mean()), **distances(runs.mean().to_numpy() - sizes), **per_run}


def summarise_contests(contests: pd.DataFrame, datasets: list[str]) -> pd.DataFrame:
    """Return each data set's means, their ratio with an interval over federations, and FedRandom's wins."""
    records = []
    for dataset, table in by_dataset(contests, datasets):
        for name in MEASURES:
            for rival in RIVALS:
                part = table[(table.measure == name) & (table.rival == rival)]
                ours, theirs = part.fedrandom.to_numpy(float), part.theirs.to_numpy(float)
                means = part[["fedrandom", "theirs", "equal_payout"]].mean()
                ratio = ratio_of_means(ours, theirs)
                records.append((dataset, name, rival, *means, *ratio, int((ours < theirs).sum()), len(part)))
    columns = ["dataset", "measure", "rival", "fedrandom", "theirs", "equal_payout", "ratio", "low", "high"]
    return pd.DataFrame(records, columns=[*columns, "wins", "federations"])


def _draw_contests(axes: Axes, contests: pd.DataFrame) -> None:
    for rival, points in contests.groupby("rival", sort=False):
        look = style(rival, list(RIVALS), linestyle="", markersize=4, alpha=0.7)
        axes.plot(points.theirs, points.fedrandom, label=RIVALS[rival], **look)
    axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
    most = 1.08 * contests[["theirs", "fedrandom"]].to_numpy(float).max(initial=0.01)
    axes.set(xlim=(0, most), ylim=(0, most))
