"""A ledger as a chart: the clients' shares over the periods, and what became of the pots."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flce.audit.accounts import Accounts, Balance
from flce.core.figures import figure, shorten

MOST_LINES = 10
"""More clients than this are drawn as shades."""
MOST_LABELS = 24
MOST_NAMES = 200
STATES = {
    "payable": ("Paid or to pay", "#9aa7b5"),
    "withheld": ("Withheld", "#f2c230"),
    "forfeited": ("Forfeited", "#1b2330"),
}
"""The parts of a pot, each with its label and a colour that no client has."""


def draw_ledger(accounts: Accounts) -> Figure:
    """Draw each client's share by period and, for each currency, what became of the pots."""
    names, currencies = list(accounts.periods), list(accounts.totals())
    earnings = {name: period.clients for name, period in accounts.periods.items()}
    shares = pd.DataFrame({name: {c: own.share for c, own in earnings[name].items()} for name in names})
    shares[list(accounts.cancelled)] = np.nan
    shares = shares.loc[shares.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    top_height = 3 if len(shares) <= MOST_LINES else min(0.6 + 0.15 * len(shares), 30)
    heights = [top_height, *[1.6] * len(currencies)]
    with figure(8, sum(heights) + 0.8) as drawing:
        top, *others = drawing.subplots(len(heights), sharex=True, height_ratios=heights)
        (_draw_lines if len(shares) <= MOST_LINES else _draw_shades)(top, shares)
        for axes, currency in zip(others, currencies, strict=True):
            _draw_amounts(axes, accounts, currency)
        step = -(-len(names) // MOST_LABELS)
        labels = [shorten(name) for name in names[::step]]
        turned = {"rotation": 40, "ha": "right"} if len(labels) * max(map(len, labels)) > 60 else {}
        others[-1].set_xticks(range(0, len(names), step), labels, **turned)
        others[-1].set_xlim(-0.5, len(names) - 0.5)
    return drawing


def _draw_lines(axes: Axes, shares: pd.DataFrame) -> None:
    lines = [axes.plot(row, marker="o", clip_on=False)[0] for row in shares.to_numpy()]
    axes.legend(lines, [*map(shorten, shares.index)], loc="upper left", bbox_to_anchor=(1, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title="Share of each period's pot (no dot: not in that period)", ylim=(0, None))


def _draw_shades(axes: Axes, shares: pd.DataFrame) -> None:
    colours = matplotlib.colormaps["Blues"].with_extremes(bad="#bbbbbb")
    image = axes.imshow(shares.to_numpy(), colours, vmin=0, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, axes.inset_axes((1.02, 0, 0.02, 1)), format=PercentFormatter(1))
    names = [shorten(client) for client in shares.index] if len(shares) <= MOST_NAMES else []
    axes.set_yticks(range(len(names)), names)
    axes.grid(visible=False)
    axes.set(title="Share of each period's pot (grey: not in that period)")


def _draw_amounts(axes: Axes, accounts: Accounts, currency: str) -> None:
    by_period = accounts.totals("period")[currency]
    sums = [by_period.get(period, Balance()) for period in accounts.periods]
    bottom = np.zeros(len(sums))
    for state, (label, colour) in STATES.items():
        amounts = np.array([getattr(total, state) for total in sums], dtype=float)
        if amounts.any() or state == "payable":
            axes.bar(range(len(sums)), amounts, 0.6, bottom, color=colour, label=label)
        bottom += amounts
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    axes.yaxis.set_major_formatter("{x:,.0f}" if bottom.max() >= 10 else "{x:.2f}")
    axes.grid(axis="x", visible=False)
    axes.set(ylabel=currency or "Amount", ylim=(0, 1.05 * bottom.max() or 1))
