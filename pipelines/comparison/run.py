"""One comparison, from what the user set to the terminal and MLflow."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from flce.audit.flags.screening import screen
from flce.audit.stored import Audit
from flce.core.progress import Progress
from flce.pipelines.artifacts import Saving, results_folder, surviving_a_full_disk, write_valuation
from flce.pipelines.comparison.contest import Attempt, Comparison, Contest, Entry, curve_scores
from flce.pipelines.comparison.leaderboard import (
    BEST_ORDER,
    colours,
    draw_comparison,
    show_leaderboard,
    tidy_scores,
)
from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.outcome import Outcome
from flce.pipelines.parsing import Values, take
from flce.pipelines.report.files import make_audit, write_report
from flce.pipelines.report.settings import Flagging, Paying
from flce.pipelines.spreadsheets import write_csv
from flce.pipelines.summary import money, show_flags, show_link
from flce.pipelines.terminal import out, show, table
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.valuations import log_valuation
from flce.tracking.views import Chart, save_view

TABLE = (
    "removal_gap",
    "best_first_area",
    "worst_first_area",
    "rmse",
    "rank_correlation",
    "evaluations",
    "cold_seconds",
)


def run_compare(values: Values, inputs: Inputs, run: Run, progress: Progress) -> Outcome:
    compare, output = take(values, CompareSettings), take(values, Output)
    comparison = Contest(inputs, progress).run(compare)
    first, link, run_ids = comparison.entries[0].valuation, None, {}
    audits = _audits(values, inputs, comparison, progress)
    saving = Saving()
    if output.tracking or output.output:
        progress.start("Saving", len(comparison.entries))
        name = f"compare on {first.data['name']}"
        run.tags({"mlflow.runName": name})
        run.params(
            {**first.settings, "methods": [e.method for e in comparison.entries], "seeds": compare.seeds}
        )
        with surviving_a_full_disk() as saving, results_folder(run, output.output) as folder:
            for entry in comparison.entries:
                write_valuation(entry.valuation, folder / entry.method, figures=False)
                audits[entry.method] = write_report(
                    entry.valuation, audits[entry.method], folder / entry.method
                )
                with run.child(entry.method, "method", colours(comparison)[entry.method]) as child:
                    _log_entry(child, entry, folder / entry.method)
                    log_audit(child, audits[entry.method])
                run_ids[entry.method] = child.id
                progress.advance(1)
            _write_overview(comparison, folder)
        if comparison.best_curves:
            with run.child(BEST_ORDER, "reference", "#000000") as child:
                child.metrics(curve_scores(comparison.best_curves), "score")
                child.series(comparison.best_curves, "curve")
        link = _save_view(run, name, comparison)

    def show_all() -> None:
        show_leaderboard(comparison)
        _show_audits(audits)
        show_link(run, link, "Comparison")

    results = [
        _result(entry, audits[entry.method], run_ids.get(entry.method)) for entry in comparison.entries
    ]
    return Outcome(
        {"results": results, "best_curves": comparison.best_curves or None, "link": link},
        show_all,
        unsaved=saving.error,
    )


def _audits(values: Values, inputs: Inputs, comparison: Comparison, progress: Progress) -> dict[str, Audit]:
    """The clients are examined once: for the longest record, of those without rounds of their own if any."""
    valuations = {entry.method: entry.valuation for entry in comparison.entries}
    neediest = min(valuations.values(), key=lambda v: (v.record.by_round is not None, -v.evaluations))
    screening = (
        screen(neediest, inputs.source, inputs.settings, progress) if take(values, Flagging).flags else None
    )
    pot = take(values, Paying).amount()
    return {
        name: make_audit(valuation, inputs.source, screening, pot) for name, valuation in valuations.items()
    }


def _show_audits(audits: dict[str, Audit]) -> None:
    first = next(iter(audits.values()))
    if first.payouts:
        payouts = [audit.payouts or {} for audit in audits.values()]
        rows = ([client, *(money(amounts[client]) for amounts in payouts)] for client in first.payouts)
        out.print()
        show(out, table(["Payout", *audits], rows))
        out.print(f"\nPot: {money(str(first.pot))}. {first.payout_rule}")
    show_flags(first)


def _result(entry: Entry, audit: Audit, run_id: str | None) -> dict[str, Any]:
    extras = {"seeds": len(entry.attempts), "scores": entry.scores, "curves": entry.curves}
    return {**entry.valuation.to_dict(), **audit.summary(), "run_id": run_id, **extras}


def _log_entry(run: Run, entry: Entry, folder: Path) -> None:
    _log_scores(run, entry)
    run.series({"scaled_contributions": entry.shares}, "curve")
    run.artifacts(folder)
    for attempt in entry.attempts if len(entry.attempts) > 1 and run.id else ():
        with (
            run.child(f"{entry.method}, seed {attempt.seed}", "seed") as child,
            TemporaryDirectory() as files,
        ):
            _log_scores(child, attempt)
            write_valuation(attempt.valuation, Path(files), figures=False)
            child.artifacts(Path(files))


def _log_scores(run: Run, result: Entry | Attempt) -> None:
    log_valuation(run, result.valuation, series=isinstance(result, Entry))
    run.metrics(result.scores, "score")
    run.series(result.curves, "curve")


def _write_overview(comparison: Comparison, folder: Path) -> None:
    write_csv(tidy_scores(comparison), folder / "leaderboard.csv")
    contributions = pd.DataFrame(
        {entry.method: entry.valuation.contributions for entry in comparison.entries}
    )
    write_csv(contributions.rename_axis("client").reset_index(), folder / "contributions.csv")
    draw_comparison(comparison, folder / "comparison.png")


def _save_view(run: Run, name: str, comparison: Comparison) -> str | None:
    # Sorting hides no run, but the first column should be one that there is.
    columns = [f"score/{score}" for score in TABLE if any(score in e.scores for e in comparison.entries)]
    error = "score/rmse" if comparison.best_curves else columns[0]
    charts = [
        Chart("SCATTER", error, against="score/cold_seconds"),
        Chart("LINE", "curve/scaled_contributions"),
        Chart("LINE", "curve/best_first"),
        Chart("LINE", "curve/worst_first"),
        Chart("BAR", "score/removal_gap"),
        Chart("BAR", "score/evaluations"),
    ]
    return save_view(run, name, columns, charts)
