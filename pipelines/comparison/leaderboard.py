"""A comparison as a table and a figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flce.core.figures import COLOURS, figure, shorten
from flce.pipelines.comparison.contest import Comparison

BEST_ORDER = "best possible order"


def colours(comparison: Comparison) -> dict[str, str]:
    return {entry.method: COLOURS[i % len(COLOURS)] for i, entry in enumerate(comparison.entries)}


def tidy_scores(comparison: Comparison) -> pd.DataFrame:
    """Return a row per method and seed."""
    return pd.DataFrame(
        [{"method": e.method, "seed": a.seed, **a.scores} for e in comparison.ranked for a in e.attempts]
    )


def draw_comparison(comparison: Comparison) -> Figure:
    colour, first = colours(comparison), comparison.entries[0].valuation
    with figure(11, 7) as drawing:
        (best, worst), (cost, overlay) = drawing.subplots(2, 2)
        for entry in comparison.ranked:
            style = {"color": colour[entry.method], "linewidth": 1.2}
            for axes, curve in zip((best, worst), entry.curves.values(), strict=False):
                axes.plot(curve, **style)
            error = entry.scores.get("rmse", entry.scores.get("removal_gap", np.nan))
            cost.scatter(entry.scores["cold_seconds"], error, color=colour[entry.method])
            overlay.plot(entry.shares, marker=".", label=shorten(entry.method), **style)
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
    return drawing
