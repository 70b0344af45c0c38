"""surrogate-shapley and surrogate-least-core, beyond the contract of every method."""

import numpy as np
import pytest

from flce.core.errors import InputError
from flce.core.game import BatchGame, Profiles
from flce.estimators.least_core import least_core
from flce.estimators.method import Method
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.estimators.surrogate import design, explorer, posterior
from flce.games.metered import MeteredGame
from flce.testing.games import additive_game, airport_game, names
from tests.games import airport_shapley, random_game, saturating_game

SHAPLEY, CORE = "surrogate-shapley", "surrogate-least-core"


def play(name, game, budget, seed=0, **options):
    metered = MeteredGame(game, budget)
    return Method(name, options)(metered, budget=budget, seed=seed), metered


def changed(game, change):
    """The same clients and profiles, with utilities change(coalitions, utilities)."""
    result = BatchGame(game.clients, lambda coalitions: change(coalitions, game(coalitions)))
    result.profiles = game.profiles
    return result


def noisy_game(n, seed=0):
    noise = random_game(n, seed)
    return changed(saturating_game(n, seed), lambda c, v: v + 0.004 * noise(c) * c.any(axis=1))


def error(estimate, truth):
    return np.sqrt(np.mean((estimate.values - truth) ** 2))


def test_it_beats_sampling_and_gains_from_profiles(caplog):
    game = saturating_game(10)
    truth, estimate = shapley(game), play(SHAPLEY, game, 100)[0]
    bare = play(SHAPLEY, BatchGame(game.clients, game), 100)[0]
    assert not caplog.records
    assert estimate.diagnostics["held_out_r2"] > 0.9
    sampled = play("structured-shapley", game, 100)[0]
    assert 10 * error(estimate, truth) < 3 * error(bare, truth) < error(sampled, truth)


@pytest.mark.slow
def test_intervals_cover_the_exact_value_without_being_idle():
    scores = []
    for seed in range(6):
        game = noisy_game(10, seed)
        estimate, _ = play(SHAPLEY, game, 80, seed)
        scores.append(np.abs(estimate.values - shapley(game)) / (estimate.intervals[:, 1] - estimate.values))
    assert np.mean(np.array(scores) <= 1) >= 0.88
    assert np.mean(scores) > 0.15  # Exactly calibrated intervals would give 0.41.


@pytest.mark.slow
def test_too_many_clients_to_enumerate():
    costs = np.linspace(1, 3, 24) ** 2
    estimate, metered = play(SHAPLEY, airport_game(costs), 200)
    truth = airport_shapley(costs)
    assert metered.evaluations == 200
    assert estimate.values.sum() == pytest.approx(9)
    assert error(estimate, truth) < 0.15 * truth.std()


@pytest.mark.parametrize("name", [SHAPLEY, CORE])
def test_a_game_with_no_pattern_draws_a_warning(name, caplog):
    estimate, _ = play(name, random_game(9, seed=0), 80)
    assert estimate.diagnostics["poor_fit"]
    assert "predicts this game poorly" in caplog.text


@pytest.mark.parametrize("name", [SHAPLEY, CORE])
def test_utilities_that_were_not_counted_make_no_difference(name):
    game = noisy_game(8)
    estimate, metered = play(name, game, 40)
    spoilt = changed(game, lambda c, v: np.where(metered.is_new(c), np.nan, v))
    np.testing.assert_array_equal(play(name, spoilt, 40)[0].values, estimate.values)
    assert metered.evaluations == 40


@pytest.mark.parametrize(
    ("name", "exact"), [(SHAPLEY, shapley), (CORE, lambda game: least_core(game).values)]
)
def test_one_coalition_short_of_all_is_nearly_exact(name, exact):
    game = saturating_game(6)
    estimate, _ = play(name, game, 62)
    assert not estimate.diagnostics["exact"]
    np.testing.assert_allclose(estimate.values, exact(game), atol=1e-4)


