"""The exact sums of a site's protected rows. All that the file tells is read from those rows."""

import hashlib
import logging
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.data.columns.comparison import SiteNumbers
from flce.summaries.file.summary import BLOCKS, SiteSummary, SummedColumn, Triangle, as_triangle, terms_of
from flce.summaries.site.columns import MERGED, SiteColumn, check_term_count, random_features
from flce.summaries.site.protection import protect, too_few_rows
from flce.summaries.site.reading import RowsToSum

ROUNDING = 1e-13
log = logging.getLogger("flce")


def exact_summary(rows: RowsToSum, fewest: int) -> SiteSummary:
    """`fewest` is the least count of a label's rows in a block."""
    for column in (each for each in rows.columns if (np.abs(each.values) > 1e100).any()):
        raise InputError(f"Column {column.name!r} holds a number beyond 1e100. Correct it.")
    rows, blocks = in_blocks(rows)
    columns, kept = protect(rows.columns, blocks, fewest, rows.plan)
    if not kept.all():
        log.info("Rows left out, since the sums would single them out: %d of %d.", (~kept).sum(), len(kept))
    parts = [
        _summed(own.take(kept), given.take(kept), fewest)
        for own, given in zip(columns, rows.columns, strict=True)
    ]
    summed, terms, centres = zip(*parts, strict=True)
    blocks, random = blocks[kept], random_features(columns, rows.plan)[kept]
    check_term_count(len(all_terms := terms_of(summed, rows.plan)))
    if len(np.unique(blocks)) < BLOCKS:
        raise too_few_rows(len(blocks))
    if not any(column.terms for column in summed[:-1]):
        raise InputError(
            f"No column is left to predict {summed[-1].name!r} from: none varies in enough of the "
            f"{len(blocks):,} rows to be summed without giving rows away. Add rows or columns."
        )
    table = np.column_stack([np.ones(len(blocks)), *terms[:-1], random, terms[-1]])
    centre = np.concatenate([[0], *centres[:-1], np.zeros(random.shape[1]), centres[-1]])
    return SiteSummary(
        plan=rows.plan,
        columns=summed,
        centres=tuple(zip(map(str, all_terms), (centre + 0.0).tolist(), strict=True)),
        blocks=tuple(_products(table[blocks == block]) for block in range(BLOCKS)),
    )


def in_blocks(rows: RowsToSum) -> tuple[RowsToSum, np.ndarray]:
    """Return the rows in an order of their own, and the block of each.

    The same rows in any order get the same blocks, since every other dealing would tell more sums. The seed
    is a digest of all the rows, so nobody who lacks them can tell in which block a person is.
    """
    table = np.nan_to_num(
        np.column_stack([column.values for column in rows.columns]).astype(float), nan=np.pi
    )
    order = np.lexsort(table.T)
    rng = np.random.default_rng([*hashlib.sha256(table[order].tobytes()).digest()])
    ordered = RowsToSum([column.take(order) for column in rows.columns], rows.plan)
    return ordered, rng.permutation(len(order)) % BLOCKS


def _products(terms: np.ndarray) -> Triangle:
    lengths = np.linalg.norm(terms, axis=0)
    return as_triangle(terms.T @ terms, ROUNDING * np.outer(lengths, lengths))


def _summed(
    column: SiteColumn, given: SiteColumn, fewest: int
) -> tuple[SummedColumn, np.ndarray, np.ndarray]:
    """Return what the file tells of a column, its terms (rows, terms) less their centres, and those.

    `given` is the column before it was protected.
    """
    values, told = column.values, dict[str, Any](name=column.name, kind=column.kind)
    if column.kind == "labels":
        held = np.flatnonzero(column.label_rows)
        if not (values == MERGED).any():  # The commonest label's sums follow from the others'.
            held = held[held != column.label_rows.argmax()]
        labels = tuple(column.labels[label] for label in held)
        is_other = ~np.isin(values, held)
        counts = zip(column.labels, given.take(is_other).label_rows, strict=True)
        others = {
            label: round(n / is_other.sum(), 1) for label, n in counts if n >= fewest and label not in labels
        }
        summed = SummedColumn(**told, labels=labels, others=others, are_codes=column.are_codes)
        return summed, values[:, None] == held, np.zeros(len(held))
    if column.kind == "vectors":
        return SummedColumn(**told, embedded=column.embedded), values, np.zeros(values.shape[1])
    missing, no_terms = np.isnan(values), (np.zeros((len(values), 0)), np.zeros(0))
    if len(filled := values[~missing]) < fewest:
        return SummedColumn(name=column.name, kind="empty"), *no_terms
    numbers = SiteNumbers.of(filled, fewest)
    # A round centre near the mean keeps the sums short, and keeps rounding out of the variances.
    centre = (
        round(numbers.mean, -int(np.floor(np.log10(numbers.deviation / 3)))) if np.ptp(filled) else filled[0]
    )
    if column.kind == "withheld":
        return SummedColumn(**told, mean=centre), *no_terms
    told |= {"commonest": round(numbers.commonest, 1), "codes": numbers.codes, "stray": numbers.stray}
    terms = np.column_stack([np.where(missing, 0, values - centre), missing])[:, : 1 + missing.any()]
    return (
        SummedColumn(**told, has_missing=bool(missing.any())),
        terms,
        np.array([centre, 0])[: terms.shape[1]],
    )
