"""Models with scikit-learn's interface, against a plain loop that uses scikit-learn alone."""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from threadpoolctl import threadpool_info

import flce
from flce.learners.scikit import scikit_fitter
from flce.training.settings import Training
from tests.federations import make_federation

SIZES = (40, 25, 30)
LOGISTIC = "sklearn.linear_model:LogisticRegression"


def value(federation, model, **settings):
    return flce.estimate(federation, model=model, **{"threads": 1, "method": "shapley", **settings})


def fitted_by_plain_loop(federation, model, coalitions):
    for coalition in coalitions:
        held = sorted(compress(federation.clients.values(), coalition), key=lambda rows: rows.digest)
        features, targets = (np.concatenate([getattr(r, n) for r in held]) for n in ("features", "targets"))
        yield clone(model).fit(features, targets)


def column(valuation, name):
    """Return a metric of the non-empty coalitions, and those coalitions."""
    filled = valuation.record.coalitions.any(axis=1)
    return valuation.record.columns[name][filled], valuation.record.coalitions[filled]


def keeping(federation, **classes):
    """Leave some clients only their rows of some classes."""
    clients = dict(federation.clients)
    for name, kept in classes.items():
        clients[name] = clients[name].take(np.flatnonzero(np.isin(clients[name].targets, kept)))
    return replace(federation, clients=clients)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), LogisticRegression(C=0.3)),
        RandomForestClassifier(5, random_state=3),  # Its probabilities tie, and are often exactly 0 or 1.
    ],
    ids=["pipeline", "forest"],
)
def test_every_score_of_a_classifier_equals_a_plain_loops(model, task):
    federation = make_federation(task, sizes=SIZES)
    valuation, test = value(federation, model), federation.test
    models = fitted_by_plain_loop(federation, model, column(valuation, "auc")[1])
    for row, fitted in enumerate(models):
        named, shares = fitted.predict(test.features), fitted.predict_proba(test.features).astype(float)
        shares /= shares.sum(axis=1, keepdims=True)
        ranked = shares[:, 1] if task == "binary" else shares.round(12)
        expected = {
            "accuracy": metrics.accuracy_score(test.targets, named),
            "macro-f1": metrics.f1_score(test.targets, named, average="macro"),
            "log-loss": -metrics.log_loss(test.targets, shares),
            "auc": metrics.roc_auc_score(test.targets, ranked, multi_class="ovr"),
        }
        assert {name: column(valuation, name)[0][row] for name in expected} == pytest.approx(
            expected, abs=1e-6
        )
    assert valuation.engine == "scikit-learn"
    assert not {"rounds", "lr", "strategy"} & valuation.settings.keys()
    assert not hasattr(model, "classes_")


def test_a_regressor_is_scored_in_the_targets_own_unit():
    federation = replace(make_federation("regression", sizes=SIZES), target_scale=3.0)
    valuation, test = value(federation, Ridge, model_options={"alpha": 5}, utility="mae"), federation.test
    found, coalitions = column(valuation, "utility")
    models = fitted_by_plain_loop(federation, Ridge(alpha=5), coalitions)
    expected = [-3 * metrics.mean_absolute_error(test.targets, m.predict(test.features)) for m in models]
    assert found == pytest.approx(expected)


class OnlyLabels:
    """It has no base class, and no method but the two that are needed."""

    def fit(self, features, targets):
        self.inner = NearestCentroid().fit(features, targets)

    def predict(self, features):
        return self.inner.predict(features)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize(
    ("model", "plain"), [(RidgeClassifier, RidgeClassifier), (OnlyLabels, NearestCentroid)]
)
def test_a_model_without_probabilities_has_its_accuracy_and_no_log_loss(model, plain, task):
    federation = keeping(make_federation(task, sizes=SIZES), c0=[0, 2] if task == "multiclass" else [0, 1])
    valuation, test = value(federation, model), federation.test
    found, coalitions = column(valuation, "accuracy")
    models = fitted_by_plain_loop(federation, plain(), coalitions)
    assert found == pytest.approx([m.score(test.features, test.targets) for m in models])
    assert "log-loss" not in valuation.record.columns
    with pytest.raises(flce.InputError, match=r"no predict_proba.*CalibratedClassifierCV"):
        value(federation, model, utility="log-loss")


