"""A comparison, as the terminal shows it."""

from flce.audit.stored import Audit
from flce.pipelines.comparison.contest import Comparison, curve_scores
from flce.pipelines.comparison.leaderboard import BEST_ORDER
from flce.pipelines.comparison.run import AuditedComparison
from flce.pipelines.outputs.formats import describe_game, money
from flce.pipelines.terminal.console import out, show, show_link, table
from flce.pipelines.terminal.valuations import show_flags
from flce.tracking.runs import Run

COLUMNS = {
    "removal_gap": ("Removal gap", "{:z.4f}"),
    "rmse": ("RMSE", "{:.4f}"),
    "rank_correlation": ("Rank corr.", "{:z.2f}"),
    "evaluations": ("Coalitions", "{:,.0f}"),
    "cold_seconds": ("Cold s", "{:,.3f}"),
}


def show_comparison(result: AuditedComparison, run: Run) -> None:
    _show_leaderboard(result.comparison)
    _show_audits(result.audits)
    show_link(run, result.link, "Comparison")


def _show_leaderboard(comparison: Comparison) -> None:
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


def _show_audits(audits: dict[str, Audit]) -> None:
    first = next(iter(audits.values()))
    if first.payouts:
        payouts = [audit.payouts or {} for audit in audits.values()]
        rows = ([client, *(money(amounts[client]) for amounts in payouts)] for client in first.payouts)
        out.print()
        show(out, table(["Payout", *audits], rows))
        out.print(f"\nPot: {money(str(first.pot))}. {first.payout_rule}")
    show_flags(first)
