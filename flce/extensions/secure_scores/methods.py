"""What clients would report under secure aggregation, simulated from a training whose updates are known."""

import logging

import numpy as np

from flce.core.errors import InputError
from flce.estimators.estimate import Estimate
from flce.estimators.rounds import ROUND_FLOATS, Rounds, RoundView
from flce.estimators.traits import method
from flce.extensions.secure_scores.reports import Reports, Terms, value_reports

log = logging.getLogger("flce")

NOT_SHAPLEY = "It works under secure aggregation, and can be far from the Shapley value"
NOT_AVERAGED = (
    "The server's new model is not the weighted mean of the clients' models, first in round %d. Fair-Private "
    "and Everybody-Else assume that it is, as under FedAvg or FedProx, and mean less without that."
)
AVERAGE_TOLERANCE = 0.01
"""The new model may lie this far from the weighted mean, relative to the round's change."""


@method(
    "fair-private",
    description="a client’s average share of the rounds, by what its update adds to a round’s first model "
    f"and what the round’s last model loses without it. {NOT_SHAPLEY}",
)
def fair_private(rounds: Rounds, *, terms: Terms = "both") -> Estimate:
    """Return the mean Fair-Private shares, or those of one of its two `terms`. 2n scorings a round."""
    return value_reports(simulate_reports(rounds), len(rounds.clients), "fair-private", terms)


@method(
    "everybody-else",
    description="a client’s average share of the rounds, by the part of each round’s gain that the other "
    f"clients do not account for. {NOT_SHAPLEY}",
)
def everybody_else(rounds: Rounds) -> Estimate:
    """Return the mean Everybody-Else shares. 2n scorings a round."""
    return value_reports(simulate_reports(rounds), len(rounds.clients), "everybody-else")


def simulate_reports(rounds: Rounds) -> list[Reports]:
    """Return what honest clients would report in each round."""
    reports, not_averaged = [], []
    for round_ in rounds:
        reports.append(_simulate_round(rounds, round_))
        if round_.present.any() and not _is_averaged(rounds, round_):
            not_averaged.append(round_.number)
    if not_averaged:
        log.warning(NOT_AVERAGED, not_averaged[0])
    return reports


def _simulate_round(rounds: Rounds, round_: RoundView) -> Reports:
    start, end, clients = round_.start, round_.end, np.flatnonzero(round_.present)
    weights, chunk = start.new_tensor(round_.weights), max(1, ROUND_FLOATS // len(start))
    alone, without = np.zeros((2, len(clients)))
    for first in range(0, len(clients), chunk):
        part = slice(first, first + chunk)
        rows = clients[part].tolist()
        weighted = weights[rows, None] * round_.updates[rows]
        alone[part], without[part] = rounds.score(start + weighted), rounds.score(end - weighted)
    for client in clients[~np.isfinite(alone + without)][:1]:
        raise InputError(
            f"The update of {rounds.clients[client]!r} in round {round_.number} gives a model with no finite "
            "score. Lower the learning rate, or value the earlier rounds only with --rounds."
        )
    before, after = (float(rounds.score(model[None])[0]) for model in (start, end))
    return Reports(clients, before, after, alone, without)


def _is_averaged(rounds: Rounds, round_: RoundView) -> bool:
    start, end = rounds.learnt(round_.start), rounds.learnt(round_.end)
    mean_update = rounds.learnt(round_.start.new_tensor(round_.weights) @ round_.updates)
    gap, change = (end - start - mean_update).norm(), (end - start).norm()
    return not gap > AVERAGE_TOLERANCE * (change + 1e-4 * end.norm())  # The last term allows for rounding.
