"""Clients whose tables' summaries are too alike for the rows to be different ones.

The means of two samples from one population differ by about a standard error. If they share a part f of their
rows, that shrinks by √(1 − f). So this finds a table that is entered twice, but not a partial overlap.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.special import chdtr

from flce.audit.detectors.detector import SHARED_ROWS, Detector, Flag, suspect
from flce.clients.clients import Clients
from flce.core.features import Need
from flce.data.name_order import label_key
from flce.data.read.headers import header_key
from flce.data.sites.description import ColumnSummary

FALSE_ALARMS = 1e-3
"""The chance of flagging a client whose rows, like all others, are a sample of their own."""
COLUMNS_PER_DEGREE = 2
"""Columns are correlated, so this many count as one degree of freedom."""
LEAST_COLUMNS = 5
LEAST_LABEL_ROWS = 5
"""Smaller counts are often equal by chance."""


class ColumnMeans(NamedTuple):
    means: np.ndarray
    """(clients, columns), with NaN where a client told no mean."""
    variances: np.ndarray
    """The variance of each of those means."""


class AlikeSummaries(Detector[ColumnMeans]):
    name = "the clients’ summaries"
    needs = (Need.SITES,)
    raises = (SHARED_ROWS,)

    def measure(self) -> ColumnMeans:
        summaries = cast(Clients, self.source.clients).summaries()
        tables = [
            {header_key(column.name): column for column in (summaries[name].target, *summaries[name].columns)}
            for name in self.clients
        ]
        keys = sorted({key for table in tables for key in table})
        return ColumnMeans(*np.array([_means([table.get(key) for table in tables]) for key in keys]).T)

    def judge(self, found: ColumnMeans) -> Iterator[Flag]:
        names, (means, variances) = self.clients, found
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
                    "standard errors. Different rows would give about 1, or more. The summaries do not show "
                    "who had the rows first."
                )
                yield suspect(name, SHARED_ROWS, text, columns=count, standard_errors=gap)

    def note(self, found: ColumnMeans) -> Iterator[str]:
        yield (
            "Rows were not compared, since only the clients hold them. The means of their columns were, "
            "which shows only a table that is entered twice with hardly a change."
        )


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
