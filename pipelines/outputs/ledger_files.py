"""A ledger as tables and as a chart."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from decimal import Decimal
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flce.audit.accounts import Accounts, Balance
from flce.audit.ledger import Entry, Period
from flce.core.errors import InputError
from flce.core.figures import figure, shorten
from flce.core.files import naming
from flce.core.folders import replacing_files
from flce.pipelines.outputs.spreadsheets import write_csv, write_workbook

MOST_LINES = 10
"""More clients than this are drawn as shades."""
MOST_LABELS = 24
MOST_NAMES = 200
STATES = {"payable": "#9aa7b5", "withheld": "#f2c230", "forfeited": "#1b2330"}
"""Their colours are none of the clients'."""
AMOUNTS = {
    "earned": "Earned",
    "paid": "Paid",
    "to_pay": "Still to pay",
    "to_recover": "To recover",
    "written_off": "Written off",
    "withheld": "Withheld",
    "forfeited": "Forfeited",
}
"""The figures of a balance with their titles, in the order in which people read them."""


def _amounts(balance: Balance) -> dict[str, Decimal]:
    return {**asdict(balance), "earned": balance.earned}


def totals_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each currency and client."""
    return pd.DataFrame(
        {"client": client, "currency": currency, **_amounts(balance)}
        for currency, balances in accounts.totals().items()
        for client, balance in balances.items()
    )


def differences_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each client and period with something still to pay or to recover."""
    rows = [
        (key.client, key.period, key.currency, own.to_pay, own.to_recover)
        for key, own in accounts.differences().items()
    ]
    return pd.DataFrame(rows, columns=["client", "period", "currency", "to_pay", "to_recover"])


def periods_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each period and client, with its amount as it stands now."""
    rows = []
    for name, period in accounts.periods.items():
        for key, balance in accounts.of_period(name).items():
            own = accounts.earning(key)
            rows.append(
                {"period": name, "client": key.client, "currency": key.currency}
                | {"fit_to_pay": period.fit_to_pay, **_amounts(balance)}
                | {"share": own and own.share, "contribution": own and own.contribution}
                | {"utility": period.utility, "rows": own and own.rows}
                | {"flag": (own and own.flag) or "", "unexamined": bool(own and own.unexamined)}
            )
    return pd.DataFrame(rows)


def entries_table(entries: Sequence[Entry], accounts: Accounts) -> pd.DataFrame:
    """Return a row for each entry and client, with what the entry changed. The rows add up to the totals."""
    rows, results = [], {}
    for (number, event, time, _, fingerprint, _), changes in zip(entries, accounts.changes, strict=True):
        if isinstance(event, Period):
            results[event.period] = event.result
        rows += [
            {"entry": number, "time": time, "kind": event.kind, "period": event.period, "client": key.client}
            | {"currency": key.currency, **_amounts(change.moved)}
            | {"reason": event.reason or "", "result": results[event.period], "fingerprint": fingerprint}
            for key, change in changes.items()
        ]
    return pd.DataFrame(rows)


def write_ledger_files(
    entries: Sequence[Entry], accounts: Accounts, page: str, folder: Path, ledger: Path
) -> list[str]:
    """Write the page, the workbook, a CSV file of each sheet and the chart, and return their names."""
    sheets = {
        "Totals": totals_table(accounts),
        "Periods": periods_table(accounts),
        "Entries": entries_table(entries, accounts),
        "Differences": differences_table(accounts),
    }
    writers: dict[str, Callable[[Path], object]] = {
        **{f"ledger-{title.lower()}.csv": partial(write_csv, table) for title, table in sheets.items()},
        "ledger.html": lambda path: path.write_text(page, encoding="utf-8", newline="\n"),
        "ledger.xlsx": partial(write_workbook, sheets),
        "ledger.png": draw_ledger(accounts).savefig,
    }
    with replacing_files(folder) as (new, _):
        for name, write in writers.items():
            if (folder / name).resolve() == ledger.resolve():
                raise InputError(f"The export would overwrite the ledger {ledger}. Choose another --output.")
            with naming(folder / name):
                write(new / name)
    return sorted(writers)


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
    for state, colour in STATES.items():
        amounts = np.array([getattr(total, state) for total in sums], dtype=float)
        if amounts.any() or state == "payable":
            axes.bar(
                range(len(sums)),
                amounts,
                0.6,
                bottom,
                color=colour,
                label=AMOUNTS.get(state, "Paid or to pay"),
            )
        bottom += amounts
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    axes.yaxis.set_major_formatter("{x:,.0f}" if bottom.max() >= 10 else "{x:.2f}")
    axes.grid(axis="x", visible=False)
    axes.set(ylabel=currency or "Amount", ylim=(0, 1.05 * bottom.max() or 1))
