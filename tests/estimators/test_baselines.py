"""Each published baseline, on a case whose answer is known without it."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import flce
from flce.core.game import BatchGame
from flce.data.federation import Federation, Samples
from flce.estimators.method import Method
from flce.estimators.rounds import Rounds
from flce.extensions.baselines.inspection import TorchInspector
from flce.federated.scorer import RunnableModel, Scorer
from flce.rounds.history import Round, history_of
from flce.testing.games import additive_game, airport_game, glove_game, names
from flce.testing.rounds import game_history
from flce.training.server import Server
from flce.training.strategies import FedAvg
from flce.utilities.wasserstein import wasserstein
from tests.federations import make_federation
from tests.histories import trained_history, update_history
from tests.recordings import TEST, accuracy, linear, write_recording


def run(name, subject, budget=None, **options):
    return Method(name, options)(subject, budget=budget, seed=0).values


def rows(features, targets):
    return Samples(np.array(features, np.float32), np.array(targets))


class Zeros(Scorer):
    metrics = ("unused",)

    def score(self, params):
        return np.zeros((len(params), 1))


def linear_round(updates, test, clients=None, task="regression"):
    """Return one round from a linear model of zeros, with given updates and equal weights."""
    updates = torch.tensor(updates, dtype=torch.float32)
    n, size = updates.shape
    model = nn.Linear(size, 1, bias=False)
    schema = Federation({"test": test}, test, task, ("no", "yes") if task == "binary" else ()).schema
    runnable = RunnableModel(model, [model.weight], nn.Module.__call__)
    rounds = [Round(1, 0 * updates[0], updates, np.ones(n), (), updates.mean(0))]
    history = history_of(names(n), Server(FedAvg(), size), rounds, Zeros())
    return history.with_changes(
        inspector=TorchInspector(runnable, schema, test, clients and (lambda: clients))
    )


def test_beta_shapley_of_the_glove_game():
    """Beta(2, 1) weighs a coalition of 0, 1 and 2 others by 1/2, 1/6 and 1/6."""
    assert run("beta-shapley", glove_game(), alpha=2) == pytest.approx([1 / 6, 1 / 6, 1 / 2])
    assert run("beta-shapley", airport_game([8, 11, 13, 18]), alpha=1) == pytest.approx([2, 3, 4, 9])


def test_ipss_keeps_the_small_coalitions_terms_and_no_others():
    """Each size holds 1/n of an additive game's value, and one pair of six adds 1/12 for its two members."""
    worth = np.array([1.0, 2.0, 3.0, 4.0])
    assert run("ipss", additive_game(worth), budget=10) == pytest.approx(worth / 2)
    assert sorted(run("ipss", additive_game(worth), budget=5) / worth) == pytest.approx(
        [1 / 4] * 2 + [1 / 3] * 2
    )
    assert run("ipss", airport_game([8, 11, 13, 18]), budget=15) == pytest.approx([2, 3, 4, 9])


def test_ipss_is_exact_once_the_utility_has_levelled_off():
    game = BatchGame(names(12), lambda coalitions: coalitions.sum(axis=1).clip(max=2))
    assert run("ipss", game, budget=12 + 66) == pytest.approx([2 / 12] * 12)


