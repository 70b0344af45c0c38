"""Intervals that count the test rows, precision on request, folds, and contributions in parts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import flce
from flce.data.federation import Samples
from flce.estimators.response import shapley_by_regression
from flce.estimators.subsets import all_coalitions
from flce.scoring.entries import jackknife
from flce.scoring.sums.row_sets import assign_blocks
from flce.valuing.plan import USUAL_MOST_REPEATS

QUICK = {"rounds": 2, "threads": 1, "lr": 0.05}


def table(n_rows, n_clients=3, seed=0, positives=0.5):
    """Return rows whose label follows x. The later a client, the more of its labels are random."""
    rng = np.random.default_rng(seed)
    x, client = rng.normal(size=(n_rows, 3)), rng.integers(n_clients, size=n_rows)
    signal = x[:, 0] + x[:, 1] + 0.5 * rng.normal(size=n_rows)
    signal = np.where(rng.random(n_rows) < client / n_clients, rng.permutation(signal), signal)
    labels = np.where(signal > np.quantile(signal, 1 - positives), "yes", "no")
    columns = {"y": labels, "site": [f"s{i}" for i in client], "side": np.where(x[:, 2] > 0, "left", "right")}
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(**columns)


def load(rows, **options):
    return flce.load_table(rows, target="y", client_column="site", **options)


@pytest.fixture(scope="module")
def federation():
    return load(table(600), test=table(200, 1, seed=1).drop(columns="site"), explain_by="side")


def values(valuation):
    return np.array(list(valuation.contributions.values()))


def margins(valuation):
    return np.array([(high - low) / 2 for low, high in valuation.intervals.values()])


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "shapley", "utility": "f1"},
        {"method": "leave-one-out", "utility": "log-loss"},
        {"method": "multi-round", "utility": "balanced-accuracy"},
        {"method": "one-round", "utility": "log-loss"},
    ],
    ids=lambda settings: settings["method"],
)
def test_margins_equal_those_from_valuing_again_without_each_block(federation, settings):
    settings = settings | QUICK | {"empty": "zero"} if "round" not in settings["method"] else settings | QUICK
    blocks = assign_blocks(len(federation.test), None) % 4
    test = replace(federation.test, groups=blocks)
    without = [
        values(flce.estimate(replace(federation, test=test.take(blocks != b)), **settings)) for b in range(4)
    ]
    expected = stats.t.ppf(0.975, 3) * np.linalg.norm(jackknife(np.array(without)[None])[0], axis=0)
    valuation = flce.estimate(replace(federation, test=test), **settings)
    np.testing.assert_allclose(margins(valuation), expected, rtol=1e-3)
    assert valuation.uncertainty["counted"].keys() == {"test_rows"}
    assert valuation.uncertainty["left_out"] == ["seeds"]


@pytest.fixture(scope="module")
def six_clients():
    return load(table(600, 6), test=table(200, 1, seed=1).drop(columns="site"), explain_by="side")


@pytest.mark.parametrize("method", ["surrogate-shapley", "structured-shapley"])
def test_an_estimates_noise_and_parts_are_near_those_of_the_exact_value(six_clients, method):
    settings = {"utility": "log-loss", **QUICK}
    exact, found = (
        flce.estimate(six_clients, **settings),
        flce.estimate(six_clients, method=method, budget=50, **settings),
    )
    gap = found.record.test_noise.deviations - exact.record.test_noise.deviations
    assert np.linalg.norm(gap) < 0.5 * np.linalg.norm(exact.record.test_noise.deviations[:-1])
    assert found.uncertainty["counted"].keys() == {"test_rows", "sampling"}


def test_a_slices_part_is_the_contribution_on_that_slice_times_its_share(federation):
    valuation, test = flce.estimate(federation, empty="zero", **QUICK), federation.test
    for parts, keys in [
        (valuation.slices, test.slices),
        (valuation.by_class, np.array(["no", "yes"])[test.targets]),
    ]:
        for name, by_client in parts.items():
            # Counting the rows twice adds their part once more.
            rows = keys == name
            ours, others = (test.take(np.flatnonzero(rows)), test.take(np.flatnonzero(~rows)))
            twice = Samples(
                *(
                    np.concatenate([getattr(p, f) for p in (ours, ours, others)])
                    for f in ("features", "targets")
                )
            )
            weighted = values(flce.estimate(replace(federation, test=twice), empty="zero", **QUICK))
            expected = weighted * len(twice) / len(test) - values(valuation)
            np.testing.assert_allclose(list(by_client.values()), expected, atol=1e-9)


def test_regression_recovers_an_additive_game_from_a_sample():
    rng, worth = np.random.default_rng(0), np.array([3.0, -1, 0, 2, 5, 1])
    coalitions = all_coalitions(6)[[0, 63, *rng.choice(np.arange(1, 63), 25, replace=False)]]
    np.testing.assert_allclose(
        shapley_by_regression(coalitions, 7 + coalitions @ worth[:, None])[:, 0], worth, atol=1e-9
    )


def test_twins_cannot_be_told_apart_and_a_harmful_client_can(federation):
    good = federation.clients["s0"]
    clients = {"one": good, "two": good, "bad": replace(good, targets=1 - good.targets)}
    valuation = flce.estimate(replace(federation, clients=clients), repeats=4, **QUICK)
    assert valuation.uncertainty["ties"] == {"one": ["two"], "two": ["one"], "bad": []}
    assert valuation.ranks == {"one": (1, 2), "two": (1, 2), "bad": (3, 3)}
    assert valuation.uncertainty["shares"]["bad"] == [0, 0]
    assert valuation.uncertainty["counted"].keys() == {"test_rows", "seeds"}


def test_a_gain_that_may_be_zero_is_warned_of(federation):
    assert flce.estimate(federation, **QUICK).uncertainty["warnings"] == []
    coins = replace(federation.test, targets=np.random.default_rng(0).integers(2, size=len(federation.test)))
    (warning,) = flce.estimate(replace(federation, test=coins), **QUICK).uncertainty["warnings"]
    assert "cannot be told from zero" in warning


def test_folds_test_on_every_row_and_narrow_the_intervals():
    rows = table(600)
    once, folded = flce.estimate(load(rows), **QUICK), flce.estimate(rotating := load(rows, folds=3), **QUICK)
    assert "--folds 5" in " ".join(once.uncertainty["summary"])
    assert "--folds" not in " ".join(folded.uncertainty["summary"])
    assert (folded.test_set["rows"], folded.test_set["folds"]) == (600, 3)
    each = [
        flce.estimate(fold, **QUICK) for fold in (replace(rotating, other_folds=()), *rotating.other_folds)
    ]
    np.testing.assert_allclose(values(folded), np.mean([values(fold) for fold in each], axis=0), atol=1e-12)
    assert (margins(folded) < 0.6 * margins(once)).all()
    with pytest.raises(flce.InputError, match="Leave out --folds"):
        flce.estimate(rotating, method="multi-round", **QUICK)


def test_the_advice_on_seeds_counts_students_factor():
    """From 2 seeds to 8, the standard error halves and the factor falls from 12.71 to 2.365."""
    federation = load(table(300), test=table(6000, 1, seed=1).drop(columns="site"))
    summary = flce.estimate(federation, repeats=2, **QUICK).uncertainty["summary"]
    assert "--repeats 8 leaves about 9% of that part" in " ".join(summary)


@pytest.mark.slow
def test_seeds_are_added_until_the_precision_is_reached():
    federation = load(table(300), test=table(6000, 1, seed=1).drop(columns="site"))
    start = flce.estimate(federation, repeats=4, **QUICK).uncertainty
    wanted = round(0.6 * start["precision"], 1)
    valuation = flce.estimate(federation, precision=wanted, **QUICK)
    assert valuation.uncertainty["precision"] <= wanted
    assert valuation.settings["repeats"] > 4
    assert valuation.diagnostics["share_precision_reached"]
    assert (
        valuation.contributions
        == flce.estimate(federation, repeats=valuation.settings["repeats"], **QUICK).contributions
    )


def test_a_precision_that_the_test_set_forbids_is_not_chased(federation):
    valuation = flce.estimate(federation, precision=0.1, **QUICK)
    assert valuation.settings["repeats"] <= USUAL_MOST_REPEATS  # No more than steady shares take.
    assert "The test set forbids a precision of 0.1 points" in valuation.uncertainty["warnings"][-1]
    with pytest.raises(flce.InputError, match="Choose a test metric"):
        flce.estimate(federation, precision=1, utility="data-quantity")


def test_cached_scores_hold_their_noise_and_serve_only_the_same_slices(federation):
    unsliced = replace(federation, test=replace(federation.test, slices=None), explain_by=None)
    first, again, sliced = (flce.estimate(each, **QUICK) for each in (unsliced, unsliced, federation))
    assert (first.trained, again.trained, sliced.trained) == (7, 0, 7)
    assert again.intervals == first.intervals is not None
    assert sliced.slices


def test_a_bank_without_fraud_is_paid_little_by_default(caplog):
    caplog.set_level("INFO", "flce")
    rows = table(9000, 1, positives=0.01).assign(site=np.arange(9000) % 3)
    rows = rows[(rows["site"] != 2) | (rows["y"] == "no")]
    valuation = flce.estimate(load(rows), rounds=5, threads=1)
    assert valuation.utility == "average-precision"
    assert "of the rows are of class 'yes'" in caplog.text
    assert flce.divide_pot(valuation, 100).amounts["2"] < 5
    assert any("test rows are of class 'yes'" in warning for warning in valuation.uncertainty["warnings"])
    assert flce.estimate(load(rows), utility="accuracy", **QUICK).utility == "accuracy"
    assert flce.estimate(load(rows, positive="no"), **QUICK).settings["utility_options"] == {"of": "negative"}


def test_the_noise_survives_saving(federation, tmp_path):
    valuation = flce.estimate(federation, repeats=2, **QUICK)
    flce.save_valuation(valuation, tmp_path / "saved")
    again = flce.load_valuation(tmp_path / "saved")
    assert (again.uncertainty, again.slices) == (valuation.uncertainty, valuation.slices)
    np.testing.assert_array_equal(again.record.test_noise.deviations, valuation.record.test_noise.deviations)
