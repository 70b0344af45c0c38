"""One comparison with its flags and payouts, and how it is saved and logged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from flce.audit.detectors.screening import screen
from flce.audit.stored import Audit
from flce.core.progress import Progress
from flce.core.settings import take
from flce.pipelines.comparison.contest import Contest
from flce.pipelines.comparison.entries import Comparison, MethodEntry, curve_scores
from flce.pipelines.comparison.leaderboard import (
    BEST_ORDER,
    colours,
    draw_comparison,
    standings_table,
    tidy_scores,
)
from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.comparison.view import log_method, log_overview, log_scores
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.pay import pay, source_facts
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.outputs.folders import LEADERBOARD, STANDINGS, folder_name
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.pipelines.settings.values import Values
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.trials import link_to_best_trial
from flce.tracking.valuations import log_valuation
from flce.valuing.runner import MethodChoice


@dataclass(frozen=True, eq=False)
class AuditedComparison:
    comparison: Comparison
    audits: dict[str, Audit]
    """Each method's flags and payouts. The fields below are filled in by `publish_comparison`."""
    run_ids: dict[str, str | None] = field(default_factory=dict)
    link: str | None = None

    def to_dict(self) -> dict[str, Any]:
        results = [
            {**entry.valuation.to_dict(), **self.audits[entry.method].summary()}
            | {"run_id": self.run_ids.get(entry.method), "seeds": len(entry.attempts)}
            | self._scores(entry)
            for entry in self.comparison.entries
        ]
        controls = [
            {"name": entry.method, "contributions": entry.valuation.contributions} | self._scores(entry)
            for entry in self.comparison.controls
        ]
        best_curves = self.comparison.best_curves or None
        return {"results": results, "controls": controls, "best_curves": best_curves, "link": self.link}

    def _scores(self, entry: MethodEntry) -> dict[str, Any]:
        standing = self.comparison.standings.get(entry.method)
        return {
            "misallocated": entry.attempts[0].scores.get("misallocated"),
            "standing": standing and asdict(standing),
            "pays_nobody": entry.pays_nobody,
            "needs": entry.needs,
            "scores": entry.scores,
            "curves": entry.curves,
        }


def run_compare(
    values: Values, inputs: Inputs, progress: Progress, methods: Sequence[MethodChoice] = ()
) -> AuditedComparison:
    """Compare the `methods`, or else those that `values` names."""
    compare = take(values, CompareSettings)
    payout = take(values | {"withhold_flagged": False}, PayoutSettings)
    contest = Contest(inputs, progress)
    comparison = contest.run(methods or compare.methods, compare.seeds, retrain=compare.other_seeds)
    valuations = {entry.method: entry.valuation for entry in comparison.entries}
    # The clients are examined once for all methods. Screening does the most for a valuation that has no
    # contributions by round, and learns the most from the longest record.
    examined = min(valuations.values(), key=lambda v: (v.record.by_round is not None, -v.evaluations))
    screening = screen(examined, inputs.subject, inputs.settings, progress) if payout.flags else None
    audits = {
        name: pay(each, screening, payout, source_facts(each, inputs)) for name, each in valuations.items()
    }
    return AuditedComparison(comparison, audits)


def publish_comparison(
    result: AuditedComparison, run: Run, output: Path | None, progress: Progress
) -> AuditedComparison:
    """Write the files to MLflow and to `output`, with a child run and a folder for each method."""
    if not (run.store or output):
        return result
    comparison, audits, methods = result.comparison, dict(result.audits), {}
    first, table = comparison.entries[0].valuation, standings_table(comparison)
    colour = colours(comparison)
    progress.start("Saving", len(comparison.entries))
    run.tags({"mlflow.runName": f"compare on {first.data['name']}"})
    run.params({**first.settings, "methods": list(audits), "seeds": comparison.seeds})
    with surviving_a_full_disk(run), results_folder(run, output) as folder:
        for entry in comparison.entries:
            own = folder / folder_name(entry.method)
            write_valuation(entry.valuation, own, figures=False)
            audits[entry.method] = write_report(entry.valuation, audits[entry.method], own)
            with run.child(entry.method, "method", colour[entry.method]) as child, child.batched():
                log_method(child, run, table, entry.method, entry.valuation)
                _log_entry(child, entry, own)
                log_audit(child, audits[entry.method])
            methods[entry.method] = entry.valuation, child
            progress.advance(1)
        _write_overview(comparison, table, folder)
    if comparison.best_curves:
        with run.child(BEST_ORDER, "reference", "#000000") as child:
            log_scores(child, curve_scores(comparison.best_curves))
            child.series(comparison.best_curves, "curve")
    link = run.link
    with surviving_a_full_disk(run):
        link = log_overview(run, table, first, methods)
    link_to_best_trial(run, first.settings)
    return AuditedComparison(comparison, audits, {name: own.id for name, (_, own) in methods.items()}, link)


def _log_entry(run: Run, entry: MethodEntry, folder: Path) -> None:
    log_valuation(run, entry.valuation)
    run.series({**entry.curves, "scaled_contributions": entry.shares}, "curve")
    run.artifacts(folder)
    for attempt in entry.attempts if len(entry.attempts) > 1 and run.id else ():
        with (
            run.child(f"{entry.method}, seed {attempt.seed}", "seed") as child,
            child.batched(),
            TemporaryDirectory() as files,
        ):
            log_valuation(child, attempt.valuation, series=False)
            log_scores(child, attempt.scores)
            child.series(attempt.curves, "curve")
            write_valuation(attempt.valuation, Path(files), figures=False)
            child.artifacts(Path(files))


def _write_overview(comparison: Comparison, table: pd.DataFrame, folder: Path) -> None:
    write_csv(tidy_scores(comparison), folder / LEADERBOARD)
    write_csv(table, folder / STANDINGS)
    contributions = pd.DataFrame({each.method: each.valuation.contributions for each in comparison.entries})
    write_csv(contributions.rename_axis("client").reset_index(), folder / "contributions.csv")
    draw_comparison(comparison).savefig(folder / "comparison.png")
