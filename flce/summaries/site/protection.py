"""Coarsening a site's rows until its exact sums single none of them out.

Each block has its own sums, so every rule holds within every block. With the usual `fewest` of 5:

- A label has no rows or at least 5. So have a missing number, each value of a column with two, and the labels
  that are merged, whose sums follow by subtraction.
- Any two of those share no rows or at least 3.
- All those counts together do not reveal a combination of labels that just one or two rows have.
- No row has a leverage of a half or more, as outliers do, and those in which alone two columns differ.
- There are at least 5 rows for each term, and a column of numbers differs from its commonest value in as many
  rows as there are terms. Otherwise the sums would be enough equations to solve for the rows.
- If nearly all numbers of a column are whole, even or round, all are. The remainder of each sum would show
  whether it holds the odd one.

The least costly remedy comes first: a cell takes its column's commonest value, a row is left out, and last a
whole label is merged or a whole column withheld.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from flce.core.errors import InputError
from flce.summaries.file.plan import ColumnPlan
from flce.summaries.file.summary import BLOCKS
from flce.summaries.site.columns import MERGED, SiteColumn, random_features
from flce.summaries.site.exposure import forced, in_rare_cells, of_high_leverage

MOST_BLANKED = 0.5
"""The share of a label's rows that may lose it. Beyond that, all do."""
MOST_LEFT_OUT = 0.05
"""The share of the rows that may be left out. It also holds for those outside the commonest class."""
NUMBERS, MISSING_NUMBERS = -2, -3
log = logging.getLogger("flce")


class Protected(NamedTuple):
    columns: list[SiteColumn]
    kept: np.ndarray
    """Marks the rows that may be summed."""


class _Trait(NamedTuple):
    """What sets some rows apart in a column: a label, a number other than the commonest, or a missing one."""

    column: int
    label: int
    """Its position, or else `NUMBERS` or `MISSING_NUMBERS`."""
    term: np.ndarray
    rows: np.ndarray
    usual: float
    """What a cell holds once it has lost the trait."""
    others: np.ndarray | None
    """Marks the other rows, if their sums follow by subtraction."""


def protect(
    columns: Sequence[SiteColumn], blocks: np.ndarray, fewest: int, plan: ColumnPlan | None
) -> Protected:
    """The target is the last column. Its classes cannot be merged, so the rows of rare ones are left out."""
    if fewest == 1:
        return Protected(list(columns), np.ones(len(blocks), bool))
    in_block, target = blocks == np.arange(BLOCKS)[:, None], columns[-1]
    if target.kind == "labels":
        in_block &= np.array([target.take(rows).label_rows[target.values] >= fewest for rows in in_block])
    if in_block.sum(axis=1).min() < 3 * fewest:
        raise too_few_rows(in_block.sum())
    columns = [_rounded(column, in_block, fewest) for column in columns]
    columns[:-1] = [_with_common_labels(column, in_block, fewest) for column in columns[:-1]]
    while True:
        attempt = _Attempt(columns, in_block, fewest, plan)
        if not (hopeless := attempt.run()):
            pairs = zip(columns, attempt.columns, strict=True)
            if count := sum(np.sum(~np.isclose(a.values, b.values, 0, 0, equal_nan=True)) for a, b in pairs):
                log.info("Cells given a usual value, since the sums would expose them: %d.", count)
            return Protected(attempt.columns, np.asarray(attempt.kept.any(axis=0)))
        for trait in hopeless:
            columns[trait.column] = _without(columns[trait.column], trait)


def too_few_rows(n_rows: int) -> InputError:
    return InputError(
        f"The sums of these {n_rows:,} rows would give some of them away: the rows are too few, or too few "
        "of them differ in the target. Add rows, lower --dimensions if you embed, or use --epsilon."
    )


