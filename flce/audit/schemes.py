"""How the shares would fall under other schemes, as far as a valuation's record can tell."""

from contextlib import suppress

import numpy as np

from flce.audit.verify.replay import RecordGame, count_repeats
from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.progress import quietly
from flce.core.valuation import Valuation
from flce.estimators.method import Method
from flce.estimators.reuse.combine import combine_rounds

EXACT = {"shapley": 2**18, "banzhaf": 2**18, "least-core": 2**14}
"""The most utilities, over all repeats, from which each is worked out: a report should not be waited for."""


def other_schemes(valuation: Valuation) -> dict[str, dict[str, float]]:
    """Return contributions by scheme and client. Nothing is trained, so a scheme may be absent."""
    clients, record = list(valuation.contributions), valuation.record
    if record.ownership:  # No coalition of clients was trained.
        found = {}
    elif not record.from_rounds:
        found = _from_coalitions(valuation)
    else:
        found = {} if record.by_round is None else _from_rounds(valuation, record.by_round)
    if offers(valuation.kind, Need.TRAINING):
        found["rows"] = np.array([valuation.data["rows"][client] for client in clients], dtype=float)
    found["equal"] = np.ones(len(clients))
    return {name: dict(zip(clients, values.tolist(), strict=True)) for name, values in found.items()}


def _from_coalitions(valuation: Valuation) -> dict[str, np.ndarray]:
    games = [RecordGame(valuation, repeat) for repeat in range(count_repeats(valuation))]
    held = len(valuation.record.coalitions)
    names = [name for name, most in EXACT.items() if len(games) * 2 ** games[0].n_clients == held <= most]
    found = {}
    for name in [*names, "leave-one-out", "individual"]:
        if name != valuation.method:
            with suppress(InputError), quietly():  # Above all, for a coalition that the record lacks.
                runs = [Method(name, {})(game, budget=None, seed=0).values for game in games]
                found[name] = np.mean(runs, axis=0)
    return found


def _from_rounds(valuation: Valuation, by_round: np.ndarray) -> dict[str, np.ndarray]:
    """Combine the same rounds in the other published ways."""
    found = {}
    for combine in ("sum", "shares", "linear"):
        if combine != valuation.settings["method_options"].get("combine"):
            with suppress(InputError):  # Linear decay is undefined if the early rounds gained nothing.
                found[f"rounds-{combine}"] = combine_rounds(by_round, combine)
    return found
