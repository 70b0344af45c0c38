"""What each column of a table holds: numbers, categories, the target, or nothing to learn from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.core.tasks import Task
from flce.data.cells import LARGEST_EXACT, MISSING, Numbers, fold, read_numbers, spell, to_text
from flce.data.limits import MAX_CLASSES

Parts = Mapping[str, pd.Series]
"""One column's cells in each table, by the table's name in messages."""

FEW = 20
"""Up to this many distinct values are taken for labels: whole-number targets, or numbers among words."""

_ID_WORD = "(id|uuid|index|key|no|nr|number)"
_ID_OWNER = (
    "(account|admission|applicant|application|booking|case|claim|client|customer|cust|device|employee|emp"
    "|encounter|event|household|image|invoice|item|loan|member|order|participant|passenger|patient|pat|person"
    "|policy|product|record|respondent|row|sample|session|stay|student|study|subject|subj|ticket|transaction"
    "|unique|user|visit)"
)
"""Where nothing marks the end of a word, only these make an ID: `patientid` is one, and `lipid` is not."""
_ID_NAME = re.compile(
    rf"(?i:(^|[\W_]){_ID_WORD}\W*$|(^|[\W_])(id|uuid)[\W_]|^#$"
    rf"|{_ID_OWNER}s?{_ID_WORD}\W*$|^{_ID_WORD}[\W_]?{_ID_OWNER}$)"
    r"|[a-z]I[Dd]$|^[Ii]d[A-Z]|^ID[A-Z][a-z]"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d\d?\.?[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([t ,].*)?"
)
_QUANTITY = r"[+-]?\d[\d.,]* ?[^\d\s.,-]{1,8}"


@dataclass(frozen=True, eq=False)
class Variable:
    """One column over the rows of all tables, before any encoding is fitted."""

    name: str
    kind: str
    """One of "number", "category" and "ignored"."""
    values: np.ndarray
    """Numbers with NaN where missing, or positions in `levels` with -1 where missing."""
    levels: tuple[str, ...] = ()
    reason: str = ""
    """Why the column is ignored."""
    keeps_all_levels: bool = False
    """Whether the user asked for categories, so that rare ones are not grouped."""

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.kind == "number" else self.values < 0


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """A sort key under which c2 comes before c10."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(piece.lstrip("0")), piece.lstrip("0")) if i % 2 else piece for i, piece in enumerate(pieces)]


def ignored(name: str, reason: str) -> Variable:
    return Variable(name, "ignored", np.empty(0), reason=reason)


def read_feature(name: str, parts: Parts, kind: str | None = None, decimal: str | None = None) -> Variable:
    """Read a column as the `kind` that the user asked for, or else as what it holds."""
    numbers = {where: read_numbers(cells, decimal) for where, cells in parts.items()}
    if kind == "category":
        clean = not any(part.stray.any() or part.ambiguous.any() for part in numbers.values())
        variable = _numbered_levels(name, _joined(numbers), parts) if clean else _text_levels(name, parts)
        return replace(variable, keeps_all_levels=True)
    if kind == "number" or _is_numeric(numbers):
        remedy = "Correct or empty the cell, or pass the column to --categorical or --ignore."
        values = _joined(numbers, remedy)
        if np.isnan(values).all():
            return ignored(name, "it is empty")
        if kind is None and _is_identifier(name, [part.values for part in numbers.values()]):
            return ignored(name, "it looks like an ID (--numeric keeps it)")
        return Variable(name, "number", values)
    variable = _text_levels(name, parts)
    levels, filled = pd.Series(variable.levels, dtype="str").str.lower(), np.sum(~variable.missing)
    if levels.str.fullmatch(_DATE).mean() > 0.5:
        return ignored(name, "it holds dates (turn them into numbers, such as an age, to use them)")
    if len(levels) > FEW and levels.str.fullmatch(_QUANTITY).all() and not _ID_NAME.search(name):
        raise InputError(
            f"Column {name!r} holds numbers with a unit, such as {variable.levels[0]!r}. Remove the unit, "
            "or pass the column to --categorical or --ignore."
        )
    if len(levels) > max(FEW, filled / 2) or len(levels) == filled >= FEW / 2:
        return ignored(name, "it looks like an ID or free text (--categorical keeps it)")
    return variable


