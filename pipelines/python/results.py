"""What the Python calls return. Every name here without an underscore is public, and must keep working."""

from abc import ABC, abstractmethod
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation, html_table
from flce.joint.model import JointModel
from flce.joint.stored import from_files
from flce.pipelines.comparison.leaderboard import draw_comparison, standings_table
from flce.pipelines.comparison.run import AuditedComparison, publish_comparison
from flce.pipelines.estimate.pay import PaidResult
from flce.pipelines.estimate.run import publish_estimate
from flce.pipelines.outputs.formats import money
from flce.pipelines.report.files import read_page, write_report
from flce.pipelines.report.notices import first_warnings
from flce.pipelines.report.statements import Statements
from flce.pipelines.report.tables import payment_table
from flce.pipelines.studies.panels import Findings
from flce.pipelines.studies.run import StudyResult, log_study, publish_study
from flce.pipelines.tuning.figures import draw_history
from flce.pipelines.tuning.lookup import describe
from flce.pipelines.tuning.run import Tuning, publish_tuning
from flce.tracking.runs import Run
from flce.valuing.saved import save_valuation


class Tracked(NamedTuple):
    run_id: str
    link: str
    """The page in the MLflow UI. For a local store, start `flce ui` first."""


class Result(ABC):
    _command: ClassVar[str]
    """The command that gives the same result, after which its MLflow run is tagged."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    @abstractmethod
    def plot(self) -> Figure: ...

    @abstractmethod
    def _caption(self) -> str: ...

    @abstractmethod
    def _publish(self, run: Run, output: Path | None) -> str | None:
        """Log to a run and write to a folder as the command does, and return the link to show."""

    def _shown(self) -> pd.DataFrame:
        return self.to_frame()

    def __repr__(self) -> str:
        table = self._shown().to_string(float_format="{:z.4g}".format, na_rep="", max_rows=60)
        return f"{self._caption()}\n{table}"

    def _repr_html_(self) -> str:
        return html_table(self._caption(), self._shown())


class ReportResult(Result):
    """A valuation's flags, payouts and page."""

    _command = "estimate"

    def __init__(self, result: PaidResult) -> None:
        self._result = result

    @property
    def fit_to_pay(self) -> bool:
        """Whether the figures are sure enough to book. If not, the caption and the page say why."""
        return self._result.valuation.fit_to_pay

    @property
    def flags(self) -> list[dict[str, Any]] | None:
        """Each flag's `client`, `kind`, `evidence` and `numbers`. None means that nobody was examined."""
        flags = self._result.audit.flags
        return None if flags is None else [flag.model_dump() for flag in flags]

    @property
    def payouts(self) -> dict[str, Decimal] | None:
        """Each client's amount, or None without a pot."""
        payouts = self._result.audit.payouts
        return None if payouts is None else {client: Decimal(amount) for client, amount in payouts.items()}

    @property
    def withheld(self) -> dict[str, Decimal]:
        """What is held back from each flagged or unexamined client, whose payout is then zero."""
        return {client: Decimal(amount) for client, amount in (self._result.audit.withheld or {}).items()}

    @cached_property
    def model(self) -> JointModel:
        """The joint model, which predicts as it does in MLflow. If there is none, the error says why."""
        facts, files = self._result.model
        if not files:
            raise InputError(f"There is no model. {facts.why_none if facts else 'Give keep_model=True.'}")
        return from_files(files)

    def to_html(self) -> str:
        """Return the page, as it stands in report.html."""
        return self._sealed[0]

    def statement(self, client: str) -> str:
        """Return a page for one client that shows no other client's figures."""
        return self._sealed[1].page(str(client))

    @cached_property
    def _sealed(self) -> tuple[str, Statements]:
        with TemporaryDirectory() as scratch:  # The pages show the fingerprint of the saved files.
            save_valuation(self._result.valuation, scratch)
            audit = write_report(self._result.valuation, self._result.audit, Path(scratch))
            return read_page(Path(scratch)), Statements(self._result.valuation, audit)

    def to_frame(self) -> pd.DataFrame:
        """Return a row per client, with the columns of payouts.csv."""
        return payment_table(self._result.valuation, self._result.audit).set_index("client")

    def plot(self) -> Figure:
        """Return a bar chart of the contributions."""
        return self._result.valuation.plot()

    def _shown(self) -> pd.DataFrame:
        amounts = ("payout", "withheld", "withheld_because", "payout_low", "payout_high")
        return self.to_frame().filter(["contribution", "share", *amounts, "flag"])

    def _caption(self) -> str:
        valuation, pot, flags = self._result.valuation, self._result.audit.pot, self.flags
        flagged = "not checked" if flags is None else ", ".join(flag["client"] for flag in flags) or "none"
        paying = f" Pot: {money(pot, self._result.audit.currency)}." if pot else ""
        title = f"{valuation.method} on {valuation.data['name']}.{paying} Flags: {flagged}."
        return " ".join([title, *first_warnings(valuation, self._result.audit)])

    def _publish(self, run: Run, output: Path | None) -> str | None:
        publish_estimate(self._result, run, output, Progress())
        return run.link


