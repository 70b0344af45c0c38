"""scikit-learn models and vertical federations from end to end: docs, commands, helpers and a cluster."""

import os
import re
import runpy
import shlex
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

import flce
from flce.data.split.hold_out import validation_split, with_hold_out
from flce.evaluators.fitted.scikit_fitter import ScikitFitter
from tests.federations import make_federation
from tests.fitted.test_vertical import load, make_tables

ROOT = Path(__file__).parents[2]
LOGISTIC = "sklearn.linear_model:LogisticRegression"
FEDERATION = make_federation(sizes=(60, 40, 50))


def test_a_pipeline_pays_the_flipped_client_least_and_flags_it():
    honest, pipeline = (
        flce.load_dataset("tictactoe", clients=3),
        make_pipeline(StandardScaler(), LogisticRegression()),
    )
    federation = flce.attack(honest, "flip-labels", attackers=["c1"], ratio=0.8)
    valuation = flce.estimate(
        federation, model=pipeline, model_options={"logisticregression__C": 10}, utility="auc"
    )
    assert min(valuation.contributions, key=valuation.contributions.get) == "c1"
    assert [flag["client"] for flag in flce.report(valuation, federation, model=pipeline).flags] == ["c1"]


@pytest.mark.slow
def test_the_vertical_example_of_the_manual_runs_and_verifies(flce_json):
    holdings = runpy.run_path(str(ROOT / "examples/vertical/make_files.py"))["holdings"]
    page = (ROOT / "docs/reference/other-data.md").read_text("utf-8").replace("\\\n", "")
    (line,) = re.findall(r"^flce (estimate --vertical.*)", page, re.M)
    load_all = partial(flce.load_vertical, holdings, key="patient", target="target")
    retrained = flce.estimate(load_all(), model=LogisticRegression, utility="log-loss")
    verfedsv = flce.estimate(load_all(hold_out=False), utility="verfedsv")
    result = flce_json(f"{line} --no-tracking --output result")
    assert (result["contributions"], result["trained"]) == (retrained.contributions, 0)
    assert result["data"]["columns"] == {"clinic": 2, "imaging": 2, "lab-a": 1, "lab-b": 1, "broker": 2}
    for paid in (result["contributions"], verfedsv.contributions):
        assert paid["lab-a"] == pytest.approx(paid["lab-b"])
        assert abs(paid["broker"]) < 0.05 * paid["lab-a"]
    low, high = result["intervals"]["broker"]
    assert low < high < result["intervals"]["lab-a"][0]
    data = shlex.join(word for name in result["contributions"] for word in ("--data", f"{name}.csv"))
    checks = flce_json(f"verify result {data} --model {LOGISTIC} --sample 3")["checks"]
    assert {check["name"]: check["status"] for check in checks}["Retraining"] == "passed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vertical", "Name it with --key"),
        ("--key id", "Add --vertical"),
        ("--vertical --key id --live local", "--live cannot serve --vertical"),
        (
            "--vertical --key id --weighting site",
            "--weighting needs clients that each hold rows of their own",
        ),
        (f"--live local --model {LOGISTIC}", "A scikit-learn model needs all the data in one place"),
    ],
)
def test_options_that_do_not_go_together_are_refused_before_any_file_is_read(options, message, flce_error):
    assert message in flce_error(f"estimate --data a.csv --data b.csv --target y --no-tracking {options}")


@pytest.mark.slow
def test_tuning_searches_a_models_own_parameters_and_is_found_again(flce_json):
    flags = f"--dataset tictactoe --clients 2 --model {LOGISTIC} --utility log-loss --no-tracking"
    tuning = flce_json(f"tune {flags} --trials 4")
    assert tuning["untuned"] == {"model_options.C": 1.0}
    assert tuning["test"]["tuned"] > tuning["test"]["untuned"]
    tuned = flce_json(f"estimate {flags} --tuned --no-flags")
    assert tuned["settings"]["model_options"] == {"C": tuning["best"]["model_options.C"]}
    assert tuned["grand_utility"] == pytest.approx(tuning["test"]["tuned"])


def test_a_trial_of_a_pipeline_scores_a_plain_fit_on_the_validation_rows():
    federation = make_federation("regression", sizes=(200,))
    tuning = flce.tune(federation, model=make_pipeline(StandardScaler(), Ridge()), trials=2, threads=1)
    split = validation_split(federation, 0)
    plain = make_pipeline(StandardScaler(), Ridge(alpha=tuning.settings["model_options"]["ridge__alpha"]))
    plain.fit(split.clients["c0"].features, split.clients["c0"].targets)
    expected = plain.score(split.test.features, split.test.targets)
    assert tuning.scores["validation"]["tuned"] == pytest.approx(expected)
    with pytest.raises(flce.InputError, match=r"no bundled search space for GaussianNB. Give a --space"):
        flce.tune(FEDERATION, model=GaussianNB)


@pytest.mark.slow
@pytest.mark.parametrize(("tested", "utility"), [(0, "average-precision"), (60, "auc")])
def test_tuning_takes_the_default_utility_of_a_valuation(tested, utility):
    """The class is rare among the clients' rows, and the test rows decide whether it is rare in all."""
    federation = make_federation(sizes=(1000,))
    rows, test = federation.clients["c0"], federation.test
    rows = replace(rows, targets=(rows.features[:, 0].argsort().argsort() < 45).astype(np.int64))
    test = replace(test, targets=(np.arange(len(test)) <= min(tested, len(test) - 2)).astype(np.int64))
    federation = replace(federation, clients={"c0": rows}, test=test)
    assert flce.estimate(federation, model=LOGISTIC).utility == utility
    assert f"Test {utility}:" in str(flce.tune(federation, model=LOGISTIC, trials=1))


