"""Planning and running a study, and how it is saved and logged."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.options import describe
from flce.core.progress import Progress
from flce.core.settings import take
from flce.pipelines.outputs.saving import results_folder
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.studies.cell import Cell, load_design
from flce.pipelines.studies.grid import expand
from flce.pipelines.studies.panels import Findings
from flce.pipelines.studies.saved_games import SavedGame, load_games, save_games
from flce.pipelines.studies.scheduling import run_cells
from flce.pipelines.studies.settings import Selection
from flce.pipelines.studies.store import CellStore
from flce.pipelines.studies.study import Study, find_studies
from flce.pipelines.studies.untrained import on_saved_games
from flce.tracking.runs import Run
from flce.training.execution import Execution

log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class StudyResult:
    study: Study
    cells: pd.DataFrame
    """A row per cell: its labels, `status` and `error`."""
    rows: pd.DataFrame
    """What the cells measured."""
    findings: Findings | None
    """None if every cell failed."""
    games: Sequence[SavedGame] = ()
    """The utility tables that were trained for it, if its design keeps them."""

    @property
    def counts(self) -> dict[str, int]:
        return {"run": 0, "resumed": 0, "failed": 0} | Counter(self.cells.status)

    def to_dict(self) -> dict[str, Any]:
        measure, records = None, []
        if self.findings:
            headline = self.findings.headline
            finite = headline.astype(object).where(np.isfinite(headline), None)  # JSON has no infinity.
            measure, records = headline.name, finite.rename("value").reset_index().to_dict("records")
        return {"study": self.study.name, "cells": self.counts, "measure": measure, "results": records}


def plan_studies(
    values: Values, functions: Mapping[str, Any] | None = None
) -> list[tuple[Study, list[Cell]]]:
    """Return the studies that the user named, with their cells. `functions` are variants from Python."""
    selection = take(values, Selection)
    if selection.dataset and "data" in values:
        raise InputError("Give only one of --dataset and --data.")
    given = {k: v for k, v in values.items() if k not in {*Selection.model_fields, *Output.model_fields}}
    studies = [study.narrowed(selection, given, functions) for study in find_studies(selection.study)]
    if selection.utilities:
        games = load_games(selection.utilities)
        return [on_saved_games(study, games, selection, given) for study in studies]
    return [(study, expand(study, given.get("model"))) for study in studies]


def run_study(study: Study, cells: list[Cell], values: Values, progress: Progress) -> StudyResult:
    store = CellStore() if take(values, Execution).cache else None
    outcomes = run_cells(study.name, cells, store, progress, resume=take(values, Selection).resume)
    progress.start(f"{study.name}: drawing", None)
    done = list(zip(cells, outcomes, strict=True))
    rows = pd.DataFrame([cell.labels | row for cell, outcome in done for row in outcome.rows])
    states = pd.DataFrame([cell.labels | {"status": o.status, "error": o.error} for cell, o in done])
    design = load_design(study.design)
    findings = design.report(rows, study) if len(rows) else None
    trained = [(cell, outcome.rows) for cell, outcome in done if outcome.rows and not cell.saved]
    games = design.tabulate(study, trained) if hasattr(design, "tabulate") else ()
    return StudyResult(study, states, rows, findings, games)


def log_study(run: Run, study: Study) -> None:
    declared = study.model_dump(mode="json", exclude_defaults=True, fallback=describe)
    run.params(declared | {"seeds": study.seeds})


def publish_study(result: StudyResult, run: Run, output: Path | None) -> None:
    """Log the headline results, and write the tables and figures to MLflow and to `output`."""
    run.metrics(result.counts, "cells")
    with results_folder(run, output) as folder:
        write_csv(result.cells, folder / "cells.csv")
        if result.games:
            save_games(result.games, folder)
        if findings := result.findings:
            for name, table in {"rows": result.rows, **findings.tables}.items():
                write_csv(table, folder / f"{name}.csv")
            for name, figure in findings.figures.items():
                figure.savefig(folder / f"{name}.png")
            labels = findings.headline.index.to_frame().astype(str).agg(" ".join, axis=1)
            run.metrics(dict(zip(labels, findings.headline.tolist(), strict=True)), "result")
    if output and result.counts["failed"]:
        log.warning(
            "%d of the %d cells of %s failed, and are missing from its figures. %s lists them. "
            "Run the same command to try them again.",
            *(result.counts["failed"], len(result.cells), result.study.name, output / "cells.csv"),
        )
