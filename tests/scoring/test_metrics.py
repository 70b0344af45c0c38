"""The metrics against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from flce.core.tasks import METRICS, TASK_METRICS
from flce.data.federation import Samples
from flce.scoring.columns import score_outputs
from flce.scoring.concordance import concordance
from flce.scoring.metrics.catalogue import all_metrics
from flce.scoring.test_sets.at_server import ServerTestSet
from tests.federations import make_federation


def score(federation, outputs):
    scores = score_outputs(
        torch.tensor(outputs[None]), torch.tensor(federation.test.targets), federation.schema
    )
    return dict(zip(METRICS[federation.task], scores[0].tolist(), strict=True))


def draw_outputs(federation, seed, tied):
    """Tied outputs are whole rows repeated, so that rounding cannot part them."""
    rng = np.random.default_rng(seed)
    outputs = rng.normal(size=(len(federation.test), federation.schema.n_outputs)).astype(np.float32)
    return outputs[rng.integers(4, size=len(outputs))] if tied else outputs


def with_test_targets(task, targets):
    targets = np.array(targets, np.float32 if task == "regression" else np.int64)
    return replace(make_federation(task), test=Samples(np.zeros((len(targets), 4), np.float32), targets))


@given(seed=st.integers(0, 1000), tied=st.booleans())
def test_binary(seed, tied):
    federation = make_federation("binary")
    truth, outputs = federation.test.targets, draw_outputs(federation, seed, tied)
    logits = outputs[:, 0].astype(float)
    expected = {
        "accuracy": metrics.accuracy_score(truth, logits > 0),
        "f1": metrics.f1_score(truth, logits > 0),
        "macro-f1": metrics.f1_score(truth, logits > 0, average="macro"),
        "log-loss": -metrics.log_loss(truth, expit(logits)),
        "auc": metrics.roc_auc_score(truth, logits),
    }
    assert score(federation, outputs) == pytest.approx(expected, abs=1e-6)


@given(seed=st.integers(0, 1000), tied=st.booleans(), held=st.sampled_from([[0, 1, 2], [0, 2]]))
def test_multiclass_averages_over_the_classes_that_the_test_set_holds(seed, tied, held):
    federation = with_test_targets("multiclass", held * 7 + [0] * 9)
    truth, outputs = federation.test.targets, draw_outputs(federation, seed, tied)
    chances, named = softmax(outputs.astype(float), axis=1), outputs.argmax(axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(truth, named),
        "macro-f1": metrics.f1_score(truth, named, labels=held, average="macro"),
        "log-loss": -metrics.log_loss(truth, chances, labels=[0, 1, 2]),
        "auc": np.mean([metrics.roc_auc_score(truth == c, chances[:, c]) for c in held]),
    }
    assert score(federation, outputs) == pytest.approx(expected, abs=1e-6)


@given(seed=st.integers(0, 1000))
def test_regression_errors_are_in_the_targets_own_unit(seed):
    federation = replace(make_federation("regression"), target_scale=30.0)
    outputs = draw_outputs(federation, seed, tied=False)
    truth, predicted = 30 * federation.test.targets.astype(float), 30 * outputs[:, 0].astype(float)
    expected = {
        "r2": metrics.r2_score(truth, predicted),
        "rmse": -metrics.root_mean_squared_error(truth, predicted),
        "mae": -metrics.mean_absolute_error(truth, predicted),
    }
    assert score(federation, outputs) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("task", METRICS)
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_one_output_that_is_not_finite_makes_every_score_nan(task, fault):
    federation = make_federation(task)
    outputs = draw_outputs(federation, 0, tied=False)
    outputs[7, -1] = fault
    assert np.isnan(list(score(federation, outputs).values())).all()


@pytest.mark.parametrize(
    ("task", "targets", "expected"),
    [
        ("binary", [0, 0, 0, 1], [3 / 4, 2 / 5, 3 / 7, 0.75 * np.log(0.75) + 0.25 * np.log(0.25), 1 / 2]),
        ("multiclass", [0, 1, 2, 2], [1 / 2, 2 / 9, -1.5 * np.log(2), 1 / 2]),
        ("regression", [0, 0, 3], [0, -np.sqrt(2), -1]),
    ],
)
def test_each_metric_has_its_own_best_constant(task, targets, expected):
    federation = with_test_targets(task, targets)
    scores = ServerTestSet(federation.schema, federation.test).constant_scores()[0]
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_the_metrics_that_every_result_has_declare_the_tasks_that_list_them():
    listed = {(task, name) for task, names in TASK_METRICS.items() for name in names}
    assert {(task, name) for _, name in listed for task in all_metrics()[name].tasks} == listed


@pytest.mark.parametrize("as_array", [np.array, torch.tensor])
def test_concordance_is_the_share_of_pairs_in_order(as_array):
    outputs = as_array([[0.1, 0.4, 0.3, 0.9], [4.0, 3.0, 2.0, 1.0], [0.0, 1.0, 2.0, np.inf]])[..., None]
    for task, targets, expected in [
        ("binary", [0, 0, 1, 1], [3 / 4, 0, np.nan]),
        ("regression", [1.0, 2.0, 3.0, 4.0], [5 / 6, 0, np.nan]),
        ("binary", [1, 1, 1, 1], [np.nan] * 3),
    ]:
        found = concordance(outputs, np.array(targets), make_federation(task).schema)
        np.testing.assert_allclose(found, expected, atol=1e-12)
