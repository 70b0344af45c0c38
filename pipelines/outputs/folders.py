"""The folder of --output: what may be written there, and replacing its result whole or not at all."""

import csv
import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from flce.audit.stored import STATEMENTS
from flce.core.errors import InputError
from flce.core.folders import refuse_booked, replacing_files, restore_interrupted, spare_booked, with_parents
from flce.estimators.catalogue import method_names
from flce.joint.files import MODEL, has_model, model_files_in

VALUATION, LEADERBOARD, STANDINGS = "valuation.json", "leaderboard.csv", "standings.csv"
GAMES_FOLDER, GAMES = "utilities", "games.json"
"""Where a study keeps its utility tables, and their index. Only new tables replace them."""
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
        *("plantings.csv", "groups.csv", "group_differences.csv", "misallocated.png"),
    ),
}
"""The file that marks each kind of result, and the files that belong with it."""


def folder_name(method: str) -> str:
    """Return the name of a method's folder in a comparison. A user's method may be called anything."""
    return re.sub(r"[^\w-]+", "-", method).strip("-")[:100] or "method"


def statements_in(folder: Path) -> list[Path]:
    """Return the clients' statements in a result's folder."""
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
        restore_interrupted(output)
    except OSError as error:
        raise InputError(f"Cannot write to --output {output}: {error.strerror}.") from None
    at_risk = []
    if not (has_result := any((output / name).exists() for name in (VALUATION, LEADERBOARD))):
        at_risk += [*(output / name for name in RESULT_FILES), *statements_in(output)]
    if command in ("estimate", "report") and not (has_result and has_model(output)):
        at_risk += [output / MODEL] if (output / MODEL).is_file() else model_files_in(output)
    for path in filter(Path.exists, at_risk):
        raise InputError(
            f"{path} belongs to no result of flce, and could be overwritten. "
            "Choose another --output, or move that file."
        )
    if conflict := _other_kind(output, command, methods):
        raise InputError(
            f"{conflict}, and flce {command} would mix its own result with it. "
            "Choose another --output, or move that result away."
        )
    if command in ("estimate", "report", "compare"):
        for folder in (output, *_method_folders(output)):
            refuse_booked(folder)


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


def _tables_in(folder: Path) -> list[Path]:
    """Return the utility tables that a study's index lists."""
    try:
        return [
            folder / Path(game["file"]).name for game in json.loads((folder / GAMES).read_bytes())["games"]
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def replace_result(source: Path, output: Path, *, adding: bool = False) -> None:
    """In one step, copy the files of `source` into `output` and remove the result that they replace.

    Other files stay. If `source` is only `adding` a report, the earlier statements alone are removed.
    """
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    with replacing_files(output) as (new, earlier):
        for name in names:
            shutil.copyfile(source / name, with_parents(new / name))
        if Path(GAMES_FOLDER, GAMES) in names:
            earlier += _tables_in(output / GAMES_FOLDER)
        marks = [output / name for name in names if name.name in COMPANIONS]
        methods = _method_folders(output) if output / LEADERBOARD in marks else []
        for mark in dict.fromkeys([*marks, *(folder / VALUATION for folder in methods)]):
            if mark.name in (VALUATION, LEADERBOARD):
                spare_booked(mark.parent, new / mark.parent.relative_to(output))
                earlier += statements_in(mark.parent)
            if mark.exists() and not adding:
                earlier += [mark.with_name(name) for name in (mark.name, *COMPANIONS[mark.name])]
                if mark.name == VALUATION and has_model(mark.parent):
                    earlier += model_files_in(mark.parent)
    inner = {path.parent for path in earlier if path.parent.name in (STATEMENTS, MODEL)} - {output, *methods}
    for folder in (*inner, *methods):
        if not folder.is_symlink() and not any(folder.iterdir()):
            folder.rmdir()
