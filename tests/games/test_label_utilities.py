"""The information gain that sees labels, and the scores that clients report of themselves."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import flce
from flce.core.errors import InputError
from flce.data.federation import Federation, Samples
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.pipelines.cli import run
from flce.utilities.information import information_gain, label_information_gain
from tests.federations import make_federation

QUICK = {"rounds": 3, "lr": 0.1, "engine": "batched", "threads": 1, "cache": False}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_gain_is_the_fall_in_entropy_of_the_weights_student_distribution(task):
    federation = make_federation(task)
    x = np.concatenate([samples.features for samples in federation.clients.values()]).astype(float)
    y = np.concatenate([samples.targets for samples in federation.clients.values()])
    corners = {"binary": [[0], [1]], "multiclass": [[0, 0], [2, 0], [1, 3**0.5]]}  # Equally far apart.
    y = np.array(corners[task], float)[y] if task in corners else y[:, None].astype(float)
    y = (y - y.mean(axis=0)) / np.sqrt(y.var(axis=0).mean())
    k = y.shape[1]

    def entropy(coalition):
        held = np.repeat(coalition, federation.sizes)
        covariance = np.linalg.inv(np.eye(4) / 2 + x[held].T @ x[held])
        weights = covariance @ x[held].T @ y[held]
        squares = 6 * k + np.sum((y[held] - x[held] @ weights) ** 2) + np.sum(weights**2) / 2
        degrees = k * (6 + held.sum())
        shape = np.kron(np.eye(k), covariance) * squares / degrees
        return stats.multivariate_t(shape=shape, df=degrees).entropy()

    entropies = np.array([entropy(coalition) for coalition in all_coalitions(3)])
    game = label_information_gain(federation, prior_variance=2, prior_rows=6)
    np.testing.assert_allclose(game(all_coalitions(3)), entropies[0] - entropies, atol=1e-8)


def test_once_the_noise_is_known_labels_tell_nothing_more():
    federation, coalitions = make_federation(categories=2), all_coalitions(3)
    certain = label_information_gain(federation, prior_rows=1e7)(coalitions)
    np.testing.assert_allclose(certain, information_gain(federation)(coalitions), atol=1e-3)


def test_of_clients_with_the_same_features_the_one_with_wrong_labels_gains_least():
    (rows,) = make_federation(sizes=(200,)).clients.values()
    shuffled = replace(rows, targets=np.random.default_rng(0).permutation(rows.targets))
    for wrong in (shuffled, replace(rows, targets=1 - rows.targets)):
        federation = Federation({"a": rows, "b": rows, "c": wrong}, None, "binary", ("no", "yes"))
        assert np.ptp(shapley(information_gain(federation))) < 1e-9
        a, b, c = shapley(label_information_gain(federation))
        assert a == pytest.approx(b) and c < 0.9 * a


def test_labels_that_cannot_be_read_are_refused():
    federation = make_federation()
    with pytest.raises(InputError, match="one class or one number"):
        label_information_gain(replace(federation, task="multilabel"))
    same = Samples(np.eye(3, dtype=np.float32), np.ones(3, int))
    with pytest.raises(InputError, match="same label"):
        label_information_gain(replace(federation, clients={"a": same}))


@pytest.fixture(scope="module")
def sites():
    """The label is the sign of x, except that `contrary` reverses it and `one-class` always says yes.

    Of four test rows, `honest` has one with the wrong label. `untested` has none.
    """
    x, test = np.tile([[-1], [1]], (20, 1)).astype(np.float32), np.arange(4)
    sign = np.tile([0, 1], 20)
    labels = {"one-class": 0 * sign + 1, "honest": sign, "contrary": 1 - sign, "untested": sign}
    clients = {name: Samples(x, targets) for name, targets in labels.items()}
    tests = {name: clients[name].take(test) for name in ("one-class", "contrary")}
    tests["honest"] = Samples(x[test], np.array([0, 1, 0, 0]))
    pooled = Samples(np.tile(x[test], (3, 1)), np.concatenate([rows.targets for rows in tests.values()]))
    return Federation(clients, pooled, "binary", ("no", "yes"), client_tests=tests)


@pytest.mark.parametrize("method", ["individual", "shapley"])
def test_each_client_is_paid_its_own_score_on_its_own_rows_however_useless_they_are(sites, method, caplog):
    valuation = flce.estimate(sites, utility="self-reported", method=method, **QUICK)
    expected = {"one-class": 1, "honest": 0.75, "contrary": 1, "untested": 0}
    assert valuation.contributions == pytest.approx(expected)
    assert "report 0: untested" in caplog.text


def test_clients_report_another_score_but_no_loss(sites):
    valuation = flce.estimate(sites, utility="self-reported", utility_options={"score": "f1"}, **QUICK)
    assert valuation.contributions["honest"] == pytest.approx(2 / 3)
    with pytest.raises(InputError, match="score to report 'log-loss'"):
        flce.estimate(sites, utility="self-reported", utility_options={"score": "log-loss"}, **QUICK)
    with pytest.raises(InputError, match="--weighting rows"):
        flce.estimate(make_federation(), utility="self-reported", **QUICK)


def test_users_own_clients_keep_rows_to_report_on(capsys):
    x = np.tile([-1.0, 1.0], 40)
    site = np.repeat(["a", "b"], 40)
    pd.DataFrame({"x": x, "y": (x > 0) == (site == "a"), "site": site}).to_csv("sites.csv", index=False)
    data = "--data sites.csv --target y --client-column site --weighting rows --utility self-reported"
    flags = "--rounds 3 --lr 0.1 --engine batched --threads 1 --no-tracking --json"
    assert run(["estimate", *data.split(), *flags.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["data"]["rows"] == {"a": 36, "b": 36}
    assert result["contributions"] == pytest.approx({"a": 1, "b": 1})
