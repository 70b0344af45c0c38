"""Replacing several files of a folder in one step, and sparing a result that a ledger has booked."""

import errno
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from flce.core.errors import InputError
from flce.core.files import naming

BOOKED = "booked.txt"
"""The file that a ledger leaves in a result's folder."""
REPLACED = "replaced"
"""The folder, inside a result's, of the earlier results that may have been booked without that file."""
_UNFINISHED, _FINISHED, _LOCK = ".flce-replacing", ".flce-replaced", ".flce-lock"


@contextmanager
def replacing_files(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield a folder to fill with new files, and a list to fill with the paths of files to remove.

    When the block ends, all these changes are made to `folder`, or none. Its other files stay. Until the last
    rename, a hidden folder holds all that it takes to undo them, even after the process is killed.
    """
    work, removing = folder / _UNFINISHED, list[Path]()
    folder.mkdir(parents=True, exist_ok=True)
    with naming(folder), _locked(folder):
        _restore(folder)
        try:
            (work / "new").mkdir(parents=True)
            yield work / "new", removing
            names = _files_in(work / "new")
            for name in names:
                with (work / "new" / name).open("rb+") as file:
                    os.fsync(file.fileno())
                if not os.path.lexists(folder / name):
                    with_parents(work / "added" / name).touch()
            # All old files leave before a new one comes, so that nobody sees a mixture.
            for path in filter(os.path.lexists, [*(folder / name for name in names), *removing]):
                if path.is_dir():
                    raise IsADirectoryError(errno.EISDIR, "A folder has the name of a file", str(path))
                path.replace(with_parents(work / "old" / path.relative_to(folder)))
            for name in names:
                (work / "new" / name).replace(with_parents(folder / name))
            work.replace(folder / _FINISHED)
        finally:
            _undo(folder)


def restore_interrupted(folder: Path) -> None:
    """Put back the files that a killed process was replacing. Call it before reading a result."""
    for place in (folder.resolve().parent, folder):  # A comparison replaces its methods' folders too.
        if (place / _UNFINISHED).exists():
            with _locked(place):
                _restore(place)


def _restore(folder: Path) -> None:
    """The folder may be a stranger's, whose links must not lead flce to move files outside it."""
    work = folder / _UNFINISHED
    targets = [folder / name for part in ("added", "old") for name in _files_in(work / part)]
    for path in (work, work / "old", *(target.parent for target in targets)):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link, so flce cannot restore the files in {work}. Remove either.")
    _undo(folder)


def _undo(folder: Path) -> None:
    work = folder / _UNFINISHED
    for name in _files_in(work / "added"):
        (folder / name).unlink(missing_ok=True)
    for name in _files_in(work / "old"):
        (work / "old" / name).replace(with_parents(folder / name))
    for spent in (work, folder / _FINISHED):
        shutil.rmtree(spent, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps a file that is open.
                (folder / _LOCK).unlink()


def _files_in(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]


def with_parents(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def mark_booked(folder: Path, fingerprint: str, period: str, ledger: Path) -> None:
    """Keep flce from ever replacing the result with this fingerprint."""
    if (folder / BOOKED).exists():
        return
    try:
        with replacing_files(folder) as (new, _):
            if _audit_in(folder).get("fingerprint") != fingerprint:
                raise InputError(f"The result in {folder} has just been replaced. Check it, and try again.")
            text = f"This result is booked as {period} in {ledger.name}, so flce does not replace it.\n"
            (new / BOOKED).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write {folder / BOOKED}, which keeps a booked result from being replaced: "
            f"{error.strerror}. Book a copy of the folder in a place that you can write to."
        ) from None


def refuse_booked(folder: Path) -> None:
    if (folder / BOOKED).exists():
        raise InputError(
            f"The result in {folder} is booked in a ledger, as its {BOOKED} says, and must stay as it is. "
            "Choose another --output."
        )


def spare_booked(folder: Path, new: Path) -> None:
    """Raise if the result in `folder` is booked, and the files in `new` would make it another.

    Earlier releases did not mark what they booked. So if theirs divides a pot, it is copied to `new`.
    """
    audit = _audit_in(folder)
    if "fingerprint" in audit and audit["fingerprint"] == _audit_in(new).get("fingerprint"):
        return
    refuse_booked(folder)
    if audit.get("pot") and not audit.get("marked_if_booked"):
        kept = Path(REPLACED, re.sub(r"\W", "", str(audit.get("fingerprint")))[:12])
        names = {"valuation.json", "utilities.parquet", "audit.json", *audit.get("files", ())}
        paths = [path for path in folder.iterdir() if path.name in names]
        for path in [*paths, *folder.glob("statements/statement-*.html")]:
            shutil.copyfile(path, with_parents(new / kept / path.relative_to(folder)))
        logging.getLogger("flce").info("The earlier result may be booked, and is kept in %s.", folder / kept)


def _audit_in(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError, TypeError):  # A damaged result can be replaced too.
        return dict(json.loads((folder / "audit.json").read_bytes()))
    return {}
