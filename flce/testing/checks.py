"""Playing the solved games with a method, and comparing its contributions with the known answers."""

import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from flce.core.game import BatchGame, Game
from flce.core.progress import quietly
from flce.estimators.estimate import Estimate
from flce.estimators.method import Method
from flce.estimators.subsets import all_coalitions, gains
from flce.games.metered import MeteredGame
from flce.testing.games import SOLVED, Solved, side_by_side, table_game

AMPLE_BUDGET = 1_000
"""For the solved games as they are, which have at most four clients."""
SAMPLED_GAMES = ("glove", "airport", "estate", "pair")
"""These are also played as copies side by side, with too many coalitions for the budget."""
SAMPLED_CLIENTS = 9
SAMPLED_BUDGET = 250
"""Under half of the coalitions of `SAMPLED_CLIENTS` clients."""

# A linear sampler is quick, and its mean over many seeds is held close to the answer.
# One that fits a model or solves a program is slower, and may lean towards its own guess.
LINEAR_SEEDS = 20
OTHER_SEEDS = 3

# The largest errors, as shares of the mean contribution.
ROUNDING = 1e-6
LINEAR_BIAS = 0.01
LINEAR_ERROR = 0.15
OTHER_ERROR = 0.35
CORE_ERROR = 0.5

STANDARD_ERRORS = 6
"""Chance alone does not put a sampler's mean this many standard errors from the answer."""
LEAST_COVERAGE = 0.8
"""The least share of a linear sampler's 95% intervals that must hold the answer."""


def check_method(method: str | Callable[..., Any], *, options: Mapping[str, Any] | None = None) -> None:
    """Play games with known answers, and raise an `AssertionError` that names the first one that fails.

    Every method must run on each game, keep to its budget, and repeat its result for the same seed. The
    traits that it declares with `flce.method` decide the rest:

    - `scheme`: its contributions must be that scheme's. Any point of the least core will do.
    - `linear`: they must be a weighted sum of utilities or, if it samples, right on average.
    - `enumerates`: it must ask for every coalition, and be exact.

    A method that takes a `budget` also plays games with over twice as many coalitions as it may ask for.
    One that reads `rounds` gets each game as a training of two rounds.

    Args:
        method: A function, `module:function`, or the name of a built-in or installed method.
        options: Values for its keyword-only parameters.
    """
    resolved = Method(method, options or {})
    if resolved.traits.scheme is None:
        logging.getLogger("flce").warning(
            "%s declares no scheme, so its contributions are not compared with known answers. "
            "Declare one with @flce.method(scheme=...).",
            resolved.name,
        )
    with quietly():
        for name, solved in SOLVED.items():
            with _reporting(resolved, f"the {name} game"):
                _check_solved_game(resolved, solved)
        if resolved.samples and not resolved.traits.enumerates:
            for name in SAMPLED_GAMES:
                copies = math.ceil(SAMPLED_CLIENTS / SOLVED[name].game.n_clients)
                game = f"{copies} copies of the {name} game with a budget of {SAMPLED_BUDGET}"
                with _reporting(resolved, game):
                    _check_sampled_game(resolved, SOLVED[name], copies)
        elif resolved.traits.linear:
            with _reporting(resolved, "the sum of two random games"):
                _check_linear(resolved)
        with _reporting(resolved, "2 copies of the airport game"):
            _check_repeatable(resolved)
        if resolved.reads_rounds:
            with _reporting(resolved, "the glove game with an absent client and an empty round"):
                _check_absence(resolved)


class _Failure(Exception):
    """What was wrong with a method's result."""


