"""What the MLflow UI opens a comparison on: a few rounded figures under short names, and their charts."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from flce.audit.payouts import shares_of
from flce.core.valuation import Valuation
from flce.pipelines.comparison.entries import removal_score
from flce.pipelines.comparison.leaderboard import CONTROL_COLOUR
from flce.tracking.runs import Run, metric_keys
from flce.tracking.views import Chart, save_view

ERROR, SECONDS, COALITIONS = "misallocated_pct", "seconds", "coalitions"
MOST_CLIENT_CHARTS = 12
REMOVED = "clients_removed"


def log_scores(run: Run, scores: Mapping[str, Any]) -> None:
    """Log the scores in full, but for rounding errors, which the UI would show as large numbers."""
    numbers = {name: score for name, score in scores.items() if type(score) in (int, float)}
    run.metrics({name: 0 if abs(score) <= 1e-12 else score for name, score in numbers.items()}, "score")


def log_standing(run: Run, table: pd.DataFrame, method: str, valuation: Valuation | None = None) -> None:
    """Log a method's row of `standings_table`, and each client's share under it."""
    (row,) = table[table.method == method].to_dict("records")
    log_scores(run, {str(name): cell for name, cell in row.items()})
    run.metrics(_short_figures(table).loc[method].to_dict())
    if isinstance(needs := row.get("needs"), str) and needs:
        run.tags({"needs": needs})
    if row.get("pays_nobody") is True:
        run.describe(["**This method pays nobody.**"])
    if valuation:
        shares = shares_of(valuation).values
        run.metrics({client: round(100 * float(share), 1) for client, share in shares.items()}, "share_pct")


def log_overview(
    run: Run, name: str, table: pd.DataFrame, clients: list[str], has_curves: bool
) -> str | None:
    """Log the controls, save the view, and link to it from the comparison's own page. Return the link."""
    for control in table.method[table.control]:
        with run.child(f"({control})", "control", CONTROL_COLOUR) as child, child.batched():
            log_standing(child, table, control)
    columns = list(_short_figures(table))
    lead, charts = columns[0], [Chart("BAR", SECONDS), Chart("BAR", COALITIONS)]
    if lead != SECONDS:
        charts[:0] = [Chart("BAR", lead), Chart("SCATTER", lead, against=SECONDS)]
    best = "the least percent of a pot misallocated" if lead == ERROR else "the largest removal gap"
    title = "The methods' costs" if lead == SECONDS else f"The best method has {best}. What does it cost?"
    sections = {title: charts}
    if len(clients) <= MOST_CLIENT_CHARTS:
        shares = [Chart("BAR", f"share_pct/{key}") for key in metric_keys(clients)]
        sections["Each client's share of the pot, in percent"] = shares
    if has_curves:
        curves = [Chart("LINE", f"curve/{end}_first", f"curve/{REMOVED}") for end in ("best", "worst")]
        sections["The utility as the best, or the worst, clients leave first"] = curves
    return save_view(run, name, columns, sections, ascending=lead in (ERROR, SECONDS))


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
