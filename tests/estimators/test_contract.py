"""What every built-in method must do. Its traits decide which tests apply, so a new one needs no entry."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.core.errors import InputError
from flce.core.game import BatchGame
from flce.estimators.catalogue import built_in_methods
from flce.estimators.method import Method
from flce.estimators.subsets import default_budget
from flce.games.metered import MeteredGame
from flce.testing import checks
from flce.testing.games import SOLVED, additive_game, airport_game, glove_game, names, side_by_side
from tests.games import airport_shapley, saturating_game

ROOT = Path(__file__).parents[2]
METHODS = {name: Method(name, {}) for name in built_in_methods()}
SCHEMES = {name: method.traits.scheme for name, method in METHODS.items()}
PLAYERS = [name for name in METHODS if not METHODS[name].reads_rounds]
EXACT = [name for name in PLAYERS if METHODS[name].traits.enumerates]
SAMPLERS = [name for name in PLAYERS if METHODS[name].samples]
SIMPLE = [name for name in PLAYERS if name not in EXACT + SAMPLERS]
WITH_SCHEME = [name for name in PLAYERS if SCHEMES[name]]
SHAPLEY_SAMPLERS = [name for name in SAMPLERS if SCHEMES[name] == "shapley"]
ADD_UP_TO_THE_GAIN = [
    "random",
    *(name for name in WITH_SCHEME if SCHEMES[name] != "banzhaf" and name != "structured-shapley"),
]
SURROGATES = ("surrogate-shapley", "surrogate-least-core")


def marked(names, slow=SURROGATES):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def play(name, game, budget=None, seed=0):
    method = Method(name, {})
    budget = budget or (default_budget(game.n_clients) if method.samples else None)
    metered = MeteredGame(game, budget)
    return method(metered, budget=budget, seed=seed), metered


@pytest.mark.parametrize("name", marked(METHODS, slow=(*SURROGATES, "one-round", "multi-round")))
def test_it_passes_the_checks_that_are_offered_to_plug_ins(name, monkeypatch):
    if name == "surrogate-shapley":  # It fits a model, yet must come as close as a linear sampler.
        monkeypatch.setattr(checks, "OTHER_ERROR", checks.LINEAR_ERROR)
    flce.check_method(name)


@pytest.mark.parametrize("case", SOLVED)
@pytest.mark.parametrize("name", WITH_SCHEME)
def test_solved_games_with_a_budget_for_every_coalition(name, case):
    solved = SOLVED[case]
    answer = SCHEMES[name].replace("-", "_")
    estimate, _ = play(name, solved.game, budget=1000)
    np.testing.assert_allclose(estimate.values, getattr(solved, answer), atol=1e-7)
    if answer in ("least_core", "nucleolus"):
        assert estimate.diagnostics["deficit"] == pytest.approx(solved.deficit, abs=1e-7)


@pytest.mark.parametrize("case", ["glove", "airport", "estate", "pair"])
@pytest.mark.parametrize("name", [name for name in SHAPLEY_SAMPLERS if METHODS[name].traits.linear])
def test_three_samples_of_under_half_of_the_coalitions_come_close(name, case):
    """`check_method` averages over more seeds, since a plug-in may be noisier."""
    solved = SOLVED[case]
    copies = -(-9 // solved.game.n_clients)
    game, answer = side_by_side(solved.game, copies), np.outer(range(1, copies + 1), solved.shapley).ravel()
    mean = np.mean([play(name, game, 250, seed)[0].values for seed in range(3)], axis=0)
    assert np.sqrt(np.mean((mean - answer) ** 2)) < 0.15 * answer.mean()


@pytest.mark.parametrize(
    ("game", "answer"),
    [
        (airport_game(range(1, 11)), airport_shapley(range(1, 11))),
        (glove_game(9, 1), [1 / 90] * 9 + [9 / 10]),
    ],
    ids=["airport", "glove"],
)
@pytest.mark.parametrize("name", marked(SHAPLEY_SAMPLERS))
def test_solved_games_lie_within_the_intervals_of_a_sample(name, game, answer, request):
    if request.node.callspec.id == "subsampled-shapley-glove":
        request.applymarker(pytest.mark.xfail(strict=True, reason="no feature reveals the one right glove"))
    estimates = [play(name, game, budget=400, seed=seed)[0] for seed in range(4)]
    low, high = np.array([estimate.intervals for estimate in estimates]).transpose(2, 0, 1)
    assert not any(estimate.diagnostics["exact"] for estimate in estimates)
    assert np.mean((low <= answer) & (answer <= high)) >= 0.85
    assert np.mean(high - low) < np.ptp(answer)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if SCHEMES[name] == "least-core"])
def test_a_sample_finds_the_core_of_the_glove_game(name):
    estimate, metered = play(name, glove_game(9, 1), budget=400)
    assert metered.evaluations <= 400
    np.testing.assert_allclose(estimate.values, [0] * 9 + [1], atol=0.02)


@pytest.mark.parametrize("worth", [(100, 200, 300), (1, 0, -1), (0.3,), (3, 0, -1, 4, 1, -5, 9, 2, 6)])
@pytest.mark.parametrize("name", ["individual", "leave-one-out", *WITH_SCHEME])
def test_an_additive_game_pays_each_client_its_worth(name, worth):
    estimate, _ = play(name, additive_game(worth, empty=0.8))
    np.testing.assert_allclose(estimate.values, worth, atol=1e-6)


@pytest.mark.parametrize("name", PLAYERS)
def test_the_result_is_well_formed_and_repeatable(name):
    game = saturating_game(8)
    estimate, _ = play(name, game)
    np.testing.assert_array_equal(estimate.values, play(name, game)[0].values)
    json.dumps(dict(estimate.diagnostics), allow_nan=False)
    if name in ADD_UP_TO_THE_GAIN:
        assert estimate.values.sum() == pytest.approx(game(np.ones((1, 8), dtype=bool))[0])
    if name in SHAPLEY_SAMPLERS:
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


@pytest.mark.parametrize("name", marked(SAMPLERS + SIMPLE))
def test_70_clients_in_a_few_large_batches(name):
    batches, inner = [], saturating_game(70)
    game = BatchGame(inner.clients, lambda c: batches.append(len(c)) or inner(c))
    _, metered = play(name, game, budget=300)
    assert metered.evaluations <= 300
    assert len(batches) <= 12


def test_the_manual_lists_every_method_and_every_samplers_option():
    page = (ROOT / "docs/reference/methods.md").read_text(encoding="utf-8")
    options = [
        option
        for name in PLAYERS
        if ".sampling." in METHODS[name].function.__module__
        for option in METHODS[name].options
    ]
    assert [word for word in [*METHODS, "auto", *options] if f"`{word}`" not in page] == []


NEW_FILE = """
from flce.estimators.semivalues import banzhaf, shapley
from flce.estimators.traits import method

@method("newcomer-right", scheme="shapley", enumerates=True, linear=True)
def right(game):
    return shapley(game)

@method("newcomer-wrong", scheme="shapley", enumerates=True, linear=True)
def wrong(game):
    return banzhaf(game)
"""


@pytest.mark.slow
def test_a_method_in_one_new_file_is_found_and_tested_with_no_other_edit():
    shutil.copytree(ROOT / "flce", "flce", symlinks=True)
    shutil.copytree(ROOT / "tests/games", "tests/games")
    shutil.copy(__file__, "tests")
    Path("tests/__init__.py").touch()
    Path("flce/estimators/newcomer.py").write_text(NEW_FILE)
    options = ["-k", "newcomer", "-rA", "--tb=line", "--disable-plugin-autoload"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/test_contract.py", *options], capture_output=True, text=True
    )
    outcomes = set(re.findall(r"^(PASSED|FAILED) .*\[newcomer-(right|wrong)", run.stdout, re.MULTILINE))
    assert outcomes == {("PASSED", "right"), ("PASSED", "wrong"), ("FAILED", "wrong")}, run.stdout
    assert "newcomer-wrong fails the glove game" in run.stdout
