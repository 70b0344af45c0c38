"""Running a gradient-reuse method again, on rounds whose models score what the record says."""

from dataclasses import replace
from typing import Any

import numpy as np

from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.replay import (
    RecordGame,
    compare,
    compare_fields,
    count_repeats,
    is_plug_in,
    rerun,
    tolerance,
)
from flce.core.errors import InputError
from flce.core.valuation import Valuation
from flce.estimators.reuse.combine import combine_rounds
from flce.rounds.scored import ScoredRounds
from flce.valuing.uncertainty.averaging import average, repeat_intervals


def recorded_rounds(
    valuation: Valuation, repeat: int, initial: float, n_rounds: int | None = None
) -> ScoredRounds:
    """Return one repeat's rounds. Where all rounds made one game, they are replayed as a single round."""
    names, by_round = list(valuation.contributions), valuation.record.by_round
    numbers = [0] if by_round is None else range(1, (n_rounds or len(by_round)) + 1)
    games = [RecordGame(valuation, repeat, number) for number in numbers]
    whole, curve = RecordGame(valuation, repeat, 0), [initial]
    stated = valuation.record.curve[valuation.utility]  # A server can change the model with no clients.
    for number, game in enumerate(games, 1):
        players = np.asarray(game.coalitions.any(axis=0))
        if valuation.diagnostics.get("own_steps"):  # Only the next round's start is the real model.
            game, players = games[min(number, len(games) - 1)], np.zeros_like(players)
            is_recorded = number < len(games) and len(game.coalitions) > 0
        else:
            is_recorded = bool(players.any())
        curve.append(float(game(players[None])[0]) if is_recorded else stated[number])
    order = np.array([names.index(client) for client in sorted(names)])

    def table(number: int, coalitions: np.ndarray) -> np.ndarray:
        return (games[number - 1] if number else whole)(coalitions[:, order.argsort()])

    present = np.array([game.coalitions.any(axis=0) for game in games])[:, order]
    return ScoredRounds(sorted(names), present, curve, table)


def check_rounds(valuation: Valuation) -> list[Check]:
    """Replay every round of every repeat, or as much as the record allows."""
    record, repeats = valuation.record, count_repeats(valuation)
    if record.coalitions.any(axis=1).sum() < valuation.evaluations:
        return _check_capped(valuation, repeats)
    histories = [
        recorded_rounds(valuation, repeat, initial)
        for repeat, initial in enumerate(_initial(valuation, repeats))
    ]
    if not histories:
        return _check_totals(valuation, "The record does not hold each repeat's initial score.")
    again = average([rerun(valuation, history, repeat) for repeat, history in enumerate(histories)])
    stated = record.curve[valuation.utility]
    curve = np.mean([history.curve for history in histories], axis=0)
    ends = stated if record.by_round is not None else [stated[0], stated[-1]]
    problems = [
        *compare(valuation, again),
        *differences(f"valuation.json: curve[{valuation.utility!r}]", ends, curve, tolerance(valuation)),
    ]
    detail = f"Replayed {valuation.method} on {len(record.coalitions):,} logged utilities, round by round."
    if problems and valuation.settings["method_options"].get("combine") == "linear":
        detail += " If its last round has no weight, it is from a release with that fault: value it again."
    return [checked("Contributions", detail, problems)]


def _initial(valuation: Valuation, repeats: int) -> list[float]:
    """Return the initial model's score in each repeat, or nothing if the record does not tell."""
    record = valuation.record
    if repeats == 1:
        return [valuation.empty_utility]
    empty = np.flatnonzero(~record.coalitions.any(axis=1))
    rows = empty[np.unique(record.columns["repeat"][empty], return_index=True)[1]]
    return record.columns["utility"][rows].tolist() if len(rows) == repeats else []


def _check_capped(valuation: Valuation, repeats: int) -> list[Check]:
    """A long valuation keeps its first utilities only. The last round among them may be incomplete."""
    record = valuation.record
    whole = int(record.columns["round"].max()) - 1
    kept = f"The record keeps {len(record.coalitions):,} of {valuation.evaluations:,} utilities"
    if repeats > 1 or record.by_round is None or whole < 1 or not _combines_rounds(valuation):
        return _check_totals(valuation, f"{kept}.")
    again = rerun(valuation, recorded_rounds(valuation, 0, valuation.empty_utility, whole), 0, combine="sum")
    first = replace(valuation, record=replace(record, by_round=record.by_round[:whole]))
    problems = compare_fields(first, again, ["by_round"], tolerance(first))
    return [
        checked("First rounds", f"Replayed {valuation.method} on rounds 1 to {whole:,}.", problems),
        *_check_totals(valuation, f"{kept}, so later rounds and any intervals were not replayed."),
    ]


def _combines_rounds(valuation: Valuation) -> bool:
    return not is_plug_in(valuation) and "combine" in valuation.settings["method_options"]


def _check_totals(valuation: Valuation, reason: str) -> list[Check]:
    """Check the contributions against the parts that the valuation itself states."""
    record, options, clients = valuation.record, valuation.settings["method_options"], valuation.contributions
    expected: dict[str, Any] = {}
    if record.by_repeat is not None:
        parts, totals = "repeats", record.by_repeat.mean(axis=0)
        if np.ptp(record.by_repeat, axis=0).any() and not valuation.uncertainty:
            expected["intervals"] = dict(zip(clients, repeat_intervals(record.by_repeat), strict=True))
    elif is_plug_in(valuation) or not (record.by_round is None or _combines_rounds(valuation)):
        return [Check("Contributions", "not checked", reason)]
    elif record.by_round is not None:
        parts, totals = "rounds", combine_rounds(record.by_round, options["combine"], decay=options["decay"])
    else:
        raise InputError(f"{reason} Value it again with a lower --budget.")
    expected["contributions"] = dict(zip(clients, totals.tolist(), strict=True))
    problems = compare_fields(valuation, replace(valuation, **expected), expected, tolerance(valuation))
    detail = f"Recomputed the contributions from those of the {parts}."
    return [checked("Totals", detail, problems), Check("Rounds", "not checked", reason)]
