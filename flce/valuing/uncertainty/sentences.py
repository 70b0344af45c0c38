"""What a valuation's intervals count, what would narrow them, and what to beware of, in plain sentences."""

from scipy.special import stdtrit

from flce.core.fitness import gain_in_doubt
from flce.core.valuation import TestSetSummary, Uncertainty, Valuation

FEW_ROWS_OF_A_CLASS = 20
FOLDS_MATTER = 2.0
"""Folds are recommended if the test rows alone leave a share open by more points of the pot than this."""
SOURCES = {
    "test_rows": "the choice of test rows",
    "seeds": "the training seed",
    "sampling": "the sampling of coalitions",
}
WITH_NOISE = "the choice of test rows together with the noise added for privacy"


def describe_uncertainty(valuation: Valuation, found: Uncertainty) -> Uncertainty:
    """Fill in the sentences. They name no client, since members' statements quote them."""
    counted, largest = found["counted"], found["largest"]
    sources = SOURCES | ({"test_rows": WITH_NOISE} if "epsilon" in valuation.data else {})
    listed = [f"{sources[name]} (±{points:.1f})" for name, points in counted.items()]
    summary = [
        f"Every share is known to about ±{found['precision']:.1f} points of the pot, at 95% confidence."
        if found["precision"] > 0 or len(valuation.contributions) == 1
        else "No share can be told from zero.",
        f"The intervals count {_listing(listed if len(listed) > 1 else [sources[largest]])}.",
        f"The largest source is {sources[largest]}. {_remedy(valuation, largest, counted[largest])}"
        if len(counted) > 1
        else _remedy(valuation, largest, counted[largest]),
        *(f"They leave out {SOURCES[name]}. {_way_to_count(valuation, name)}" for name in found["left_out"]),
    ]
    return found | {"summary": summary, "warnings": _warnings(valuation, found)}


def _remedy(valuation: Valuation, source: str, points: float) -> str:
    if source == "seeds":
        repeats = valuation.settings["repeats"]
        # Student's factor falls as well, and steeply from two or three seeds.
        left = stdtrit(4 * repeats - 1, 0.975) / stdtrit(repeats - 1, 0.975) / 2
        return f"More seeds would narrow them: --repeats {4 * repeats} leaves about {left:.0%} of that part."
    if source == "sampling":
        return "More coalitions would narrow them: raise --budget."
    if "epsilon" in valuation.data:
        return "Only more rows or a larger ε would narrow that part."
    test = valuation.test_set
    rows = f"{4 * test['rows']:,} in place of {test['rows']:,}" if test else "four times as many"
    if test and _could_add_folds(test) and points > FOLDS_MATTER:
        return "More test rows would narrow them: --folds 5 tests on every row, at five times the training."
    return f"Only more test rows would narrow that part: {rows} would halve it."


def _could_add_folds(test: TestSetSummary) -> bool:
    return test["could_rotate"] and test["folds"] == 1


def _way_to_count(valuation: Valuation, source: str) -> str:
    if source == "seeds":
        return "Add --repeats 5 to count it."
    if source == "sampling":
        return "Raise --budget, or add --repeats 5, to count it."
    return str(valuation.diagnostics.get("why_no_test_noise", ""))


def _warnings(valuation: Valuation, found: Uncertainty) -> list[str]:
    warnings, test = [], valuation.test_set
    if doubt := gain_in_doubt(found["gain"], valuation.utility):
        warnings.append(doubt)
    if test and test["classes"]:
        label, count = min(test["classes"].items(), key=lambda item: item[1])
        # Among many classes, a small one moves a score little.
        if count < FEW_ROWS_OF_A_CLASS and count < test["rows"] / len(test["classes"]) / 2:
            more = "--folds 5 tests on all of them" if _could_add_folds(test) else "Add some"
            warnings.append(
                f"Only {count} of the {test['rows']:,} test rows {'is' if count == 1 else 'are'} of class "
                f"{label!r}, so the figures are rough and even their intervals may be too narrow. {more}."
            )
    return warnings


def _listing(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
