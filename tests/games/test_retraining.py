import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import flce
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.evaluators import federated as chunks
from flce.settings import Settings
from flce.valuing.runner import MethodRunner
from tests.federations import make_federation

SETTINGS = {"rounds": 3, "threads": 1, "utility": "log-loss", "cache": False}
FEDERATION = make_federation(sizes=(40, 25, 10, 30, 18))


@pytest.mark.parametrize("method", ["shapley", "tmc-shapley", "surrogate-shapley", "multi-round", "random"])
def test_client_order_threads_and_chunks_change_nothing(method, monkeypatch):
    settings = {**SETTINGS, "method": method, "budget": None if method in ("shapley", "multi-round") else 20}
    expected = flce.estimate(FEDERATION, **settings).contributions
    shuffled = replace(
        FEDERATION, clients={name: FEDERATION.clients[name] for name in ["c3", "c0", "c4", "c2", "c1"]}
    )
    monkeypatch.setattr(chunks.FederatedEvaluator, "capacity", 7)
    again = flce.estimate(shuffled, **{**settings, "threads": 2})
    assert again.contributions == expected
    assert list(again.contributions) == list(shuffled.clients)


def test_clients_with_the_same_rows_get_the_same_contribution():
    twins = replace(FEDERATION, clients={**FEDERATION.clients, "twin": FEDERATION.clients["c1"]})
    contributions = flce.estimate(twins, **SETTINGS).contributions
    assert contributions["twin"] == pytest.approx(contributions["c1"], abs=1e-12)


def test_one_client_gets_its_gain_over_the_best_constant():
    federation = make_federation(sizes=(60,))
    valuation = flce.estimate(federation, rounds=5, threads=1)
    majority = np.bincount(federation.test.targets).max() / len(federation.test)
    assert valuation.empty_utility == pytest.approx(majority)
    assert valuation.contributions == {"c0": pytest.approx(valuation.grand_utility - majority)}


@pytest.mark.parametrize(("checkpoint", "pick"), [("last", lambda c: c[-1]), ("best", lambda c: max(c[2:]))])
def test_the_checkpoint_is_a_point_of_the_learning_curve(checkpoint, pick):
    valuation = flce.estimate(FEDERATION, **{**SETTINGS, "rounds": 6, "lr": 1.0}, checkpoint=checkpoint)
    curve = valuation.record.curve["log-loss"]
    assert len(curve) == 7
    assert max(curve[2:]) > curve[-1]
    assert valuation.grand_utility == pick(curve)


def test_divergence_names_the_coalition_and_caches_nothing():
    with pytest.raises(flce.InputError, match=r"coalition \{c\d.*Lower --lr"):
        flce.estimate(make_federation("regression"), lr=1e30, rounds=3, threads=1)
    assert not (cache_dir() / "utilities.sqlite").exists()


def test_a_test_set_of_one_class_is_refused():
    test = FEDERATION.test.take(np.flatnonzero(FEDERATION.test.targets))
    with pytest.raises(flce.InputError, match="single value"):
        flce.estimate(replace(FEDERATION, test=test))


def test_chunks_are_halved_until_they_fit_in_memory(monkeypatch):
    expected, train, sizes = flce.estimate(FEDERATION, **SETTINGS), chunks.FederatedEvaluator.train, []

    def cramped(evaluator, coalitions, *rest):
        sizes.append(len(coalitions))
        if len(coalitions) > 8:
            raise torch.OutOfMemoryError
        return train(evaluator, coalitions, *rest)

    monkeypatch.setattr(chunks.FederatedEvaluator, "train", cramped)
    assert flce.estimate(FEDERATION, **SETTINGS).contributions == expected.contributions
    assert sizes[:3] == [31, 11, 5]


def test_progress_adds_up_to_its_total():
    class Counter(Progress):
        def start(self, description, total):
            self.total, self.done = total, 0

        def advance(self, steps):
            self.done += steps

    MethodRunner(FEDERATION, Settings(**SETTINGS), counter := Counter()).value("shapley")
    assert counter.done == pytest.approx(counter.total) == 31


def test_methods_on_one_runner_share_trainings_but_count_their_own():
    runner = MethodRunner(FEDERATION, Settings(**SETTINGS))
    first, second = runner.value("leave-one-out"), runner.value("shapley")
    assert (first.evaluations, first.trained, second.evaluations, second.trained) == (6, 6, 31, 25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "engine"),
    [("tictactoe-label", "batched"), ("adult-label", "compiled")],
)
def test_the_published_shapley_values_are_matched(shared, flce_json, name, engine):
    folder = shared / "reference" / name
    expected = json.loads((folder / "expected.json").read_text())
    flags = [f"--{key}={expected[key]}" for key in ("target", "lr", "rounds", "hidden", "batch_size")]
    result = flce_json(
        "estimate --client-column client --checkpoint best --empty zero --utility accuracy",
        *["--no-tracking", "--no-flags", "--engine", engine],
        *["--data", *folder.glob("train.*"), "--test", *folder.glob("test.*"), *flags],
    )
    assert (result["method"], result["evaluations"]) == ("shapley", 255)
    assert result["contributions"] == pytest.approx(expected["shapley"], abs=expected["tolerance"])


@pytest.mark.slow
def test_the_batched_engine_trains_the_published_adult_federation_as_the_compiled_one_does(shared):
    """To save time it trains the grand one, each client alone, and each left out."""
    folder = shared / "reference" / "adult-label"
    expected = json.loads((folder / "expected.json").read_text())
    (train,), (test,) = folder.glob("train.*"), folder.glob("test.*")
    federation = flce.load_table(train, test=test, target=expected["target"], client_column="client")
    settings = {key: expected[key] for key in ("lr", "rounds", "hidden", "batch_size")}
    settings |= {"checkpoint": "best", "cache": False, "threads": 1}
    coalitions = np.vstack([np.eye(8, dtype=bool), ~np.eye(9, 8, dtype=bool)])
    compiled, batched = (
        MethodRunner(federation, Settings(engine=engine, **settings)).game(coalitions)
        for engine in ("compiled", "batched")
    )
    np.testing.assert_allclose(batched, compiled, rtol=0, atol=expected["tolerance"] / 4)