@contextmanager
def _reporting(method: Method, game: str) -> Iterator[None]:
    try:
        yield
    except _Failure as failure:
        raise AssertionError(f"{method.name} fails {game}: {failure}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise AssertionError(f"{method.name} fails {game}: it raised {cause}") from error


def _check_solved_game(method: Method, solved: Solved) -> None:
    estimates = _play_each_seed(method, solved.game, AMPLE_BUDGET)
    if method.traits.enumerates and not method.reads_rounds:
        _check_enumerates(method, solved.game)
    if method.traits.scheme == "least-core":
        _check_core(method, estimates, solved.game, solved.deficit)
    elif method.traits.scheme is not None:
        _check_values(method, estimates, np.array(getattr(solved, method.traits.scheme), dtype=float))


def _check_sampled_game(method: Method, solved: Solved, copies: int) -> None:
    game, stakes = side_by_side(solved.game, copies), np.arange(1, copies + 1)
    estimates = _play_each_seed(method, game, SAMPLED_BUDGET)
    if method.traits.scheme in ("least-core", "nucleolus"):
        # Copies of a game with a core have a deficit of 0. Otherwise the copies' deficits add up.
        _check_core(method, estimates, game, stakes.sum() * max(solved.deficit, 0))
    elif method.traits.scheme is not None:
        answer = np.outer(stakes, getattr(solved, method.traits.scheme)).ravel()
        mean = np.mean([estimate.values for estimate in estimates], axis=0)
        error = np.sqrt(np.mean((mean - answer) ** 2)) / answer.mean()
        if error > (allowed := LINEAR_ERROR if method.traits.linear else OTHER_ERROR):
            raise _Failure(
                f"{_contrast(method, estimates, answer)} The typical error is {error:.0%} of the mean "
                f"contribution, and at most {allowed:.0%} is allowed."
            )
        if method.traits.linear and method.is_random:
            _check_values(method, estimates, answer)
            _check_intervals(estimates, answer)


def _check_values(method: Method, estimates: list[Estimate], answer: np.ndarray) -> None:
    """Allow an exact method only rounding, and a sampler its own noise and a little bias."""
    values = np.array([estimate.values for estimate in estimates])
    bias = ROUNDING if _is_exact(method) else LINEAR_BIAS if method.traits.linear else OTHER_ERROR
    noise = 0.0 if _is_exact(method) else STANDARD_ERRORS * values.std(axis=0) / math.sqrt(len(values))
    if (np.abs(values.mean(axis=0) - answer) > noise + bias * (np.abs(answer).mean() or 1)).any():
        raise _Failure(_contrast(method, estimates, answer))


def _check_core(method: Method, estimates: list[Estimate], game: Game, deficit: float) -> None:
    """The least core may hold many points, so check its definition instead of one of them."""
    coalitions = all_coalitions(game.n_clients)[1:]
    gain, values = gains(game, coalitions), np.array([estimate.values for estimate in estimates])
    scale = np.abs(gain).max() / game.n_clients or 1
    for total in values.sum(axis=1):
        if abs(total - gain[-1]) > ROUNDING * scale:
            raise _Failure(f"its contributions add up to {total:.6g}, but the total gain is {gain[-1]:.6g}.")
    if game.n_clients > 1:
        found = (gain[:-1, None] - coalitions[:-1] @ values.T).max(axis=0).mean()
        if found - deficit > (ROUNDING if _is_exact(method) else CORE_ERROR) * scale:
            raise _Failure(
                f"with contributions such as {_show(values[0])}, a coalition gains {found:.6g} by breaking "
                f"away. In the least core, none gains more than {deficit:.6g}."
            )


def _check_intervals(estimates: list[Estimate], answer: np.ndarray) -> None:
    if intervals := [estimate.intervals for estimate in estimates if estimate.intervals is not None]:
        low, high = np.array(intervals).transpose(2, 0, 1)
        coverage = np.mean((low - ROUNDING <= answer) & (answer <= high + ROUNDING))
        if coverage < LEAST_COVERAGE:
            raise _Failure(f"only {coverage:.0%} of its 95% intervals hold the answer.")


def _check_enumerates(method: Method, game: Game) -> None:
    metered, count = MeteredGame(game), 2**game.n_clients - 1
    method(metered, budget=AMPLE_BUDGET, seed=0)
    if metered.evaluations < count:
        raise _Failure(f"it declares enumerates, but asks for {metered.evaluations} of {count} coalitions.")


def _check_linear(method: Method) -> None:
    first, second = np.random.default_rng(0).normal(size=(2, 2**4))
    *apart, together = (
        _play(method, table_game(table), AMPLE_BUDGET, seed=0).values
        for table in (first, second, first + second)
    )
    if not np.allclose(together, sum(apart), rtol=0, atol=ROUNDING):
        raise _Failure(
            f"it declares linear, but gives {_show(together)}, while its contributions in the two games "
            f"add up to {_show(np.sum(apart, axis=0))}."
        )


def _check_repeatable(method: Method) -> None:
    game = side_by_side(SOLVED["airport"].game, 2)
    budget = AMPLE_BUDGET if method.traits.enumerates else 2**game.n_clients // 2
    first, second = (_play(method, game, budget, seed=0).values for _ in range(2))
    if not np.array_equal(first, second):
        raise _Failure("two runs with one seed differ. Draw random numbers only from the parameter `rng`.")


def _check_absence(method: Method) -> None:
    from flce.testing.rounds import game_history

    game = SOLVED["glove"].game
    history = game_history(game, game, present=[[False, True, True], [False, False, False]])
    absent = method(history, budget=AMPLE_BUDGET, seed=0).values[0]
    if method.traits.scheme is not None and abs(absent) > ROUNDING:
        raise _Failure(f"it gives {absent:.6g} to a client that never took part.")


def _play_each_seed(method: Method, game: Game, budget: int) -> list[Estimate]:
    """Return an estimate for each seed. Only a random method with a scheme needs several."""
    has_answer = method.is_random and method.traits.scheme is not None
    n_seeds = 1 if not has_answer else LINEAR_SEEDS if method.traits.linear else OTHER_SEEDS
    estimates = [_play(method, game, budget, seed) for seed in range(n_seeds)]
    facts = {k: v.item() if isinstance(v, np.generic) else v for k, v in estimates[0].diagnostics.items()}
    try:
        json.dumps(facts, allow_nan=False)
    except (TypeError, ValueError):
        raise _Failure(f"its diagnostics must be finite numbers, booleans or text, not {facts}.") from None
    return estimates


def _play(method: Method, game: Game, budget: int, seed: int) -> Estimate:
    limit = budget if method.samples else None
    if not method.reads_rounds:
        return method(MeteredGame(game, limit), budget=limit, seed=seed)
    from flce.testing.rounds import game_history  # It imports torch, which other methods do without.

    half = BatchGame(game.clients, lambda coalitions: game(coalitions) / 2)
    return method(game_history(half, half), budget=limit, seed=seed)


def _is_exact(method: Method) -> bool:
    return method.traits.enumerates or not (method.samples or method.is_random)


def _contrast(method: Method, estimates: list[Estimate], answer: np.ndarray) -> str:
    mean = np.mean([estimate.values for estimate in estimates], axis=0)
    seeds = f" on average over {len(estimates)} seeds" if len(estimates) > 1 else ""
    return f"it gives {_show(mean)}{seeds}, but the scheme {method.traits.scheme} gives {_show(answer)}."


def _show(values: np.ndarray) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in values)}]"