def test_a_coalition_with_one_class_predicts_it_and_gives_the_others_laplaces_share():
    federation = keeping(make_federation("multiclass", sizes=SIZES), c1=[2])
    valuation, targets = value(federation, LogisticRegression, method="individual"), federation.test.targets
    row = valuation.utilities().set_index("members").loc[[("c1",)]].iloc[0]
    lacking, share = 1 / (len(federation.clients["c1"]) + 3), np.mean(targets == 2)
    assert row["accuracy"] == pytest.approx(share)
    assert row["log-loss"] == pytest.approx(share * np.log(1 - 2 * lacking) + (1 - share) * np.log(lacking))
    assert row["auc"] == 0.5


def test_class_weights_stay_with_their_classes_when_one_is_lacking():
    federation = keeping(make_federation("multiclass", sizes=SIZES), c0=[1, 2])
    model = LogisticRegression(class_weight={0: 1, 1: 1, 2: 1e6})
    utilities = value(federation, model, method="individual").utilities().set_index("members")
    (plain,), test = fitted_by_plain_loop(federation, model, [[True, False, False]]), federation.test
    assert utilities.loc[[("c0",)], "accuracy"].item() == plain.score(test.features, test.targets)


@pytest.mark.parametrize(("library", "name"), [("xgboost", "XGBClassifier"), ("lightgbm", "LGBMClassifier")])
def test_boosted_trees_fit_coalitions_that_lack_classes_and_print_nothing(library, name, capfd):
    kind = getattr(pytest.importorskip(library), name)
    federation = keeping(make_federation("multiclass", sizes=(90, 60, 30)), c0=[0, 2], c2=[1])
    valuation, test = (
        value(federation, f"{library}:{name}", model_options={"n_estimators": 3}),
        federation.test,
    )
    assert capfd.readouterr().out == ""
    plain, own = kind(n_estimators=3, n_jobs=1, random_state=0), federation.clients["c0"]
    alone = 2 * clone(plain).fit(own.features, own.targets // 2).predict(test.features)
    (grand,) = fitted_by_plain_loop(federation, plain, [[True] * 3])
    utilities = dict(valuation.utilities()[["members", "utility"]].to_numpy().tolist())
    assert utilities["c0",] == pytest.approx(np.mean(alone == test.targets))
    assert valuation.grand_utility == pytest.approx(grand.score(test.features, test.targets))


class Guesser(ClassifierMixin, BaseEstimator):
    """It draws from NumPy's global generator, and fails if any pool has a second thread."""

    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def fit(self, features, targets):
        assert self.n_jobs == 1 and {pool["num_threads"] for pool in threadpool_info()} == {1}
        features[:] = 0
        self.weights_ = np.random.randn(features.shape[1])  # noqa: NPY002

    def decision_function(self, features):
        return features @ self.weights_


def test_the_seed_reaches_every_kind_of_randomness_and_nothing_else_is_touched():
    federation = make_federation(sizes=SIZES)
    before, state = federation.clients["c0"].features.copy(), np.random.get_state()[1]  # noqa: NPY002
    for model in (make_pipeline(StandardScaler(), ExtraTreeClassifier()), Guesser(n_jobs=-1)):
        first, again, other = (
            value(federation, model, seed=seed, cache=False, method="individual").contributions
            for seed in (0, 0, 1)
        )
        assert first == again != other
    np.testing.assert_array_equal(federation.clients["c0"].features, before)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_names_and_order_change_nothing_and_the_cache_knows_the_model_however_it_is_given():
    federation = make_federation(sizes=SIZES)
    first = value(federation, "sklearn.tree:DecisionTreeClassifier", model_options={"max-depth": 2})
    renamed = replace(
        federation, clients={f"x{name}": rows for name, rows in [*federation.clients.items()][::-1]}
    )
    again = value(renamed, DecisionTreeClassifier(max_depth=2))
    assert (first.trained, again.trained) == (7, 0)
    assert {name[1:]: part for name, part in again.contributions.items()} == first.contributions
    assert (
        value(renamed, DecisionTreeClassifier(max_depth=2), cache=False).contributions == again.contributions
    )
    assert value(federation, DecisionTreeClassifier(max_depth=3)).trained == 7
    assert (
        value(
            replace(federation, test=federation.test.take(np.arange(30))), DecisionTreeClassifier(max_depth=2)
        ).trained
        == 7
    )


OWN = """
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def make(trees=3):
    return make_pipeline(FunctionTransformer(lambda x: x * 2), RandomForestClassifier(trees, n_jobs=-1))

ready = make()
"""


def test_the_fingerprint_follows_a_users_code_and_options(importable):
    def fingerprint(model="own:make", **options):
        training = Training(model=model, model_options=options)
        return scikit_fitter(make_federation().schema, training).fingerprint

    importable("own", OWN)
    first = fingerprint()
    value(make_federation(sizes=SIZES), "own:make", method="individual")
    assert first == fingerprint() == fingerprint("own:ready") == fingerprint(randomforestclassifier__n_jobs=2)
    assert first != fingerprint(trees=4) == fingerprint(randomforestclassifier__n_estimators=4)
    importable("own", f"# A comment.\n{OWN}")
    assert fingerprint() == first
    importable("own", OWN.replace("x * 2", "x * 3"))
    assert fingerprint() != first


def test_a_function_takes_options_for_the_steps_of_what_it_makes(importable):
    importable("own", OWN)
    federation = make_federation(sizes=SIZES)
    options = {"trees": 1, "randomforestclassifier__max_depth": 1}
    found = value(federation, "own:make", model_options=options).contributions
    assert found == value(federation, RandomForestClassifier(1, max_depth=1)).contributions
    with pytest.raises(flce.InputError, match="Did you mean 'randomforestclassifier__max_depth'"):
        value(federation, "own:make", model_options={"max_depth": 1})


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (Ridge, {}, "is a regressor, and the task is binary. Give a classifier"),
        (StandardScaler, {}, "has no predict"),
        (LOGISTIC, {"model_options": {"max_itr": 1}}, "no option 'max_itr'. Did you mean 'max_iter'"),
        (LOGISTIC, {"model_options": {"C": -1}}, r"Fitting LogisticRegression failed.*'C' parameter"),
        (KNeighborsClassifier(28), {}, r"Coalition \{c1\}: Fitting KNeighborsClassifier failed"),
        (LOGISTIC, {"method": "multi-round"}, "fitted in one piece.*Use a method such as"),
        (LOGISTIC, {"utility": "cosine-gradient"}, "needs the rounds"),
        (LOGISTIC, {"engine": "compiled"}, "--engine chooses how torch models are trained"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(model, settings, message):
    with pytest.raises(flce.InputError, match=message):
        value(make_federation(sizes=SIZES), model, **settings)


class FailsOn55Rows(DecisionTreeClassifier):
    def fit(self, features, targets):
        assert len(targets) != 55
        return super().fit(features, targets)


def test_coalitions_that_were_fitted_before_a_failure_are_kept():
    federation = make_federation(sizes=SIZES)
    with pytest.raises(flce.InputError, match="c1, c2"):
        value(federation, FailsOn55Rows)
    pair = replace(federation, clients={name: federation.clients[name] for name in ("c0", "c2")})
    assert value(pair, FailsOn55Rows).trained < 3


def test_an_attack_through_updates_is_refused():
    with pytest.raises(flce.InputError, match="An attack on the updates needs the rounds"):
        value(flce.attack(make_federation(sizes=SIZES), "free-ride"), LOGISTIC)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    ("model", "settings", "warning"),
    [
        (LogisticRegression(max_iter=1), {}, "ConvergenceWarning"),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.95), {}, "predict does not always name"),
        (LOGISTIC, {"rounds": 3}, "The setting rounds had no effect"),
        (DummyClassifier, {}, "--model-option"),
    ],
)
def test_each_warning_is_given_once(model, settings, warning, caplog):
    with caplog.at_level(logging.INFO, "flce"):
        value(make_federation(sizes=SIZES), model, **settings)
    assert caplog.text.count(warning) == caplog.text.count("This values pooled training") == 1


def test_an_unfitted_ensemble_is_a_model_although_it_has_no_length_yet():
    assert flce.estimate(make_federation(), model=RandomForestClassifier(2), threads=1).trained == 7