class ComparisonResult(Result):
    """Several methods on one game."""

    _command = "compare"

    def __init__(self, result: AuditedComparison) -> None:
        self._result = result

    @property
    def valuations(self) -> dict[str, Valuation]:
        """Each method's valuation. A method that samples gives that of its first seed."""
        return {entry.method: entry.valuation for entry in self._result.comparison.entries}

    def to_frame(self) -> pd.DataFrame:
        """Return a row per method, the best first. Scores are means over the seeds."""
        return self._standings(control=False)

    @property
    def controls(self) -> pd.DataFrame:
        """The same for equal pay, pay by rows, and exact Shapley under other seeds."""
        return self._standings(control=True)

    def _standings(self, *, control: bool) -> pd.DataFrame:
        table = standings_table(self._result.comparison).set_index("method")
        return table[table.pop("control") == control].select_dtypes("number")

    def plot(self) -> Figure:
        """Return the removal curves, cost against error, and the contributions."""
        return draw_comparison(self._result.comparison)

    def _caption(self) -> str:
        first = self._result.comparison.entries[0].valuation
        return f"Methods compared on {first.data['name']}, with the utility {first.utility}"

    def _publish(self, run: Run, output: Path | None) -> str | None:
        return publish_comparison(self._result, run, output, Progress()).link


class TuningResult(Result):
    """A search for training settings."""

    _command = "tune"

    def __init__(self, tuning: Tuning, settings: dict[str, Any]) -> None:
        self._tuning = tuning
        self.settings = settings
        """The settings that were given and the best that were found, as keywords for estimate or compare."""

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The `tuned` and `untuned` scores on the `validation` rows and on the `test` set."""
        return {split: dict(self._tuning.summary[split]) for split in ("validation", "test")}

    def to_frame(self) -> pd.DataFrame:
        """Return a row per trial, with the columns of trials.csv."""
        return self._tuning.table.set_index("number")

    def plot(self) -> Figure:
        """Return each trial's validation score."""
        summary = self._tuning.summary
        return draw_history(self._tuning.trials, summary["study"], summary["utility"])

    def _caption(self) -> str:
        summary = self._tuning.summary
        test = ", ".join(f"{k} {v:.4g}" for k, v in summary["test"].items() if k in ("tuned", "untuned"))
        best = describe(summary["recommended"])
        return f"Best of {summary['study']}: {best}. Test {summary['utility']}: {test}."

    def _publish(self, run: Run, output: Path | None) -> str | None:
        self._tuning.log_search(run)
        publish_tuning(self._tuning, run, output)
        return run.link


class BenchmarkResult(Result):
    """A study over data sets, seeds and methods."""

    _command = "benchmark"

    def __init__(self, result: StudyResult, findings: Findings) -> None:
        self._result, self._findings = result, findings
        self.tables = {"cells": result.cells, "rows": result.rows, **findings.tables}
        """The tables that the command writes, by their files' names without `.csv`."""

    def to_frame(self) -> pd.DataFrame:
        """Return the headline results that the command prints, in the column `value`."""
        return self._findings.headline.to_frame("value")

    def plot(self) -> Figure:
        """Return the study's main figure."""
        if not self._findings.figures:
            raise InputError("No run of this study gained anything, so there is no figure. See its `tables`.")
        return next(iter(self._findings.figures.values()))

    def _caption(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self._result.counts.items())
        return f"{self._result.study.name}: {self._findings.headline.name}. Cells: {counts}."

    def _publish(self, run: Run, output: Path | None) -> str | None:
        run.tags({"mlflow.runName": self._result.study.name})
        log_study(run, self._result.study)
        publish_study(self._result, run, output)
        return run.link
