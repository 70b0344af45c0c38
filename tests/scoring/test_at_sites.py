"""Noise and parts from sites' sums, against textbook formulas and against all the rows in one place."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from flce.core.tasks import METRICS
from flce.data.federation import Samples
from flce.scoring.columns import score_outputs
from flce.scoring.metrics.accuracy import BalancedAccuracy
from flce.scoring.metrics.cost import Cost
from flce.scoring.metrics.ranking import AveragePrecision, RecallAtFalseAlarmRate
from flce.scoring.sites.divisions import BlockPlan, divide
from flce.scoring.sums.row_sets import assign_blocks
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from tests.federations import make_federation

SCHEMAS = {task: make_federation(task).schema for task in ("binary", "multiclass", "regression")}
CASES = [
    ("binary", AveragePrecision("positive")),
    ("binary", RecallAtFalseAlarmRate("negative", 0.2)),
    ("binary", Cost((0, 5), (0, 1), 100)),
    ("multiclass", BalancedAccuracy()),
    ("regression", None),
]


def draw(task, n_rows, seed=0, n_models=2):
    """Return rows, and outputs (models, rows, outputs) that half fit them."""
    rng, schema = np.random.default_rng(seed), SCHEMAS[task]
    if task == "regression":
        signal = (targets := rng.normal(0.3, 1, n_rows).astype(np.float32))[:, None]
    else:
        targets = rng.integers(len(schema.classes), size=n_rows)
        signal = targets[:, None] - 0.5 if task == "binary" else np.eye(schema.n_outputs)[targets]
    outputs = signal + rng.normal(0, 0.8, (n_models, n_rows, schema.n_outputs))
    slices = np.where(outputs[0, :, 0] > 0.4, "high", "low")
    rows = Samples(np.arange(n_rows, dtype=np.float32)[:, None], targets, slices=slices)
    return rows, torch.tensor(outputs, dtype=torch.float32)


def at_sites(task, rows, outputs, bounds, weighting="rows", extra=None):
    """Cut the rows at `bounds` into sites. Return their test set, and the models' entries."""
    places = dict(zip(map(str, range(999)), np.split(np.arange(len(rows)), bounds), strict=False))
    tests = {name: rows.take(own) for name, own in places.items()}
    test_set = SiteTestSet.of_rows(SCHEMAS[task], tests, weighting, extra)
    order = np.concatenate([places[name] for name in test_set.breakdown.sites])
    return test_set, test_set.score(outputs[:, order])


@pytest.mark.parametrize(("task", "extra"), CASES)
def test_parts_are_those_of_the_rows_in_one_place(task, extra):
    rows, outputs = draw(task, 400)
    scores, entries = at_sites(task, rows, outputs, [3, 100], extra=extra)
    server = ServerTestSet(SCHEMAS[task], rows, extra)
    ours, theirs = scores.breakdown, server.breakdown
    assert (ours.classes, ours.slices) == (theirs.classes, ("high", "low"))
    parts, expected = slice(ours.at_classes.start, None), slice(theirs.at_classes.start, None)
    np.testing.assert_allclose(entries[:, parts], server.score(outputs)[:, expected], atol=0.01)
    constant = scores.constant_scores()[parts]
    np.testing.assert_allclose(
        constant, server.constant_scores()[expected], atol=1e-5 if ours.classes else 0.03
    )


@pytest.mark.parametrize(("task", "extra"), CASES)
def test_one_site_has_the_deviations_of_the_same_rows_at_the_server(task, extra):
    rows, outputs = draw(task, 400)
    scores, entries = at_sites(task, rows, outputs, [], extra=extra)
    server = ServerTestSet(SCHEMAS[task], rows, extra)
    found, expected = (
        entries[:, scores.breakdown.at_blocks],
        server.score(outputs)[:, server.breakdown.at_blocks],
    )
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    # Bands blur the metrics that rank rows, and most of all one that hangs on a single threshold.
    assert errors.max() < (0.5 if isinstance(extra, RecallAtFalseAlarmRate) else 0.15)
    np.testing.assert_allclose(found[..., :3], expected[..., :3], atol=1e-6)


@pytest.mark.parametrize("weighting", ["rows", "site"])
@pytest.mark.parametrize(("task", "extra"), CASES)
def test_parts_add_up_although_sites_lack_classes_and_slices(task, extra, weighting):
    rows, outputs = draw(task, 150, seed=1)
    order = np.argsort(rows.targets[:80], kind="stable").tolist() + list(range(80, 150))
    scores, entries = at_sites(task, rows.take(np.array(order)), outputs[:, order], [1, 12], weighting, extra)
    entries, breakdown = np.vstack([entries, scores.constant_scores()[None]]), scores.breakdown
    assert np.isfinite(entries[:, breakdown.at_blocks]).all()
    for parts in (breakdown.at_classes, breakdown.at_slices)[task == "regression" :]:
        np.testing.assert_allclose(entries[:, parts].sum(axis=1), entries[:, 0], atol=1e-9)


