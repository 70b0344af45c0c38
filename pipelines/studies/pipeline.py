"""Studies, from what the user set to the terminal, a folder and MLflow."""

import logging
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.paths import cache_dir
from flce.pipelines.artifacts import results_folder
from flce.pipelines.folders import check_output
from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, take
from flce.pipelines.spreadsheets import write_csv
from flce.pipelines.studies.cell import Cell, load_design
from flce.pipelines.studies.grid import expand
from flce.pipelines.studies.runner import CellOutcome, run_cells
from flce.pipelines.studies.settings import Selection, StudyOutput
from flce.pipelines.studies.store import CellStore
from flce.pipelines.studies.study import Study, find_studies
from flce.pipelines.summary import show_link
from flce.pipelines.terminal import out, progress_bar, show, table
from flce.tracking.runs import Run, start_run
from flce.training.execution import Execution
from flce.valuing.saved import to_json

log = logging.getLogger("flce")


@dataclass(frozen=True)
class Result:
    study: Study
    folder: Path
    run: Run
    cells: dict[str, int]
    """How many were `run`, `resumed` and `failed`."""
    headline: pd.Series | None


def run_benchmark(values: Values) -> int:
    """Run the studies that the user named, and return the exit status: 1 if a cell failed."""
    selection, output, root = take(values, Selection), take(values, Output), take(values, StudyOutput).output
    if selection.dataset and "data" in values:
        raise InputError("Give only one of --dataset and --data.")
    flags = {k: v for k, v in values.items() if k not in {*Selection.model_fields, *Output.model_fields}}
    studies = [study.narrowed(selection, flags) for study in find_studies(selection.study)]
    store = CellStore(cache_dir() / "studies") if take(values, Execution).cache else None
    results = []
    with progress_bar() as progress:
        progress.start("Reading the data", None)
        grids = [expand(study, flags.get("model")) for study in studies]
        for study in studies:
            check_output(root / study.name)
        name = studies[0].name if len(studies) == 1 else f"{len(studies)} studies"
        with start_run(name, "benchmark", output.experiment, enabled=output.tracking) as parent:
            for study, cells in zip(studies, grids, strict=True):
                with (
                    parent.child(study.name, "benchmark") if len(studies) > 1 else nullcontext(parent) as run
                ):
                    run.params(study.model_dump(mode="json", exclude_defaults=True) | {"seeds": study.seeds})
                    outcomes = run_cells(study.name, cells, store, progress, resume=selection.resume)
                    progress.start(f"{study.name}: drawing", None)
                    results.append(_publish(study, cells, outcomes, root / study.name, run))
    if output.json_:
        click.echo(to_json({"run_id": parent.id, "studies": [_as_dict(result) for result in results]}))
    else:
        for result in results:
            _show(result)
        show_link(parent, parent.link)
    return int(any(result.cells["failed"] for result in results))


def _publish(study: Study, cells: list[Cell], outcomes: list[CellOutcome], output: Path, run: Run) -> Result:
    done = list(zip(cells, outcomes, strict=True))
    rows = pd.DataFrame([cell.labels | row for cell, outcome in done for row in outcome.rows])
    states = pd.DataFrame([cell.labels | {"status": o.status, "error": o.error} for cell, o in done])
    counts = {"run": 0, "resumed": 0, "failed": 0} | Counter(outcome.status for outcome in outcomes)
    run.metrics(counts, "cells")
    headline = None
    with results_folder(run, output) as folder:
        write_csv(states, folder / "cells.csv")
        if len(rows):
            write_csv(rows, folder / "rows.csv")
            headline = load_design(study.design).report(rows, study, folder)
            labels = headline.index.to_frame().astype(str).agg(" ".join, axis=1)
            run.metrics(dict(zip(labels, headline.tolist(), strict=True)), "result")
    if counts["failed"]:
        log.warning(
            "%d of the %d cells of %s failed, and are missing from its figures. %s lists them. "
            "Run the same command to try them again.",
            *(counts["failed"], len(cells), study.name, output / "cells.csv"),
        )
    return Result(study, output, run, counts, headline)


def _as_dict(result: Result) -> dict[str, object]:
    headline, records = result.headline, []
    if headline is not None:
        finite = headline.astype(object).where(np.isfinite(headline), None)  # JSON has no infinity.
        records = finite.rename("value").reset_index().to_dict("records")
    return {
        "study": result.study.name,
        "run_id": result.run.id,
        "folder": str(result.folder),
        "cells": result.cells,
        "measure": None if headline is None else headline.name,
        "results": records,
    }


def _show(result: Result) -> None:
    if result.headline is not None:
        out.print(f"{result.study.name}: {result.headline.name}")
        names = [str(name) for name in result.headline.index.names if name != "dataset"]
        datasets = result.headline.index.unique("dataset")
        lines: dict[tuple[str, ...], dict[str, str]] = {}
        for row in result.headline.rename("value").reset_index().to_dict("records"):
            lines.setdefault(tuple(str(row[name]) for name in names), {})[row["dataset"]] = (
                f"{row['value']:z.3f}"
            )
        rows = [(*labels, *(line.get(dataset, "") for dataset in datasets)) for labels, line in lines.items()]
        show(out, table([*names, *datasets], rows, text_columns=len(names)))
    counts = ", ".join(f"{count:,} {status}" for status, count in result.cells.items())
    out.print(f"\nCells: {counts}. Figures and tables: {result.folder}\n")
