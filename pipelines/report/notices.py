"""What anyone who pays by a valuation should read first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flce.audit.payouts import NOTHING_GAINED, payout_caveat
from flce.audit.stored import Audit
from flce.core.valuation import Valuation

NOBODY_WITHHELD = (
    "Flagged clients' amounts were to be withheld, but nobody could be examined. Nothing is withheld."
)


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that fills with flce's warnings, which those who are paid would otherwise never see."""
    logger, listener = logging.getLogger("flce"), _Listener()
    logger.addHandler(listener)
    try:
        yield listener.messages
    finally:
        logger.removeHandler(listener)


def first_warnings(valuation: Valuation, audit: Audit) -> list[str]:
    """Return the warnings that stand above the amounts."""
    warnings = list(valuation.uncertainty["warnings"]) if valuation.uncertainty else []
    if audit.withhold_flagged and audit.flags is None and not audit.withheld:
        warnings.append(NOBODY_WITHHELD)
    return warnings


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
