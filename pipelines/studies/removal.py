"""Effectiveness: how fast the test score falls as the clients valued highest leave (Chen et al., 6.2)."""

import numpy as np
import pandas as pd

from flce.pipelines.studies.cell import Cell, CellRows, run_method
from flce.pipelines.studies.panels import Findings, draw_intervals, draw_lines, draw_panels
from flce.pipelines.studies.statistics import differences, summarise, summarise_measures
from flce.pipelines.studies.study import Study
from flce.utilities.choice import needs_test
from flce.valuing.quality import agreement, removal_curves

VERSION = 1


def measure(cell: Cell) -> CellRows:
    """Return a row per client. Row k also holds the score after k clients have left, in both orders.

    A utility that needs no test set is scored by the task's default test metric.
    """
    runner = cell.runner()
    valuation = run_method(runner)
    tested = runner if needs_test(runner.settings) else cell.runner(utility=None, utility_options={})
    values = np.array(list(valuation.contributions.values()))
    best, worst = removal_curves(tested.game, values, np.random.default_rng([cell.settings.seed, 2]))
    shared = {
        "exact": valuation.method == "shapley",
        "utility": valuation.utility,
        "score": tested.source.utility.name,
        "coalitions": valuation.evaluations,
        "cold_seconds": valuation.cold_seconds,
        "engine": tested.source.engine,
    }
    curves = [{"removed": k, "best_first": best[k], "worst_first": worst[k]} for k in range(len(values))]
    return [
        {"client": client, "contribution": value} | point | shared
        for (client, value), point in zip(valuation.contributions.items(), curves, strict=True)
    ]


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by, variants = ["dataset", *study.vary], list(rows.variant.unique())
    score = " or ".join(rows.score.unique())
    scores = score_cells(rows, by)
    curves = summarise(rows, [*by, "variant", "removed"], "best_first")
    summary = summarise_measures(scores, [*by, "variant"], list(scores.columns[len(by) + 2 :]))
    gaps = differences(scores, by, "area")
    tables = {"scores": scores, "curves": curves, "summary": summary, "differences": gaps}
    tables["early_differences"] = differences(scores, by, "early_area")

    figures = draw_panels(
        curves,
        list(study.vary),
        lambda axes, part: draw_lines(axes, part, "removed", "best_first", variants, bars=False),
        "removal",
        title=f"{study.name}: the best clients leave first, so lower is better ({study.seed_count})",
        xlabel="Clients removed",
        ylabel=f"Mean test {score}",
    )
    if len(against := gaps[gaps.other == variants[0]]):
        figures |= draw_panels(
            against,
            list(study.vary),
            lambda axes, part: draw_intervals(axes, part, "difference", variants, zero=True),
            "differences",
            title=f"{study.name}: area under the curve minus that of {variants[0]}, with 95% intervals",
            xlabel="Lower is better",
            share_y=True,
        )
    areas = summary[summary.measure == "area"].set_index([*by, "variant"])["mean"]
    headline = areas.rename(f"mean {score} while the best clients are removed (lower is better)")
    return Findings(headline, tables, figures)


def score_cells(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return a row per cell: its areas and cost, and its agreement with the first exact Shapley variant."""
    records = []
    for game, cells in rows.groupby([*by, "seed"], sort=False):
        exact = cells[cells.exact].drop_duplicates("client").set_index("client")
        for variant, cell in cells.groupby("variant", sort=False):
            record = dict(zip([*by, "seed"], game, strict=True)) | {
                "variant": variant,
                "area": cell.best_first.to_numpy().mean(),
                "early_area": cell.best_first.to_numpy()[: len(cell) // 2 + 1].mean(),
                "worst_first_area": cell.worst_first.to_numpy().mean(),
                "grand_score": cell.best_first.iloc[0],
                "coalitions": cell.coalitions.iloc[0],
                "cold_seconds": cell.cold_seconds.iloc[0],
            }
            if list(exact.index) == list(cell.client):
                errors = agreement(cell.contribution.to_numpy(), exact.contribution.to_numpy())
                same_unit = cell.utility.iloc[0] == exact.utility.iloc[0]
                record |= errors if same_unit else {"rank_correlation": errors["rank_correlation"]}
            records.append(record)
    return pd.DataFrame(records)
