"""What anyone who pays by a valuation should read first."""

import logging

from flce.audit.payouts import NOTHING_GAINED, payout_caveat
from flce.audit.stored import Audit
from flce.core.text import listed
from flce.core.valuation import Valuation

MOST_NAMES = 10
NOTHING_WITHHELD = "Nobody was examined for cheating or harmful data, so no amount is withheld."
ONLY_FLAGGED_WITHHELD = (
    "Nobody was fully examined for cheating or harmful data. Only the flagged clients' amounts are withheld."
)
"""A check that clears nobody, such as that of copied rows, can still raise a flag."""


def withholding_warning(audit: Audit) -> str | None:
    """Return a warning if amounts were to be withheld by the flags, and some clients were not examined."""
    if paid := audit.paid_unexamined:
        return (
            "Flagged clients' amounts were to be withheld, but an earlier release paid these clients "
            f"without examining them: {listed(paid, MOST_NAMES)}."
        )
    if held := audit.withheld_unexamined:
        return (
            "These clients could not be examined for cheating or harmful data, so their amounts are "
            f"withheld: {listed(held, MOST_NAMES)}."
        )
    return None


def first_warnings(valuation: Valuation, audit: Audit) -> list[str]:
    """Return the warnings that stand above the amounts."""
    unfit = valuation.why_unfit or ""
    others = valuation.uncertainty["warnings"] if valuation.uncertainty else []
    held = withholding_warning(audit)
    if audit.payouts and audit.screening and not (audit.examined or held or valuation.kind == "table"):
        held = ONLY_FLAGGED_WITHHELD if audit.withheld else NOTHING_WITHHELD
    return [*filter(None, [unfit, *(text for text in others if text not in unfit), held])]


def log_first_warnings(valuation: Valuation, audit: Audit) -> None:
    """Warn a caller who is given amounts as data, with nothing printed above them."""
    for warning in first_warnings(valuation, audit) if audit.pot else ():
        logging.getLogger("flce").warning("%s", warning)


def further_warnings(valuation: Valuation, audit: Audit) -> list[str]:
    """Return the caveat and the run's warnings, less those that stand above the amounts."""
    heard = replay_warnings(valuation) if audit.warnings is None else audit.warnings
    shown = {NOTHING_GAINED, *first_warnings(valuation, audit)}
    return [text for text in dict.fromkeys([payout_caveat(valuation), *heard]) if text and text not in shown]


def replay_warnings(valuation: Valuation) -> list[str]:
    """Return the warnings about a recording that the valuation's diagnostics give. They name no client."""
    warnings, diagnostics = [], valuation.diagnostics
    if diagnostics.get("strategy_assumed"):
        warnings.append(
            "The recording does not say how the server combined the clients' updates. The figures assume "
            "that it took their weighted average."
        )
    if count := diagnostics.get("rounds_not_replayed"):
        warnings.append(
            f"In {count:,} of the rounds, the recorded updates do not combine to the recorded model. The "
            "figures are therefore approximate."
        )
    return warnings
