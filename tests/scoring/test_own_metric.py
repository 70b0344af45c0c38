"""A user's own metric."""

import math
from functools import partial, update_wrapper

import numpy as np
import pytest
import torch

import flce
from flce.core.errors import InputError
from flce.engines.batched.engine import BatchedEngine
from flce.engines.reference import ReferenceEngine
from tests.engines.jobs import engine_for, evaluator_for, job_for, starts
from tests.federations import make_federation


def hits(outputs, targets):
    predicted = outputs > 0 if outputs.ndim == 1 else outputs.argmax(dim=1)
    return (predicted == targets).double().mean()


def mae(outputs, targets):
    return -np.abs(outputs.sub_(targets).numpy()).mean()


@pytest.mark.parametrize("engine", [BatchedEngine, ReferenceEngine])
@pytest.mark.parametrize(
    ("task", "metric", "name", "twin"),
    [
        ("binary", hits, "hits", "accuracy"),
        ("multiclass", hits, "hits", "accuracy"),
        ("regression", mae, "own-mae", "mae"),
    ],
)
def test_a_copy_of_a_built_in_metric_is_one_more_column_like_it(task, metric, name, twin, engine):
    job = job_for(make_federation(task), metric=metric)
    scores, constants, column = (
        engine_for(engine, job).score(starts(job), job.test),
        evaluator_for(BatchedEngine, job).constant_scores()[0],
        job.metrics.index(twin),
    )
    assert job.metrics[-1] == name
    assert scores.shape == (3, len(job.metrics))
    np.testing.assert_allclose(scores[:, -1], scores[:, column], rtol=1e-6)
    assert constants[-1] == pytest.approx(constants[column])


def test_a_named_metric_becomes_the_utility(importable):
    importable(
        "own_scores", "def twice(outputs, targets): return 2 * ((outputs > 0) == targets).double().mean()"
    )
    federation, settings = make_federation(), {"rounds": 2, "engine": "batched"}
    accuracy = flce.estimate(federation, **settings).contributions
    valuation = flce.estimate(federation, metric="own_scores:twice", **settings)
    assert valuation.utility == "twice"
    assert valuation.contributions == pytest.approx({client: 2 * value for client, value in accuracy.items()})


def test_a_constant_can_pass_a_high_threshold():
    job = job_for(metric=lambda outputs, targets: (outputs.sigmoid() > 0.99)[targets == 1].double().mean())
    assert evaluator_for(BatchedEngine, job).constant_scores()[0][-1] == 1


def test_a_correlation_has_no_constant_score():
    job = job_for(
        make_federation("regression"), metric=lambda *pair: torch.stack(pair).double().corrcoef()[0, 1]
    )
    assert math.isnan(evaluator_for(BatchedEngine, job).constant_scores()[0][-1])
    assert engine_for(BatchedEngine, job).score(starts(job), job.test).isfinite().all()


def test_a_diverged_model_is_not_shown_to_the_metric():
    job = job_for(metric=lambda outputs, targets: 1 / int(outputs.isfinite().all()))
    params = starts(job)
    params[1] = torch.nan
    assert engine_for(BatchedEngine, job).score(params, job.test)[:, -1].isnan().tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("f1", "package.module:name"),
        (lambda outputs, targets: outputs[:, 1].mean(), r"IndexError.*outputs \(60,\) and targets \(60,\)"),
        (lambda outputs, targets: outputs, "must return one number"),
        (lambda outputs: 1, "TypeError"),
        (lambda outputs, targets: math.nan, "returns nan"),
    ],
)
def test_a_mistake_in_the_metric_is_named(metric, message):
    with pytest.raises(InputError, match=message):
        job = job_for(metric=metric)
        engine_for(BatchedEngine, job).score(starts(job), job.test)


def priced(outputs, targets, price=1):
    return hits(outputs, targets) * price * getattr(priced, "rate", 1)


def test_arguments_that_a_wrapper_or_the_function_holds_miss_the_cache(monkeypatch):
    def grand(metric):
        return flce.estimate(make_federation(), metric=metric, rounds=2, threads=1).grand_utility

    plain = grand(update_wrapper(partial(priced, price=1), priced))
    assert grand(update_wrapper(partial(priced, price=10), priced)) == pytest.approx(10 * plain)
    assert grand(priced) == plain
    monkeypatch.setattr(priced, "rate", 3, raising=False)
    assert grand(priced) == pytest.approx(3 * plain)


@pytest.mark.parametrize("name", ["f1", "r2", "volume", "utility", "seconds"])
def test_a_metric_is_the_default_utility_whatever_its_name(name):
    def metric(outputs, targets):
        return 7 + hits(outputs, targets)

    metric.__name__ = name
    valuation = flce.estimate(make_federation("multiclass"), metric=metric, rounds=2, threads=1)
    assert valuation.utility == f"own-{name}"
    assert valuation.grand_utility > 7
