import numpy as np
import pytest
import torch

import flce
from flce.evaluators import together
from tests.federations import make_federation

SETTINGS = {"rounds": 3, "repeats": 3, "cache": False, "threads": 2}


def folded(task):
    clients = make_federation(task, sizes=(70, 45, 30), categories=2).clients
    return flce.load_arrays({name: (rows.features, rows.targets) for name, rows in clients.items()}, folds=3)


@pytest.fixture
def joined(monkeypatch):
    """How many seeds and folds each joint training held."""
    counts, train = [], together._train_jointly
    monkeypatch.setattr(
        together, "_train_jointly", lambda own, *rest: counts.append(len(own)) or train(own, *rest)
    )
    return counts


@pytest.mark.parametrize(
    ("task", "settings", "tolerance"),
    [
        ("binary", {"utility": "log-loss"}, 0),
        ("multiclass", {"strategy": "fedprox", "strategy_options": {"stragglers": 0.5}}, 0),
        ("regression", {"method": "surrogate-shapley", "budget": 6}, 0),
        ("regression", {"engine": "batched"}, 1e-5),
    ],
)
def test_seeds_and_folds_train_together_as_each_does_alone(task, settings, tolerance, joined, monkeypatch):
    found = flce.estimate(folded(task), **SETTINGS, **settings)
    assert joined[0] == 9
    monkeypatch.setattr(together, "MOST_COALITIONS", 1)
    joined.clear()
    alone = flce.estimate(folded(task), **SETTINGS, **settings)
    assert not joined and found.trained == alone.trained
    np.testing.assert_allclose(
        found.record.columns["utility"], alone.record.columns["utility"], atol=tolerance, rtol=0
    )
    np.testing.assert_allclose(
        [*found.record.curve.values()], [*alone.record.curve.values()], atol=tolerance + 1e-12
    )
    np.testing.assert_allclose(
        [*found.intervals.values()], [*alone.intervals.values()], atol=10 * tolerance + 1e-12
    )


@pytest.mark.parametrize(
    "settings", [{"strategy": "fedmedian"}, {"checkpoint": "best"}, {"client_fraction": 0.5}], ids=str
)
def test_a_server_that_does_more_than_average_trains_them_in_turn(settings, joined):
    assert flce.estimate(folded("binary"), **SETTINGS, **settings).trained == 21 and not joined


def test_what_was_trained_together_is_cached(joined):
    first, again = (flce.estimate(folded("binary"), **SETTINGS | {"cache": True}) for _ in range(2))
    assert (first.trained, again.trained, joined) == (21, 0, [9])
    assert (again.contributions, again.record.curve) == (first.contributions, first.record.curve)


def test_they_are_trained_in_turn_if_memory_runs_out(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    expected = flce.estimate(folded("binary"), **SETTINGS).contributions
    monkeypatch.setattr(together, "_train_jointly", fail)
    assert flce.estimate(folded("binary"), **SETTINGS).contributions == expected


def test_a_training_that_diverges_is_named():
    with pytest.raises(flce.InputError, match="diverged for coalition"):
        flce.estimate(folded("regression"), lr=1e30, **SETTINGS)
