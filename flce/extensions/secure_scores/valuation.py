"""A valuation from the scores that clients reported, whose record holds every report.

The record has a row for each round and reporting client, who is the row's only member. `utility` is
v(w + u), `utility_without` is v(W − u), and `utility_before` and `utility_after` are the server's v(w)
and v(W).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flce.core.digests import digest
from flce.core.errors import choose
from flce.core.options import resolve_options
from flce.core.valuation import Record, Valuation
from flce.estimators.traits import traits_of
from flce.extensions.secure_scores.methods import everybody_else, fair_private
from flce.extensions.secure_scores.reports import Reports, value_reports

METHODS = {"fair-private": fair_private, "everybody-else": everybody_else}
ON_TRUST = "The clients reported the scores behind it themselves, and nobody can check that they are true"


def value_self_reported(
    clients: Sequence[str],
    rounds: Sequence[Reports],
    method: str,
    options: Mapping[str, Any],
    *,
    utility: str,
    seconds: float = 0.0,
) -> Valuation:
    """Value one round or more. `utility` is what results call the score."""
    function = choose("method for clients' own scores", method, METHODS)
    options = resolve_options(method, function, options)
    estimate = value_reports(rounds, len(clients), method, **options)
    counts = [len(reports.clients) for reports in rounds]
    reporters = np.concatenate([reports.clients for reports in rounds])
    columns = {
        "repeat": np.zeros(len(reporters), int),
        "round": np.repeat(np.arange(1, len(rounds) + 1), counts),
        "utility": np.concatenate([reports.alone for reports in rounds]),
        "utility_without": np.concatenate([reports.without for reports in rounds]),
        "utility_before": np.repeat([reports.before for reports in rounds], counts),
        "utility_after": np.repeat([reports.after for reports in rounds], counts),
    }
    curve = [rounds[0].before, *(reports.after for reports in rounds)]
    names = [clients[position] for position in reporters]
    coalitions = reporters[:, None] == np.arange(len(clients))
    return Valuation(
        kind="recording",
        method=method,
        contributions=dict(zip(clients, estimate.values.tolist(), strict=True)),
        intervals=None,
        utility=utility,
        grand_utility=curve[-1],
        empty_utility=curve[0],
        evaluations=2 * len(reporters),
        trained=0,
        seconds=seconds,
        cold_seconds=seconds,
        engine=None,
        diagnostics=dict(estimate.diagnostics),
        settings={
            "method": method,
            "method_options": options,
            "method_description": f"{traits_of(function).description}. {ON_TRUST}",
            "budget": None,
            "repeats": 1,
            "self_reported": True,
        },
        data={
            "name": "clients’ own scores",
            "digest": digest(names, {name: column.tolist() for name, column in columns.items()}),
        },
        record=Record(coalitions, columns, {utility: curve}, estimate.by_round, from_rounds=True),
    )


def stored_reports(valuation: Valuation) -> list[Reports]:
    """Read the rounds back from a record. A round without reports has only the learning curve's scores."""
    record, curve = valuation.record, valuation.record.curve[valuation.utility]
    rounds = []
    for number in range(1, len(curve)):
        rows = record.columns["round"] == number
        own = {name: column[rows] for name, column in record.columns.items()}
        before, after = curve[number - 1], curve[number]
        if rows.any():
            before, after = own["utility_before"][0], own["utility_after"][0]
        clients = record.coalitions[rows].argmax(axis=1)
        rounds.append(Reports(clients, float(before), float(after), own["utility"], own["utility_without"]))
    return rounds
