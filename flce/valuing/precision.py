"""Adding seeds and coalitions until the shares are precise, more cannot help, or the limit is reached."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.shares import pot_shares
from flce.core.valuation import Uncertainty, Valuation
from flce.valuing.plan import USUAL_POINTS, Plan
from flce.valuing.uncertainty.intervals import with_uncertainty

NEAR_ENOUGH = 1.1
"""Work cannot narrow what the test rows leave open, so it ends at this multiple of that."""
MOST_BUDGET_DOUBLINGS = 6
LEAST_GROWTH, MOST_GROWTH = 1.25, 4
log = logging.getLogger("flce")


def value_to_precision(value: Callable[[int, int | None], Valuation], plan: Plan) -> Valuation:
    """Call `value(repeats, budget)` with more of whichever leaves the larger noise."""
    repeats, budget, is_asked = (
        plan.settings.repeats,
        plan.settings.budget,
        plan.settings.precision is not None,
    )
    doublings_left, room = MOST_BUDGET_DOUBLINGS * plan.may_raise_budget, plan.most_coalitions
    while True:
        valuation = value(repeats, budget)
        found = valuation.uncertainty or with_uncertainty(valuation).uncertainty
        if is_asked and not (found and "test_rows" in found["counted"]):
            reason = valuation.diagnostics.get("why_no_test_noise", "Choose a test metric as the utility.")
            raise InputError(f"--precision needs the test rows' noise, which is not known here. {reason}")
        if found is None:
            return valuation
        if (growth := _work_needed(valuation, found, plan.points)) <= 1:
            return _ended(valuation, plan, at_limit=False)
        seeds, sampling = (found["counted"].get(name, 0.0) for name in ("seeds", "sampling"))
        spent, used_budget = valuation.evaluations, valuation.settings["budget"]
        most_repeats = math.floor(min(plan.most_repeats, room / max(spent, 1) * repeats))
        if sampling > seeds and doublings_left and used_budget and 3 * spent <= room:
            budget, doublings_left, room = 2 * used_budget, doublings_left - 1, room - spent
        elif repeats < most_repeats and (offers(valuation.kind, Need.TRAINING) or sampling):
            repeats = min(math.ceil(repeats * np.clip(growth, LEAST_GROWTH, MOST_GROWTH)), most_repeats)
        else:
            return _ended(valuation, plan, at_limit=True)
        coalitions = f" and {budget:,} coalitions" if budget else ""
        message = "Shares are within %.1f points so far. Going on with %d seeds%s."
        log.info(message, found["precision"], repeats, coalitions)


def _work_needed(valuation: Valuation, found: Uncertainty, points: float) -> float:
    """Return how many times the work so far it would take, since variances fall in proportion to it.

    Many small shares can each be precise and still, taken together, move much of the pot between two runs. So
    that may be no more than `points` either, unless the test rows show that there may be nothing to divide.
    """
    if found["gain"] and found["gain"][1] <= 0:
        return 0
    reached, test = found["precision"], found["counted"].get("test_rows", 0.0)
    growth = (reached**2 - test**2) / ((points if test < points else NEAR_ENOUGH * test) ** 2 - test**2)
    if found["gain"] and found["gain"][0] <= 0 and found["largest"] == "test_rows":
        return growth
    may_move = points if test < points else max(points, USUAL_POINTS)
    return max(growth, (100 * moved_by_seeds(valuation) / may_move) ** 2)


def moved_by_seeds(valuation: Valuation) -> float:
    """Return the part of the pot that other seeds would pay to other clients. With few, it errs high."""
    if (values := valuation.record.by_repeat) is None:
        return 0.0
    without_each = pot_shares(values.sum(axis=0) - values)
    errors = np.sqrt(len(values) - 1) * without_each.std(axis=0)
    # Two runs differ by 2/√π standard errors on average, and what one client loses another gains.
    return float(errors.sum() / np.sqrt(np.pi) * stdtrit(len(values) - 1, 0.975) / ndtri(0.975))


def _ended(valuation: Valuation, plan: Plan, *, at_limit: bool) -> Valuation:
    """Say why the work ended. That is a warning only if the user asked for a precision, and it is missed."""
    if valuation.uncertainty is None:
        return valuation
    found, points, is_asked = valuation.uncertainty.copy(), plan.points, plan.settings.precision is not None
    test, has_no_gain = found["counted"].get("test_rows", 0.0), bool(found["gain"] and found["gain"][1] <= 0)
    is_reached = found["precision"] <= points and not has_no_gain
    if has_no_gain:
        sentence = "There is no gain to divide, so no precision was sought."
    elif is_reached:
        sentence = f"The precision of {points:g} points {'that you asked for ' * is_asked}is reached."
    elif at_limit and (test < points or not is_asked):
        sentence = (
            f"The work ended at its limit, with {valuation.settings['repeats']} seeds and short of "
            f"{points:g} points. {'More --repeats' if is_asked else f'--precision {points:g}'} would go on."
        )
    elif "epsilon" in valuation.data:
        sentence = f"The summaries forbid a precision of {points:g} points: they alone leave {test:.1f}."
    else:
        sentence = (
            f"The test set forbids a precision of {points:g} points: its rows alone leave {test:.1f}, "
            "however many seeds and coalitions are trained."
        )
        if valuation.test_set:
            needed = valuation.test_set["rows"] * (test / points) ** 2
            sentence += f" It would take at least {float(f'{needed:.2g}'):,.0f} test rows."
    if is_asked and not is_reached:
        found["warnings"] = [*found["warnings"], sentence]
    else:
        found["summary"] = [*found["summary"], sentence]
    diagnostics = {**valuation.diagnostics, "share_precision_reached": is_reached}
    return replace(valuation, uncertainty=found, diagnostics=diagnostics)
