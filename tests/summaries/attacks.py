"""Ways to solve a summary for rows. They read nothing but the file."""

from itertools import combinations, product

import numpy as np
from scipy.optimize import LinearConstraint, milp


def isolated_rows(summary):
    """Return the rows in which alone one term is not 0, or two terms differ.

    If a mix w of the terms is 0 in all rows but one, the sums times w are a multiple of that row. Its first
    term is 1, which gives the multiple, and w's sum of squares is then the square of w's sum.
    """
    size, found = len(summary.terms), []
    restored = np.eye(size) + np.outer(summary.centre, np.eye(size)[0])
    bases = [*restored[1:], *(restored[0] - term for term in restored[1:])]
    mixes = np.array([*bases, *(one - other for one, other in combinations(bases, 2))])
    for sums in summary.sums:
        multiples = mixes @ sums
        squares, totals = (multiples * mixes).sum(axis=1), multiples[:, 0]
        is_single = (squares > 1e-6) & np.isclose(squares, totals**2, rtol=1e-9)
        found += [*(multiples[is_single] / totals[is_single, None] + summary.centre)]
    return [
        dict(zip(map(str, summary.terms), row, strict=True)) for row in np.unique(np.round(found, 5), axis=0)
    ]


def forced_rows(summary, block):
    """Return the rows of labels that every table with these counts holds.

    An integer program finds how many rows have each combination of labels.
    """
    counted = [place for place, term in enumerate(summary.terms) if term.kind in ("constant", "label")]
    choices = [np.eye(len(c.labels) + 1, len(c.labels)) for c in summary.columns if c.kind == "labels"]
    rows = np.array([np.concatenate([[1], *choice]) for choice in product(*choices)])
    first, second = np.triu_indices(len(counted))
    counts, pairs = (
        summary.sums[block][np.ix_(counted, counted)][first, second],
        rows[:, first] * rows[:, second],
    )
    possible = ~pairs[:, counts == 0].any(axis=1)
    rows, fits = rows[possible], LinearConstraint(pairs[possible].T, counts, counts)

    def table_with_least(costs):
        return np.rint(milp(costs, constraints=fits, integrality=1).x)

    least, settled = table_with_least(np.zeros(len(rows))), np.zeros(len(rows), bool)
    least = np.minimum(least, table_with_least(1.0 * (least > 0)))
    while (is_open := (least > 0) & ~settled).any():
        settled[place := is_open.argmax()] = True
        least = np.minimum(least, table_with_least(1.0 * (np.arange(len(rows)) == place)))
    return rows[least > 0]
