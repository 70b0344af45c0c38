"""Ground truth: each method's payouts against exact retraining, and against what was planted."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pydantic import Field

from flce.core.errors import InputError, WrongTask
from flce.core.figures import COLOURS, figure, shorten
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.pipelines.studies.cell import Cell, CellRows, run_method
from flce.pipelines.studies.panels import Findings
from flce.pipelines.studies.planting import Planted
from flce.pipelines.studies.saved_games import ON_ONE_GAME, GameEntry, SavedGame, as_table
from flce.pipelines.studies.statistics import summarise, summarise_measures
from flce.pipelines.studies.study import Study
from flce.pipelines.studies.suite import group_of, plant
from flce.settings import MethodSettings
from flce.training.execution import Execution
from flce.utilities.choice import needs_test
from flce.valuing.quality import misallocated
from flce.valuing.runner import MethodRunner

VERSION = 1
EQUAL_PAY, BY_ROWS = "equal pay", "pay by rows"
SEED_GAP = 100_000
"""The reference's seeds lie this far apart, and so are none of a study's own."""
MEASURES = ("misallocated", "ordered", "twin_gap", "length_gain", "idle_share", "trainings", "scorings")
TRUTH = ("reference", "quality", "role")
log = logging.getLogger("flce")


def measure(cell: Cell, *, reference_seeds: Annotated[int, Field(ge=1, le=100)] = 3) -> CellRows:
    """Return a row per client: its contribution, its reference value, and what was planted in it."""
    runner = cell.runner()
    try:
        valuation = run_method(runner)
    except WrongTask:  # The method is scored on the federations that it can value.
        return []
    known = [each.model_dump() for each in cell.saved.entry.clients] if cell.saved else None
    return [
        {
            "client": facts["client"],
            "rows": facts["rows"],
            "contribution": valuation.contributions[facts["client"]],
            **{name: facts[name] for name in TRUTH},
            **_cost(valuation, runner),
        }
        for facts in known or _known(cell, valuation, reference_seeds)
    ]


def _known(cell: Cell, valuation: Valuation, reference_seeds: int) -> CellRows:
    own_utility = set() if needs_test(cell.settings) else {"utility", "utility_options"}
    shared = {k: v for k, v in cell.settings.given().items() if k not in ON_ONE_GAME | own_utility}
    reference = _reference(replace(cell, settings=type(cell.settings).parse(shared)), reference_seeds)
    planted = plant(cell.planted, cell.settings.seed)[1] if cell.planted else Planted([])
    return [
        {
            "client": client,
            "rows": valuation.data["rows"][client],
            "reference": reference[client],
            "quality": planted.quality[place] if planted.quality else 0,
            "role": planted.roles.get(place, ""),
        }
        for place, client in enumerate(valuation.contributions)
    ]


@lru_cache(maxsize=4)
def _reference(cell: Cell, n_seeds: int) -> dict[str, float]:
    """Return the mean exact Shapley value of the same federation under other training seeds."""
    seeds = [cell.settings.seed + SEED_GAP * (1 + repeat) for repeat in range(n_seeds)]
    found = [cell.runner(seed=seed).value("shapley").contributions for seed in seeds]
    return {client: float(np.mean([each[client] for each in found])) for client in found[0]}


def _cost(valuation: Valuation, runner: MethodRunner) -> dict[str, float]:
    """Count the trainings and the scorings that the method would need with an empty cache."""
    is_scored = runner.source.utility.reads in ("test", "game")
    retrains = is_scored and not valuation.record.from_rounds
    scorings = valuation.evaluations + valuation.diagnostics.get("checkpoint_scorings", 0)
    return {
        "trainings": valuation.evaluations if retrains else runner.source.trained_by_history,
        "scorings": scorings if is_scored else 0,
        "cold_seconds": valuation.cold_seconds,
    }


def tabulate(study: Study, done: Sequence[tuple[Cell, CellRows]]) -> list[SavedGame]:
    """Return the retraining game of each federation on which a variant ran that leaves the game as it is."""
    varied = [name for name in study.vary if name not in ON_ONE_GAME]
    plain = {
        tuple(cell.labels[name] for name in ("dataset", "seed", *varied)): (cell, rows)
        for cell, rows in done
        if study.variants.get(cell.labels["variant"], {}).keys() <= ON_ONE_GAME and needs_test(cell.settings)
    }
    games = []
    for cell, rows in plain.values():
        try:
            games.append(_saved_game(cell, rows, varied))
        except InputError as error:
            log.warning("The utility table of the cell (%s) is not saved: %s", cell, error)
    return games


def _saved_game(cell: Cell, rows: CellRows, varied: list[str]) -> SavedGame:
    runner = cell.runner()
    source, game, profiles = runner.source, runner.game, runner.game.profiles
    assert profiles is not None  # A study's rows are pooled.
    clients = [
        {name: row[name] for name in ("client", "rows", *TRUTH)} | {"label_shares": labels, "mean_row": means}
        for row, labels, means in zip(rows, profiles.labels.tolist(), profiles.means.tolist(), strict=True)
    ]
    training = source.applies - {*MethodSettings.model_fields, *Execution.model_fields}
    entry = {
        "dataset": cell.labels["dataset"],
        "seed": cell.labels["seed"],
        "varied": {name: cell.labels[name] for name in varied},
        "settings": source.settings.model_dump(mode="json", include=training)
        | {"utility": source.utility.name},
        "clients": clients,
    }
    return SavedGame(GameEntry.parse(entry), as_table(game))


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by = list(study.vary)
    scores = score_cells(with_controls(rows, by), by)
    scores["group"] = scores.dataset.map(group_of)
    planting = scores.dataset.str.partition("+")[2].replace("", None).fillna(scores.dataset)
    plantings = pd.concat([scores.assign(dataset="all"), scores.assign(dataset=planting)])
    by_seed = plantings.groupby([*by, "variant", "dataset", "seed"], sort=False).misallocated.mean()
    by_planting = summarise(by_seed.reset_index(), [*by, "variant", "dataset"], "misallocated")
    tables = {
        "scores": scores,
        "summary": _summary(scores, by),
        "plantings": by_planting.rename(columns={"dataset": "planting"}),
        "federations": summarise(scores, [*by, "variant", "dataset"], "misallocated"),
        "differences": paired_gaps(scores, by),
    }
    panels = [tables["summary"].assign(group="all")]
    if len(grouped := scores.dropna(subset="group")):
        tables["groups"] = _summary(grouped, [*by, "group"])
        tables["group_differences"] = paired_gaps(grouped, [*by, "group"])
        panels.append(tables["groups"].sort_values("group", kind="stable"))
    means = pd.concat(panels)
    wrong = means[means.measure == "misallocated"]
    wrong = pd.concat([wrong[wrong.group == "all"].sort_values("mean"), wrong[wrong.group != "all"]])
    recovery = means[(means.group == "all") & means.measure.isin(MEASURES[1:5])]
    shown = [
        wrong.assign(dataset=wrong.group.replace("all", "misallocated")),
        recovery.assign(dataset=recovery.measure),
    ]
    headline = pd.concat(shown).set_index([*by, "variant", "dataset"])["mean"]
    name = "mean share of the pot misallocated (lower is better), and recovery of what was planted"
    return Findings(headline.rename(name), tables, {"misallocated": _draw(wrong, by, study)})


def _summary(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A seed's mean over the federations is one sample, so intervals are for this suite and no other."""
    measures, labels = [*MEASURES, "cold_seconds"], [*by, "variant"]
    by_seed = scores.groupby([*labels, "seed"], sort=False)[measures].mean().reset_index()
    counts = scores.groupby(labels).dataset.nunique().rename("federations")
    return summarise_measures(by_seed, labels, measures).join(counts, on=labels)


