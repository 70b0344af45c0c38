"""A summary as the description that a live site would give, to be merged and compared in the same way."""

import numpy as np

from flce.data.columns.inference import NumberPattern
from flce.data.sites.description import (
    ColumnSummary,
    Description,
    Label,
    LabelSummary,
    Moments,
    NumberSummary,
)
from flce.summaries.file.summary import NO_LABEL, SiteSummary, SummedColumn

UNKNOWN_COMMONEST = 0.9
"""A noisy file does not tell if a column mostly holds one value. Then only far-apart means are doubted."""


def describe_summary(summary: SiteSummary) -> Description:
    n_rows, totals, first, columns = summary.n_rows, summary.sums.sum(axis=0), 1, []
    for column in summary.columns:
        first = len(totals) - len(column.terms) if column is summary.target else first
        own = np.arange(first, first + len(column.terms))
        counts, first = totals[0, own] + n_rows * summary.centre[own], first + len(own)
        if column.kind == "labels":
            columns.append(_labels(column, counts, n_rows))
        elif column.kind == "number":
            missing = int(np.clip(round(counts[1]), 1, n_rows - 1)) if column.has_missing else 0
            columns.append(
                _numbers(column, _moments(summary, column, own[0], n_rows - missing), n_rows, missing)
            )
        elif column.kind == "vectors":
            columns.append(ColumnSummary(name=column.name, embedded=column.embedded))
        elif column.kind == "withheld":
            columns.append(_numbers(column, None, n_rows, 0))
        else:
            words = LabelSummary(labels=(), distinct=0, filled=0, missing=n_rows)
            columns.append(_numbers(column, None, n_rows, n_rows).model_copy(update={"words": words}))
    return Description.model_construct(
        n_rows=n_rows, n_test_rows=0, n_unlabelled_rows=0, target=columns[-1], columns=tuple(columns[:-1])
    )


def _moments(summary: SiteSummary, column: SummedColumn, term: int, count: int) -> Moments:
    total, squares = summary.sums[:, 0, term].sum(), summary.sums[:, term, term].sum()
    commonest = UNKNOWN_COMMONEST if summary.noise else column.commonest
    return Moments(
        count=count,
        mean=float(summary.centre[term] + total / count),
        squares=float(max(squares - total**2 / count, summary.deviations[term, term])),
        commonest=round(count * commonest),
        codes=column.codes,
        stray=column.stray,
    )


def _numbers(column: SummedColumn, moments: Moments | None, n_rows: int, missing: int) -> ColumnSummary:
    """The site has left out its IDs, so the pattern need not show any."""
    filled = n_rows - missing
    pattern = NumberPattern(filled, filled, whole=False, consecutive=False, long=False)
    return ColumnSummary(
        name=column.name, numbers=NumberSummary(pattern=pattern, missing=missing, moments=moments)
    )


def _labels(column: SummedColumn, counts: np.ndarray, n_rows: int) -> ColumnSummary:
    """Noise and rounding can leave a count below 1, and the label is still there."""
    counts = np.append(counts, (n_rows - counts.sum()) * np.array([*column.others.values()]))
    names = (*column.labels, *column.others)
    rows = dict(zip(names, np.rint(counts).clip(1, n_rows).astype(int).tolist(), strict=True))
    missing = rows.pop(NO_LABEL, 0)
    labels = tuple(Label(text=text, in_training=True, rows=count) for text, count in rows.items())
    distinct = len(labels) + (sum(column.others.values()) < 1)
    # However few the rows are, a site has already told labels from free text.
    filled = max(n_rows - missing, 2 * distinct + 1)
    told = LabelSummary(labels=labels, distinct=distinct, filled=filled, missing=missing)
    return ColumnSummary(name=column.name, words=told, codes=told if column.are_codes else None)