@pytest.mark.parametrize(("weighting", "weights"), [("rows", [0.2, 0.8]), ("site", [0.5, 0.5])])
def test_the_variance_of_an_accuracy_is_that_of_a_stratified_mean(weighting, weights):
    rows, outputs = draw("binary", 200)
    scores, entries = at_sites("binary", rows, outputs, [40], weighting)
    is_right, variance = (outputs[0, :, 0].numpy() > 0) == rows.targets, 0
    counts = {"rows": [4, 16], "site": [8, 10]}[weighting]
    for own, weight, count in zip(np.split(is_right, [40]), weights, counts, strict=True):
        blocks = assign_blocks(len(own), None, count)
        variance += weight**2 * np.var([own[blocks == b].mean() for b in range(count)], ddof=1) / count
    assert (scores.breakdown.n_blocks, scores.breakdown.n_strata) == (sum(counts), 2)
    assert np.square(entries[0, scores.breakdown.at_blocks, 0]).sum() == pytest.approx(variance)


@pytest.mark.parametrize("weighting", ["rows", "site"])
def test_sites_of_one_block_are_compared_with_each_other(weighting):
    rows, outputs = draw("binary", 60)
    scores, entries = at_sites("binary", rows, outputs, range(6, 60, 6), weighting)
    by_site = ((outputs[0, :, 0].numpy() > 0) == rows.targets).reshape(10, 6).mean(axis=1)
    assert (scores.breakdown.n_blocks, scores.breakdown.n_strata) == (10, 1)
    assert np.square(entries[0, scores.breakdown.at_blocks, 0]).sum() == pytest.approx(
        by_site.var(ddof=1) / 10
    )


@pytest.mark.parametrize("task", SCHEMAS)
def test_a_model_that_diverged_at_one_site_has_no_noise_and_no_parts(task):
    rows, outputs = draw(task, 100)
    outputs[1, 0] = torch.nan
    scores, entries = at_sites(task, rows, outputs, [40])
    assert np.isfinite(entries[0]).all()
    assert np.isnan(entries[1, 0]).all() and np.isnan(entries[1, scores.breakdown.at_blocks.start :]).all()


def test_many_sites_share_entries_and_keep_the_variance():
    rows, outputs = draw("regression", 500, n_models=40)
    scores, entries = at_sites("regression", rows, outputs, range(10, 500, 10))
    errors = np.abs(outputs[..., 0].numpy() - rows.targets) * SCHEMAS["regression"].target_scale
    found = np.square(entries[:, scores.breakdown.at_blocks, METRICS["regression"].index("mae")]).sum(axis=1)
    assert (scores.breakdown.n_blocks, scores.breakdown.n_strata) == (40, 20)
    assert found.mean() == pytest.approx(errors.var() / 500, rel=0.15)


def test_the_metrics_for_rare_outcomes_are_scikit_learns():
    rows, outputs = draw("binary", 300)
    logits = outputs[0, :, 0].numpy()
    for extra, expected, tolerance in (
        (AveragePrecision("positive"), metrics.average_precision_score(rows.targets, logits), 3e-3),
        (BalancedAccuracy(), metrics.balanced_accuracy_score(rows.targets, logits > 0), 1e-9),
    ):
        _, entries = at_sites("binary", rows, outputs, [7, 90], extra=extra)
        assert entries[0, 0, -1] == pytest.approx(expected, abs=tolerance)


def test_no_block_or_slice_is_so_small_that_it_shows_a_row():
    rows, _ = draw("binary", 60)
    rows = replace(rows, slices=np.repeat(["a", "b", "c", "secret"], [40, 12, 7, 1]))
    for groups, n_blocks in ((None, 11), (np.arange(60) // 5, 2)):
        *_, site = divide(replace(rows, groups=groups), SCHEMAS["binary"], BlockPlan(20), fewest=5)
        assert (site.breakdown.n_blocks, site.breakdown.slices) == (n_blocks, ("(others)", "a", "b"))
        assert site.summary_by_set.rows_by_set.min() >= 5


@pytest.mark.parametrize(
    ("task", "weighting", "expected"),
    [
        ("binary", "site", {"scores": (5,)}),
        ("regression", "rows", {"scores": (3,), "squared": (1,), "absolute": (1,)}),
        (
            "binary",
            "rows",
            {"scores": (5,), "loss": (1,), "named": (1, 2), "hits": (1, 2), "histograms": (1, 2, 512)},
        ),
    ],
)
def test_a_brief_report_tells_nothing_of_blocks_classes_or_slices(task, weighting, expected):
    rows, outputs = draw(task, 60)
    test_set = SiteTestSet.of_rows(SCHEMAS[task], {"site": rows}, weighting)
    site, form = test_set.held_by_sites["site"], test_set.form(in_detail=False)
    report = site.report(score_outputs(outputs, torch.tensor(rows.targets), form.schema), [outputs], form)
    assert {name: array.shape[1:] for name, array in report.items()} == expected
    assert {name: shape for name, (_, shape) in form.shapes(site.described).items()} == expected
