"""What MLflow holds of a comparison: its page, and a table of a few rounded figures under short names."""

import time
from collections.abc import Mapping
from typing import Any

import pandas as pd

from flce.audit.payouts import shares_of
from flce.core.valuation import Valuation
from flce.pipelines.comparison.entries import removal_score
from flce.pipelines.comparison.leaderboard import CONTROL_COLOUR
from flce.pipelines.comparison.page import render_standings
from flce.pipelines.comparison.verdict import judge, over_data_sets
from flce.pipelines.estimate.description import describe_estimate
from flce.pipelines.outputs.formats import counted
from flce.tracking.runs import Run
from flce.tracking.views import as_text, link, log_page, page_link, save_view, without_host

ERROR, SECONDS, COALITIONS = "misallocated_pct", "seconds", "coalitions"
COMPARISON, CAMPAIGN = "comparison.html", "campaign.html"
MOST_CLIENTS_SHOWN = 30


def log_scores(run: Run, scores: Mapping[str, Any]) -> None:
    """Log the scores in full, but for rounding errors, which the UI would show as large numbers."""
    numbers = {name: score for name, score in scores.items() if type(score) in (int, float)}
    run.metrics({name: 0 if abs(score) <= 1e-12 else score for name, score in numbers.items()}, "score")


def log_method(run: Run, parent: Run, table: pd.DataFrame, method: str, valuation: Valuation) -> None:
    """Log a method's standing and each client's share under it, and link back to the comparison."""
    _log_standing(run, table, method)
    run.metrics({client: round(100 * share, 1) for client, share in _shares(valuation).items()}, "share_pct")
    describe_estimate(run, valuation, link("Open the comparison", page_link(parent, COMPARISON)) + ".")


def log_overview(
    run: Run, table: pd.DataFrame, first: Valuation, methods: Mapping[str, tuple[Valuation, Run]]
) -> str | None:
    """Log the controls, the table of runs and the page, and return the page's link."""
    if run.id is None:
        return None
    for control in table.method[table.control]:
        with run.child(f"({control})", "control", CONTROL_COLOUR) as child, child.batched():
            _log_standing(child, table, control)
    columns, name, now = list(_short_figures(table)), first.data["name"], _now()
    runs = save_view(run, f"{name}, {now}", columns, ascending=columns[0] in (ERROR, SECONDS))
    shares = pd.DataFrame({method: _shares(valuation) for method, (valuation, _) in methods.items()}).T
    partition = f", partition {first.settings['partition']}" if first.settings.get("partition") else ""
    page = render_standings(
        f"{counted(int((~table.control).sum()), 'method')} of valuing clients, compared on {name}",
        f"{counted(len(first.contributions), 'client')}{partition}, utility {first.utility}. Logged {now}.",
        table,
        parts=shares if shares.shape[1] <= MOST_CLIENTS_SHOWN else pd.DataFrame(),
        parts_are_shares=True,
        links={"The methods’ runs in MLflow": _from_a_page(runs)},
        method_links={method: _from_a_page(own.link) for method, (_, own) in methods.items()},
    )
    address = log_page(run, COMPARISON, page)
    opening = f"{link('Open the comparison', address)}, or {link('the table of its runs', runs)}."
    run.describe([f"{opening} {_answer(table)}"])
    return address


def log_campaign(
    run: Run, comparisons: Mapping[str, tuple[pd.DataFrame, str | None]], failures: Mapping[str, str]
) -> str | None:
    """Rank the methods over each data set's standings, link to its comparison, and return the link."""
    address, summary = run.link, [f"**Failed: {as_text(', '.join(failures))}.**"] if failures else []
    if comparisons and run.id:
        table, scores = over_data_sets({name: table for name, (table, _) in comparisons.items()})
        unscored = [
            f"{name} has no such score, and is left out." for name in comparisons if name not in scores
        ]
        page = render_standings(
            f"Methods of valuing clients, ranked over {counted(scores.shape[1], 'data set')}",
            f"Each figure is a mean over the data sets. Logged {_now()}.",
            table,
            parts=scores,
            parts_are_shares=False,
            links={f"Comparison on {name}": _from_a_page(own) for name, (_, own) in comparisons.items()},
            method_links={},
            warnings=[*(f"{name} failed: {reason}" for name, reason in failures.items()), *unscored],
        )
        address = log_page(run, CAMPAIGN, page)
        each = ", ".join(link(name, own) for name, (_, own) in comparisons.items())
        summary += [f"{link('Open the ranking', address)}, or the comparison on {each}.", _answer(table)]
    # MLflow folds a description after a few lines, so the failures' reasons come last.
    run.describe([" ".join(summary), *(as_text(f"{name}: {reason}") for name, reason in failures.items())])
    return address


def _log_standing(run: Run, table: pd.DataFrame, method: str) -> None:
    (row,) = table[table.method == method].to_dict("records")
    log_scores(run, {str(name): cell for name, cell in row.items()})
    run.metrics(_short_figures(table).loc[method].to_dict())
    if isinstance(needs := row.get("needs"), str) and needs:
        run.tags({"needs": needs})
    if row.get("pays_nobody") is True:
        run.describe(["**This method pays nobody.**"])


def _answer(table: pd.DataFrame) -> str:
    verdict = judge(table)
    best = "Best by removal" if "removal" in (verdict.measure or "") else "Most accurate"
    winners = {best: verdict.most_accurate, "Cheapest": verdict.cheapest}
    return " ".join(f"{title}: **{as_text(name)}**." for title, name in winners.items() if name)


def _shares(valuation: Valuation) -> dict[str, float]:
    return {client: float(share) for client, share in shares_of(valuation).values.items()}


def _from_a_page(address: str | None) -> str:
    return "./" + without_host(address)


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z")


def _short_figures(table: pd.DataFrame) -> pd.DataFrame:
    """Return the figures that some method has. The first is the one to sort by."""
    scores = table.set_index("method")
    removal = removal_score(scores.columns)
    scores = scores.reindex(columns=["misallocated", removal, "cold_seconds", "evaluations"])
    figures = {
        ERROR: (100 * scores.misallocated).round(1),
        removal: scores[removal].round(4),
        SECONDS: scores.cold_seconds.round(3),
        COALITIONS: scores.evaluations.round(),
    }
    return pd.DataFrame(figures).dropna(axis=1, how="all") + 0.0  # Adding zero turns -0 into 0.