@pytest.mark.slow
def test_a_vertical_federation_is_tuned_with_the_options_of_its_utility():
    federation = load(make_tables(), folds=2)
    settings = {"model": LOGISTIC, "utility": "average-precision", "utility_options": {"of": "negative"}}
    tuning = flce.tune(federation, trials=2, **settings)
    split = validation_split(federation.joined, 0)
    (rows,), plain = split.clients.values(), LogisticRegression(**tuning.settings["model_options"])
    shares = plain.fit(rows.features, rows.targets).predict_proba(split.test.features)[:, 0]
    expected = average_precision_score(split.test.targets == 0, shares)
    assert tuning.scores["validation"]["tuned"] == pytest.approx(expected, abs=1e-6)
    valuation = flce.estimate(federation, method="individual", **settings | tuning.settings)
    assert tuning.scores["test"]["tuned"] == pytest.approx(valuation.grand_utility)


@pytest.mark.parametrize("is_vertical", [False, True])
def test_folds_give_the_mean_over_the_folds_and_slices_add_up(is_vertical):
    tables = make_tables(200)
    tables["shop"]["sign"] = np.where(tables["shop"].person % 2, "odd", "even")
    if is_vertical:
        federation = load(tables, folds=2, explain_by="sign")
        folds = [replace(federation, joined=fold) for fold in each_fold(federation.joined)]
    else:
        table = tables["bank"].merge(tables["shop"]).drop(columns="person")
        federation = flce.load_table(table, target="outcome", clients=2, folds=2, explain_by="sign")
        folds = each_fold(federation)
    whole, first, second = (flce.estimate(f, model=GaussianNB, threads=1) for f in (federation, *folds))
    assert first.contributions != second.contributions
    for client, paid in whole.contributions.items():
        assert paid == pytest.approx((first.contributions[client] + second.contributions[client]) / 2)
        assert paid == pytest.approx(whole.slices["odd"][client] + whole.slices["even"][client])


def each_fold(federation):
    return [replace(federation, other_folds=()), *federation.other_folds]


@pytest.mark.parametrize("weighting", ["rows", "site"])
def test_clients_own_test_rows_are_scored_site_by_site(weighting):
    federation = with_hold_out(make_federation(sizes=(300, 100)), 0, weighting=weighting)
    valuation = flce.estimate(federation, model=GaussianNB, threads=1)
    held = list(federation.clients.values())
    plain = GaussianNB().fit(np.vstack([r.features for r in held]), np.hstack([r.targets for r in held]))
    scores = {
        name: plain.score(rows.features, rows.targets) for name, rows in federation.client_tests.items()
    }
    grand = valuation.utilities().set_index("members").loc[[("c0", "c1")]].iloc[0]
    assert {name: grand[f"site:{name}"] for name in scores} == pytest.approx(scores)
    weights = [30, 10] if weighting == "rows" else None
    assert valuation.grand_utility == pytest.approx(np.average(list(scores.values()), weights=weights))


@pytest.mark.slow
def test_workers_give_the_same_values_and_failures_there_are_explained(tmp_path, monkeypatch, caplog):
    main, helped, fatal = os.getpid(), tmp_path / "helped", tmp_path / "fatal"

    class Watched(ExtraTreeClassifier):
        def fit(self, features, targets):
            if os.getpid() != main:
                helped.touch()
                if fatal.exists():
                    os._exit(1)
            return super().fit(features, targets)

    class Unsendable(Watched):
        lock = threading.Lock()

    class Unloadable(Watched):
        def __setstate__(self, state):
            assert os.getpid() == main
            super().__setstate__(state)

    def value(model):
        return flce.estimate(FEDERATION, model=model, threads=2, cache=False, repeats=2).contributions

    monkeypatch.setattr(ScikitFitter, "start_seconds", 3_600)
    plain = value(Watched)
    assert not helped.exists()

    monkeypatch.setattr(ScikitFitter, "start_seconds", 1e-9)
    monkeypatch.setattr("flce.evaluators.fitted.cores.BATCH_SECONDS", 1e-9)
    assert value(Watched) == plain
    helped.unlink()
    for model in (Unloadable, Unsendable):
        caplog.clear()
        assert value(model) == plain
        assert caplog.text.count("so one core fits it") == 1
    fatal.touch()
    with pytest.raises(flce.InputError, match="A process died while it fitted a coalition"):
        value(Watched)


def test_a_cluster_gives_the_same_values_and_the_same_errors():
    distributed = pytest.importorskip("distributed")
    from flce.evaluators.cluster.connection import connect

    on_loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, **on_loopback
    ) as cluster:
        address = cluster.scheduler_address
        try:
            remote = flce.estimate(FEDERATION, model=ExtraTreeClassifier, scheduler=address, cache=False)
            assert cluster.workers[0].state.executed_count == remote.trained == 7
            with pytest.raises(flce.InputError, match="Fitting LogisticRegression failed"):
                flce.estimate(FEDERATION, model=LogisticRegression(C=-1), scheduler=address)
        finally:
            connect(address).close()
    assert (
        remote.contributions == flce.estimate(FEDERATION, model=ExtraTreeClassifier, threads=1).contributions
    )