def test_cgsv_of_two_rounds_with_and_without_a_test_set():
    """Directions x, x and y have cosines 2 : 2 : 1 with their mean. Then (0.8, 0.2) has 0.8 : 0.8 : 0.2."""
    history = update_history([[[1, 0], [7, 0], [0, 3]]] * 2, [[1, 1, 1]] * 2)
    expected = np.array([0.4, 0.4, 0.2]) + np.array([0.8, 0.8, 0.2]) / math.hypot(0.8, 0.2)
    valuation = flce.estimate(history, utility="cgsv", utility_options={"memory": 0.5})
    assert list(valuation.contributions.values()) == pytest.approx(expected / expected.sum())
    history.scorer = Zeros()
    assert run("cgsv", history, memory=0.5) == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize(
    ("join", "expected"), [("plus", [1 / 6, 1 / 6, 2 / 3]), ("times", [0.001, 0.001, 0.998])]
)
def test_fedce_pays_the_client_that_differs(join, expected):
    """Each update is opposed to the others' sum, whose model is wrong on the last client's row alone."""
    positive, negative = rows([[1, 0]], [1]), rows([[1, 0]], [0])
    mine = [rows([[0, -1]], [1]), rows([[0, 1]], [1]), negative]
    history = linear_round([[1, 1], [1, -1], [-2, 0]], positive, mine, "binary")
    assert run("fedce", history, join=join) == pytest.approx(expected, abs=2e-3)


def test_shapley_fl_stretches_each_round_and_leaves_the_absent_alone():
    """From 0.5, values (0, 1/4, 1) give (0.25, 0.375, 0.75). Then the second is best, with one absent."""
    games = additive_game([1, 2, 5]), additive_game([9, 4, 3]), additive_game([2, 2, 2])
    history = game_history(*games, present=[[1, 1, 1], [0, 1, 1], [1, 1, 1]])
    expected = np.array([0.25, 0.6875, 0.375])
    assert run("shapley-fl", history, rate=0.5) == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize("budget", [None, 14])
def test_comfedsv_pays_twins_alike_though_one_missed_rounds(budget):
    games = [additive_game(scale * np.array([3.0, 3, 1, 2])) for scale in (1, 0.5, 0.25)]
    history = game_history(*games, present=[[1, 1, 1, 1], [1, 0, 1, 1], [1, 0, 1, 0]])
    found = run("comfedsv", history, budget, rank=1, penalty=1e-4)
    assert found == pytest.approx(1.75 * np.array([3, 3, 1, 2]), rel=0.01)
    assert run("multi-round", history)[:2] == pytest.approx([5.25, 3])


def test_comfedsv_needs_a_round_with_everyone():
    history = game_history(glove_game(), glove_game(), present=[[1, 0, 1], [0, 1, 1]])
    with pytest.raises(flce.InputError, match="one round in which every client took part"):
        run("comfedsv", history)


def test_in_run_shapley_is_the_shapley_value_of_a_quadratic_loss():
    rng = np.random.default_rng(0)
    test, updates = (
        rows(rng.normal(size=(1100, 3)), rng.normal(1, size=1100).astype("f4")),
        rng.normal(size=(4, 3)),
    )
    updates[3] = 0
    game = BatchGame(
        names(4), lambda c: -((c @ updates / 4 @ test.features.T - test.targets) ** 2).mean(axis=1)
    )
    found = run("in-run-shapley", linear_round(updates, test))
    assert found == pytest.approx(run("shapley", game), abs=1e-6) and found[3] == 0
    slopes = updates / 4 @ (2 * test.features.T @ test.targets / 1100)
    assert run("in-run-shapley", linear_round(updates, test), order=1) == pytest.approx(slopes, abs=1e-6)


def test_fedif_reads_directions_alone():
    """The loss falls along x. Cosines of 1, 0 and −1 stretch to 1, 1/2 and 0."""
    history = linear_round([[0.1, 0], [0, 5], [-9, 0]], rows([[1, 0]], np.float32([1])))
    assert run("fedif", history) == pytest.approx([2 / 3, 1 / 3, 0])


def test_maverick_shapley_weighs_the_class_that_one_client_teaches():
    """The second class ends at a recall of 0.4 and the first at 0.9, so it weighs e times as much."""
    history = game_history(glove_game())
    history.scorer.recalls = lambda models: (models.numpy() > 0) @ np.array([[0.45, 0], [0.45, 0], [0, 0.4]])
    expected = np.array([0.45, 0.45, 0.4 * math.e]) / (1 + math.e)
    assert run("maverick-shapley", history, temperature=0.5) == pytest.approx(expected)


