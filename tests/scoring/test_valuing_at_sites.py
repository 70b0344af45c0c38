"""Scores from sums that clients report, against scikit-learn on the same rows."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from sklearn import metrics

import flce
from flce.core.tasks import METRICS
from flce.data.federation import Samples
from flce.data.split.folds import pool
from flce.scoring.columns import score_outputs
from flce.scoring.test_sets.at_sites import SiteTestSet
from tests.federations import make_federation


def by_scikit_learn(task, outputs, targets):
    if task == "regression":
        errors = metrics.root_mean_squared_error, metrics.mean_absolute_error
        return [
            metrics.r2_score(targets, outputs[:, 0]),
            *(-error(targets, outputs[:, 0]) for error in errors),
        ]
    logits = np.hstack([0 * outputs, outputs]) if task == "binary" else outputs
    shares, named = torch.tensor(logits).double().softmax(1).numpy(), logits.argmax(axis=1)
    return [
        metrics.accuracy_score(targets, named),
        *([metrics.f1_score(targets, named)] if task == "binary" else []),
        metrics.f1_score(targets, named, average="macro"),
        -metrics.log_loss(targets, shares),
        metrics.roc_auc_score(targets, shares[:, 1] if task == "binary" else shares, multi_class="ovr"),
    ]


@pytest.mark.parametrize("task", METRICS)
@given(seed=strategies.integers(0, 999), spread=strategies.sampled_from([0.3, 1, 3]))
def test_sites_sums_give_the_scores_of_all_their_rows(task, seed, spread):
    rng, schema = np.random.default_rng(seed), make_federation(task).schema
    outputs = rng.normal(0, spread, (300, schema.n_outputs)).astype(np.float32)
    targets = rng.integers(len(schema.classes), size=300) if schema.classes else outputs[:, 0] ** 3
    sites = np.split(np.argsort(targets), [1, 40, 200])  # Some sites have one class, or one row.
    tests = {str(number): Samples(outputs[own], targets[own]) for number, own in enumerate(sites)}
    test_set, reports = SiteTestSet.of_rows(schema, tests, "rows"), {}
    for name, rows in tests.items():
        own, form = torch.tensor(rows.features[None]), test_set.form(in_detail=False)
        scores = score_outputs(own, torch.tensor(rows.targets), schema)
        reports[name] = test_set.held_by_sites[name].report(scores, [own], form)
    (found,) = test_set.scores_from(reports)
    expected = by_scikit_learn(task, outputs, targets)
    np.testing.assert_allclose(found[:-1], expected[:-1], rtol=1e-5, atol=1e-6)
    assert found[-1] == pytest.approx(expected[-1], abs=2e-3 if schema.classes else 1e-4)


def held_by_clients(task, weighting):
    federation = make_federation(task, test_rows=90)
    order = np.argsort(federation.test.features[:, 0])
    tests = dict(zip(federation.names, map(federation.test.take, np.split(order, [10, 40])), strict=True))
    return replace(federation, client_tests=tests, test=pool(tests.values()), weighting=weighting)


@pytest.mark.parametrize("checkpoint", ["last", "best"])
@pytest.mark.parametrize(("weighting", "weights"), [("rows", [10, 30, 50]), ("site", [1, 1, 1])])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_what_a_client_did_for_each_site_adds_up_to_its_contribution(task, weighting, weights, checkpoint):
    valuation = flce.estimate(held_by_clients(task, weighting), rounds=5, checkpoint=checkpoint, repeats=2)
    parts = [list(site.values()) for site in valuation.by_site.values()]
    np.testing.assert_allclose(
        np.average(parts, axis=0, weights=weights), [*valuation.contributions.values()]
    )
    assert np.ptp(parts, axis=0).max() > 0.01


@pytest.mark.parametrize("task", METRICS)
def test_weighting_by_rows_is_one_test_set_and_so_is_its_best_constant(task):
    federation = held_by_clients(task, "rows")
    by_site, central = (
        flce.estimate(f, rounds=3) for f in (federation, replace(federation, client_tests={}))
    )
    for metric in METRICS[task]:
        tolerance = {"auc": 5e-3, "mae": 2e-2}.get(metric, 1e-5)
        np.testing.assert_allclose(
            by_site.record.columns[metric], central.record.columns[metric], atol=tolerance
        )


def test_a_site_of_one_class_has_no_auc_and_is_left_out_of_its_mean():
    federation = held_by_clients("binary", "site")
    rows = federation.client_tests["c0"]
    tests = {**federation.client_tests, "c0": rows.take(np.flatnonzero(rows.targets == rows.targets[0]))}
    valuation = flce.estimate(replace(federation, client_tests=tests), rounds=3, utility="auc")
    assert list(valuation.by_site) == ["c1", "c2"]
    parts = [list(site.values()) for site in valuation.by_site.values()]
    np.testing.assert_allclose(np.mean(parts, axis=0), [*valuation.contributions.values()])
