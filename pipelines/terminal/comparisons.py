"""A comparison, as the terminal shows it."""

from flce.audit.stored import Audit
from flce.pipelines.comparison.entries import Comparison, MethodEntry, best_first, curve_scores, removal_score
from flce.pipelines.comparison.leaderboard import BEST_ORDER
from flce.pipelines.comparison.run import AuditedComparison
from flce.pipelines.outputs.formats import describe_game, money, places
from flce.pipelines.terminal.console import out, show_link, show_table
from flce.pipelines.terminal.valuations import show_flags
from flce.tracking.runs import Run

SHORT_NEEDS = {
    "pooled rows": "pooled",
    "live clients": "live",
    "a recording": "recording",
    "a test set": "test",
}
MEANINGS = {
    "Misallocated": "Misallocated: the share of a pot that misses the clients whom exact Shapley would pay. "
    "Not every method aims at Shapley's values.",
    "Rank": "Methods that cannot be told apart share a range of ranks. Names in brackets are controls.",
    "Seconds": "Seconds count cached coalitions at the time that they took to train.",
    "Needs": "Needs: the least of pooled rows, live clients and a recording; and a test set, or none.",
}


def show_comparison(result: AuditedComparison, run: Run) -> None:
    _show_leaderboard(result.comparison)
    _show_audits(result.audits, [e.method for e in result.comparison.entries if not e.valuation.fit_to_pay])
    show_link(run, result.link, "Comparison")


def _show_leaderboard(comparison: Comparison) -> None:
    entries = best_first([*comparison.entries, *comparison.controls])
    removal = removal_score(name for entry in entries for name in entry.scores)
    rows, is_held_out = [_row(comparison, entry, removal) for entry in entries], removal != "removal_gap"
    if comparison.best_curves and not is_held_out:
        best = curve_scores(comparison.best_curves)[removal]
        rows.append({"Method": f"({BEST_ORDER})", "Removal": f"{best:z.4f}"})
    titles = [title for title in rows[0] if any(row.get(title) for row in rows)]
    show_table(titles, [[row.get(title, "") for title in titles] for row in rows])
    out.print()
    out.print(describe_game(comparison.entries[0].valuation))
    for entry in comparison.entries:
        if entry.pays_nobody:
            out.print(f"{entry.method} pays nobody.")
    for title in filter(MEANINGS.__contains__, titles):
        out.print(MEANINGS[title])
    if "Removal" in titles:
        where = ", on test rows and seeds that did not make the order" if is_held_out else ""
        out.print(
            f"Removal: the mean utility when the worst clients leave first, less when the best do{where}."
        )


def _row(comparison: Comparison, entry: MethodEntry, removal: str) -> dict[str, str]:
    scores, standing = entry.scores, comparison.standings.get(entry.method)
    return {
        "Method": f"({entry.method})" if entry in comparison.controls else entry.method,
        "Misallocated": f"{scores['misallocated']:.1%}" if standing else "",
        "95% interval": "{:.0%} to {:.0%}".format(*standing.interval) if standing else "",
        "Rank": places(standing.rank) if standing and standing.rank else "",
        "Removal": f"{scores[removal]:z.4f}" if removal in scores else "",
        "Coalitions": f"{scores['evaluations']:,.0f}",
        "Seconds": f"{scores['cold_seconds']:,.2f}",
        "Needs": ", ".join(SHORT_NEEDS[need] for need in entry.needs),
    }


def _show_audits(audits: dict[str, Audit], unfit: list[str]) -> None:
    first = next(iter(audits.values()))
    if first.payouts:
        payouts = [audit.payouts or {} for audit in audits.values()]
        rows = ([client, *(money(amounts[client]) for amounts in payouts)] for client in first.payouts)
        out.print()
        if unfit:
            out.print(
                f"WARNING: Not fit to pay by: {', '.join(unfit)}. Their reports say why.", style="bold red"
            )
        show_table(["Payout", *audits], rows)
        out.print(f"\nPot: {money(str(first.pot), first.currency)}. {first.payout_rule}")
    show_flags(first)
