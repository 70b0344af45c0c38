"""What a client tells about one column. Every choice of what may leave a client's table is made here."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flce.core.tasks import Task
from flce.data.columns.comparison import SiteNumbers
from flce.data.columns.groups import may_name_a_person
from flce.data.columns.inference import (
    ASKED,
    DATES,
    FREE_TEXT,
    NumberPattern,
    Variable,
    are_dates,
    has_id_name,
    is_free_text,
    is_numeric,
    read_codes,
    read_words,
)
from flce.data.columns.task_guess import FEW, are_amounts
from flce.data.encode.features import embedding_of
from flce.data.encode.fit import count_levels, moments
from flce.data.name_order import label_key
from flce.data.read.cells import CellsByTable, Numbers, numbers_of, to_text
from flce.data.sites.description import ColumnSummary, Label, LabelSummary, LooksLike, Moments, NumberSummary

SOLVABLE = 3
"""A count, a sum and a sum of squares tell how many rows hold each of up to this many known values."""


@dataclass(frozen=True, eq=False)
class Describer:
    """A client's training rows and its limits. The first part of a column is the client's own file."""

    training: np.ndarray
    min_label_rows: int
    share_label_counts: bool
    decimal: str | None

    def feature(self, feature: Variable, parts: CellsByTable) -> ColumnSummary:
        """Describe a column, which on this client's rows alone reads as `feature`."""
        name = feature.name
        if feature.reason == ASKED:
            return ColumnSummary(name=name)
        if feature.kind == "embedded":
            return ColumnSummary(name=name, embedded=embedding_of(feature))
        numbers = numbers_of(parts, self.decimal)
        if feature.kind == "category" or feature.reason in (DATES, FREE_TEXT):
            looks_like = _likeness(name, parts, numbers)
            if self.min_label_rows > 1 and may_name_a_person(name):  # Each patient may have many rows.
                looks_like = looks_like or "id"
            codes = read_codes(name, parts, numbers) if feature.keeps_all_levels else None
            return ColumnSummary(
                name=name,
                codes=self._labels(codes, parts, looks_like) if codes else None,
                words=self._words(name, parts, looks_like),
                looks_like=looks_like,
            )
        # Moments show no single value, so the usual rule for IDs is enough for numbers.
        summary = self._numbers(f"Column {name!r}", numbers, withhold=feature.kind == "ignored")
        if summary.pattern.filled:
            return ColumnSummary(name=name, numbers=summary, looks_like="id" if feature.reason else None)
        # "None" and "unknown" are missing among numbers, but labels if other clients hold words.
        return ColumnSummary(name=name, numbers=summary, words=self._words(name, parts, None))

    def target(self, target: Variable, parts: CellsByTable, task: Task | None) -> ColumnSummary:
        """Describe the target, which reads here as `target`. Other clients' values may change the task."""
        name = target.name
        numbers = numbers_of(parts, self.decimal)
        looks_like = _likeness(name, parts, numbers)
        if target.kind == "category":
            words = self._labels(target, parts, looks_like, count_spellings=True)
            return ColumnSummary(name=name, words=words, looks_like=looks_like)
        distinct = np.unique(target.values[~target.missing])
        whole = not (distinct % 1).any()
        may_be_classes = task != "regression" and not are_amounts(len(distinct), whole, task)
        trained = len(np.unique(target.values[self.training]))
        tells_counts = may_be_classes or trained <= SOLVABLE
        summary = self._numbers(f"The target {name!r}", numbers, tells_counts and not self.share_label_counts)
        if not may_be_classes:
            return ColumnSummary(name=name, numbers=summary)
        codes = read_codes(name, parts, numbers)
        return ColumnSummary(
            name=name,
            numbers=summary,
            codes=self._labels(codes, parts, looks_like) if codes else None,
            words=self._labels(read_words(name, parts), parts, looks_like, count_spellings=True),
            looks_like=looks_like,
        )

    def _numbers(self, name: str, numbers: Mapping[str, Numbers], withhold: bool) -> NumberSummary:
        values = next(iter(numbers.values())).values[self.training]
        filled = values[~np.isnan(values)]
        told = None if withhold or len(filled) < self.min_label_rows else self._moments(name, filled)
        return NumberSummary(pattern=_pattern(numbers), missing=len(values) - len(filled), moments=told)

    def _moments(self, name: str, values: np.ndarray) -> Moments | None:
        """The moments would give a few numbers away, if all others are the commonest one or a code."""
        mean, _ = moments([values], name)
        own, (distinct, counts) = SiteNumbers.of(values, self.min_label_rows), np.unique_counts(values)
        known = [*own.codes, *([distinct[counts.argmax()]] if counts.max() > 1 else [])]
        if 0 < np.sum(~np.isin(values, known)) < self.min_label_rows:
            return None
        return Moments(
            count=len(values),
            mean=mean,
            squares=float(np.square(values - mean).sum()),
            commonest=int(counts.max()),
            codes=dict(own.codes),
            stray=own.stray,
        )

    def _words(self, name: str, parts: CellsByTable, looks_like: LooksLike) -> LabelSummary:
        # Whether - means missing depends on whether any client has a +.
        words = read_words(name, parts, minus_is_label=True)
        return self._labels(words, parts, looks_like, count_spellings=True)

    def _labels(
        self, variable: Variable, parts: CellsByTable, looks_like: LooksLike, count_spellings: bool = False
    ) -> LabelSummary:
        own = next(iter(parts.values()))
        held, trained = count_levels(variable, np.arange(len(own))), count_levels(variable, self.training)
        spellings = self._spellings(own) if count_spellings and self.share_label_counts else {}
        labels = tuple(
            Label(
                text=text,
                in_training=bool(trained[i]),
                rows=int(trained[i]) if self.share_label_counts else None,
                spellings=spellings.get(label_key(text), {}),
            )
            for i, text in enumerate(variable.levels)
            if (looks_like is None and held[i] >= self.min_label_rows)
            or (text == "-" and "+" not in variable.levels)
        )
        filled, missing = int(np.sum(~variable.missing)), int(trained[-1])
        return LabelSummary(labels=labels, distinct=len(variable.levels), filled=filled, missing=missing)

    def _spellings(self, cells: pd.Series) -> dict[str, dict[str, int]]:
        counts = to_text(cells).value_counts()
        spellings: dict[str, dict[str, int]] = {}
        # Sorted, because the order of first occurrence would tell about the first rows.
        for spelling, count in sorted(counts[counts >= self.min_label_rows].items()):
            spellings.setdefault(label_key(str(spelling)), {})[str(spelling)] = int(count)
        return spellings


def _pattern(numbers: Mapping[str, Numbers]) -> NumberPattern:
    return NumberPattern.joined([NumberPattern.of(part.values) for part in numbers.values()])


def _likeness(name: str, parts: CellsByTable, numbers: Mapping[str, Numbers]) -> LooksLike:
    """Tell whether a column's values must not be named. No setting of the server's changes the answer."""
    if is_numeric(numbers):
        pattern = _pattern(numbers)
        values = np.concatenate([part.values for part in numbers.values()])
        distinct = len(np.unique(values[~np.isnan(values)]))
        is_id = pattern.is_identifier(name) or is_free_text(distinct, pattern.filled)
        return "id" if distinct and (is_id or (has_id_name(name) and distinct > FEW)) else None
    words = read_words(name, parts)
    if are_dates(words.levels):
        return "dates"
    if is_free_text(len(words.levels), int(np.sum(~words.missing))):
        return "text"
    # With many rows for each patient, an ID repeats as often as a label does.
    return "id" if has_id_name(name) and len(words.levels) > FEW else None