def test_space_of_a_right_and_a_mislabelled_row():
    """Both hold class 0's test row, and the second calls it class 1. A class with no rows has cosine 0."""
    test = rows([[1, 0], [0, 1]], [0, 1])
    history = linear_round([[0, 0]] * 2, test, [rows([[2, 0]], [0]), rows([[1, 0]], [1])], "binary")
    right = math.e / (math.e + 1)
    alone = np.array([(right + 0.5) / 2, (1 - right + 0.5) / 2])
    first, second = 1 / (1 + np.exp(-10 * (alone - 0.5)))  # Together, every class is a toss-up.
    assert run("space", history) == pytest.approx(
        np.clip([first + 0.5 - second, second + 0.5 - first], 0, 9) / 2
    )


def test_wasserstein_of_shifted_copied_and_mislabelled_rows():
    """A shift moves each row and its class's mean, and so costs √2 times its length."""
    test = rows([[0, 0], [1, 0], [10, 0], [11, 0]], [0, 0, 1, 1])
    shifted = replace(test, features=test.features + np.float32([0, 3]))
    flipped = replace(shifted, targets=np.array([0, 1, 0, 1]))
    clients = {"shifted": shifted, "copied": shifted.take(np.arange(12) % 4), "flipped": flipped}
    alone = wasserstein(Federation(clients, test, "binary", ("no", "yes")))(np.eye(4, 3, dtype=bool))
    assert alone[[0, 1, 3]] == pytest.approx([1 / math.sqrt(18), 1 / math.sqrt(18), 0])
    # Mixed labels move the classes' means by 4.5 or 5.5, and their deviations by 4.5.
    assert alone[2] == pytest.approx(1 / math.sqrt(18 + (4.5**2 + 5.5**2) / 2 + 4.5**2))


def test_wasserstein_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ot", None)
    with pytest.raises(flce.InputError, match=r"\[transport\]"):
        wasserstein(make_federation())


def test_a_trainings_gradient_and_recalls_agree_with_its_scores():
    federation = make_federation("multiclass")
    history = trained_history(federation, clients=federation.names[::-1], rounds=1)
    rounds, model = Rounds(history, history.metrics.index("log-loss"), None), history.initial()
    gradient = rounds.gradient(model)
    before, after = rounds.score(torch.stack([model - 0.01 * gradient, model + 0.01 * gradient]))
    assert (before - after) / 0.02 == pytest.approx(float(gradient @ gradient), rel=0.01)
    right = history.client_group.engine.predict(model[None], federation.test)[0].argmax(dim=1).numpy()
    expected = [np.mean(right[federation.test.targets == label] == label) for label in range(3)]
    assert rounds.recalls(model[None])[0] == pytest.approx(expected)
    own = history.client_group.engine.score(model[None], federation.clients["c2"])
    assert rounds.score_on_client(model, 0) == pytest.approx(float(own[0, 0]))


def test_a_recording_gives_what_it_can_and_says_what_it_lacks():
    write_recording("run")
    history = flce.open_recording("run", model=linear)
    error = 0.5 - TEST[1]
    expected = [*(error @ TEST[0] / len(error)), error.mean()]
    assert Rounds(history, 0, None).gradient(torch.zeros(4)).tolist() == pytest.approx(expected, abs=1e-6)
    for name in ("cgsv", "shapley-fl", "comfedsv", "in-run-shapley", "fedif", "maverick-shapley"):
        assert Method(name, {}).needs[0] == "a recording"
        assert run(name, history).argmin() == history.clients.index("liar")
    for name in ("fedce", "space"):
        assert Method(name, {}).needs[0] == "pooled rows"
        with pytest.raises(flce.InputError, match="clients' own rows"):
            run(name, history)
    for name in ("fedif", "maverick-shapley"):
        with pytest.raises(flce.InputError, match="a torch model"):
            run(name, flce.open_recording("run", evaluate=accuracy))
