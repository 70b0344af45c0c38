"""Scores with their noise and parts, against scikit-learn and against loops that leave out each block."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from flce.core.errors import InputError
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.scoring.entries import jackknife
from flce.scoring.metrics.accuracy import BalancedAccuracy
from flce.scoring.metrics.cost import Cost
from flce.scoring.metrics.ranking import AveragePrecision, RecallAtFalseAlarmRate
from flce.scoring.own_metric import OwnMetric
from flce.scoring.sums.pairs import misordered_pairs
from flce.scoring.sums.row_sets import assign_blocks
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.utilities.choice import extra_metric
from flce.utilities.settings import GameSettings

TWO, THREE = ("no", "yes"), ("a", "b", "c")


def case(classes, n_rows=200, seed=0, n_models=3):
    """Return a schema, test rows with three slices, and outputs that tie often."""
    rng = np.random.default_rng(seed)
    task = {0: "regression", 2: "binary", 3: "multiclass"}[len(classes)]
    schema = Schema(task, np.zeros((5, 1), np.float32), classes, 2.5 if task == "regression" else 1.0, {})
    if classes:
        targets = rng.choice(len(classes), n_rows, p=[0.7, 0.3] if len(classes) == 2 else [0.5, 0.3, 0.2])
        signal = 2.0 * targets[:, None] - 1 if task == "binary" else np.eye(3)[targets]
    else:
        targets = rng.normal(size=n_rows).astype(np.float32)
        signal = targets[:, None]
    outputs = signal + rng.normal(size=(n_models, *signal.shape))
    outputs = outputs if task == "multiclass" else outputs.round(1)
    rows = Samples(np.zeros((n_rows, 1), np.float32), targets, slices=rng.choice(["x", "y", "z"], n_rows))
    return schema, rows, torch.tensor(outputs, dtype=torch.float32)


CASES = [
    (TWO, AveragePrecision.build(TWO)),
    (TWO, AveragePrecision.build(TWO, of="negative")),
    (TWO, RecallAtFalseAlarmRate.build(TWO, rate=0.1)),
    (TWO, Cost.build(TWO, miss=5, false_alarm=2)),
    (THREE, BalancedAccuracy.build(THREE)),
    ((), None),
]


@pytest.mark.parametrize(("classes", "extra"), CASES)
def test_deviations_equal_a_loop_that_leaves_out_each_block_and_parts_add_up(classes, extra):
    schema, rows, outputs = case(classes)
    test_set = ServerTestSet(schema, rows, extra)
    entries, at, blocks = test_set.score(outputs), test_set.breakdown, assign_blocks(len(rows), None)
    without = [
        ServerTestSet(schema, rows.take(blocks != b), extra).score_all_rows(outputs[:, blocks != b])
        for b in range(20)
    ]
    expected = jackknife(np.stack(without, axis=1))
    for column, name in enumerate(test_set.metrics):
        # The AUC's deviations are linear ones, which the jackknife's approach as the rows grow.
        tolerance = 0.15 * np.abs(expected[..., column]).max() if name == "auc" else 1e-6
        np.testing.assert_allclose(entries[:, at.at_blocks, column], expected[..., column], atol=tolerance)
    for parts in [at.at_slices] + [at.at_classes] * bool(classes):
        np.testing.assert_allclose(entries[:, parts].sum(axis=1), entries[:, 0], atol=1e-12)


def test_a_slices_part_of_the_accuracy_is_its_correct_rows_over_all_rows():
    schema, rows, outputs = case(TWO)
    test_set = ServerTestSet(schema, rows)
    correct = (outputs[..., 0].numpy() > 0) == rows.targets
    expected = [(correct & (rows.slices == name)).mean(axis=1) for name in "xyz"]
    np.testing.assert_allclose(test_set.score(outputs)[:, test_set.breakdown.at_slices, 0].T, expected)


def test_the_extra_metrics_equal_scikit_learns():
    schema, rows, outputs = case(TWO, n_rows=3000, n_models=1)
    y, logits, targets = rows.targets, outputs[0, :, 0].numpy(), torch.tensor(rows.targets)
    false_alarms, recalls, _ = metrics.roc_curve(y, logits)
    (_, alarms), (misses, _) = metrics.confusion_matrix(y, logits > 0)
    for metric, expected in [
        (AveragePrecision.build(TWO), metrics.average_precision_score(y, logits)),
        (AveragePrecision.build(TWO, of="negative"), metrics.average_precision_score(1 - y, -logits)),
        (BalancedAccuracy.build(TWO), metrics.balanced_accuracy_score(y, logits > 0)),
        (RecallAtFalseAlarmRate.build(TWO, rate=0.05), np.interp(0.05, false_alarms, recalls)),
        (Cost.build(TWO, miss=500, false_alarm=20, cases=3000), -500 * misses - 20 * alarms),
        (Cost.build(TWO, miss={"no": 20, "yes": 500}, cases=3000), -500 * misses - 20 * alarms),
    ]:
        assert float(metric(outputs, targets, schema)) == pytest.approx(expected), metric


def test_a_constant_scores_what_guessing_does():
    schema, rows, _ = case(TWO)
    share = rows.targets.mean()
    for metric, expected in [
        (AveragePrecision.build(TWO), share),
        (BalancedAccuracy.build(TWO), 0.5),
        (RecallAtFalseAlarmRate.build(TWO, rate=0.05), 0.05),
        (Cost.build(TWO, miss=100, false_alarm=1), share - 1),  # Raising an alarm every time is cheapest.
    ]:
        test_set = ServerTestSet(schema, rows, metric)
        entries = test_set.constant_scores()
        assert entries[0, -1] == pytest.approx(expected)
        assert entries[0, 0] == pytest.approx(1 - share)
        assert np.abs(entries[test_set.breakdown.at_blocks, test_set.metrics.index("auc")]).max() < 1e-12


@pytest.mark.parametrize("seed", range(5))
def test_misordered_pairs_equal_a_count_over_all_pairs(seed):
    rng = np.random.default_rng(seed)
    scores, positive = rng.normal(size=(4, 40)).round(seed % 3).astype(np.float32), rng.random(40) < 0.4
    scores[0] = 1
    lead = (scores[:, :, None] - scores[:, None]) * np.where(positive, 1, -1)[:, None]
    expected = (((lead < 0) + (lead == 0) / 2) * (positive[:, None] != positive)).sum(axis=2)
    np.testing.assert_array_equal(misordered_pairs(scores, positive), expected)


def test_a_users_metric_gets_the_same_entries_as_the_built_in_one():
    schema, rows, outputs = case(TWO)
    test_set = ServerTestSet(
        schema, rows, OwnMetric(lambda logits, y: ((logits > 0) == y).double().mean(), schema)
    )
    entries = test_set.score(outputs)
    np.testing.assert_allclose(entries[..., -1], entries[..., 0], atol=1e-12)
    np.testing.assert_allclose(
        test_set.constant_scores()[:, -1], test_set.constant_scores()[:, 0], atol=1e-12
    )


def test_a_users_metric_that_is_no_mean_over_rows_has_noise_but_no_parts():
    schema, rows, outputs = case(TWO)
    test_set = ServerTestSet(schema, rows, OwnMetric(lambda logits, y: logits[y == 1].median(), schema))
    entries = test_set.score(outputs)[..., -1]
    assert np.isfinite(entries[:, test_set.breakdown.at_blocks]).all()
    assert np.isnan(entries[:, test_set.breakdown.at_classes]).all()


def test_a_diverged_model_has_no_entries_and_spoils_no_others():
    schema, rows, outputs = case(TWO)
    test_set, before = ServerTestSet(schema, rows, AveragePrecision.build(TWO)), outputs.clone()
    outputs[1, 7] = torch.inf
    entries = test_set.score(outputs)
    assert np.isnan(entries[1]).all()
    np.testing.assert_array_equal(entries[[0, 2]], test_set.score(before)[[0, 2]])


def test_a_group_stays_in_one_block_whatever_its_number():
    groups = np.random.default_rng(0).integers(50, size=400)
    blocks = assign_blocks(400, groups)
    assert all(len(set(blocks[groups == group])) == 1 for group in range(50))
    assert set(blocks) == set(range(20))
    np.testing.assert_array_equal(blocks, assign_blocks(400, 1000 - groups))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: extra_metric(GameSettings(utility="average-precision"), case(THREE)[0]),
            "needs two classes",
        ),
        (lambda: Cost.build(TWO), "what errors cost"),
        (lambda: Cost.build(TWO, miss={"yse": 1}), "'yse', which is not a class"),
    ],
)
def test_a_metric_that_cannot_apply_says_why(build, message):
    with pytest.raises(InputError, match=message):
        build()
