"""`check_method` passes methods that are right, however they are written, and names what others get wrong."""

import itertools
import re

import numpy as np
import pytest

import flce
from flce.estimators.least_core import least_core, nucleolus
from flce.estimators.sampling.least_core import mc_least_core
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.semivalues import banzhaf, shapley
from flce.estimators.simple import leave_one_out
from tests.games import shapley_by_definition

SHAPLEY = {"scheme": "shapley", "linear": True}
calls = itertools.count()


def marginals(game, budget, rng):
    """Return (orders, clients): what each client adds in each of as many random orders as the budget buys."""
    n = game.n_clients
    places = rng.random((budget // n, n)).argsort(axis=1)
    prefixes = places[:, None] < np.arange(n + 1)[:, None]
    steps = np.diff(game(prefixes.reshape(-1, n)).reshape(-1, n + 1))
    return np.take_along_axis(steps, places, axis=1)


@flce.method(**SHAPLEY)
def random_orders(game, budget, rng, *, scale=1.0, margin=2.0):
    """Unlike the built-in samplers, it samples even if the budget covers every coalition."""
    samples = marginals(game, budget, rng)
    mean, error = scale * samples.mean(axis=0), samples.std(axis=0) / np.sqrt(len(samples))
    return flce.Estimate(mean, np.column_stack([mean - margin * error, mean + margin * error]))


def each_round(rounds):
    values = np.zeros(len(rounds.clients))
    for round_ in rounds:
        if round_.present.any():
            values[round_.present] += shapley(round_.game())
    return values


def declared(function, **traits):
    return flce.method("mine", **traits)(function)


@pytest.mark.parametrize(
    "method",
    [
        random_orders,
        declared(lambda game: shapley_by_definition(game), enumerates=True, **SHAPLEY),
        declared(lambda game: nucleolus(game), scheme="least-core"),
        declared(lambda rounds: each_round(rounds), **SHAPLEY),
    ],
)
def test_a_right_method_passes(method, caplog):
    flce.check_method(method)
    assert not caplog.messages


def test_a_method_without_a_scheme_is_told_how_little_was_checked(caplog):
    flce.check_method(lambda game: np.ones(game.n_clients))
    assert "declares no scheme" in caplog.text


def exact_or_equal(game, budget):
    n = game.n_clients
    return shapley(game) if 2**n <= budget else np.full(n, game(np.ones((1, n), bool))[0] / n)


def shapley_if_sampling(game, budget, rng):
    return least_core(game) if 2**game.n_clients <= budget else tmc_shapley(game, budget, rng)


def core_if_sampling(game, budget, rng):
    return shapley(game) if 2**game.n_clients <= budget else mc_least_core(game, budget, rng)


def forgets_the_empty_coalition(game):
    return shapley(game) + game(np.zeros((1, game.n_clients), bool)) / game.n_clients


def pays_the_absent(rounds):
    present = np.any([round_.present for round_ in rounds], axis=0)
    return shapley(rounds.game()) + ~present


@pytest.mark.parametrize(
    ("function", "traits", "message"),
    [
        (
            lambda game: banzhaf(game),
            SHAPLEY,
            "the glove game: it gives [0.25, 0.25, 0.75], but the scheme shapley gives [0.166667, 0.166667,",
        ),
        (forgets_the_empty_coalition, SHAPLEY, "the head-start game: it gives [0.5, 0.4]"),
        (lambda game: shapley(game), {"scheme": "least-core"}, "a coalition gains 0.166667 by breaking away"),
        (lambda game: 2 * least_core(game).values, {"scheme": "least-core"}, "add up to 2, but the total"),
        (lambda game: shapley(game), {"scheme": "nucleolus"}, "the scheme nucleolus gives [0, 0, 1]"),
        (exact_or_equal, {"scheme": "shapley"}, "3 copies of the glove game with a budget of 250: it gives"),
        (core_if_sampling, {"scheme": "shapley"}, "at most 35% is allowed"),
        (shapley_if_sampling, {"scheme": "least-core"}, "none gains more than 0"),
        (lambda game, budget: shapley(game), {}, "needs at least 511 coalitions, but the budget is 250"),
        (lambda game: least_core(game), {"linear": True}, "it declares linear"),
        (lambda game: leave_one_out(game), {"enumerates": True}, "asks for 4 of 7 coalitions"),
        (lambda game: shapley(game) + next(calls), {}, "two runs with one seed differ"),
        (lambda game: shapley(game)[1:], {}, "a finite number for each of 3 clients"),
        (lambda game: shapley(game) * (1 / (game.n_clients - 1)), {}, "alone game: it raised ZeroDivision"),
        (lambda game: flce.Estimate(shapley(game), diagnostics={"fit": np.nan}), {}, "its diagnostics"),
        (lambda rounds: shapley(next(iter(rounds)).game()), SHAPLEY, "the glove game: it gives [0.0833333,"),
        (lambda rounds: [r.game() for r in rounds] and each_round(rounds), {}, "Nobody took part in round 2"),
        (pays_the_absent, SHAPLEY, "it gives 1 to a client that never took part"),
    ],
)
def test_a_wrong_method_fails_with_the_game_and_the_reason(function, traits, message):
    with pytest.raises(AssertionError, match=f"^mine fails .*{re.escape(message)}"):
        flce.check_method(declared(function, **traits))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scale": 1.05}, "on average over 20 seeds"), ({"margin": 0.5}, "95% intervals")],
)
def test_a_small_bias_and_narrow_intervals_are_found(options, message):
    with pytest.raises(AssertionError, match=message):
        flce.check_method(random_orders, options=options)


def test_a_method_is_found_in_a_module_and_a_mistyped_name_is_bad_input(importable):
    importable("mine", "import flce\n@flce.method(scheme='banzhaf')\ndef zeros(game): return [0, 0, 0]")
    with pytest.raises(AssertionError, match="mine:zeros fails the glove game"):
        flce.check_method("mine:zeros")
    with pytest.raises(flce.InputError, match="Did you mean 'shapley'"):
        flce.check_method("shaply")
