"""A comparison as tables and a figure."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from flce.core.errors import InputError
from flce.core.figures import COLOURS, figure, shorten
from flce.pipelines.comparison.entries import Comparison, MethodEntry, best_first
from flce.pipelines.outputs.folders import LEADERBOARD, STANDINGS

BEST_ORDER = "best possible order"
CONTROL_COLOUR = "#9a9a9a"
MOST_NAMED_CLIENTS = 20


def colours(comparison: Comparison) -> dict[str, str]:
    own = [colour for colour in COLOURS if len({colour[1:3], colour[3:5], colour[5:]}) > 1]  # No greys.
    shades = [to_hex(np.array(to_rgb(colour)) * light) for light in (1, 0.6, 0.35) for colour in own]
    methods = {entry.method: shades[i % len(shades)] for i, entry in enumerate(comparison.entries)}
    return methods | {entry.method: CONTROL_COLOUR for entry in comparison.controls}


def tidy_scores(comparison: Comparison) -> pd.DataFrame:
    """Return a row per method and seed."""
    return pd.DataFrame(
        [{"method": e.method, "seed": a.seed, **a.scores} for e in comparison.ranked for a in e.attempts]
    )


def standings_table(comparison: Comparison) -> pd.DataFrame:
    """Return a row per method and control, the best first. Scores are means over the seeds."""

    def row(entry: MethodEntry) -> dict[str, Any]:
        cells: dict[str, Any] = {"method": entry.method, "control": entry in comparison.controls}
        if standing := comparison.standings.get(entry.method):
            cells |= {"misallocated": entry.scores["misallocated"]}
            cells |= zip(("misallocated_low", "misallocated_high"), standing.interval, strict=True)
            cells |= zip(("rank_best", "rank_worst"), standing.rank or (), strict=False)
            cells |= {"tied_with": "; ".join(standing.tied_with)}
        return cells | entry.scores | {"pays_nobody": entry.pays_nobody, "needs": ", ".join(entry.needs)}

    return pd.DataFrame([row(entry) for entry in best_first([*comparison.entries, *comparison.controls])])


def read_standings(folder: Path) -> pd.DataFrame | None:
    """Return the table of a saved comparison. An older one has only a row per method and seed."""
    text = {"method": str, "needs": str, "tied_with": str}
    types = {"method": str, "evaluations": float, "cold_seconds": float}
    try:
        if (folder / STANDINGS).exists():
            return pd.read_csv(folder / STANDINGS, converters=text).astype(types | {"control": bool})
        if (folder / LEADERBOARD).exists():
            seeds = pd.read_csv(folder / LEADERBOARD, converters=text).astype(types).drop(columns="seed")
            return seeds.groupby("method", sort=False, as_index=False).mean().assign(control=False)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The scores in {folder} were changed, and cannot be read: {error}") from None
    return None


def draw_comparison(comparison: Comparison) -> Figure:
    table, colour = standings_table(comparison), colours(comparison)
    with figure(11, 5 + 0.2 * max(len(table), 12)) as drawing:
        panels = drawing.subplot_mosaic(
            [["bars", "bars", "cost"], ["best", "worst", "clients"]], height_ratios=[3, 2]
        )
        _draw_scores(panels["bars"], panels["cost"], table, [colour[name] for name in table.method])
        for entry in comparison.ranked:
            style: dict[str, Any] = {"color": colour[entry.method], "linewidth": 1.2}
            for name, curve in zip(("best", "worst"), entry.curves.values(), strict=False):
                panels[name].plot(curve, **style)
            panels["clients"].plot(entry.shares, marker=".", **style)
        for name, curve in zip(("best", "worst"), comparison.best_curves.values(), strict=False):
            panels[name].plot(curve, "k--", label=BEST_ORDER)
            panels[name].legend()
        first = comparison.entries[0].valuation
        for name, better in (("best", "lower"), ("worst", "higher")):
            title = f"{name.capitalize()} removed first ({better} is better)"
            panels[name].set(title=title, xlabel="Clients removed", ylabel=first.utility)
            panels[name].xaxis.set_major_locator(MaxNLocator(integer=True))
        panels["clients"].set(title="Contributions, scaled alike")
        if len(clients := list(first.contributions)) <= MOST_NAMED_CLIENTS:
            panels["clients"].set_xticks(range(len(clients)), map(shorten, clients), rotation=45, ha="right")
        else:
            panels["clients"].set(xlabel="Client, in the order of contributions.csv")
    return drawing


def _draw_scores(bars: Axes, cost: Axes, table: pd.DataFrame, colour: list[str]) -> None:
    titles = {
        "misallocated": "Pot misallocated against exact Shapley (lower is better)",
        "held_out_removal_gap": "Removal gap on other rows and seeds (higher is better)",
        "removal_gap": "Removal gap (higher is better)",
        "cold_seconds": "Cold seconds",
    }
    score = next(name for name in titles if name in table)
    bars.barh(range(len(table)), table[score], color=colour)
    bars.set_yticks(range(len(table)), map(shorten, table.method))
    bars.set(title=titles[score], ylim=(len(table) - 0.5, -0.5))
    costs = table.cold_seconds.where(table.cold_seconds > 0, np.nan)
    cost.scatter(costs, table[score], color=colour)
    cost.set(title="The same against cost", xlabel="Cold seconds", xscale="log")
    if score == "misallocated":
        bars.hlines(range(len(table)), table.misallocated_low, table.misallocated_high, color="black", lw=1)
        for axis in (bars.xaxis, cost.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
