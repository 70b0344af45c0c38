"""The files of a valuation, which go to MLflow and to --output alike."""

import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.games.table import EXACT_MEMBERS, PREVIEW_ROWS, reads_back
from flce.pipelines.figures import draw_contributions, draw_learning_curve
from flce.pipelines.folders import add_files, replace_result
from flce.pipelines.spreadsheets import as_text, write_csv
from flce.tracking.runs import Run
from flce.valuing.saved import save_valuation, utility_table

log = logging.getLogger("flce")


def write_valuation(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the record, and what people look at: MLflow cannot preview Parquet."""
    save_valuation(valuation, folder)
    write_views(valuation, folder, figures=figures)


def write_views(valuation: Valuation, folder: Path, *, figures: bool = True) -> None:
    """Write the tables and charts that follow from the record alone."""
    write_csv(valuation.to_frame().reset_index(), folder / "contributions.csv")
    preview = utility_table(valuation).slice(0, PREVIEW_ROWS).to_pandas()
    members = preview.pop("members")
    preview.insert(0, "coalition", members.map("+".join))
    if not all(as_text(name) == name and reads_back(name) for name in valuation.contributions):
        preview[EXACT_MEMBERS] = [json.dumps(list(names), ensure_ascii=False) for names in members]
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


class NotSaved(OSError):
    """A result did not reach the folder that the user named. The message says where it is."""


@contextmanager
def results_folder(run: Run, output: Path | None, *, adding: bool = False) -> Iterator[Path]:
    """Yield a folder to fill, and send it to MLflow and to `output`. If either fails, the files are kept.

    The files replace the earlier result in `output`, unless they are only `adding` to it.
    """
    scratch, kept = None, None
    try:
        scratch = Path(mkdtemp(prefix="flce-"))
        yield scratch
        run.artifacts(scratch)
        try:
            if output:
                (add_files if adding else replace_result)(scratch, output)
        except OSError as error:
            kept = _keep(scratch)
            raise NotSaved(f"{_unwritten(output, error)} The new result is kept in {kept}.") from None
        finally:
            if run.failed:
                kept = kept or output or _keep(scratch)
                log.warning("The results are kept in %s. To log them later: flce log %s", kept, kept)
    except OSError as error:
        if output is None or isinstance(error, NotSaved):
            raise
        raise NotSaved(
            f"{_unwritten(output, error)} No other copy could be made. Free some space and run again."
        ) from None
    finally:
        if scratch and scratch != kept:
            shutil.rmtree(scratch, ignore_errors=True)


def _unwritten(output: Path | None, error: OSError) -> str:
    return f"The result could not be written to {output} ({error}). Any result there is an earlier one."


def _keep(scratch: Path) -> Path:
    """Copy a result to a new folder in the working folder. Where that fails, it stays where it is."""
    try:
        kept = Path(mkdtemp(prefix=time.strftime("flce-%Y%m%d-%H%M%S-"), dir="."))
    except OSError:
        return scratch
    try:
        replace_result(scratch, kept)
    except OSError:
        shutil.rmtree(kept, ignore_errors=True)
        return scratch
    return kept


@dataclass
class Saving:
    error: str | None = None
    """Why the result is not in --output."""


@contextmanager
def surviving_a_full_disk() -> Iterator[Saving]:
    """Let a result be printed even if its files cannot be written."""
    saving = Saving()
    try:
        yield saving
    except NotSaved as error:
        saving.error = str(error)
    except OSError as error:
        log.warning("The result's files could not be written (%s). Free some space and run again.", error)
