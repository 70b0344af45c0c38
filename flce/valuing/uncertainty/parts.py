"""From the noise and the parts of the utilities to those of the contributions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import quietly
from flce.core.valuation import TestNoise, Valuation
from flce.data.name_order import slices_in_order
from flce.estimators.estimate import Estimate
from flce.estimators.least_core import solve_least_core
from flce.estimators.method import Method
from flce.estimators.response import KnownGame, NotEvaluated, shapley_by_regression, shifts, slopes
from flce.estimators.reuse.combine import combine_rounds
from flce.estimators.score_log import ScoreLog
from flce.rounds.history import History

UNDEFINED_METRIC = "The metric is not defined on all subsets of the test rows."
READS_UPDATES = "The method reads the updates in a way that flce cannot repeat for other test rows."
TOO_FEW_ROWS = "The test set needs at least two rows, or two groups."


def game_response(
    method: Method,
    estimate: Estimate,
    game: Game,
    coalitions: np.ndarray,
    entries: np.ndarray,
    breakdown: Breakdown,
    run: Callable[[Game], Estimate],
) -> np.ndarray:
    """Return the contributions' entries (clients, entries), from those of the coalitions that were evaluated.

    `run` runs the method again on another game. Entries that cannot be had are NaN.
    """
    known = np.isfinite(entries).all(axis=0)
    response, utilities = np.full((game.n_clients, breakdown.size), np.nan), entries[:, 0]
    if estimate.linear_map is not None:
        read, weights = estimate.linear_map
        rows = KnownGame(game.clients, coalitions, utilities).rows(read)
        gains = entries[rows] - entries[~coalitions.any(axis=1)]
        response[:, known] = weights @ gains[:, known]
        return response
    is_shapley = method.traits.scheme == "shapley"
    if is_shapley and len(coalitions) == 2**game.n_clients:
        response[:, known] = shapley_by_regression(coalitions, entries[:, known])
        return response

    def value(altered: np.ndarray) -> np.ndarray:
        return run(KnownGame(game.clients, coalitions, altered, like=game)).values

    blocks, parts = np.zeros((2, breakdown.size), dtype=bool)
    blocks[breakdown.at_blocks], parts[breakdown.at_parts] = known[breakdown.at_blocks].all(), True
    parts &= known
    try:
        with quietly():
            if method.traits.linear:
                response[:, blocks | parts] = slopes(value, utilities, entries[:, blocks | parts])
            elif blocks.any():
                response[:, blocks] = shifts(value, utilities, entries[:, blocks])
                if is_shapley or not method.is_built_in:  # It may be linear without saying so.
                    response[:, parts] = slopes(value, utilities, entries[:, parts])
    except NotEvaluated:  # It chooses coalitions by their utilities. Use its scheme on those that it chose.
        if method.traits.scheme != "least-core":
            response[:, known] = shapley_by_regression(coalitions, entries[:, known])
        elif blocks.any():
            response[:, blocks] = shifts(
                lambda altered: _least_core(coalitions, altered), utilities, entries[:, blocks]
            )
    return response


def _least_core(coalitions: np.ndarray, utilities: np.ndarray) -> np.ndarray:
    gains = utilities - utilities[~coalitions.any(axis=1)]
    return solve_least_core(coalitions, gains, gains[coalitions.all(axis=1)][0])[0]


def rounds_response(
    method: Method, estimate: Estimate, breakdown: Breakdown, run: Callable[[History], Estimate]
) -> np.ndarray:
    """As `game_response`, for a method that read rounds."""
    assert estimate.reuse is not None and estimate.reuse.score_log is not None
    score_log: ScoreLog = estimate.reuse.score_log
    response = np.full((len(estimate.values), breakdown.size), np.nan)
    combine, decay = method.options.get("combine", "sum"), method.options.get("decay", 1.0)
    if score_log.by_game and (estimate.games_value or method.traits.scheme == "shapley"):
        if estimate.by_round is None or (combine == "sum" and not estimate.games_value):
            return np.asarray(np.sum(list(score_log.by_game.values()), axis=0))
        by_game = np.zeros((1 + len(estimate.by_round), *response.shape))
        by_game[list(score_log.by_game)] = list(score_log.by_game.values())

        def combined(flat: np.ndarray) -> np.ndarray:
            values = flat.reshape(by_game.shape[:2])
            if estimate.games_value:
                return estimate.games_value(values)
            return combine_rounds(values[1:], combine, decay=decay)

        flat = by_game.reshape(-1, breakdown.size)
        with suppress(InputError):  # Under other test rows, the rounds may have gained nothing to share.
            response[:, breakdown.at_blocks] = shifts(combined, flat[:, 0], flat[:, breakdown.at_blocks])
            if combine == "sum":  # Shares of each round are no sums of utilities.
                response[:, breakdown.at_parts] = slopes(combined, flat[:, 0], flat[:, breakdown.at_parts])
        return response
    if (entries := score_log.entries()) is not None:
        known = np.isfinite(entries).all(axis=0)
        with quietly(), suppress(InputError):  # A method that reads the updates cannot do without them.
            if np.allclose(run(score_log.replay(entries[:, 0])).values, estimate.values, rtol=1e-9, atol=0):
                response[:, known] = slopes(
                    lambda scores: run(score_log.replay(scores)).values, entries[:, 0], entries[:, known]
                )
    return response


def with_breakdown(
    valuation: Valuation, method: Method, breakdown: Breakdown, response: np.ndarray, gain: np.ndarray
) -> Valuation:
    """Add what `response` (clients, entries) and the entries of the federation's `gain` tell."""
    values = np.array(list(valuation.contributions.values()))

    def table(names: tuple[str, ...], at: slice) -> dict[str, dict[str, float]] | None:
        parts = response[:, at]
        if not (names and np.isfinite(parts).all()):
            return None
        # An estimate's parts come from a simpler rule than the estimate, and miss it by a little.
        gap, sizes = values - parts.sum(axis=1), np.abs(parts).sum(axis=0)
        is_estimate = method.traits.scheme == "shapley" or valuation.diagnostics.get("own_steps")
        if not (is_estimate or np.allclose(gap, 0, atol=1e-6 * np.abs(values).max())):
            return None
        weights = sizes / sizes.sum() if sizes.any() else np.full(len(names), 1 / len(names))
        parts = parts + np.outer(gap, weights)
        return {
            name: dict(zip(valuation.contributions, column.tolist(), strict=True))
            for name, column in zip(names, parts.T, strict=True)
        }

    deviations = np.vstack([response, gain])[:, breakdown.at_blocks]
    degrees = breakdown.n_blocks - breakdown.n_strata
    noise = TestNoise(deviations, degrees) if degrees > 0 and np.isfinite(deviations).all() else None
    why_missing = READS_UPDATES if method.reads_rounds else UNDEFINED_METRIC
    why = {} if noise else {"why_no_test_noise": why_missing if degrees > 0 else TOO_FEW_ROWS}
    return replace(
        valuation,
        diagnostics=valuation.diagnostics | why,
        by_class=table(breakdown.classes, breakdown.at_classes),
        slices=slices_in_order(table(breakdown.slices, breakdown.at_slices)),
        record=replace(valuation.record, test_noise=noise),
    )
