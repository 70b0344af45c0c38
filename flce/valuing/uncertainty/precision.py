"""Spending seeds and coalitions until every share is as precise as the user asked."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.valuation import Valuation

FIRST_REPEATS = 4
"""Fewer seeds say too little about their own spread."""
MOST_REPEATS = 256
MOST_BUDGET_DOUBLINGS = 6
log = logging.getLogger("flce")


def value_to_precision(
    value: Callable[[int, int | None], Valuation], wanted: float, repeats: int, budget: int | None
) -> Valuation:
    """Call `value(repeats, budget)` with more of whichever helps most. A `budget` that is given stays."""
    doublings_left, given = 0 if budget else MOST_BUDGET_DOUBLINGS, repeats
    while True:
        valuation = value(repeats, budget)
        if (found := valuation.uncertainty) is None or "test_rows" not in found["counted"]:
            reason = valuation.diagnostics.get("why_no_test_noise", "Choose a test metric as the utility.")
            raise InputError(f"--precision needs the test rows' noise, which is not known here. {reason}")
        reached, (test, seeds, sampling) = (
            found["precision"],
            (found["counted"].get(name, 0.0) for name in ("test_rows", "seeds", "sampling")),
        )
        if found["gain"] and found["gain"][1] <= 0:
            return _ended(valuation, False, "There is no gain to divide, so no precision was sought.")
        if reached <= wanted:
            return _ended(
                valuation, True, f"The precision of {wanted:g} points that you asked for is reached."
            )
        if test >= wanted:
            rows = valuation.test_set["rows"] if valuation.test_set else 0
            needed = f" It would take at least {float(f'{rows * (test / wanted) ** 2:.2g}'):,.0f}." * bool(
                rows
            )
            return _ended(
                valuation,
                False,
                f"The test set forbids a precision of {wanted:g} points: its rows alone leave {test:.1f}, "
                f"however many seeds and coalitions are trained.{needed}",
            )
        if sampling > seeds and doublings_left and valuation.settings["budget"]:
            budget, doublings_left = 2 * valuation.settings["budget"], doublings_left - 1
        elif repeats < max(MOST_REPEATS, given) and (offers(valuation.kind, Need.TRAINING) or sampling):
            factor = (reached**2 - test**2) / (wanted**2 - test**2)
            repeats = min(math.ceil(repeats * min(max(factor, 1.25), 3)), max(MOST_REPEATS, given))
        else:
            return _ended(
                valuation,
                False,
                f"The precision of {wanted:g} points was not reached with {repeats} seeds. The test rows "
                f"alone leave {test:.1f}: add test rows, or go on with more --repeats.",
            )
        coalitions = f" and {budget:,} coalitions" if budget else ""
        log.info(
            "Shares are within %.1f points so far. Going on with %d seeds%s.", reached, repeats, coalitions
        )


def _ended(valuation: Valuation, is_reached: bool, sentence: str) -> Valuation:
    assert valuation.uncertainty is not None
    found = valuation.uncertainty.copy()
    if is_reached:
        found["summary"] = [*found["summary"], sentence]
    else:
        found["warnings"] = [*found["warnings"], sentence]
    diagnostics = {**valuation.diagnostics, "share_precision_reached": is_reached}
    return replace(valuation, uncertainty=found, diagnostics=diagnostics)
