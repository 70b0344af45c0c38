"""Ground truth: each method's payouts against exact retraining, and against what was planted."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from flce.core.errors import WrongTask
from flce.core.figures import COLOURS, figure, shorten
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.pipelines.studies.cell import Cell, CellRows, run_method
from flce.pipelines.studies.panels import Findings
from flce.pipelines.studies.planting import Planted
from flce.pipelines.studies.statistics import summarise, summarise_measures
from flce.pipelines.studies.study import Study
from flce.pipelines.studies.suite import plant
from flce.utilities.choice import needs_test
from flce.valuing.quality import misallocated
from flce.valuing.runner import MethodRunner

VERSION = 1
EQUAL_PAY, BY_ROWS = "equal pay", "pay by rows"
SEED_GAP = 100_000
"""The reference's seeds lie this far apart, and so are none of a study's own."""
MEASURES = ("misallocated", "ordered", "twin_gap", "length_gain", "idle_share", "trainings", "scorings")


def measure(cell: Cell, *, reference_seeds: Annotated[int, Field(ge=1, le=100)] = 3) -> CellRows:
    """Return a row per client: its contribution, its reference value, and what was planted in it."""
    runner = cell.runner()
    try:
        valuation = run_method(runner)
    except WrongTask:  # The method is scored on the federations that it can value.
        return []
    own_utility = set() if needs_test(cell.settings) else {"utility", "utility_options"}
    unset = {"method", "method_options", "budget", *own_utility}
    shared = {name: value for name, value in cell.settings.given().items() if name not in unset}
    reference = _reference(replace(cell, settings=type(cell.settings).parse(shared)), reference_seeds)
    known = plant(cell.planted, cell.settings.seed)[1] if cell.planted else Planted([])
    return [
        {
            "client": client,
            "rows": valuation.data["rows"][client],
            "contribution": value,
            "reference": reference[client],
            "quality": known.quality[place] if known.quality else 0,
            "role": known.roles.get(place, ""),
            **_cost(valuation, runner),
        }
        for place, (client, value) in enumerate(valuation.contributions.items())
    ]


@lru_cache(maxsize=4)
def _reference(cell: Cell, n_seeds: int) -> dict[str, float]:
    """Return the mean exact Shapley value of the same federation under other training seeds."""
    seeds = [cell.settings.seed + SEED_GAP * (1 + repeat) for repeat in range(n_seeds)]
    found = [cell.runner(seed=seed).value("shapley").contributions for seed in seeds]
    return {client: float(np.mean([each[client] for each in found])) for client in found[0]}


def _cost(valuation: Valuation, runner: MethodRunner) -> dict[str, float]:
    """Count the trainings and the scorings that the method would need with an empty cache."""
    is_scored = runner.source.utility.reads == "test"
    retrains = is_scored and not valuation.record.from_rounds
    scorings = valuation.evaluations + valuation.diagnostics.get("checkpoint_scorings", 0)
    return {
        "trainings": valuation.evaluations if retrains else runner.source.trained_by_history,
        "scorings": scorings if is_scored else 0,
        "cold_seconds": valuation.cold_seconds,
    }


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by = list(study.vary)
    scores = score_cells(with_controls(rows, by), by)
    measures = [*MEASURES, "cold_seconds"]
    # A seed's mean over the federations is one sample, so intervals are for this suite and no other.
    overall = scores.groupby([*by, "variant", "seed"], sort=False)[measures].mean().reset_index()
    summary = summarise_measures(overall, [*by, "variant"], measures)
    summary["federations"] = summary.variant.map(scores.groupby("variant").dataset.nunique())
    planting = scores.dataset.str.partition("+")[2].replace("", None).fillna(scores.dataset)
    groups = pd.concat([scores.assign(dataset="all"), scores.assign(dataset=planting)])
    by_seed = groups.groupby([*by, "variant", "dataset", "seed"], sort=False).misallocated.mean()
    by_planting = summarise(by_seed.reset_index(), [*by, "variant", "dataset"], "misallocated")
    tables = {
        "scores": scores,
        "summary": summary,
        "plantings": by_planting.rename(columns={"dataset": "planting"}),
        "federations": summarise(scores, [*by, "variant", "dataset"], "misallocated"),
        "differences": paired_gaps(scores, by),
    }
    whole = by_planting[by_planting.dataset == "all"].sort_values("misallocated")
    labels = whole[[*by, "variant"]].astype(str).agg(" ".join, axis=1)
    with figure(7, 1.4 + 0.22 * len(whole)) as drawing:
        axes, heights = drawing.subplots(), np.arange(len(whole))
        colours = ["grey" if name in (EQUAL_PAY, BY_ROWS) else COLOURS[0] for name in whole.variant]
        axes.barh(heights, 100 * whole.misallocated, color=colours)
        axes.hlines(heights, 100 * whole.low, 100 * whole.high, color="black", linewidth=1)
        axes.set_yticks(heights, map(shorten, labels))
        axes.set(xlim=(0, None), ylim=(len(whole) - 0.5, -0.5))
        axes.grid(axis="y", visible=False)
        axes.set_xlabel("Per cent of the pot misallocated, with 95% intervals")
        drawing.suptitle(f"{study.name}: against exact Shapley values ({study.seed_count})")
    counts = whole.assign(measure="misallocated").rename(columns={"misallocated": "mean"})
    shown = pd.concat([counts, summary[summary.measure.isin(MEASURES[1:5])]])
    headline = shown.assign(dataset=shown.measure).set_index([*by, "variant", "dataset"])["mean"]
    name = "mean share of the pot misallocated (lower is better), and recovery of what was planted"
    return Findings(headline.rename(name), tables, {"misallocated": drawing})


def with_controls(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Add the two ways to pay that need no valuation."""
    clients = rows.drop_duplicates(["dataset", *by, "seed", "client"])
    free = clients.assign(trainings=0, scorings=0, cold_seconds=0.0)
    equal = free.assign(variant=EQUAL_PAY, contribution=1.0)
    return pd.concat([rows, equal, free.assign(variant=BY_ROWS, contribution=free.rows)], ignore_index=True)


