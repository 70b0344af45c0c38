"""A result's audit, and the files that people read: the page and its spreadsheets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path

from flce.audit.flags import Screening
from flce.audit.replay import READ_PROFILES
from flce.audit.stored import NAME, Audit, save_audit
from flce.data.federation import Federation, digest
from flce.data.profiles import profiles
from flce.errors import InputError
from flce.pipelines.report.page import render_page
from flce.pipelines.report.tables import payment_table, write_workbook
from flce.pipelines.spreadsheets import write_csv
from flce.tracking.valuations import downloaded
from flce.valuation import Valuation

PAGE, CSV, WORKBOOK = "report.html", "payouts.csv", "payouts.xlsx"
RECORD = ("valuation.json", "utilities.parquet", NAME)
"""These are sealed field by field, and every other file as a whole."""
_BLANK = "0" * 64


def make_audit(
    valuation: Valuation, source: object, screening: Screening | None, pot: Decimal | None
) -> Audit:
    audit = Audit(screening=screening)
    if valuation.method in READ_PROFILES and isinstance(source, Federation):
        audit.profiles = {name: array.tolist() for name, array in asdict(profiles(source)).items()}
    return audit if pot is None else audit.paying(valuation, pot)


def write_report(valuation: Valuation, audit: Audit, folder: Path, *, fresh: bool = True) -> Audit:
    """Add the report to a saved valuation, and return the audit with its seals.

    Every file of a `fresh` folder is sealed. Any other may hold files of the user's own.
    """
    page = render_page(valuation, audit.model_copy(update={"fingerprint": _BLANK}))
    audit = audit.model_copy(update={"page": digest(page)}).sealing(valuation, folder)
    (folder / PAGE).write_text(page.replace(_BLANK, audit.fingerprint), encoding="utf-8", newline="\n")
    table = payment_table(valuation, audit)
    write_csv(table, folder / CSV)
    write_workbook(table, folder / WORKBOOK)
    names = sorted(path.name for path in folder.iterdir()) if fresh else [PAGE, CSV, WORKBOOK]
    save_audit(audit, folder, [name for name in names if name not in RECORD])
    return audit


def changed_page(audit: Audit, folder: Path) -> Iterator[str]:
    """Say so if the page is not the one that the fingerprint covers."""
    if audit.page and (folder / PAGE).exists():
        page = (folder / PAGE).read_bytes().decode()
        if digest(page.replace(audit.fingerprint, _BLANK)) != audit.page:
            yield f"{PAGE} is not the page that the fingerprint covers."


@contextmanager
def opened(result: str | None) -> Iterator[tuple[Path, str | None]]:
    """Yield the folder of a result, and its run's id if it was named by that."""
    if not result:
        raise InputError("Name the result: a run's id, or a folder that --output wrote.")
    path = Path(result).expanduser()
    if path.exists():
        yield _holding_one(path if path.is_dir() else path.parent, result), None
    elif found := re.fullmatch(r"(?:.*/runs/)?([0-9a-f]{32})(?:[/?].*)?", result.strip()):
        with downloaded(found[1]) as folder:
            yield _holding_one(folder, f"The run {found[1]}"), found[1]
    else:
        raise InputError(f"{result} is neither a folder nor a run's id, which has 32 letters and digits.")


def _holding_one(folder: Path, name: str) -> Path:
    if not (folder / "valuation.json").exists():
        inner = sorted(path.parent.name for path in folder.glob("*/valuation.json"))
        remedy = (
            f"Name the folder or run of one of: {', '.join(inner)}."
            if inner
            else "Name one of flce estimate."
        )
        raise InputError(f"{name} holds no valuation of its own. {remedy}")
    return folder
