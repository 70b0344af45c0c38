"""Sending a result's files to MLflow and to --output, without losing them if either fails."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from flce.core.errors import InputError
from flce.pipelines.outputs.folders import replace_result
from flce.tracking.runs import Run

log = logging.getLogger("flce")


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
                replace_result(scratch, output, adding=adding)
        except (OSError, InputError) as error:
            if adding and isinstance(error, InputError):  # A refused report has cost no work.
                raise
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


def _unwritten(output: Path | None, error: Exception) -> str:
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


@contextmanager
def surviving_a_full_disk(run: Run) -> Iterator[None]:
    """Let a result be printed even if its files cannot be written."""
    try:
        yield
    except NotSaved as error:
        run.unsaved = str(error)
    except OSError as error:
        log.warning("The result's files could not be written (%s). Free some space and run again.", error)
