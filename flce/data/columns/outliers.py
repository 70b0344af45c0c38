"""Numbers that lie so far from the rest of their column that they are probably codes for missing.

One such cell stretches the scale of the whole column, and so changes what every client's data is worth.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sized

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation
from flce.data.read.cells import spell

_NINES = [10.0**digits - less for digits in range(2, 11) for less in (1, 2, 3)]
_OTHERS = [777, 888, 7777, 8888, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
CODES = np.array([sign * code for code in (*_NINES, *_OTHERS) for sign in (1, -1)])
"""Numbers that often stand for missing, such as -999, 9999 and 998."""
NEAR_CODES = (-9, -8, -7, -1, 0, 9, 88, 97, 98, 99)
"""These stand for missing as often as they are real, so only a comparison of sites can tell."""
DROWNED = 0.5
"""Ordinary targets are drowned out if their deviation is below this share of that of all targets."""
CODE_GAP = 2
"""A usual code is suspect if it lies this many times the range of the other values beyond them."""
ANY_GAP = 10
"""The same for any other number, and in columns that are mostly 0, which often have long tails."""
MOST_VALUES = 3
"""At most this many distinct values at each end of a column count as lying apart. More are a real group."""
LEAST_CELLS = 10
"""A range means something only if this many cells differ from the commonest value, which is often 0."""

log = logging.getLogger("flce")


def column_title(name: str, is_target: bool) -> str:
    return f"{'The target' if is_target else 'Column'} {name!r}"


def check_outliers(
    name: str, values: np.ndarray, place: Callable[[int], str], *, is_target: bool, remedy: str = ""
) -> None:
    """Refuse a suspect cell that holds a usual code for missing. Any other may be real, and draws a warning.

    `place` describes the row at a position. The remedy is by default that for a table.
    """
    suspect = np.isin(values, _suspect_values(values))
    if not suspect.any():
        return
    is_code = suspect & np.isin(values, CODES.astype(values.dtype))
    first, others = int((is_code if is_code.any() else suspect).argmax()), values[~suspect]
    found = f"{column_title(name, is_target)} holds {spell(values[first])} in {place(first)}"
    remedy = remedy or (
        f"If it stands for missing, pass --missing '{name}={spell(values[first])}'. If it is meant, pass "
        f"--as-is '{name}'."
    )
    if (count := suspect.sum()) > 1:
        found += f" ({count:,} cells hold {' or '.join(map(spell, np.unique(values[suspect])))})"
    message = (
        f"{found}, far from its other values, which run from {np.nanmin(others):g} to {np.nanmax(others):g}. "
        f"That can distort every client's contribution. {remedy}"
    )
    if is_code.any():
        raise InputError(message)
    log.warning("%s", message)


def stray_code(distinct: np.ndarray, codes: Collection[int]) -> int | None:
    """Return the one of the codes, if any, that stands apart at an end of some sorted, distinct numbers."""
    for end, *others in (distinct[:11], distinct[::-1][:11]):
        if end in codes and len(others) >= 5:
            usual_step = np.median(np.abs(np.diff(others)))
            if end < 0 <= min(others) or abs(others[0] - end) > 5 * usual_step:
                return int(end)
    return None


def locate_row(row: int, parts: Mapping[str, Sized]) -> tuple[str, int]:
    """Return which of some joined parts holds a row, and the row's position in it."""
    starts = np.cumsum([0, *map(len, parts.values())])
    part = int(np.searchsorted(starts, row, side="right")) - 1
    return list(parts)[part], int(row - starts[part])


def _suspect_values(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_code = np.isin(distinct, CODES.astype(distinct.dtype))
    codes, others = distinct[is_code], distinct[~is_code]
    if not len(others):
        return others
    low, high = float(others[0]), float(others[-1])
    suspect = (codes < 0) & (low >= 0)  # Among incomes, -999 is a code although it is near.
    if _shows_a_range(counts[~is_code]):
        is_mostly_zero = counts[distinct == 0].sum() > counts.sum() / 2
        gap = ANY_GAP if is_mostly_zero else CODE_GAP
        suspect |= np.maximum(low - codes, codes - high) > gap * (high - low)
    return np.concatenate([codes[suspect], _lying_apart(distinct, counts, ANY_GAP)])


def _lying_apart(distinct: np.ndarray, counts: np.ndarray, gap: float) -> np.ndarray:
    """Return the few lowest and highest values that lie more than `gap` times the others' range from them."""
    lowest = _highest_apart(-distinct[::-1].astype(float), counts[::-1], gap)
    highest = _highest_apart(distinct.astype(float), counts, gap)
    return np.concatenate([distinct[:lowest], distinct[len(distinct) - highest :]])


def _highest_apart(distinct: np.ndarray, counts: np.ndarray, gap: float) -> int:
    """Count the values at the top of a sorted array that lie apart from those below."""
    for apart in range(min(MOST_VALUES, len(distinct) - 2), 0, -1):
        below = distinct[:-apart]
        # Measured from the middle, the range is not widened by an outlier at the other end.
        width = 2 * (below[-1] - below[(len(below) - 1) // 2])
        is_far = distinct[-apart] - below[-1] > gap * width
        if is_far and counts[-apart:].sum() < counts.sum() / 2 and _shows_a_range(counts[:-apart]):
            return apart
    return 0


def _shows_a_range(counts: np.ndarray) -> bool:
    return bool(counts.sum() - counts.max() >= LEAST_CELLS)


def has_extreme_targets(federation: Federation) -> bool:
    """Tell whether a few far values, such as 9999, set the scale of a regression target.

    Standardising then leaves the other targets nearly equal. An honest client's model learns next to nothing
    from them, and puts test rows in the right or the wrong order by chance.
    """
    clients = federation.clients.values()
    return federation.task == "regression" and are_drowned(np.concatenate([rows.targets for rows in clients]))


def are_drowned(targets: np.ndarray) -> bool:
    """Tell whether the targets would vary far less without the few that lie apart."""
    apart = _lying_apart(*np.unique(targets, return_counts=True), CODE_GAP)
    return bool(targets[~np.isin(targets, apart)].std() < DROWNED * targets.std())
