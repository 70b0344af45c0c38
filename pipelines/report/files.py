"""Writing the report's files, and finding them again from a folder or a run's id."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from flce.audit.stored import NAME, Audit, load_audit, save_audit
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.folders import restore_interrupted
from flce.core.valuation import Valuation
from flce.pipelines.outputs.folders import RESULT_FILES
from flce.pipelines.outputs.spreadsheets import write_csv, write_workbook
from flce.pipelines.report.page import render_page
from flce.pipelines.report.statements import Statements
from flce.pipelines.report.tables import workbook_sheets
from flce.tracking.valuations import downloaded
from flce.valuing.saved import load_valuation

PAGE, CSV, WORKBOOK = "report.html", "payouts.csv", "payouts.xlsx"
RECORD = ("valuation.json", "utilities.parquet", NAME)
"""These are sealed field by field, and every other file as a whole."""
_BLANK = "0" * 64
"""The page shows the fingerprint, which covers the page. So the page is digested with this in its place."""


def write_report(valuation: Valuation, audit: Audit, folder: Path, *, statements: bool = False) -> Audit:
    """Add the report to a saved valuation, seal every file of the folder, and return the sealed audit."""
    page = render_page(valuation, audit.model_copy(update={"fingerprint": _BLANK}))
    audit = audit.model_copy(update={"page": digest(page)}).sealing(valuation, folder)
    (folder / PAGE).write_text(page.replace(_BLANK, audit.fingerprint), encoding="utf-8", newline="\n")
    sheets = workbook_sheets(valuation, audit)
    write_csv(sheets["Payouts"], folder / CSV)
    write_workbook(sheets, folder / WORKBOOK, opens_on=None if valuation.fit_to_pay else "Notes")
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    names += Statements(valuation, audit).write(folder) if statements else []
    save_audit(audit, folder, [name for name in names if name not in RECORD])
    return audit


def read_page(folder: Path) -> str:
    """Return the page, if there is one, with its line ends as they are: a client's name may hold any."""
    return (folder / PAGE).read_bytes().decode(errors="replace") if (folder / PAGE).exists() else ""


def changed_page(audit: Audit, folder: Path) -> Iterator[str]:
    """Say so if the page is not the one that the fingerprint covers."""
    if audit.page and (folder / PAGE).exists():
        page = read_page(folder)
        if digest(page.replace(audit.fingerprint, _BLANK)) != audit.page:
            yield f"{PAGE} is not the page that the fingerprint covers."


class SavedResult(NamedTuple):
    valuation: Valuation
    audit: Audit | None
    folder: Path
    run_id: str | None
    """None unless the result was named by its run."""


@contextmanager
def open_result(result: str | None) -> Iterator[SavedResult]:
    """Read a folder or a run. A run's folder lasts until the block ends."""
    if not result:
        raise InputError("Name the result: a run's id, or a folder that --output wrote.")
    restore_interrupted(path := Path(result).expanduser())
    if path.is_dir():
        yield _load(path, result)
    elif path.exists():
        yield _load_folder_of(path)
    elif found := re.fullmatch(r"(?:.*/runs/)?([0-9a-f]{32})(?:[/?].*)?", result.strip()):
        with downloaded(found[1]) as folder:
            yield _load(folder, f"The run {found[1]}", found[1])
    else:
        raise InputError(f"{result} is neither a folder nor a run's id, which has 32 letters and digits.")


def _load_folder_of(file: Path) -> SavedResult:
    """A file stands for its folder only if it is one of those that verification reads."""
    saved = _load(file.parent, f"The folder of {file}")
    sealed = [name for name in RESULT_FILES if saved.audit and name in saved.audit.files]
    if file.name not in (*RECORD, PAGE, CSV, WORKBOOK, *sealed):
        raise InputError(
            f"{file} is not one of the result's own files, so flce would not read it. Name the folder, "
            f"{file.parent}. To check a copy, put it in a copy of that folder under the original's name."
        )
    return saved


def _load(folder: Path, name: str, run_id: str | None = None) -> SavedResult:
    if not (folder / "valuation.json").exists():
        inner = sorted(path.parent.name for path in folder.glob("*/valuation.json"))
        remedy = f"the folder or run of one of: {', '.join(inner)}" if inner else "one of flce estimate"
        raise InputError(f"{name} holds no valuation of its own. Name {remedy}.")
    return SavedResult(load_valuation(folder), load_audit(folder), folder, run_id)
