"""What each column of a table holds: numbers, categories, the target, or nothing to learn from."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.core.tasks import Task
from flce.data.columns.embedders import Embedder, find_embedder, tidy_text
from flce.data.columns.task_guess import FEW, are_amounts
from flce.data.encoding import Medium
from flce.data.limits import MAX_CLASSES
from flce.data.name_order import label_key
from flce.data.read.cells import (
    LARGEST_EXACT,
    MISSING,
    CellsByTable,
    Numbers,
    joined,
    numbers_of,
    spell,
    text_of,
)

ASKED = "as asked"
EMPTY = "it is empty"
ID_NUMBERS = "it looks like an ID (--numeric keeps it)"
DATES = "it holds dates (turn them into numbers, such as an age, to use them)"
FREE_TEXT = "it looks like an ID or free text (--categorical or --text keeps it)"
STRAY_IN_FEATURE = (
    "Correct the cell, name it with --missing, or pass the column to --categorical or --ignore."
)
STRAY_IN_TARGET = "Correct the cell, name it with --missing, or pass --task multiclass."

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
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d\d?\.?[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([t ,].*)?"
)
_QUANTITY = r"[+-]?\d[\d.,]* ?[^\d\s.,-]{1,8}"


@dataclass(frozen=True, eq=False)
class Variable:
    """One column over the rows of all tables, before any encoding is fitted."""

    name: str
    kind: str
    """One of "number", "category", "embedded" and "ignored", or "date" for a column that is no feature."""
    values: np.ndarray
    """Numbers with NaN where missing, or positions in `levels` with -1 where missing."""
    levels: tuple[str, ...] = ()
    reason: str = ""
    """Why the column is ignored."""
    keeps_all_levels: bool = False
    """Whether the user asked for categories, so that rare ones are not grouped."""
    are_codes: bool = False
    """Whether the levels were read as numbers, so that 1 and 1.0 are one."""
    embedder: Embedder | None = None
    """What turns the levels into vectors, if they are texts or the paths of images."""

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.kind in ("number", "date") else self.values < 0


class NumberPattern(NamedTuple):
    """What tells a column of IDs from one of amounts. It holds none of the numbers."""

    filled: int
    distinct: int
    """Counted in each table, and added up."""
    whole: bool
    consecutive: bool
    """Whether in each table every number is one more than the one above it."""
    long: bool
    """Whether some number has more digits than a float holds."""

    @classmethod
    def of(cls, values: np.ndarray) -> "NumberPattern":
        filled = values[~np.isnan(values)]
        return cls(
            len(filled),
            len(np.unique(values)),
            bool((filled == np.rint(filled)).all()),
            bool((np.diff(values) == 1).all()),
            bool((np.abs(filled) >= LARGEST_EXACT).any()),
        )

    @classmethod
    def joined(cls, patterns: Sequence["NumberPattern"]) -> "NumberPattern":
        filled, distinct, whole, consecutive, long = zip(*patterns, strict=True)
        return cls(sum(filled), sum(distinct), all(whole), all(consecutive), any(long))

    def is_identifier(self, name: str) -> bool:
        """Spot whole numbers that count the rows, or that are mostly distinct under a name such as `id`."""
        if not self.whole:
            return False
        if self.filled >= FEW and self.consecutive:
            return True
        if not has_id_name(name):
            return False
        return name.lower() in ("id", "index") or self.long or self.distinct > self.filled / 2


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def ignored(name: str, reason: str) -> Variable:
    return Variable(name, "ignored", np.empty(0), reason=reason)


def read_feature(name: str, parts: CellsByTable, kind: str | None, decimal: str | None) -> Variable:
    """Read a column as the `kind` that the user asked for, or else as what it holds."""
    numbers = numbers_of(parts, decimal)
    if kind == "category":
        return replace(read_codes(name, parts, numbers) or read_words(name, parts), keeps_all_levels=True)
    if kind == "number" or is_numeric(numbers):
        values = joined(numbers, STRAY_IN_FEATURE)
        if np.isnan(values).all():
            return ignored(name, EMPTY)
        if kind is None and _is_identifier(name, [part.values for part in numbers.values()]):
            return ignored(name, ID_NUMBERS)
        return Variable(name, "number", values)
    variable = read_words(name, parts)
    if are_dates(variable.levels):
        return ignored(name, DATES)
    check_no_units(name, variable.levels)
    if is_free_text(len(variable.levels), int(np.sum(~variable.missing))):
        return ignored(name, FREE_TEXT)
    return variable


def are_dates(levels: Sequence[str]) -> bool:
    with_digits = [level for level in levels if any(map(str.isdigit, level))]  # Most labels have none.
    is_date = 2 * len(with_digits) > len(levels) and pd.Series(
        with_digits, dtype="str"
    ).str.lower().str.fullmatch(DATE)
    return bool(2 * np.sum(is_date) > len(levels))


def is_free_text(distinct: int, filled: int) -> bool:
    """Tell whether words repeat too seldom to be labels."""
    return distinct > max(FEW, filled / 2) or distinct == filled >= FEW / 2


def check_no_units(name: str, levels: Sequence[str]) -> None:
    if len(levels) <= FEW or has_id_name(name):
        return
    if pd.Series(levels, dtype="str").str.lower().str.fullmatch(_QUANTITY).all():
        raise InputError(
            f"Column {name!r} holds numbers with a unit, such as {levels[0]!r}. Remove the unit, "
            "or pass the column to --categorical or --ignore."
        )


def read_target(
    name: str, parts: CellsByTable, task: Task | None, positive: str | None = None, decimal: str | None = None
) -> tuple[Variable, Task]:
    """Read the target: as classes if it holds words, two values or a few whole numbers."""
    numbers = numbers_of(parts, decimal)
    if task == "regression" or is_numeric(numbers, labels=task is not None):
        values = joined(numbers, STRAY_IN_TARGET)
        distinct = np.unique(values[~np.isnan(values)])
        if are_amounts(len(distinct), bool((distinct % 1 == 0).all()), task):
            check_no_positive(name, positive)
            return Variable(name, "number", values), "regression"
        target = read_codes(name, parts, numbers) or read_words(name, parts)
    else:
        target = read_words(name, parts)
    classes, task = settle_classes(name, target.levels, len(target.values), task, positive)
    if classes != target.levels:
        target = replace(target, values=np.where(target.missing, -1, 1 - target.values), levels=classes)
    return target, task


def check_no_positive(name: str, positive: str | None) -> None:
    if positive is not None:
        raise InputError(f"--positive applies to a binary target, and {name!r} holds numbers.")


def settle_classes(
    name: str, levels: tuple[str, ...], rows: int, task: Task | None, positive: str | None
) -> tuple[tuple[str, ...], Task]:
    """Check a target's labels. Return them with the positive one last, and the task."""
    count, shown = len(levels), ", ".join(map(repr, levels[:5]))
    if count < 2:
        held = f"only one class, {shown}" if count else "no values"
        raise InputError(f"The target {name!r} has {held}, so there is nothing to learn. Check --target.")
    if count > MAX_CLASSES or (task is None and count > max(FEW, rows / 2)):
        raise InputError(
            f"The target {name!r} has {count:,} classes ({shown}, ...) in {rows:,} rows; the "
            f"limit is {MAX_CLASSES:,}, with two rows a class. Check --target, or group the classes."
        )
    spelled_alike = {unicodedata.normalize("NFKC", level).casefold() for level in levels}
    n_meant = 2 if len({_meaning(level) for level in levels}) == 2 else len(spelled_alike)
    if count > n_meant and task is None:
        raise InputError(
            f"The target {name!r} seems to spell {n_meant} classes in {count} ways: {shown}. Spell them "
            "alike, or pass --task multiclass."
        )
    if count > 2 and (task == "binary" or positive is not None):
        raise InputError(f"The target {name!r} is not binary: it has {count} classes ({shown}). Merge some.")
    if positive is not None and label_key(positive) != label_key(levels[1]):
        if label_key(positive) != label_key(levels[0]):
            raise InputError(f"The target has no label {positive!r}. {suggest(positive, levels)}")
        levels = levels[::-1]
    return levels, task or ("binary" if count == 2 else "multiclass")


