"""Gradient reuse on histories whose rounds are games with known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.core.game import BatchGame
from flce.estimators import rounds as rounds_module
from flce.estimators.reuse.combine import combine_rounds
from flce.estimators.reuse.gtg import gtg_shapley
from flce.estimators.reuse.multi_round import multi_round
from flce.estimators.reuse.one_round import one_round
from flce.estimators.rounds import Rounds
from flce.testing.games import SOLVED, additive_game, airport_game, glove_game, names
from flce.testing.rounds import game_history
from tests.games import airport_shapley, random_game, shapley_by_definition

UNTRUNCATED = {"round_truncation": 0, "truncation": 0}


def run(method, history, budget=None, seed=0, **options):
    rounds = Rounds(history, 0, budget)
    return rounds.complete(method(rounds, budget, np.random.default_rng(seed), **options))


def plain_gtg(rounds, budget, rng, **options):
    return gtg_shapley(rounds, budget, rng, **{**UNTRUNCATED, **options})


METHODS = [one_round, multi_round, plain_gtg]


@pytest.mark.parametrize("name", SOLVED)
@pytest.mark.parametrize("method", METHODS)
def test_solved_games(method, name):
    solved = SOLVED[name]
    estimate = run(method, game_history(solved.game))
    margin = 0 if estimate.intervals is None else estimate.intervals[:, 1] - estimate.values
    assert (np.abs(estimate.values - solved.shapley) <= margin + 1e-9).all()
    curve = estimate.reuse.record.curve["utility"]
    assert estimate.values.sum() == pytest.approx(curve[-1] - curve[0])
    assert method is plain_gtg or estimate.intervals is None


@given(
    st.integers(0, 10**6), st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=4)
)
def test_each_round_is_shared_among_those_who_took_part(seed, present):
    games = [random_game(4, seed + t) for t in range(len(present))]
    expected = [
        shapley_by_definition(BatchGame(names(4), lambda c, game=game, there=there: game(c & there)))
        for game, there in zip(games, np.array(present), strict=True)
    ]
    history = game_history(*games, present=present)
    estimate = run(multi_round, history)
    np.testing.assert_allclose(estimate.reuse.record.by_round, expected, atol=1e-9)
    assert estimate.reuse.evaluations == sum(2 ** sum(there) - 1 for there in present)
    np.testing.assert_allclose(
        estimate.reuse.record.by_round.sum(axis=1), np.diff(estimate.reuse.record.curve["utility"]), atol=1e-9
    )
    np.testing.assert_allclose(run(one_round, history).values, np.sum(expected, axis=0), atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_seventy_clients_are_sampled_within_the_budget(method):
    worth = np.linspace(-1, 2, 70)
    estimate = run(method, game_history(additive_game(worth), additive_game(worth)), budget=300)
    np.testing.assert_allclose(estimate.values, 2 * worth, atol=1e-9)
    assert (
        200
        < np.bincount(
            estimate.reuse.record.columns["round"], estimate.reuse.record.coalitions.any(axis=1)
        ).max()
        <= 300
        and estimate.intervals is not None
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_budget_below_the_least_is_refused(method):
    with pytest.raises(InputError, match="Use --budget"):
        run(method, game_history(additive_game(np.ones(12))), budget=5)


@pytest.mark.parametrize("method", [multi_round, plain_gtg])
def test_sampled_rounds_are_unbiased_and_their_intervals_cover(method):
    costs = np.random.default_rng(0).uniform(1, 10, (3, 9))
    history, truth = game_history(*map(airport_game, costs)), sum(map(airport_shapley, costs))
    estimates = [run(method, history, budget=200, seed=seed) for seed in range(60)]
    values, intervals = (
        np.array([getattr(e, field) for e in estimates]) for field in ("values", "intervals")
    )
    assert (np.abs(values.mean(axis=0) - truth) < 4 * values.std(axis=0) / np.sqrt(60)).all()
    assert ((intervals[..., 0] <= truth) & (truth <= intervals[..., 1])).mean() >= 0.93
    assert (intervals[..., 1] - values).mean() < 4 * values.std(axis=0).mean()


def test_a_round_that_moves_nothing_adds_no_uncertainty():
    game = airport_game(np.arange(9) / 100)
    alone, followed = (
        run(multi_round, game_history(*games), budget=60)
        for games in ([game], [game, additive_game(np.zeros(9))])
    )
    np.testing.assert_allclose(followed.intervals, alone.intervals)


def test_gtg_skips_quiet_rounds_and_truncates_orders(caplog):
    quiet, anyone = additive_game([0.005, 0.005, 0, 0, 0]), BatchGame(names(5), lambda c: 0.5 * c.any(axis=1))
    estimate = run(gtg_shapley, game_history(anyone, quiet))
    np.testing.assert_allclose(estimate.reuse.record.by_round, [[0.1] * 5, [0] * 5])
    assert estimate.reuse.evaluations == (5 + 1) + 1 and estimate.diagnostics["skipped_rounds"] == 1
    assert estimate.intervals is None
    assert not caplog.text and not run(gtg_shapley, game_history(quiet)).values.any()
    assert "skipped them all" in caplog.text


def test_gtg_settles_beside_a_value_of_zero_and_stops_at_its_cap():
    assert run(plain_gtg, game_history(additive_game([1, 0, -1]))).diagnostics["permutations"] == 30
    capped = run(plain_gtg, game_history(glove_game()), tolerance=0, max_permutations=100).diagnostics
    assert (capped["permutations"], capped["unsettled_rounds"]) == (100, 1)


def test_the_three_ways_to_combine_rounds():
    by_round = np.array([[0.3, 0.1], [0, 0], [0.1, -0.1], [0.0, 0.2]])
    np.testing.assert_allclose(combine_rounds(by_round), [0.4, 0.2])
    shares = [0.5 * 0.75 + 0.125 * 0.5, 0.5 * 0.25 - 0.125 * 0.5 + 0.0625]
    np.testing.assert_allclose(combine_rounds(by_round, "shares", decay=0.5), shares)
    np.testing.assert_allclose(combine_rounds(by_round, "linear"), [0.35 / 0.45, 0.1 / 0.45])
    np.testing.assert_allclose(combine_rounds(np.eye(10), "linear"), np.arange(10, 0, -1) / 55)
    np.testing.assert_allclose(combine_rounds(by_round[:1], "linear"), [0.75, 0.25])
    estimate = run(multi_round, game_history(*map(additive_game, by_round)), combine="shares", decay=0.5)
    np.testing.assert_allclose(estimate.values, shares)
    for barren in (by_round[1:3], -by_round):
        with pytest.raises(InputError, match="combine=sum"):
            combine_rounds(barren, "linear")


@pytest.mark.parametrize("method", [one_round, multi_round])
def test_chunks_and_the_cap_on_the_record_change_no_value(method, monkeypatch):
    history = game_history(random_game(5, 0), random_game(5, 1))
    whole = run(method, history)
    for limit in ("ROUND_FLOATS", "TRAINING_FLOATS"):
        monkeypatch.setattr(rounds_module, limit, 4 * 10)
    monkeypatch.setattr(rounds_module, "MOST_RECORD_BYTES", 20 * 17)
    batches, score = [], history.score
    monkeypatch.setattr(history, "score", lambda params: batches.append(len(params)) or score(params))
    capped = run(method, history)
    np.testing.assert_array_equal(capped.values, whole.values)
    np.testing.assert_array_equal(capped.reuse.record.coalitions, whole.reuse.record.coalitions[:20])
    assert max(batches) == 4 and capped.reuse.evaluations == len(whole.reuse.record.columns["utility"]) - 1
    assert whole.reuse.record.columns["utility"][~whole.reuse.record.coalitions.any(axis=1)].tolist() == [
        whole.reuse.record.curve["utility"][0]
    ]


@pytest.mark.parametrize(
    ("diverges", "message"),
    [
        (lambda c: c[:, 1] & ~c[:, 0], r"\{c1\} in round 1"),
        (lambda c: c.all(axis=1), "global model of round 1"),
    ],
)
def test_a_diverged_model_is_named(diverges, message):
    with pytest.raises(InputError, match=message):
        run(multi_round, game_history(BatchGame(names(2), lambda c: np.where(diverges(c), np.nan, 0))))
