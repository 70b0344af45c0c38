"""Live clients whose tables' summaries are too alike for the rows to be different ones.

The means of two samples from one population differ by about a standard error. If they share a part f of their
rows, that shrinks by √(1 − f). So this finds a table that is entered twice, but not a partial overlap.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import chdtr

from flce.audit.detectors.flag import Flag, Screening, make_flag
from flce.data.name_order import label_key
from flce.data.read.headers import header_key
from flce.data.sites.description import ColumnSummary, Description

FALSE_ALARMS = 1e-3
"""The chance of flagging a client whose rows, like all others, are a sample of their own."""
COLUMNS_PER_DEGREE = 2
"""Columns are correlated, so this many count as one degree of freedom."""
LEAST_COLUMNS = 5
LEAST_LABEL_ROWS = 5
"""Smaller counts are often equal by chance."""


def screen_summaries(descriptions: Mapping[str, Description]) -> Screening:
    note = (
        "Rows were not compared, since only the clients hold them. The means of their columns were, which "
        "shows only a table that is entered twice with hardly a change."
    )
    return Screening(flags=list(_too_alike(descriptions)), notes=[note])


def _too_alike(descriptions: Mapping[str, Description]) -> Iterator[Flag]:
    names = sorted(descriptions)
    tables = [
        {
            header_key(column.name): column
            for column in (descriptions[name].target, *descriptions[name].columns)
        }
        for name in names
    ]
    keys = sorted({key for table in tables for key in table})
    means, variances = np.array([_means([table.get(key) for table in tables]) for key in keys]).T
    for place, name in enumerate(names):
        spread = variances + variances[place]
        squares = (means - means[place]) ** 2 / np.where(spread > 0, spread, np.nan)
        counts, totals = np.isfinite(squares).sum(axis=1), np.nansum(squares, axis=1)
        chances = chdtr(counts / COLUMNS_PER_DEGREE, totals / COLUMNS_PER_DEGREE)
        chances[counts < LEAST_COLUMNS] = chances[place] = 1
        if chances[other := chances.argmin()] * (len(names) - 1) < FALSE_ALARMS and other != place:
            count, gap = counts[other], np.sqrt(totals[other] / counts[other])
            text = (
                f"In {count:,} columns, its means typically differ from {names[other]}’s by {gap:.2f} "
                "standard errors. Different rows would give about 1, or more. The summaries do not show who "
                "had the rows first."
            )
            yield make_flag(name, "shared rows", text, columns=count, standard_errors=gap)


def _means(columns: Sequence[ColumnSummary | None]) -> np.ndarray:
    """Return (clients, 2): a column's mean and that mean's variance, or NaN.

    The mean of a column of labels is the share of the commonest label.
    """
    labels = [
        {label_key(label.text): label.rows or 0 for label in column.words.labels}
        if column and column.words
        else {}
        for column in columns
    ]
    totals = sum(map(Counter, labels), Counter[str]())
    commonest = max(sorted(totals), key=totals.__getitem__, default="")
    found = np.full((len(columns), 2), np.nan)
    for row, column, counts in zip(found, columns, labels, strict=True):
        if column and column.numbers and (told := column.numbers.moments):
            row[:] = told.mean, told.squares / told.count**2
        elif LEAST_LABEL_ROWS <= (own := counts.get(commonest, 0)) <= sum(counts.values()) - LEAST_LABEL_ROWS:
            share = own / sum(counts.values())
            row[:] = share, share * (1 - share) / sum(counts.values())
    return found