def test_it_stops_at_the_precision_asked_for():
    game = noisy_game(11)
    estimate, metered = play(SHAPLEY, game, 2047, precision=0.004)
    assert estimate.diagnostics["precision_reached"]
    assert metered.evaluations < 400
    assert np.ptp(estimate.intervals, axis=1).max() <= 0.008
    np.testing.assert_allclose(estimate.values, shapley(game), atol=0.004)


def test_a_precision_out_of_reach_spends_the_budget_and_says_so(caplog):
    estimate, metered = play(SHAPLEY, noisy_game(8), 50, precision=1e-9)
    assert (metered.evaluations, estimate.diagnostics["precision_reached"]) == (50, False)
    assert "budget ran out" in caplog.text


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_a_precision_out_of_reach_ends_exact_if_the_budget_allows(n):
    game = noisy_game(n)
    estimate, _ = play(SHAPLEY, game, 1000, precision=1e-12)
    assert estimate.diagnostics["exact"]
    np.testing.assert_allclose(estimate.values, shapley(game), atol=1e-12)


@pytest.mark.parametrize("precision", [0, -1, "nan", "fine"])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(InputError, match="Bad precision"):
        play(SHAPLEY, noisy_game(8), 50, precision=precision)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_utility_may_have_any_unit(unit):
    game = saturating_game(8)
    estimate, _ = play(SHAPLEY, changed(game, lambda c, v: unit * v), 64)
    np.testing.assert_allclose(estimate.values / unit, shapley(game), atol=1e-3)
    assert 0 < np.ptp(estimate.intervals / unit, axis=1).min() < 0.01


@pytest.mark.parametrize("bonus", [0, 0.6])
@pytest.mark.parametrize("worth", [np.zeros(8), np.arange(8.0)])
def test_an_additive_sample_gives_the_worths_and_no_zero_width_intervals(worth, bonus):
    estimate, _ = play(SHAPLEY, changed(additive_game(worth), lambda c, v: v + bonus * c.any(axis=1)), 30)
    np.testing.assert_allclose(estimate.values, worth + bonus / 8, atol=1e-12)
    assert estimate.intervals is None
    assert not estimate.diagnostics["poor_fit"]


def test_profiles_that_tell_clients_apart_in_no_way_are_harmless():
    game = saturating_game(8)
    game.profiles = Profiles(np.full(8, 30), np.full((8, 3), 1 / 3), np.full((8, 1), 0.1))
    assert error(play(SHAPLEY, game, 100)[0], shapley(game)) < 1e-3


def test_a_budget_far_beyond_the_anchors_is_used_in_full(monkeypatch):
    for module, name in [(explorer, "MOST_ANCHORS"), (posterior, "MOST_ANCHORS"), (explorer, "MOST_FITTED")]:
        monkeypatch.setattr(module, name, 80)
    monkeypatch.setattr(design, "MOST_CHOSEN", 40)
    game = noisy_game(11)
    (small, _), (large, metered) = play(SHAPLEY, game, 80), play(SHAPLEY, game, 1200)
    assert metered.evaluations == 1200
    assert error(large, shapley(game)) < error(small, shapley(game)) / 3


def test_the_least_core_finds_binding_coalitions_that_sampling_misses():
    game = changed(saturating_game(11), lambda c, v: np.clip(v - 0.8, 0, None) ** 2)
    proper = all_coalitions(11)[1:-1]
    optimum = least_core(game).diagnostics["deficit"]
    learnt, sampled = (play(name, game, 121)[0] for name in (CORE, "mc-least-core"))
    worst = [(game(proper) - proper @ estimate.values).max() for estimate in (learnt, sampled)]
    assert worst[0] - optimum < (worst[1] - optimum) / 4
    assert learnt.diagnostics["deficit"] <= worst[0] + 1e-12


@pytest.mark.parametrize(("name", "n"), [(SHAPLEY, 1001), (CORE, 151)])
def test_too_many_clients_are_refused_before_any_evaluation(name, n):
    with pytest.raises(InputError, match=f"at most {n - 1:,} clients.*Use --method"):
        play(name, BatchGame(names(n), lambda c: pytest.fail("evaluated")), 2000)
