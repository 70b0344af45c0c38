"""Whether a valuation is sure enough to pay by. That follows from its figures, however old it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from flce.core.features import Need, offers

if TYPE_CHECKING:
    from flce.core.valuation import Valuation

WIDEST_MARGIN = 0.1
"""No share's 95% margin may be more than this part of the pot."""
MOST_MISPLACED = 0.1
"""Nor may chance be expected to send more than this part of the pot to the wrong clients."""
UNFIT = "These figures are not fit to pay by."
UNMEASURED = {
    "seeds": "They rest on one seed, so nobody knows how far another would move them. Add --repeats 5.",
    "sampling": "They rest on a sample of coalitions whose error is not known. Raise --budget.",
    "test_rows": "Nobody knows how far other test rows would move them. Use a method such as shapley.",
}


def reasons_not_to_pay(valuation: Valuation) -> Iterator[str]:
    """Yield a sentence or two for each reason. They name no client."""
    uncertainty, is_table = valuation.uncertainty, valuation.kind == "table"
    gain = valuation.grand_utility - valuation.empty_utility
    if uncertainty and (doubt := gain_in_doubt(uncertainty["gain"], valuation.utility)):
        yield doubt
    elif gain < 0 or (gain == 0 and not is_table) or max(valuation.contributions.values()) <= 0:
        yield "All clients together gain nothing, so there is nothing to divide."
    elif is_too_rough(shares := _share_intervals(valuation)):
        yield (
            f"They are too rough: a share may be {100 * _margins(shares).max():.1f} points of the pot off, "
            f"and chance alone would send about {_misplaced(shares):.0%} of the pot to the wrong clients."
        )
    yield from (
        UNMEASURED[name] for name in (uncertainty["left_out"] if uncertainty else unmeasured(valuation))
    )


def gain_in_doubt(gain: Sequence[float] | None, utility: str) -> str | None:
    if not (gain and gain[0] <= 0 < gain[1]):
        return None
    return (
        f"The federation's gain cannot be told from zero: all clients together change the {utility} by "
        f"{gain[0]:.3g} to {gain[1]:.3g}. These shares may divide nothing but noise, so do not pay by "
        "them yet."
    )


def unmeasured(valuation: Valuation) -> list[str]:
    """Return the sources of noise that move the figures, and that the valuation has no measure of."""
    record, is_sampled = valuation.record, valuation.diagnostics.get("exact") is False
    has_width = any(low < high for low, high in (valuation.intervals or {}).values())
    is_converged = valuation.diagnostics.get("converged")
    present = {
        "test_rows": bool(valuation.test_set) and not record.test_noise,
        "seeds": offers(valuation.kind, Need.TRAINING)
        and bool(valuation.engine)
        and record.by_repeat is None,
        "sampling": is_sampled and record.by_repeat is None and not (has_width or is_converged),
    }
    return [name for name, is_present in present.items() if is_present]


def is_too_rough(shares: Iterable[Sequence[float]]) -> bool:
    """Judge the 95% intervals of all clients' shares."""
    return bool(_margins(shares).max() > WIDEST_MARGIN or _misplaced(shares) > MOST_MISPLACED)


def _margins(shares: Iterable[Sequence[float]]) -> np.ndarray:
    return np.array([(high - low) / 2 for low, high in shares] or [0.0])


def _misplaced(shares: Iterable[Sequence[float]]) -> float:
    """A normal error is 0.41 of its 95% margin on average, and what one client loses another gains."""
    return min(1.0, 0.41 * float(_margins(shares).sum()) / 2)


def _share_intervals(valuation: Valuation) -> list[Sequence[float]]:
    if valuation.uncertainty:
        return list(valuation.uncertainty["shares"].values())
    total = sum(max(value, 0) for value in valuation.contributions.values())
    return [np.clip(np.array(ends) / total, 0, 1).tolist() for ends in (valuation.intervals or {}).values()]
