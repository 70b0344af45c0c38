"""The page that a comparison's or a campaign's link opens. Like the report, it has no script."""

from collections.abc import Mapping, Sequence

import pandas as pd

from flce.pipelines.comparison.verdict import AS_CHEAP, judge
from flce.pipelines.report.rendering import render, render_document

MEASURES = {
    "misallocated": (
        "Pot misallocated",
        "{:z.1%}",
        "The share of a pot that misses the clients whom exact Shapley would pay. Lower is better. Exact "
        "Shapley is the reference, and so scores 0. Not every method aims at its values.",
    ),
    "rmse": (
        "Error",
        "{:.3g}",
        "The root mean square of the contributions’ distances from exact Shapley’s. Lower is better.",
    ),
    "held_out_removal_gap": (
        "Removal gap",
        "{:z.4f}",
        "The mean utility when the worst clients leave first, less when the best do, on test rows and seeds "
        "that did not make the order. Higher is better.",
    ),
    "removal_gap": (
        "Removal gap",
        "{:z.4f}",
        "The mean utility when the worst clients leave first, less when the best do. Higher is better.",
    ),
    None: ("Seconds", "{:,.2f}", ""),
}
"""Each measure's title, format and meaning."""
TERMS = {
    "Seconds": "A method’s own time, and the time that its coalitions took to train, cached or not. Times "
    f"are measured once, so those within {AS_CHEAP - 1:.0%} of the least count as tied, and the most "
    "accurate of them is named.",
    "Coalitions": "The groups of clients whose models a method scored.",
    "Unbeaten": "No other method is both as accurate and as cheap, by the figures themselves. Where "
    "intervals overlap or times are close, another run may name others. A method that pays nobody is "
    "left out.",
}
RANK = "The best and the worst place that a method may hold. Those that cannot be told apart are tied."
CONTROL = "A yardstick, in brackets. A method that does no better than equal pay is not worth its cost."


def render_standings(
    title: str,
    facts: str,
    table: pd.DataFrame,
    *,
    parts: pd.DataFrame,
    parts_are_shares: bool,
    links: Mapping[str, str],
    method_links: Mapping[str, str],
    warnings: Sequence[str] = (),
) -> str:
    """Lay out a `standings_table`.

    `parts` has a row per method, and a column for each client's share or else each data set's score.
    """
    verdict = judge(table)
    measure, pattern, meaning = MEASURES[verdict.measure]
    rows = {row["method"]: row.dropna().to_dict() for _, row in table.iterrows()}
    ends = table.filter([verdict.measure, "misallocated_high"])
    body = render(
        "standings.html",
        title=title,
        facts=facts,
        warnings=warnings,
        verdict=verdict,
        measure=measure,
        number=pattern.format,
        rows=rows,
        widest=max(ends.max().max(), 0) or 1,
        slowest=table.cold_seconds.max() or 1,
        parts={name: column.dropna().to_dict() for name, column in parts.items()},
        parts_are_shares=parts_are_shares,
        links=links,
        method_links=method_links,
    )
    terms = {measure: meaning, "Rank": RANK * ("rank_best" in table), **TERMS}
    terms["Control"] = CONTROL if table.control.any() else ""
    terms = {term: text for term, text in terms.items() if text}
    return render_document(f"{title}. {facts}", body, terms)