def check_events(name: str, classes: Sequence[str], positive: str | None) -> None:
    """Under --time, the positive class is the event. Mistaking it would turn the model upside down."""
    if len(classes) != 2:
        raise InputError(
            f"Under --time, the target {name!r} must have two values: one for an event, and one for none yet."
        )
    if positive is None and tuple(map(_meaning, classes)) not in (("0", "1"), ("1", "2")):
        raise InputError(
            f"Say with --positive which of {classes[0]!r} and {classes[1]!r} is the event in {name!r}."
        )


def _meaning(label: str) -> str:
    word = label_key(unicodedata.normalize("NFKC", label)).rstrip(".")
    return "1" if word in ("y", "yes", "t", "true") else "0" if word in ("n", "no", "f", "false") else word


def is_numeric(numbers: Mapping[str, Numbers], labels: bool = False) -> bool:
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


def _is_identifier(name: str, parts: Sequence[np.ndarray]) -> bool:
    # Counting distinct values takes a sort, which most columns can do without.
    if not (has_id_name(name) or all((np.diff(part) == 1).all() for part in parts)):
        return False
    return NumberPattern.joined([NumberPattern.of(part) for part in parts]).is_identifier(name)


def read_codes(name: str, parts: CellsByTable, numbers: Mapping[str, Numbers]) -> Variable | None:
    """Read numbers as levels, however they are spelled, unless some are words or too long for a float."""
    if any(part.stray.any() or part.ambiguous.any() for part in numbers.values()):
        return None
    values = joined(numbers)
    if (is_long := np.abs(values) >= LARGEST_EXACT).any():
        text = text_of(parts)[is_long]
        rounded = text.to_numpy() != [spell(value) for value in values[is_long]]
        if (rounded & text.str.fullmatch(r"-?\d+").to_numpy(bool)).any():
            return None
    codes, levels = pd.factorize(values, sort=True)
    return Variable(name, "category", codes, tuple(map(spell, levels)), are_codes=True)


