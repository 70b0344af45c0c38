"""The layout of a study's figures: a column of panels per data set, and a row per condition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flce.core.figures import COLOURS, figure, shorten

MARKERS = "osD^vP<X>*"
MOST_ROWS = 12


@dataclass(frozen=True, eq=False)
class Findings:
    """What a design makes of its rows. Tables and figures are saved under their names."""

    headline: pd.Series
    """The main results, with an index level `dataset`. The series' name says what they measure."""
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    """The first is the main one."""


def draw_panels(
    table: pd.DataFrame,
    conditions: Sequence[str],
    draw: Callable[[Axes, pd.DataFrame], None],
    name: str,
    *,
    title: str,
    xlabel: str,
    ylabel: str = "",
    share_y: bool = False,
) -> dict[str, Figure]:
    """Call `draw(axes, part of the table)` for each panel. A tall figure is continued in NAME-2 and so on."""
    datasets = list(table.dataset.unique())
    groups = list(table.groupby(list(conditions), sort=False)) if conditions else [((), table)]
    figures = {}
    for first in range(0, len(groups), MOST_ROWS):
        page = groups[first : first + MOST_ROWS]
        width = max(7, 1.2 + 2.4 * len(datasets))
        with figure(width, 1.3 + 2 * len(page)) as drawing:
            grid = drawing.subplots(len(page), len(datasets), squeeze=False, sharey=share_y)
            legend: dict[str, Any] = {}
            for line, (values, group) in zip(grid, page, strict=True):
                condition = ", ".join(map(_describe, conditions, values))
                for axes, dataset in zip(line, datasets, strict=True):
                    axes.set_title(f"{shorten(dataset)}\n{condition}".strip(), fontsize="medium")
                    draw(axes, group[group.dataset == dataset])
                    handles, labels = axes.get_legend_handles_labels()
                    legend |= dict(zip(labels, handles, strict=True))
                line[0].set_ylabel(ylabel)
            for axes in grid[-1]:
                axes.set_xlabel(xlabel)
            drawing.suptitle(title, wrap=True)
            if legend:
                drawing.legend(legend.values(), legend, loc="outside lower center", ncols=int(width / 2))
        figures[f"{name}-{first // MOST_ROWS + 1}" if first else name] = drawing
    return figures


def draw_lines(
    axes: Axes, table: pd.DataFrame, x: str, y: str, variants: Sequence[str], *, bars: bool
) -> None:
    """Draw a line per variant, and if `bars`, its intervals from `low` to `high`."""
    spread = 0.1 * np.ptp(table[x]) if bars and len(table) else 0
    for variant, line in table.groupby("variant", sort=False):
        line, position = line.sort_values(x), variants.index(variant)
        across = line[x] + spread * (position / len(variants) - 0.5)
        axes.plot(across, line[y], label=shorten(variant), linewidth=1.1, **style(variant, variants))
        if bars:
            axes.vlines(across, line.low, line.high, colour(variant, variants), linewidth=0.7, alpha=0.5)
    if pd.api.types.is_integer_dtype(table[x]):
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))


def draw_intervals(
    axes: Axes, table: pd.DataFrame, column: str, variants: Sequence[str], *, zero: bool = False
) -> None:
    """Draw a point per variant, one below the other, with its interval from `low` to `high`."""
    for row in table.to_dict("records"):
        height = variants.index(row["variant"])
        axes.plot([row["low"], row["high"]], [height, height], color=colour(row["variant"], variants))
        axes.plot(row[column], height, **style(row["variant"], variants, markersize=5))
    if zero:
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.axvline(0, color="black", linewidth=0.6, zorder=1)
    axes.set_yticks(range(len(variants)), map(shorten, variants))
    axes.set_ylim(len(variants) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def style(variant: str, variants: Sequence[str], **changes: Any) -> dict[str, Any]:
    marker = MARKERS[variants.index(variant) % len(MARKERS)]
    dashes = "--" if variant == "random" else "-"
    usual = {"color": colour(variant, variants), "marker": marker, "markersize": 3, "linestyle": dashes}
    return usual | changes


def colour(variant: str, variants: Sequence[str]) -> str:
    return "black" if variant == "random" else COLOURS[variants.index(variant) % len(COLOURS)]


def _describe(setting: str, value: Any) -> str:
    if setting == "partition":
        return f"{value} skew" if value in ("quantity", "label") else f"{value} clients"
    return value if isinstance(value, str) else f"{setting.replace('_', ' ')} {value}"
