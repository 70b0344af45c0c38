"""What every method that plays a game must do. A new entry in the catalogue is tested here unasked."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from flce.core.errors import InputError
from flce.core.game import BatchGame
from flce.estimators.catalogue import built_in_methods
from flce.estimators.method import Method
from flce.estimators.subsets import all_coalitions, default_budget
from flce.games.metered import MeteredGame
from tests.games import (
    SOLVED,
    additive_game,
    airport_game,
    airport_shapley,
    glove_game,
    names,
    saturating_game,
    side_by_side,
)

METHODS = built_in_methods()
PLAYERS = [name for name in METHODS if not Method(name, {}).reads_rounds]
EXACT = ["shapley", "banzhaf", "least-core", "nucleolus"]
SIMPLE = ["random", "individual", "leave-one-out"]
SAMPLERS = [name for name in PLAYERS if name not in EXACT + SIMPLE]
INEFFICIENT = ["individual", "leave-one-out", "banzhaf", "structured-shapley"]


def play(name, game, budget=None, seed=0):
    method = Method(name, {})
    budget = budget or (default_budget(game.n_clients) if method.samples else None)
    metered = MeteredGame(game, budget)
    return method(metered, budget=budget, seed=seed), metered


@pytest.mark.parametrize("case", SOLVED)
@pytest.mark.parametrize("name", EXACT + SAMPLERS)
def test_solved_games_with_a_budget_for_every_coalition(name, case):
    solved = SOLVED[case]
    answer = next(scheme for scheme in EXACT if name.endswith(scheme)).replace("-", "_")
    estimate, _ = play(name, solved.game, budget=1000)
    np.testing.assert_allclose(estimate.values, getattr(solved, answer), atol=1e-7)
    if answer in ("least_core", "nucleolus"):
        assert estimate.diagnostics["deficit"] == pytest.approx(solved.deficit, abs=1e-7)


def error_of_samples(name, case, scheme):
    """Sample a solved game, widened to nine clients or more. Return the error over the mean contribution."""
    solved = SOLVED[case]
    copies = -(-9 // solved.game.n_clients)
    game, stakes = side_by_side(solved.game, copies), np.arange(1, copies + 1)
    answer, runs = (
        np.outer(stakes, solved.shapley).ravel(),
        [play(name, game, 250, seed) for seed in range(3)],
    )
    assert all(metered.evaluations < 2**game.n_clients / 2 for _, metered in runs)
    values = np.array([estimate.values for estimate, _ in runs])
    if scheme == "shapley":
        return np.sqrt(np.mean((values.mean(axis=0) - answer) ** 2)) / answer.mean()
    # Copies of a game with a core have a deficit of 0. Else the copies' deficits add up.
    proper, deficit = all_coalitions(game.n_clients)[1:-1], stakes.sum() * max(solved.deficit, 0)
    return ((game(proper)[:, None] - proper @ values.T).max(axis=0).mean() - deficit) / answer.mean()


ALLOWED_ERROR = {"shapley": 0.15, "least-core": 0.5, "subsampled-shapley": 0.35}


@pytest.mark.parametrize("case", ["glove", "airport", "estate", "pair"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_solved_games_from_under_half_of_their_coalitions(name, case):
    scheme = "shapley" if name.endswith("shapley") else "least-core"
    assert error_of_samples(name, case, scheme) < ALLOWED_ERROR.get(name, ALLOWED_ERROR[scheme])


@pytest.mark.parametrize(
    ("name", "scheme"), [("mc-least-core", "shapley"), ("tmc-shapley", "least-core"), ("random", "shapley")]
)
def test_a_sampler_of_another_scheme_would_fail_that_check(name, scheme):
    assert error_of_samples(name, "glove", scheme) > max(ALLOWED_ERROR.values())


@pytest.mark.parametrize(
    ("game", "answer"),
    [
        (airport_game(range(1, 11)), airport_shapley(range(1, 11))),
        (glove_game(9, 1), [1 / 90] * 9 + [9 / 10]),
    ],
    ids=["airport", "glove"],
)
@pytest.mark.parametrize("name", [name for name in SAMPLERS if name.endswith("shapley")])
def test_solved_games_lie_within_the_intervals_of_a_sample(name, game, answer, request):
    if request.node.callspec.id == "subsampled-shapley-glove":
        request.applymarker(pytest.mark.xfail(strict=True, reason="no feature reveals the one right glove"))
    estimates = [play(name, game, budget=400, seed=seed)[0] for seed in range(4)]
    low, high = np.array([estimate.intervals for estimate in estimates]).transpose(2, 0, 1)
    assert not any(estimate.diagnostics["exact"] for estimate in estimates)
    assert np.mean((low <= answer) & (answer <= high)) >= 0.85
    assert np.mean(high - low) < np.ptp(answer)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if name.endswith("least-core")])
def test_a_sample_finds_the_core_of_the_glove_game(name):
    estimate, metered = play(name, glove_game(9, 1), budget=400)
    assert metered.evaluations <= 400
    np.testing.assert_allclose(estimate.values, [0] * 9 + [1], atol=0.02)


@pytest.mark.parametrize("worth", [(100, 200, 300), (1, 0, -1), (0.3,), (3, 0, -1, 4, 1, -5, 9, 2, 6)])
@pytest.mark.parametrize("name", [name for name in PLAYERS if name != "random"])
def test_an_additive_game_pays_each_client_its_worth(name, worth):
    estimate, _ = play(name, additive_game(worth, empty=0.8))
    np.testing.assert_allclose(estimate.values, worth, atol=1e-6)


@pytest.mark.parametrize("name", PLAYERS)
def test_the_result_is_well_formed_and_repeatable(name):
    game = saturating_game(8)
    estimate, _ = play(name, game)
    np.testing.assert_array_equal(estimate.values, play(name, game)[0].values)
    json.dumps(dict(estimate.diagnostics), allow_nan=False)
    if name not in INEFFICIENT:
        assert estimate.values.sum() == pytest.approx(game(np.ones((1, 8), dtype=bool))[0])
    if name in SAMPLERS and name.endswith("shapley"):
        low, high = estimate.intervals.T
        assert (low < estimate.values).all() and (estimate.values < high).all()


@pytest.mark.parametrize("name", PLAYERS)
def test_a_utility_that_is_not_a_number_is_an_error(name):
    with pytest.raises(InputError, match=r"coalition \{c.*nan"):
        play(name, BatchGame(names(8), lambda c: np.where(c.any(axis=1), np.nan, 0)))


@pytest.mark.parametrize("name", EXACT)
def test_40_clients_are_refused_before_any_evaluation(name):
    with pytest.raises(InputError, match="at most 20 clients") as refusal:
        play(name, BatchGame(names(40), lambda c: pytest.fail("evaluated")))
    assert re.search(r"--method (\S+)\.", str(refusal.value))[1] in SAMPLERS


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_small_budget_is_refused_with_the_least_that_works(name):
    game = saturating_game(9)
    with pytest.raises(InputError, match="at least") as refusal:
        play(name, game, budget=2)
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    play(name, game, budget=least)
    with pytest.raises(InputError):
        play(name, game, budget=least - 1)


@pytest.mark.parametrize("name", SAMPLERS + SIMPLE)
def test_70_clients_in_a_few_large_batches(name):
    batches, inner = [], saturating_game(70)
    game = BatchGame(inner.clients, lambda c: batches.append(len(c)) or inner(c))
    _, metered = play(name, game, budget=300)
    assert metered.evaluations <= 300
    assert len(batches) <= 12


def test_the_manual_lists_every_method_and_every_samplers_option():
    page = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    options = [
        option
        for name in PLAYERS
        if ".sampling." in METHODS[name].__module__
        for option in Method(name, {}).options
    ]
    assert [word for word in [*METHODS, "auto", *options] if f"`{word}`" not in page] == []