def read_words(name: str, parts: CellsByTable, minus_is_label: bool | None = None) -> Variable:
    """Spellings that differ in case or spacing are one level, shown in the commonest spelling.

    Unless `minus_is_label` settles it, a lone - is a label beside +, and otherwise means missing.
    """
    codes, spellings = pd.factorize(text_of(parts))
    keys = [label_key(spelling) for spelling in spellings.tolist()]
    if minus_is_label is None:
        minus_is_label = "+" in keys
    missing = MISSING - {"-"} if minus_is_label else MISSING
    shown = commonest_spellings(dict(zip(spellings.tolist(), np.bincount(codes).tolist(), strict=True)))
    position = {key: i for i, key in enumerate(sorted(shown.keys() - missing))}
    recoded = np.array([position.get(key, -1) for key in keys])[codes]
    return Variable(name, "category", recoded, tuple(shown[key] for key in position))


def read_embedded(
    name: str, parts: CellsByTable, encoder: str, medium: Medium, may_be_empty: bool = False
) -> Variable:
    """Read texts, or the paths of images. They are embedded once it is known which rows are used."""
    cells = text_of(parts)
    if medium == "text":
        cells = cells.map(tidy_text)
    codes, levels = pd.factorize(cells.mask(cells.eq("")))
    if levels.empty and not may_be_empty:
        raise InputError(f"Column {name!r} of {next(iter(parts))} is empty. Check --{medium}.")
    return Variable(name, "embedded", codes, tuple(levels), embedder=find_embedder(encoder, medium))


def find_labels(levels: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Return where each level is among the labels, or -1."""
    position = {label_key(label): i for i, label in enumerate(labels)}
    return [position.get(label_key(level), -1) for level in levels]


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Return each label's commonest spelling, by its `label_key`. Of equals, the first in order wins."""
    shown: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        shown.setdefault(label_key(spelling), spelling)
    return shown
