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

    When the block ends, all these changes are made to `folder`, or none. Its other files stay. For a moment,
    each file is a link that leads through one more link, `shown`, to its old or its new content. Turning that
    one link changes them all, so a killed process leaves the old files or the new ones for any reader.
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
            has_links = _prepare_links(work)
            names += [path.relative_to(folder) for path in removing if os.path.lexists(path)]
            for name in dict.fromkeys(names):
                _set_aside(folder, name, has_links=has_links)
            (work / "pending").replace(work / "shown")
        finally:
            _settle(folder)


def _prepare_links(work: Path) -> bool:
    """Make `shown`, and `pending` to take its place. Say whether the file system has the links for that."""
    try:
        (work / "shown").symlink_to("old", target_is_directory=True)
        (work / "pending").symlink_to("new", target_is_directory=True)
    except OSError:
        (work / "pending").touch()
        return False
    return True


def _set_aside(folder: Path, name: Path, *, has_links: bool) -> None:
    """Keep a file in `old`, and put a link in its place. Without links, it is absent until it is settled."""
    work, path = folder / _UNFINISHED, with_parents(folder / name)
    old = with_parents(work / "old" / name)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "A folder has the name of a file", str(path))
    if has_links and os.path.lexists(path):
        try:
            os.link(path, old, follow_symlinks=False)
        except (OSError, NotImplementedError):  # Such as for the file of another user.
            shutil.copy2(path, old, follow_symlinks=False)
    with_parents(work / "unsettled" / name).touch()
    if has_links:
        (work / "link").symlink_to(os.path.relpath(work.resolve() / "shown" / name, path.parent.resolve()))
        (work / "link").replace(path)
    elif os.path.lexists(path):
        path.replace(old)


def restore_interrupted(folder: Path) -> None:
    """Make plain files of those that a killed process was replacing. Call it before reading a result."""
    for place in (folder.resolve().parent, folder):  # A comparison replaces its methods' folders too.
        if (place / _UNFINISHED).exists():
            with _locked(place):
                _restore(place)


def _restore(folder: Path) -> None:
    """The folder may be a stranger's, whose links must not lead flce to move files outside it."""
    work = folder / _UNFINISHED
    names, sides = _files_in(work / "unsettled"), (folder, work / "old", work / "new")
    for path in (work, *((side / name).parent for side in sides for name in names)):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link, so flce cannot restore the files in {work}. Remove either.")
    _settle(folder)


def _settle(folder: Path) -> None:
    """Put the files that are shown in place of their links. This too can be killed, and begun again."""
    work = folder / _UNFINISHED
    side = work / ("old" if os.path.lexists(work / "pending") else "new")
    for name in _files_in(work / "unsettled"):
        if os.path.lexists(side / name):
            (side / name).replace(with_parents(folder / name))
        elif not (folder / name).exists():
            (folder / name).unlink(missing_ok=True)  # The link to a file that this side lacks.
    shutil.rmtree(folder / _FINISHED, ignore_errors=True)
    if work.exists():  # Removing it piece by piece could change which side counts.
        work.replace(folder / _FINISHED)
        shutil.rmtree(folder / _FINISHED, ignore_errors=True)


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
            "Choose another --output. If the new result is for the same period, book it with flce ledger "
            "correct."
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
