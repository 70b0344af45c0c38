"""A summary that is differentially private as a whole: all of it follows from the plan and noisy answers.

Noise must cover the longest row that there could be, and a plan's bounds allow far longer ones than there
are. So two cheap questions first find each column's centre and spread, and which labels are common enough to
show through the noise. Rows are then standardised, and unusually long ones count with less weight.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flce.summaries.file.plan import ColumnPlan
from flce.summaries.file.summary import (
    BLOCKS,
    RANDOM_FEATURES,
    AddedNoise,
    SiteSummary,
    SummedColumn,
    as_triangle,
    terms_of,
)
from flce.summaries.site.columns import LONGEST_ENTRY, SiteColumn, check_term_count, random_features
from flce.summaries.site.mechanism import DELTA, Mechanism
from flce.summaries.site.reading import RowsToSum

SHARES = {
    "centres": 0.05,
    "spreads": 0.03,
    "features": 0.17,
    "means": 0.05,
    "with target": 0.67,
    "target": 0.03,
}
"""How the budget is divided among the questions. Noise in the sums with the target harms a model most."""
CLEAR = 3
"""A count is clearly above 0 at so many deviations of its noise. A label needs only one to have a term."""
USUAL_LENGTH = 1.6
"""A row has full weight up to this multiple of the mean squared length."""
LABEL_POWER = 0.35
"""A label is scaled by this power of its variance. With a half, the rows of a rare one would be very long."""
WIDEST_TARGET = 2.5
"""A target that is an amount is cut off at so many spreads from its centre."""
SPREAD_PER_DISTANCE = np.sqrt(np.pi / 2)
"""A normal column's standard deviation, as a multiple of its mean distance from the centre."""


class _Bounded(NamedTuple):
    """A column as values from −1 to 1. Labels are 0 or 1, and a missing number is 0."""

    column: SiteColumn
    values: np.ndarray
    middle: float = 0.0
    half_width: float = 1.0


class _Terms(NamedTuple):
    told: SummedColumn
    values: np.ndarray
    """(rows, terms), less their centres."""
    centres: np.ndarray
    scales: np.ndarray
    variances: np.ndarray
    """What the terms' variances are taken to be."""


def noisy_summary(
    rows: RowsToSum, mechanism: Mechanism, rng: np.random.Generator | None = None
) -> SiteSummary:
    """Each row draws its block by itself, from `rng` or else from a secret seed."""
    plan, columns = rows.plan, list(rows.columns)
    assert plan is not None
    if plan.random_features:
        columns.insert(-1, SiteColumn(RANDOM_FEATURES, "vectors", random_features(columns, plan)))
    parts = _standardised([_bounded(column, plan) for column in columns], mechanism)
    told = tuple(part.told for part in parts if part.told.name in plan.columns)
    check_term_count(len(terms := terms_of(told, plan)))
    drawn = (rng or np.random.default_rng(secrets.randbits(128))).integers(BLOCKS, size=len(parts[0].values))
    sums, deviations = _noisy_sums(parts, drawn == np.arange(BLOCKS)[:, None], mechanism)
    centres = np.concatenate([[0], *(part.centres for part in parts)])
    return SiteSummary(
        plan=plan,
        columns=told,
        centres=tuple(zip(map(str, terms), centres.tolist(), strict=True)),
        blocks=tuple(as_triangle(block, deviations / 1e3) for block in sums),
        noise=AddedNoise(
            epsilon=mechanism.epsilon, delta=DELTA, deviations=as_triangle(deviations, deviations / 1e3)
        ),
    )


def _bounded(column: SiteColumn, plan: ColumnPlan) -> _Bounded:
    if column.kind == "labels":
        return _Bounded(column, column.values[:, None] == np.arange(len(column.labels)))
    if column.kind == "vectors":
        widest = LONGEST_ENTRY if column.embedded else 1.0
        return _Bounded(column, column.values / widest, 0.0, widest)
    low, high = plan.columns[column.name].bounds
    middle, half_width = (low + high) / 2, (high - low) / 2
    places = np.column_stack([np.nan_to_num((column.values - middle) / half_width), np.isnan(column.values)])
    return _Bounded(column, places, middle, half_width)


