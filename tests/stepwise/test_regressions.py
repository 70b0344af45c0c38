"""Each coalition's coefficients are those that a library finds on its pooled rows, pooled or live."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import flce
from flce.audit.detectors.screening import value_and_screen
from flce.core.progress import Progress
from flce.data.federation import Samples
from flce.estimators.subsets import all_coalitions
from flce.live.protocol.messages import unpack
from flce.models.stepwise.minimising import minimise
from flce.models.stepwise.products import mean_and_covariance
from flce.settings import Settings
from flce.sources.open import open_source
from tests.live.sites import meet, write_files

PENALTY = 3.0
READING = {
    "linear": {},
    "logistic": {},
    "multinomial": {},
    "poisson": {"task": "regression"},
    "cox": {"time": "days", "positive": "ill"},
}


def files_for(case, **more):
    """Each site follows its patients on a clock of its own, and many times are tied."""
    files = write_files(
        {"linear": "regression", "poisson": "regression", "multinomial": "multiclass"}.get(case, "binary"),
        **more,
    )
    for clock, path in enumerate(files, 1):
        table, rng = pd.read_csv(path), np.random.default_rng(clock)
        if case == "poisson":
            table["y"] = rng.poisson(np.exp(table.y / 15))
        if case == "cox":
            table["days"] = clock * np.ceil(20 * rng.exponential(np.exp(-table.age / 30 + 1.5)))
            table["y"] = rng.choice(["ill", "well"], len(table), p=[0.7, 0.3])
        table.to_csv(path, index=False)
    return files


def settings_for(case, **more):
    model = case.replace("multinomial", "logistic")
    return {"model": model, "model_options": {"penalty": PENALTY}, "threads": 1, **more}


def by_a_library(case, parts, federation):
    features, targets = (
        np.concatenate([getattr(rows, side) for rows in parts]) for side in ("features", "targets")
    )
    features, closely = features.astype(float), {"tol": 1e-12, "solver": "newton-cholesky"}
    if case == "cox":
        from scipy.optimize import root
        from statsmodels.duration.hazard_regression import PHReg

        strata = np.repeat(np.arange(len(parts)), [len(rows) for rows in parts])
        cox = PHReg(targets[:, 0], features, targets[:, 1], strata=strata, ties="efron")
        return np.append(root(lambda w: cox.score(w) - PENALTY * w, 0 * features[0], tol=1e-10).x, 0)
    if case == "poisson":
        counts = np.rint(targets * federation.target_scale + federation.target_mean)
        fitted = PoissonRegressor(alpha=PENALTY / len(counts), **closely).fit(features, counts)
    else:
        model = Ridge(PENALTY) if case == "linear" else LogisticRegression(C=1 / PENALTY, **closely)
        fitted = model.fit(features, targets)
    return np.column_stack([np.atleast_2d(fitted.coef_), fitted.intercept_]).ravel()


@pytest.mark.parametrize("case", READING)
def test_every_coalitions_coefficients_are_a_librarys(case):
    federation = flce.load_table(files_for(case), target="y", **READING[case])
    evaluator = open_source(federation, Settings(**settings_for(case))).learners[0].evaluator
    coalitions = all_coalitions(3)[1:]
    for coalition, found in zip(coalitions, evaluator.fit(coalitions), strict=True):
        parts = [
            federation.clients[m.name] for m, is_in in zip(evaluator.members, coalition, strict=True) if is_in
        ]
        gaps = (found - by_a_library(case, parts, federation)).reshape(federation.n_outputs, -1)
        if case == "multinomial":  # Adding one number to all intercepts changes nothing.
            gaps[:, -1] -= gaps[:, -1].mean()
        assert np.abs(gaps).max() < 1e-5


@pytest.mark.parametrize("case", READING)
@pytest.mark.slow
def test_live_sites_with_their_usual_limits_give_the_pooled_figures(case):
    files, reading = files_for(case), READING[case]
    utility = "r2" if case in ("linear", "poisson") else "concordance" if case == "cox" else "log-loss"
    settings = Settings(**settings_for(case, utility=utility, dealt_folds=2))
    sites = meet(files, {path.stem: {"min_label_rows": 5} for path in files}, **reading)
    pooled = flce.load_table(files, target="y", weighting="rows", **reading)
    (live, flags), (expected, their_flags) = (
        value_and_screen(each, settings, Progress()) for each in (sites, pooled)
    )
    assert (live.kind, expected.kind, live.settings["dealt_folds"]) == ("live stepwise", "stepwise", 2)
    assert live.contributions == pytest.approx(expected.contributions, abs=1e-6)
    np.testing.assert_allclose([*live.intervals.values()], [*expected.intervals.values()], atol=1e-5)
    assert (flags.flags, flags.examined, flags.failed) == ([], their_flags.examined, False)
    assert live.grand_utility > live.empty_utility and live.traffic["exchanges"] < 45


def test_the_scores_of_a_cox_model_count_pairs_within_each_site():
    federation = flce.load_table(files_for("cox"), target="y", folds=2, **READING["cox"]).folds[0]
    evaluator = open_source(federation, Settings(**settings_for("cox"))).learners[0].evaluator
    (weights,) = evaluator.fit(np.ones((1, 3), bool))
    pairs, costs = [], []
    for rows in federation.client_tests.values():
        risks, (times, events) = rows.features @ weights[:-1], rows.targets.T
        for row in np.flatnonzero(events):
            outlive = (times > times[row]) | ((times == times[row]) & (events == 0))
            pairs += [*(np.sign(risks[row] - risks[outlive]) + 1) / 2]
            costs.append(np.log(np.exp(risks[times >= times[row]]).sum()) - risks[row])
    found = evaluator.entries(weights[None])[0, 0]
    assert found == pytest.approx([np.mean(pairs), -np.mean(costs)], abs=1e-6) and found[0] > 0.6
    assert evaluator.constant_scores()[0, 0] == 0.5


def test_a_site_without_events_teaches_a_cox_model_no_order():
    files = files_for("cox")
    table = pd.read_csv(files[0])
    table.assign(y="well").to_csv(files[0], index=False)
    federation = flce.load_table(files, target="y", as_is="y", **READING["cox"])
    evaluator = open_source(federation, Settings(**settings_for("cox"))).learners[0].evaluator
    assert evaluator.fit(np.eye(3, dtype=bool)).any(axis=1).sum() == 2


def test_a_site_tells_its_products_for_one_set_of_rows_and_none_of_a_rare_label():
    files = write_files()
    table = pd.read_csv(files[0])
    table.assign(ward=table.ward.replace("c", "a").mask(table.index == 1, "c")).to_csv(files[0], index=False)
    live = meet(files, {"north": {"min_label_rows": 5}}, folds=3)
    flce.estimate(live, model="logistic")
    replies = [unpack(reply)[1] for name, _, reply in live.connection.transport.messages if name == "north"]
    first, *others = (array[0] for reply in replies for name, array in reply.items() if "products" in name)
    assert len(others) == 2 and all((first == other).all() for other in others)
    assert not first[-2].any() and first[-3].any()  # The last features are the wards b and c.


@pytest.mark.parametrize("seed", range(3))
def test_no_combination_of_products_gives_a_rare_rows_values_away(seed):
    """Two rows have neither common label, so 1 - a - b marks them, though no single feature does."""
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.normal(size=200), np.eye(2)[rng.integers(2, size=200)]])
    features[:2] = [[1.5, 0, 0], [0.5, 0, 0]]

    def their_sum(fewest):
        _, covariance = mean_and_covariance(Samples(features.astype("float32"), np.zeros(200)), fewest)
        return -200 * covariance[0, 1:].sum() + 2 * features[:, 0].mean()

    assert their_sum(1) == pytest.approx(2, abs=1e-4)
    assert their_sum(5) == pytest.approx(2 * features[:, 0].mean(), abs=1e-4)


def test_a_coalition_that_lacks_a_class_is_valued_and_a_flipper_is_flagged():
    files = write_files(sizes={"north": 300, "south": 300, "east": 300, "one": 40})
    pd.read_csv(files[2]).replace({"y": {"ill": "well", "well": "ill"}}).to_csv(files[2], index=False)
    pd.read_csv(files[3]).assign(y="ill").to_csv(files[3], index=False)
    settings = Settings(model="logistic", utility="log-loss")
    valuation, screening = value_and_screen(flce.load_table(files, target="y"), settings, Progress())
    assert np.isfinite([*valuation.contributions.values()]).all()
    assert [flag.client for flag in screening.flags] == ["east"]


@given(st.integers(0, 2**16), st.floats(-3, 3))
def test_minimising_finds_known_minima_whatever_the_preconditioner(seed, log_scale):
    centres = np.random.default_rng(seed).normal(0, 3, (3, 4))

    def evaluate(points, which):
        gaps = points - centres[which]
        return (np.cosh(gaps) * [1, 10, 100, 1]).sum(axis=1), np.sinh(gaps) * [1, 10, 100, 1]

    found, unfinished = minimise(
        evaluate, lambda v, _: v * 10**log_scale, 0 * centres, np.full(3, 1e-14), 400
    )
    assert not len(unfinished) and found == pytest.approx(centres, abs=1e-5)


@pytest.mark.parametrize("case", ["poisson", "cox"])
@pytest.mark.slow
def test_the_command_pays_reports_and_verifies(case, flce_json):
    data = " ".join(f"--data {path}" for path in files_for(case))
    times = "--time days --positive ill" * (case == "cox")
    found = flce_json(
        f"estimate {data} --target y {times} --model {case} --pot 90 --output out --no-tracking"
    )
    assert found["data"]["task"] == {"poisson": "regression", "cox": "survival"}[case]
    assert sum(map(float, found["payouts"].values())) == 90 and case in Path("out/report.html").read_text()
    assert {check["status"] for check in flce_json(f"verify out {data}")["checks"]} == {"passed"}


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("logistic", "--model cox", "with --time"),
        ("linear", "--model logistic", "Use linear or poisson"),
        ("linear", "--model poisson", "some targets are negative"),
        ("logistic", "--model logistic --model-option penalty=0", "greater than 0"),
        ("logistic", "--model logistic --engine batched", "are for torch models"),
        ("cox", "--model cox --time days", "which of 'ill' and 'well' is the event"),
        ("cox", "--model cox --time dose --positive ill", "has no time of 0 or more in 'dose'"),
        ("linear", "--model cox --time age", "must have two values"),
    ],
)
def test_what_cannot_work_is_refused(case, options, message, flce_error):
    data = " ".join(f"--data {path}" for path in files_for(case))
    assert message in flce_error(f"estimate {data} --target y --no-tracking {options}")
