"""The folder of --output: what may be written there, and replacing its result whole or not at all."""

import csv
import errno
import filecmp
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from flce.audit.stored import STATEMENTS
from flce.core.errors import InputError
from flce.estimators.catalogue import method_names

VALUATION, LEADERBOARD, STANDINGS = "valuation.json", "leaderboard.csv", "standings.csv"
RESULT_FILES = (
    *("contributions.csv", "utilities.csv", "by_round.csv", "columns.csv", "contributions.png"),
    *("learning_curve.png", "report.html", "payouts.csv", "payouts.xlsx", "audit.json", "utilities.parquet"),
    *("by_site.csv", "by_class.csv", "slices.csv", "encoding.json"),
)
"""What may lie beside `valuation.json`."""
COMPANIONS = {
    VALUATION: RESULT_FILES,
    LEADERBOARD: (STANDINGS, "contributions.csv", "comparison.png"),
    "trials.csv": ("best.yaml", "history.png", "importance.png"),
    "cells.csv": (
        *("rows.csv", "scores.csv", "summary.csv", "curves.csv", "differences.csv", "early_differences.csv"),
        *("federations.csv", "medians.csv", "noise.csv", "pairs.csv", "distances.csv", "times.csv"),
        *("removal.png", "differences.png", "fedrandom.png", "changes.png", "pairs.png", "times.png"),
    ),
}
"""The file that marks each kind of result, and the files that belong with it."""


def folder_name(method: str) -> str:
    """Return the name of a method's folder in a comparison. A user's method may be called anything."""
    return re.sub(r"[^\w-]+", "-", method).strip("-")[:100] or "method"


def statements_in(folder: Path) -> list[Path]:
    """Return the members' statements in a result's folder."""
    return sorted((folder / STATEMENTS).glob("statement-*.html"))


def check_output(output: Path | None, command: str = "", methods: Iterable[str] = ()) -> None:
    """Find out before the work, not after it, that a command's results have nowhere to go.

    `methods` are those of a comparison, each of which gets a folder.
    """
    if output is None:
        return
    try:
        output.mkdir(parents=True, exist_ok=True)
        TemporaryDirectory(dir=output).cleanup()
    except OSError as error:
        raise InputError(f"Cannot write to --output {output}: {error.strerror}.") from None
    if not any((output / name).exists() for name in (VALUATION, LEADERBOARD)):
        for path in filter(Path.exists, [*(output / name for name in RESULT_FILES), *statements_in(output)]):
            raise InputError(
                f"{path} belongs to no result of flce, and could be overwritten. "
                "Choose another --output, or move that file."
            )
    if conflict := _other_kind(output, command, methods):
        raise InputError(
            f"{conflict}, and flce {command} would mix its own result with it. "
            "Choose another --output, or move that result away."
        )


def _other_kind(output: Path, command: str, methods: Iterable[str]) -> str | None:
    """Describe a result that shares file names with the command's, but is not one that it replaces."""
    if command in ("estimate", "report"):
        if (output / LEADERBOARD).exists():
            return f"{output} holds a comparison"
        if output.resolve() in _method_folders(output.resolve().parent):
            return f"{output} is part of a comparison"
    elif command == "compare":
        own = _method_folders(output)
        for folder in (output, *(output / folder_name(name) for name in (*method_names(), *methods))):
            if (folder / VALUATION).exists() and folder not in own:
                return f"{folder} holds a single valuation"
    return None


def _method_folders(folder: Path) -> list[Path]:
    """Return the folder of each method that a comparison's leaderboard lists."""
    if not (folder / LEADERBOARD).is_file():
        return []
    with (folder / LEADERBOARD).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        methods = {folder_name(row.get("method") or "") for row in csv.DictReader(file)}
    return [path for path in folder.iterdir() if path.name in methods and path.is_dir()]


def replace_result(new: Path, output: Path) -> None:
    """Copy the files of `new` into `output`, and remove those of the result that they replace.

    Other files stay. If this raises, `output` holds what it held before.
    """
    marks = [output / path.relative_to(new) for path in new.rglob("*") if path.name in COMPANIONS]
    methods = _method_folders(output) if output / LEADERBOARD in marks else []
    marks += [folder / VALUATION for folder in methods]
    present = filter(Path.exists, marks)
    earlier = [mark.with_name(name) for mark in present for name in (mark.name, *COMPANIONS[mark.name])]
    earlier += [path for mark in marks if mark.name == VALUATION for path in statements_in(mark.parent)]
    add_files(new, output, removing=earlier)
    _remove_if_empty([*(path.parent for path in earlier if path.parent.name == STATEMENTS), *methods])


def replace_report(new: Path, output: Path) -> None:
    """Add the files of `new` to the result in `output`. Its earlier statements are outdated, and go."""
    earlier = statements_in(output)
    add_files(new, output, removing=earlier)
    _remove_if_empty(path.parent for path in earlier)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in dict.fromkeys(folders):
        if not folder.is_symlink() and not any(folder.iterdir()):
            folder.rmdir()


def _same(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def add_files(new: Path, output: Path, removing: Iterable[Path] = ()) -> None:
    """Put all the files of `new` in `output`, or none. They are first copied to its disk, and then renamed.

    The file that marks a result leaves first and arrives last, so a killed process leaves no mixture that
    passes for a result.
    """
    outgoing = set(removing)
    names = [path.relative_to(new) for path in new.rglob("*") if path.is_file()]
    names = [name for name in names if output / name in outgoing or not _same(new / name, output / name)]
    outgoing |= {output / name for name in names}
    leaving = sorted(filter(os.path.lexists, outgoing), key=lambda path: path.name not in COMPANIONS)
    for path in filter(Path.is_dir, leaving):
        raise IsADirectoryError(errno.EISDIR, "A folder has the name of one of the files", str(path))
    output.mkdir(parents=True, exist_ok=True)
    staging = Path(mkdtemp(prefix=".flce-", dir=output))
    moves = [(path, staging / f"old-{number}-{path.name}") for number, path in enumerate(leaving)]
    done = []
    try:
        for number, name in enumerate(sorted(names, key=lambda name: name.name in COMPANIONS)):
            # Not copytree, which would give the user's folder the scratch folder's private permissions.
            moves.append((shutil.copyfile(new / name, staging / f"new-{number}"), output / name))
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            done.append((source.replace(target), source))
    except BaseException:
        for moved, origin in reversed(done):
            moved.replace(origin)  # If this fails too, the earlier files stay in the staging folder.
        shutil.rmtree(staging, ignore_errors=True)
        raise
    shutil.rmtree(staging, ignore_errors=True)