class _Attempt:
    """Tries to meet the rules by blanking cells and leaving out rows."""

    def __init__(
        self, columns: Sequence[SiteColumn], in_block: np.ndarray, fewest: int, plan: ColumnPlan | None
    ) -> None:
        self.columns, self.kept = list(columns), in_block.copy()
        self._fewest, self._plan, self._usable = fewest, plan, np.asarray(in_block.any(axis=0))
        by_column = [_traits(place, column, in_block) for place, column in enumerate(columns)]
        self._of_target = by_column.pop()
        outputs = _centred([trait.term for trait in self._of_target] or [self._usable], self._usable)

        def use(trait: _Trait) -> float:
            term = _centred([trait.term], self._usable)[:, 0]
            return round(
                float(np.square(term @ outputs).sum() / (term @ term * np.square(outputs).sum() or 1)), 9
            )

        self._given = sorted((trait for own in by_column for trait in own), key=use)
        """The features' traits, first those that tell least about the target."""
        self._traits = list(self._given)

    def run(self) -> list[_Trait]:
        """Return the traits that must be given up before another attempt, or none if this one is good."""
        target = self.columns[-1]
        is_minority = target.values != target.label_rows.argmax() if target.kind == "labels" else True
        counted = np.array([self._usable, self._usable & is_minority])
        while not (hopeless := self._too_thin()):
            exposed, involved = self._exposed()
            if not exposed.any():
                break
            self.kept &= ~(exposed & ~self._blank(involved))
            lost = self._usable & ~self.kept.any(axis=0)
            if ((counted & lost).sum(axis=1) > np.ceil(MOST_LEFT_OUT * counted.sum(axis=1))).any():
                blames = [
                    np.square(_centred([each.term], self._usable))[:, 0] for each in self._require_traits()
                ]
                return [self._given[np.argmax([round(own[lost].sum() / own.sum(), 9) for own in blames])]]
        return hopeless

    def _too_thin(self) -> list[_Trait]:
        """Return the traits that too few rows still have, or the least useful if there are too many terms."""
        width, random = self._terms_apart_from_traits().shape[1] + len(self._traits), self._random()
        if random.size and min(len(np.unique(random[rows, 0])) for rows in self.kept) < random.shape[1] ** 2:
            raise InputError(  # They are all functions of a few columns, so each sum is one more equation.
                f"The exact sums of {random.shape[1]:,} random features could be solved for the rows, unless "
                f"{BLOCKS * random.shape[1] ** 2:,} of those differ. Plan fewer, or add --epsilon."
            )

        def is_thin(trait: _Trait) -> bool:
            counts = (self.kept & trait.rows).sum(axis=1)
            return bool(counts.min() < (width if trait.others is None else self._fewest))

        pairs = zip(self._given, self._traits, strict=True)
        if worn := [given for given, now in pairs if now.rows.sum() < (1 - MOST_BLANKED) * given.rows.sum()]:
            return worn
        if self.kept.sum(axis=1).min() < self._fewest * width or any(
            each.others is None and is_thin(each) for each in self._of_target
        ):
            return self._require_traits()[:1]
        thin = [trait for trait in self._traits if is_thin(trait)]
        return [trait for trait in thin if trait.others is not None] or thin[:1]

    def _exposed(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows that break a rule and, as (rows, traits), what they may lose to mend that."""
        traits, n_own = [*self._traits, *self._of_target], len(self._traits)
        others = [trait.others for trait in traits if trait.label < 0 and trait.others is not None]
        merged = [column.values == MERGED for column in self.columns if column.kind == "labels"]
        sets = np.array([*(trait.rows for trait in traits), *others, *merged, self._usable]).T
        if (involved := self._in_each_block(partial(in_rare_cells, fewest=self._fewest), sets)).any():
            return np.asarray(involved.any(axis=1)), involved[:, :n_own]
        terms = np.column_stack([self._terms_apart_from_traits(), *(trait.term for trait in self._traits)])
        if (exposed := self._in_each_block(of_high_leverage, terms)).any():
            return exposed, involved[:, :n_own]
        counted = sets[:, : len(traits)] & np.array([trait.others is not None for trait in traits], bool)
        labels = np.zeros((len(sets), len(self.columns)), int)
        for number, trait in enumerate(traits):
            labels[counted[:, number], trait.column] = 1 + number
        exposed = self._in_each_block(forced, labels)
        return exposed, counted[:, :n_own] & exposed[:, None]

    def _in_each_block(self, mark: Callable[[np.ndarray], np.ndarray], table: np.ndarray) -> np.ndarray:
        by_block = [mark(table[rows]) for rows in self.kept]
        marks = np.zeros((len(table), *by_block[0].shape[1:]), bool)
        for rows, own in zip(self.kept, by_block, strict=True):
            marks[rows] = own
        return marks

    def _blank(self, involved: np.ndarray) -> np.ndarray:
        """Take from each row the least useful of the traits that are marked. Mark the rows that had one."""
        has_one = np.asarray(involved.any(axis=1))
        firsts = involved.argmax(axis=1) if self._traits else has_one
        for place in np.unique(firsts[has_one]):
            trait, rows = self._traits[place], has_one & (firsts == place)
            column = self.columns[trait.column]
            self.columns[trait.column] = replace(column, values=np.where(rows, trait.usual, column.values))
        if has_one.any():
            self._traits = [
                _trait(self.columns[t.column], t.column, t.label, t.usual, t.others is not None)
                for t in self._traits
            ]
        return has_one

    def _terms_apart_from_traits(self) -> np.ndarray:
        vectors = [column.values for column in self.columns if column.kind == "vectors"]
        of_target = [trait.term for trait in self._of_target][self.columns[-1].kind == "labels" :]
        return np.column_stack([self._usable, *of_target, *vectors, self._random()])

    def _random(self) -> np.ndarray:
        return random_features(self.columns, self._plan)

    def _require_traits(self) -> list[_Trait]:
        if not self._given:
            raise too_few_rows(self._usable.sum())
        return self._given


def _traits(place: int, column: SiteColumn, in_block: np.ndarray) -> list[_Trait]:
    values = column.values[in_block.any(axis=0)]
    if column.kind == "labels":
        return [_trait(column, place, label, MERGED, True) for label in np.unique(values[values != MERGED])]
    if column.kind != "number" or (missing := np.isnan(values)).all():
        return []
    distinct, counts = np.unique_counts(values[~missing])
    # A missing number is filled with one that is there, since a mean would stand out among whole numbers.
    median = float(np.quantile(values[~missing], 0.5, method="lower"))
    is_two_valued = any(
        len(np.unique(column.values[rows])) <= 2 for rows in in_block & ~np.isnan(column.values)
    )
    numbers = _trait(column, place, NUMBERS, distinct[counts.argmax()], is_two_valued)
    traits = [numbers] if len(distinct) > 1 else []
    return [*traits, _trait(column, place, MISSING_NUMBERS, median, True)] if missing.any() else traits


def _trait(column: SiteColumn, place: int, label: int, usual: float, is_two_valued: bool) -> _Trait:
    if label == NUMBERS:
        term = np.nan_to_num(column.values - usual)
        return _Trait(place, label, term, term != 0, usual, column.values == usual if is_two_valued else None)
    rows = np.isnan(column.values) if label == MISSING_NUMBERS else column.values == label
    return _Trait(place, label, rows, rows, usual, ~rows)


def _without(column: SiteColumn, trait: _Trait) -> SiteColumn:
    if trait.label == NUMBERS or (trait.label == MISSING_NUMBERS and trait.rows.mean() > 0.5):
        return replace(column, kind="withheld")
    lost = np.isnan(column.values) if trait.label == MISSING_NUMBERS else column.values == trait.label
    return replace(column, values=np.where(lost, trait.usual, column.values))


def _centred(terms: Sequence[np.ndarray], usable: np.ndarray) -> np.ndarray:
    table = np.column_stack(terms).astype(float)
    return np.asarray((table - table[usable].mean(axis=0)) * usable[:, None])


def _with_common_labels(column: SiteColumn, in_block: np.ndarray, fewest: int) -> SiteColumn:
    """Merge the rare labels with the commonest, among whose rows they and any blanked cells then hide."""
    if column.kind != "labels":
        return column
    is_merged = np.min([column.take(rows).label_rows for rows in in_block], axis=0) < fewest
    is_merged[column.label_rows.argmax()] = True
    return replace(column, values=np.where(is_merged[column.values], MERGED, column.values))


def _rounded(column: SiteColumn, in_block: np.ndarray, fewest: int) -> SiteColumn:
    """In each block, round the few numbers that lie off a grid on which all the others lie."""
    if column.kind != "number":
        return column
    values = column.values.copy()
    for rows in in_block & ~np.isnan(values):
        distinct, _, places, counts = np.unique_all(values[rows])
        if len(distinct) > 1:
            commonest, widest = distinct[counts.argmax()], math.ceil(math.log10(np.ptp(distinct)))
            for step in np.outer(10.0 ** np.arange(widest - 9, widest + 1), [1, 2, 5]).ravel():
                steps = (distinct - commonest) / step
                is_off = np.abs(steps - np.rint(steps)) > 1e-4
                if 0 < counts[is_off].sum() < fewest:
                    distinct = np.where(is_off, commonest + step * np.rint(steps), distinct)
            values[rows] = distinct[places]
    return replace(column, values=values)
