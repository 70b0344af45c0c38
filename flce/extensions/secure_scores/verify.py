"""Recomputing a valuation from the scores that its clients reported."""

from flce.audit.verify.checks import Check, checked, differences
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
    stated, expected = _figures(valuation), _figures(again)
    problems = (
        problem
        for name in expected
        for problem in differences(f"valuation.json: {name}", stated[name], expected[name], TOLERANCE)
    )
    detail = (
        f"Recomputed {valuation.method} from {len(valuation.record.coalitions):,} reports of the clients. "
        "Nobody can check that those are true."
    )
    return checked("Contributions", detail, problems)


def _figures(valuation: Valuation) -> dict[str, object]:
    names = ("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "evaluations", "data")
    figures = {name: getattr(valuation, name) for name in names}
    return figures | {"by_round": valuation.record.by_round, "curve": valuation.record.curve}
