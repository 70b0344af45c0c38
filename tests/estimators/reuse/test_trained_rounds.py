"""Gradient reuse on real trainings."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from flce.core.progress import Progress
from flce.estimators.method import Method
from flce.estimators.reuse.multi_round import multi_round
from flce.estimators.reuse.one_round import one_round
from flce.estimators.semivalues import shapley_of_table
from flce.estimators.subsets import all_coalitions
from flce.rounds.replay import rebuild, replay
from flce.settings import Settings
from flce.training.strategies import STRATEGIES
from flce.valuing.runner import MethodRunner
from tests.federations import make_federation
from tests.histories import trained_history

LOG_LOSS = 3


def run(method, history):
    return Method(method, {})(history, budget=None, seed=0, metric=LOG_LOSS)


@pytest.mark.parametrize("fraction", [1, 0.5])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_is_replayed_and_the_sum_is_the_total_gain(strategy, fraction):
    federation = make_federation(sizes=(40, 25, 10, 30))
    history = trained_history(federation, strategy=strategy, client_fraction=fraction)
    rounds = list(history)
    for round_ in rounds:
        torch.testing.assert_close(rebuild(history, round_, np.ones((1, 4), bool))[0], round_.end)
    first, last = history.score(torch.stack([rounds[0].start, rounds[-1].end]))[:, LOG_LOSS]
    estimate = run(multi_round, history)
    assert estimate.values.sum() == pytest.approx(last - first)
    np.testing.assert_array_equal(estimate.reuse.record.by_round != 0, [round_.present for round_ in rounds])


@pytest.mark.parametrize(("strategy", "momentum"), [("fedavg", 0), ("fedavgm", 0.9)])
def test_one_round_matches_a_plain_loop(strategy, momentum):
    history = trained_history(make_federation(), strategy=strategy, client_fraction=0.67, rounds=4)
    rounds, models = list(history), []
    for coalition in all_coalitions(3):
        model, velocity = rounds[0].start, 0
        for round_ in rounds:
            if (weights := coalition * round_.weights).any():
                velocity = momentum * velocity + torch.tensor(weights / weights.sum()) @ round_.updates
                model = model + velocity
        models.append(model)
    expected = shapley_of_table(history.score(torch.stack(models))[:, LOG_LOSS])
    np.testing.assert_allclose(run(one_round, history).values, expected, atol=1e-6)


@pytest.mark.parametrize("method", [one_round, multi_round])
def test_a_single_round_is_the_retraining_game(method):
    federation = make_federation()

    def score(coalition):
        members = {name: federation.clients[name] for name in np.array(federation.names)[coalition]}
        history = trained_history(replace(federation, clients=members or federation.clients), rounds=1)
        (round_,) = history
        return history.score((round_.end if members else round_.start)[None])[0, LOG_LOSS]

    expected = shapley_of_table(np.array([score(coalition) for coalition in all_coalitions(3)]))
    backwards = trained_history(federation, clients=federation.names[::-1], rounds=1)
    np.testing.assert_allclose(run(method, backwards).values[::-1], expected, atol=1e-6)


@pytest.mark.parametrize("method", [one_round, multi_round])
def test_rounds_are_read_once_reported_and_let_go(method, monkeypatch):
    class Watched(Progress):
        steps = 0

        def advance(self, steps):
            self.steps += steps

    history, seen = trained_history(make_federation(), progress := Watched(), rounds=6), []

    def watched_replay(history, round_, *rest):
        seen.append(weakref.ref(round_.updates))
        assert sum(updates() is not None for updates in seen) <= 2
        return replay(history, round_, *rest)

    monkeypatch.setattr("flce.rounds.replay.replay", watched_replay)
    run(method, history)
    assert progress.steps == len(seen) == 6


def test_the_digest_follows_the_data_and_the_settings():
    def digest(federation, **settings):
        return (
            MethodRunner(federation, Settings(utility="cosine-gradient", **settings)).source.history().digest
        )

    federation = replace(make_federation(), test=None)
    assert len({digest(federation), digest(federation, seed=1), digest(make_federation(seed=1))}) == 3
    assert digest(federation) == digest(federation)