def score_cells(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return a row per cell. A measure is NaN where nothing was planted for it."""
    labels, records = ["dataset", *by, "seed", "variant"], []
    for key, cell in rows.groupby(labels, sort=False):
        values, quality = cell.contribution.to_numpy(float), cell.quality.to_numpy(float)
        shares, is_better = pot_shares(values), quality[:, None] > quality
        leads = np.sign(values[:, None] - values)[is_better]
        twin, long, idle = (shares[cell.role.to_numpy() == role] for role in ("twin", "long", "idle"))
        # Retraining is itself misled by a lengthened update, and is then no truth to go by.
        wrong = np.nan if len(long) else float(misallocated(values, cell.reference.to_numpy(float)))
        record = {
            "misallocated": wrong,
            "ordered": (1 + leads.mean()) / 2 if len(leads) else np.nan,
            "twin_gap": np.ptp(twin) if len(twin) == 2 else np.nan,
            "length_gain": long[0] - twin[0] if len(long) else np.nan,
            "idle_share": idle[0] if len(idle) else np.nan,
        }
        costs = cell[["trainings", "scorings", "cold_seconds"]].iloc[0].to_dict()
        records.append(dict(zip(labels, key, strict=True)) | record | costs)
    return pd.DataFrame(records)


def paired_gaps(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return each variant's `misallocated` minus each other's, over the federations that both could value."""
    wide = scores.pivot_table("misallocated", [*by, "dataset", "seed"], "variant", sort=False)
    gaps = [
        wide.drop(columns=other)
        .sub(wide[other], axis=0)
        .groupby([*by, "seed"], sort=False)
        .mean()
        .melt(value_name="difference", ignore_index=False)
        .reset_index()
        .assign(other=other)
        for other in wide.columns
    ]
    return summarise(pd.concat(gaps), [*by, "variant", "other"], "difference")
