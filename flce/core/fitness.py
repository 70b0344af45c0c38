"""When figures are too unsure to pay by, and how to say so. The sentences name no client."""

from collections.abc import Iterable, Sequence

import numpy as np

WIDEST_MARGIN = 0.1
"""No share's 95% margin may be more than this part of the pot."""
MOST_MISPLACED = 0.1
"""Nor may chance be expected to send more than this part of the pot to the wrong clients."""
UNFIT = "These figures are not fit to pay by."
NO_GAIN = "The clients together gain nothing, so there is nothing to divide."
WHAT_IF = "They include an applicant, to show what would happen. To pay, leave out its data and --applicant."
UNMEASURED = {
    "seeds": "They rest on one seed, so nobody knows how far another would move them. Add --repeats 5.",
    "sampling": "They rest on a sample of coalitions whose error is not known. Raise --budget.",
    "test_rows": "Nobody knows how far other test rows would move them. Use a method such as shapley.",
}


def gain_in_doubt(gain: Sequence[float] | None, utility: str) -> str | None:
    """Judge the 95% interval of what all clients together score above none."""
    if not (gain and gain[0] <= 0 < gain[1]):
        return None
    return (
        f"The federation's gain cannot be told from zero: all clients together change the {utility} by "
        f"{gain[0]:.3g} to {gain[1]:.3g}. These shares may divide nothing but noise, so do not pay by "
        "them yet."
    )


def too_rough(shares: Iterable[Sequence[float]]) -> str | None:
    """Judge the 95% intervals of all clients' shares."""
    margins = np.array([(high - low) / 2 for low, high in shares] or [0.0])
    # A normal error is 0.41 of its 95% margin on average, and what one client loses another gains.
    misplaced = min(1.0, 0.41 * margins.sum() / 2)
    if margins.max() <= WIDEST_MARGIN and misplaced <= MOST_MISPLACED:
        return None
    return (
        f"They are too rough: a share may be {100 * margins.max():.1f} points of the pot off, and chance "
        f"alone would send about {misplaced:.0%} of the pot to the wrong clients."
    )
