"""Recomputing a valuation from the scores that its clients reported."""

from flce.audit.verify.checks import Check, checked
from flce.audit.verify.replay import FIGURES, compare_fields
from flce.core.valuation import Valuation
from flce.extensions.secure_scores.valuation import stored_reports, value_self_reported

TOLERANCE = 1e-12
"""It does not grow with the utilities, as other checks' does: here a client chooses how large those are."""


def check_reports(valuation: Valuation) -> Check:
    again = value_self_reported(
        list(valuation.contributions),
        stored_reports(valuation),
        valuation.method,
        valuation.settings["method_options"],
        utility=valuation.utility,
    )
    detail = (
        f"Recomputed {valuation.method} from {len(valuation.record.coalitions):,} reports of the clients. "
        "Nobody can check that those are true."
    )
    names = [*FIGURES, "data", "by_round", "curve"]
    return checked("Contributions", detail, compare_fields(valuation, again, names, TOLERANCE))