def read_target(
    name: str, parts: Parts, task: Task | None = None, positive: str | None = None, decimal: str | None = None
) -> tuple[Variable, Task]:
    """Read the target: as classes if it holds words, two values or a few whole numbers."""
    numbers = {where: read_numbers(cells, decimal) for where, cells in parts.items()}
    if task == "regression" or _is_numeric(numbers, labels=task is not None):
        values = _joined(numbers, "Correct or empty the cell, or pass --task multiclass.")
        distinct = np.unique(values[~np.isnan(values)])
        labels = len(distinct) <= 2 or (len(distinct) <= FEW and (distinct % 1 == 0).all())
        if len(distinct) > 1 and (task == "regression" or (task is None and not labels)):
            if positive is not None:
                raise InputError(f"--positive applies to a binary target, and {name!r} holds numbers.")
            return Variable(name, "number", values), "regression"
        target = _numbered_levels(name, values, parts)
    else:
        target = _text_levels(name, parts)
    count, shown = len(target.levels), ", ".join(map(repr, target.levels[:5]))
    if count < 2:
        held = f"only one class, {shown}" if count else "no values"
        raise InputError(f"The target {name!r} has {held}, so there is nothing to learn. Check --target.")
    if count > MAX_CLASSES or (task is None and count > max(FEW, len(target.values) / 2)):
        raise InputError(
            f"The target {name!r} has {count:,} classes ({shown}, ...) in {len(target.values):,} rows; the "
            f"limit is {MAX_CLASSES:,}, with two rows a class. Check --target, or group the classes."
        )
    if count > 2 and task is None and len({_meaning(level) for level in target.levels}) == 2:
        raise InputError(
            f"The target {name!r} seems to spell two classes in {count} ways: {shown}. Spell them alike, "
            "or pass --task multiclass."
        )
    if count > 2 and (task == "binary" or positive is not None):
        raise InputError(f"The target {name!r} is not binary: it has {count} classes ({shown}). Merge some.")
    if positive is not None:
        target = _with_positive(target, positive)
    return target, task or ("binary" if count == 2 else "multiclass")


def _meaning(label: str) -> str:
    word = fold(label).rstrip(".")
    return "1" if word in ("y", "yes", "t", "true") else "0" if word in ("n", "no", "f", "false") else word


def _is_numeric(numbers: Mapping[str, Numbers], labels: bool = False) -> bool:
    """Tell numbers, perhaps with stray words to report, from labels such as 2, 3, 4 and "5 or more"."""
    strays = sum(part.stray.sum() for part in numbers.values())
    if not strays or labels:
        return not strays
    values = np.concatenate([part.values[~np.isnan(part.values)] for part in numbers.values()])
    distinct = np.unique(values)
    if len(values) < strays:
        words = {word for part in numbers.values() for word in part.cells[part.stray].unique()}
        return len(distinct) > max(FEW, len(words))
    return strays <= max(1, len(values) / 20) or len(distinct) > FEW or bool((distinct % 1).any())


def _joined(numbers: Mapping[str, Numbers], remedy: str = "") -> np.ndarray:
    return np.concatenate([part.check(where, remedy) for where, part in numbers.items()])


def _is_identifier(name: str, parts: Sequence[np.ndarray]) -> bool:
    """Spot whole numbers that count the rows, or that are mostly distinct under a name such as `id`."""
    values = np.concatenate(parts)
    values = values[~np.isnan(values)]
    if (values != np.rint(values)).any():
        return False
    if len(values) >= FEW and all((np.diff(part) == 1).all() for part in parts):
        return True
    if not _ID_NAME.search(name):
        return False
    if name.lower() in ("id", "index") or np.abs(values).max() >= LARGEST_EXACT:
        return True
    return sum(len(np.unique(part)) for part in parts) > len(values) / 2


def _numbered_levels(name: str, values: np.ndarray, parts: Parts) -> Variable:
    """Equal numbers are one level, however they are spelled. Codes too long for a float stay text."""
    if (is_long := np.abs(values) >= LARGEST_EXACT).any():
        text = pd.concat([to_text(cells) for cells in parts.values()])[is_long]
        rounded = text.to_numpy() != [spell(value) for value in values[is_long]]
        if (rounded & text.str.fullmatch(r"-?\d+").to_numpy(bool)).any():
            return _text_levels(name, parts)
    codes, levels = pd.factorize(values, sort=True)
    return Variable(name, "category", codes, tuple(map(spell, levels)))


def _text_levels(name: str, parts: Parts) -> Variable:
    """Spellings that differ in case or spacing are one level, shown in the commonest spelling."""
    codes, spellings = pd.factorize(pd.concat([to_text(cells) for cells in parts.values()]))
    keys = [fold(spelling) for spelling in spellings.tolist()]
    missing = MISSING - {"-"} if "+" in keys else MISSING
    shown: dict[str, str] = {}
    for _, spelling, key in sorted(
        zip((-np.bincount(codes)).tolist(), spellings.tolist(), keys, strict=True)
    ):
        if key not in missing:
            shown.setdefault(key, spelling)
    position = {key: i for i, key in enumerate(sorted(shown))}
    recoded = np.array([position.get(key, -1) for key in keys])[codes]
    return Variable(name, "category", recoded, tuple(shown[key] for key in position))


def _with_positive(target: Variable, positive: str) -> Variable:
    first, second = map(fold, target.levels)
    if fold(positive) == second:
        return target
    if fold(positive) != first:
        raise InputError(f"The target has no label {positive!r}. {suggest(positive, target.levels)}")
    return Variable(
        target.name, "category", np.where(target.missing, -1, 1 - target.values), target.levels[::-1]
    )
