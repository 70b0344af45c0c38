"""A comparison as a table and a figure."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from flce.pipelines.comparison.contest import Comparison, curve_scores
from flce.pipelines.figures import COLOURS, figure
from flce.pipelines.summary import describe_game
from flce.pipelines.terminal import out, show, table

BEST_ORDER = "best possible order"
COLUMNS = {
    "removal_gap": ("Removal gap", "{:z.4f}"),
    "rmse": ("RMSE", "{:.4f}"),
    "rank_correlation": ("Rank corr.", "{:z.2f}"),
    "evaluations": ("Coalitions", "{:,.0f}"),
    "cold_seconds": ("Cold s", "{:,.3f}"),
}


def colours(comparison: Comparison) -> dict[str, str]:
    return {entry.method: COLOURS[i % len(COLOURS)] for i, entry in enumerate(comparison.entries)}


def tidy_scores(comparison: Comparison) -> pd.DataFrame:
    """Return a row per method and seed."""
    return pd.DataFrame(
        [{"method": e.method, "seed": a.seed, **a.scores} for e in comparison.ranked for a in e.attempts]
    )


def show_leaderboard(comparison: Comparison) -> None:
    scores = {entry.method: entry.scores for entry in comparison.ranked}
    if comparison.best_curves:
        scores = {f"({BEST_ORDER})": curve_scores(comparison.best_curves), **scores}
    columns = {name: COLUMNS[name] for name in COLUMNS if any(name in row for row in scores.values())}
    rows = [
        [method, *(form.format(row[name]) if name in row else "" for name, (_, form) in columns.items())]
        for method, row in scores.items()
    ]
    show(out, table(["Method", *(title for title, _ in columns.values())], rows))
    out.print()
    out.print(describe_game(comparison.entries[0].valuation))
    if "removal_gap" in columns:
        out.print("Removal gap: the mean utility when the worst clients leave first, less when the best do.")
    if "rmse" in columns:
        out.print("RMSE and rank correlation are against exact Shapley, which not every method aims at.")
    out.print("Cold seconds count cached coalitions at the time that they took to train.")


def draw_comparison(comparison: Comparison, path: Path) -> None:
    colour, first = colours(comparison), comparison.entries[0].valuation
    with figure(path, 11, 7) as drawing:
        (best, worst), (cost, overlay) = drawing.subplots(2, 2)
        for entry in comparison.ranked:
            style = {"color": colour[entry.method], "linewidth": 1.2}
            for axes, curve in zip((best, worst), entry.curves.values(), strict=False):
                axes.plot(curve, **style)
            error = entry.scores.get("rmse", entry.scores.get("removal_gap", np.nan))
            cost.scatter(entry.scores["cold_seconds"], error, color=colour[entry.method])
            overlay.plot(entry.shares, marker=".", label=entry.method, **style)
        for axes, curve in zip((best, worst), comparison.best_curves.values(), strict=False):
            axes.plot(curve, "k--", label=BEST_ORDER if axes is best else None)
        best.set(title="Best clients removed first (lower is better)")
        worst.set(title="Worst clients removed first (higher is better)")
        for axes in (best, worst):
            axes.set(xlabel="Clients removed", ylabel=first.utility)
        measure = "RMSE against exact Shapley" if comparison.best_curves else "Removal gap"
        cost.set(title="Cost against error", xlabel="Cold seconds", ylabel=measure, xscale="log")
        if comparison.best_curves:
            cost.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
            cost.set_ylim(bottom=-2e-4)
        overlay.set(title="Contributions, scaled alike", xlabel="Client, in the order of contributions.csv")
        for axes in (best, worst, overlay):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.legend(loc="outside right center")
