"""Results that --output wrote, read again so that they can be logged."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from flce.audit.stored import load_audit
from flce.pipelines.comparison.leaderboard import read_standings
from flce.pipelines.comparison.view import log_campaign, log_method, log_overview
from flce.pipelines.estimate.description import describe_estimate
from flce.pipelines.outputs.folders import COMPANIONS, folder_name
from flce.pipelines.report.files import PAGE
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.valuations import log_valuation
from flce.valuing.saved import load_valuation


def results_in(folder: Path, depth: int = 2) -> list[Path]:
    """Return the folder if it holds a result. Otherwise look below it, as deep as a campaign writes."""
    if any((folder / mark).is_file() for mark in COMPANIONS):
        return [folder]
    below = sorted(folder.glob("[!.]*/")) if depth else []
    return [place for inner in below for place in results_in(inner, depth - 1)]


class ResultToLog:
    """A result that cannot be read is refused here, before any run is started."""

    def __init__(self, folder: Path) -> None:
        saved = [folder / "valuation.json", *sorted(folder.glob("*/valuation.json"))]
        self._valuations = {path.parent: load_valuation(path.parent) for path in saved if path.exists()}
        self._folder, self.table = folder, read_standings(folder)

    def log(self, run: Run) -> str | None:
        """Log the figures and the files, and return the link that shows them best."""
        folder, table, valuations = self._folder, self.table, self._valuations
        methods = {} if table is None else {folder / folder_name(m): m for m in table.method[~table.control]}
        logged = {}
        for place, valuation in valuations.items():
            with nullcontext(run) if place == folder else run.child(place.name, "method") as own:
                log_valuation(own, valuation)
                if audit := load_audit(place):
                    log_audit(own, audit)
                if table is not None and place in methods:
                    log_method(own, run, table, methods[place], valuation)
                    logged[methods[place]] = valuation, own
                else:
                    describe_estimate(own, valuation, has_report=(place / PAGE).exists())
                own.artifacts(place)
        if folder not in valuations:
            run.artifacts(folder)
        if table is None or not valuations:
            return run.link
        return log_overview(run, table, next(iter(valuations.values())), logged)


def log_results(run: Run, folder: Path, results: Mapping[Path, ResultToLog]) -> str | None:
    """Log a folder's own result, or else those below it as a campaign. Return the link that shows them."""
    if folder in results:
        return results[folder].log(run)
    comparisons = {}
    for place, result in results.items():
        with run.child(name := place.relative_to(folder).as_posix(), "log") as child:
            link = result.log(child)
        if result.table is not None:
            comparisons[name.removesuffix("/compare")] = result.table, link
    return log_campaign(run, comparisons, {})