def _standardised(columns: Sequence[_Bounded], mechanism: Mechanism) -> list[_Terms]:
    """Ask for the columns' sums, and then for their distances from the means."""
    ones = np.ones((len(columns[0].values), 1))
    n_amounts = [{"labels": 0, "number": 1}.get(c.column.kind, int(c.values.shape[1])) for c in columns]

    def ask(parts: Sequence[np.ndarray], most: int, question: str) -> tuple[list[np.ndarray], float]:
        """`most` is the greatest squared length of a row of all the parts."""
        length = np.sqrt(max(most, 1))
        sums, deviation = mechanism.products(np.hstack(parts) / length, ones, SHARES[question])
        ends = np.cumsum([part.shape[1] for part in parts])[:-1]
        return np.split(length * sums.ravel(), ends), length * deviation

    longest = 1 + sum(max(count, 1) for count in n_amounts)
    (count, *sums), noise = ask([ones, *(each.values for each in columns)], longest, "centres")
    n_rows, clear = max(count[0], CLEAR * noise), CLEAR * noise
    missing = [
        min(own[1], n_rows)
        if each.column.kind == "number" and own[1] > clear and each is not columns[-1]
        else 0
        for each, own in zip(columns, sums, strict=True)
    ]
    filled = [max(n_rows - absent, clear) for absent in missing]
    means = [(own[:k] / n).clip(-1, 1) for own, k, n in zip(sums, n_amounts, filled, strict=True)]
    centred = [
        np.nan_to_num(
            (each.column.values.reshape(len(ones), -1)[:, :k] - each.middle) / each.half_width - mean
        )
        for each, k, mean in zip(columns, n_amounts, means, strict=True)
    ]
    distances, noise = ask([np.abs(own).clip(max=1) for own in centred], sum(n_amounts), "spreads")

    parts = []
    for place, (column, _, middle, half_width) in enumerate(columns):
        if column.kind == "labels":
            least = -np.inf if column is columns[-1].column else clear / CLEAR  # Every class has a term.
            parts.append(_label_terms(column, sums[place], n_rows, least))
        elif n_rows - missing[place] < clear and missing[place]:
            parts.append(_Terms(SummedColumn(name=column.name, kind="empty"), ones[:, :0], *np.zeros((3, 0))))
        else:
            spreads = (
                half_width * SPREAD_PER_DISTANCE * np.maximum(distances[place], 2 * noise) / filled[place]
            )
            centres, variances = middle + half_width * means[place], spreads**2 * filled[place] / n_rows
            kind = column.kind if column.name != RANDOM_FEATURES else "empty"
            told = SummedColumn(name=column.name, kind=kind, embedded=column.embedded)
            amounts = _Terms(told, half_width * centred[place], centres, spreads, variances)
            parts.append(
                _with_missing(amounts, column, missing[place] / n_rows) if missing[place] else amounts
            )
    return parts


def _label_terms(column: SiteColumn, counts: np.ndarray, n_rows: float, least: float) -> _Terms:
    """Labels with a count below `least` go with the commonest, whose sums follow from the others'."""
    held = np.setdiff1d(np.flatnonzero(counts > least), counts.argmax())
    labels, others = tuple(column.labels[label] for label in held), {column.labels[counts.argmax()]: 1.0}
    told = SummedColumn(
        name=column.name, kind="labels", labels=labels, others=others, are_codes=column.are_codes
    )
    return _counted(told, column.values[:, None] == held, counts[held] / n_rows)


def _counted(told: SummedColumn, marks: np.ndarray, shares: np.ndarray) -> _Terms:
    shares = shares.clip(0.01, 0.99)
    variances = shares * (1 - shares)
    return _Terms(told, marks - shares, shares, (4 * variances) ** LABEL_POWER / 2, variances)


def _with_missing(amounts: _Terms, column: SiteColumn, share: float) -> _Terms:
    told = amounts.told.model_copy(update={"has_missing": True})
    missing = _counted(told, np.isnan(column.values)[:, None], np.array([share]))
    return _Terms(told, *(np.hstack(pair) for pair in zip(amounts[1:], missing[1:], strict=True)))


def _noisy_sums(
    parts: Sequence[_Terms], blocks: np.ndarray, mechanism: Mechanism
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums (blocks, terms, terms), and the deviation of the noise in each."""
    *features, target = parts
    scales = np.concatenate([part.scales for part in features])
    usual = np.sum(np.concatenate([part.variances for part in features]) / scales**2)
    scales *= np.sqrt(USUAL_LENGTH * usual)
    if target.told.kind == "number":
        longest = WIDEST_TARGET * target.scales[0]
    else:
        classes = np.eye(len(target.centres) + 1, len(target.centres))
        longest = np.linalg.norm(classes - target.centres, axis=1).max()
    x = np.hstack([part.values for part in features]) / scales
    y = (target.values / longest).clip(-1, 1)
    # A weight that depends on a row's features alone leaves a right linear model as it is.
    roots = 1 / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
    x, y = roots * x, roots * y

    size = 1 + x.shape[1] + y.shape[1]
    at_x, at_y = np.arange(1, 1 + x.shape[1]), np.arange(1 + x.shape[1], size)
    ends, at_ends = np.hstack([roots, y]) / np.sqrt(2), np.append(0, at_y)
    sums, deviations = np.zeros((BLOCKS, size, size)), np.zeros((size, size))
    for question, left, at_left, right, at_right, factor in (
        ("features", x, at_x, x, at_x, 1),
        ("means", x, at_x, roots, np.zeros(1, int), 1),
        ("with target", x, at_x, y, at_y, 1),
        ("target", ends, at_ends, ends, at_ends, 2),
    ):
        found, deviation = mechanism.products(left, right, SHARES[question], blocks)
        noise = np.full(found.shape[1:], deviation)
        if left is right:  # Each sum off the diagonal was answered twice.
            found, noise = (found + found.swapaxes(1, 2)) / 2, noise / np.sqrt(2 - np.eye(len(noise)))
        sums[:, at_left[:, None], at_right] = sums[:, at_right, at_left[:, None]] = factor * found
        deviations[at_left[:, None], at_right] = deviations[at_right, at_left[:, None]] = factor * noise
    units = np.concatenate([[1], scales, np.full(len(at_y), longest)])
    return sums * np.outer(units, units), deviations * np.outer(units, units)
