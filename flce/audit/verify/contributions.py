"""Recomputing a valuation's contributions from its record alone."""

import pkgutil
from dataclasses import replace

from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.replay import RecordGame, compare, count_repeats, is_plug_in, rerun, traits
from flce.audit.verify.replay_rounds import check_rounds
from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.game import Profiles
from flce.core.progress import quietly
from flce.core.valuation import Valuation
from flce.valuing.uncertainty.averaging import average


def check_contributions(
    valuation: Valuation, profiles: Profiles | None, named: str | None = None
) -> list[Check]:
    """Run the valuation's method again, with its options and seed. `named` is the verifier's own --method."""
    name, method = "Contributions", valuation.method
    if is_plug_in(valuation):
        if named is None:
            reason = f"{method} is not part of flce. If you trust its code, name it with --method."
            return [Check(name, "not checked", reason)]
        valuation = replace(valuation, method=named)
    if valuation.settings.get("self_reported"):
        return [pkgutil.resolve_name("flce.extensions.secure_scores.verify:check_reports")(valuation)]
    if valuation.diagnostics.get("replayable") is False:
        reason = f"{method} reads the updates themselves, which a result does not hold. Give the data."
        return [Check(name, "not checked", reason)]
    try:
        with quietly():
            if valuation.record.from_rounds:
                return check_rounds(valuation)
            games = (RecordGame(valuation, r, profiles=profiles) for r in range(count_repeats(valuation)))
            again = average([rerun(valuation, game, repeat) for repeat, game in enumerate(games)])
    except InputError as error:
        could_read = traits(valuation).reads_profiles and offers(valuation.kind, Need.OWN_ROWS)
        hint = " It may also read the clients' profiles, which are not stored: give the data."
        problem = f"{error}{hint}" if could_read and profiles is None else str(error)
        return [checked(name, f"{method} could not be replayed.", [problem])]
    rows = len(valuation.record.coalitions)
    problems = [
        *compare(valuation, again),
        *differences("The count of rows in utilities.parquet", rows, len(again.record.coalitions)),
    ]
    what = "contributions and intervals" if valuation.intervals else "contributions"
    return [checked(name, f"Replayed {method} on {rows:,} logged utilities, for the {what}.", problems)]
