"""The files of a valuation, which go to MLflow and to --output alike."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd

from flce.data.federation import Federation
from flce.errors import InputError
from flce.pipelines.figures import draw_contributions, draw_learning_curve
from flce.pipelines.spreadsheets import write_csv
from flce.results import save_valuation, utility_table
from flce.tracking.runs import Run
from flce.valuation import Valuation

PREVIEW_ROWS = 5_000
RESULT_FILES = (
    *("contributions.csv", "utilities.csv", "by_round.csv", "columns.csv", "contributions.png"),
    *("learning_curve.png", "report.html", "payouts.csv", "payouts.xlsx", "audit.json", "utilities.parquet"),
)
"""What may lie beside `valuation.json`."""
log = logging.getLogger("flce")


def write_valuation(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the record, and what people look at: MLflow cannot preview Parquet."""
    save_valuation(valuation, folder)
    write_csv(valuation.to_frame().reset_index(), folder / "contributions.csv")
    preview = utility_table(valuation).slice(0, PREVIEW_ROWS).to_pandas()
    preview.insert(0, "coalition", preview.pop("members").map("+".join))
    write_csv(preview, folder / "utilities.csv")
    if (by_round := valuation.record.by_round) is not None:
        frame = pd.DataFrame(by_round, range(1, len(by_round) + 1), list(valuation.contributions))
        tidy = frame.stack().rename_axis(["round", "client"]).reset_index(name="contribution")
        write_csv(tidy, folder / "by_round.csv")
    if figures:
        draw_contributions(valuation, folder / "contributions.png")
        if valuation.utility in valuation.record.curve:
            draw_learning_curve(valuation, folder / "learning_curve.png")


def write_columns(federation: Federation, folder: Path) -> None:
    if federation.columns:
        write_csv(pd.DataFrame([asdict(column) for column in federation.columns]), folder / "columns.csv")


def check_output(output: Path | None) -> None:
    """Find out before the work, not after it, that the results have nowhere to go."""
    try:
        if output:
            output.mkdir(parents=True, exist_ok=True)
            TemporaryDirectory(dir=output).cleanup()
    except OSError as error:
        raise InputError(f"Cannot write to --output {output}: {error.strerror}.") from None
    if output and not any((output / name).exists() for name in ("valuation.json", "leaderboard.csv")):
        for name in (name for name in RESULT_FILES if (output / name).exists()):
            raise InputError(
                f"{output / name} belongs to no result of flce, and could be overwritten. "
                "Choose another --output, or move that file."
            )


@contextmanager
def results_folder(run: Run, output: Path | None) -> Iterator[Path]:
    """Yield a folder to fill, and send it to MLflow. If MLflow has failed, the files are kept."""
    with TemporaryDirectory() as scratch:
        yield Path(scratch)
        run.artifacts(Path(scratch))
        if run.failed and output is None:
            output = Path(mkdtemp(prefix=time.strftime("flce-%Y%m%d-%H%M%S-"), dir="."))
        if output:
            for saved in Path(scratch).rglob("valuation.json"):
                _clear(output / saved.parent.relative_to(scratch))
            # Not copytree, which would give the user's folder the scratch folder's private permissions.
            for path in filter(Path.is_file, Path(scratch).rglob("*")):
                (copy := output / path.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        if run.failed:
            log.warning("The results are kept in %s. To log them later: flce log %s", output, output)


def _clear(folder: Path) -> None:
    """Remove an earlier valuation's files, some of which a new one may not replace."""
    if (folder / "valuation.json").exists():
        for name in RESULT_FILES:
            (folder / name).unlink(missing_ok=True)


@contextmanager
def surviving_a_full_disk() -> Iterator[None]:
    """Let a result be printed even if its files cannot be written."""
    try:
        yield
    except OSError as error:
        log.warning("The result's files could not be written (%s). Free some space and run again.", error)