def _draw(wrong: pd.DataFrame, by: list[str], study: Study) -> Figure:
    """Draw a panel for each group of federations, with the variants in their order over all of them."""
    wrong = wrong.assign(label=[" ".join(map(str, row)) for row in wrong[[*by, "variant"]].to_numpy()])
    labels = wrong.label.unique().tolist()
    groups = wrong.group.unique().tolist() or ["all"]
    groups = groups[1:] if len(groups) > 2 else groups[:1]
    with figure(4 + 3 * len(groups), 1.6 + 0.22 * len(labels)) as drawing:
        grid = drawing.subplots(1, len(groups), squeeze=False, sharex=True, sharey=True)
        for axes, group in zip(grid[0], groups, strict=True):
            own = wrong[wrong.group == group]
            heights = [labels.index(label) for label in own.label]
            colours = ["grey" if name in (EQUAL_PAY, BY_ROWS) else COLOURS[0] for name in own.variant]
            axes.barh(heights, 100 * own["mean"], color=colours)
            axes.hlines(heights, 100 * own.low, 100 * own.high, color="black", linewidth=1)
            axes.set_title(f"{group.capitalize()} federations", fontsize="medium")
            axes.grid(axis="y", visible=False)
        axes.set_yticks(range(len(labels)), map(shorten, labels))
        axes.set(xlim=(0, None), ylim=(max(len(labels), 1) - 0.5, -0.5))
        drawing.supxlabel("Per cent of the pot misallocated, with 95% intervals", fontsize="medium")
        drawing.suptitle(f"{study.name}: against exact Shapley values ({study.seed_count})")
    return drawing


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
