"""The metrics and losses of array targets, against scikit-learn, plain loops and worked examples."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from flce.core.tasks import TASK_METRICS
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.models.losses import cox_loss, task_loss
from flce.scoring.columns import score_outputs
from flce.scoring.metrics.survival import Concordance
from flce.scoring.positions import summarise_logits
from flce.scoring.test_sets.at_server import ServerTestSet

RNG = np.random.default_rng(0)
PATIENTS = st.lists(st.tuples(st.integers(0, 6), st.booleans(), st.integers(-2, 2)), min_size=1, max_size=20)


def schema_for(task, width):
    return Schema(task, np.zeros((5, 1)), target_width=width)


def scores(task, outputs, targets):
    outputs, targets = torch.as_tensor(outputs).float(), torch.as_tensor(targets)
    schema = schema_for(task, outputs.shape[-1])
    if outputs.ndim == 3:
        outputs = summarise_logits(outputs, targets, schema)
    return dict(
        zip(TASK_METRICS[task], score_outputs(outputs[None], targets, schema)[0].tolist(), strict=True)
    )


def constant_scores(targets, schema):
    return ServerTestSet(schema, Samples(np.zeros((len(targets), 1)), targets.numpy())).constant_scores()[0]


@given(PATIENTS)
def test_concordance_counts_the_pairs_that_a_loop_does(patients):
    pairs = [
        (np.sign(risk - other_risk) + 1) / 2
        for time, event, risk in patients
        for other_time, other_event, other_risk in patients
        if event and (time < other_time or (time == other_time and not other_event))
    ]
    rows, expected = torch.tensor(patients).float(), np.mean(pairs or [0.5])
    found = Concordance()(
        torch.stack([rows[:, 2:], -rows[:, 2:]]), rows[:, :2], Schema("survival", np.zeros((1, 1)))
    )
    assert found.tolist() == pytest.approx([expected, 1 - expected])


@given(PATIENTS)
def test_cox_loss_is_breslows(patients):
    costs = [
        math.log(sum(math.exp(other) for later, _, other in patients if later >= time)) - risk
        for time, event, risk in patients
        if event
    ]
    rows = torch.tensor(patients).double()
    assert cox_loss(rows[:, 2], rows[:, :2]).item() == pytest.approx(np.mean(costs or [0]))


def test_several_labels_score_as_in_scikit_learn():
    labels = (RNG.random((40, 3)) < [0.2, 0.45, 0.7]).astype(np.float32)
    logits = labels - 0.5 + RNG.normal(size=labels.shape)
    assert scores("multilabel", logits, labels) == pytest.approx(
        {
            "f1": metrics.f1_score(labels, logits > 0, average="micro"),
            "macro-f1": metrics.f1_score(labels, logits > 0, average="macro"),
            "accuracy": 1 - metrics.hamming_loss(labels, logits > 0),
            "log-loss": -metrics.log_loss(labels.ravel(), 1 / (1 + np.exp(-logits.ravel()))),
            "auc": metrics.roc_auc_score(labels, logits),
        }
    )
    every_constant = [np.tile(np.array(signs) - 0.5, (40, 1)) for signs in np.ndindex(2, 2, 2)]
    best = np.max([list(scores("multilabel", each, labels).values()) for each in every_constant], axis=0)
    found = constant_scores(torch.tensor(labels), schema_for("multilabel", 3))
    assert found[:3].tolist() == pytest.approx(best[:3])


def test_several_amounts_score_as_in_scikit_learn():
    amounts, noise = (RNG.normal(size=(2, 40, 3)) * [1, 2, 3]).astype(np.float32)
    assert scores("multioutput", amounts + noise / 2, amounts) == pytest.approx(
        {
            "r2": metrics.r2_score(amounts, amounts + noise / 2),
            "rmse": -np.sqrt(np.mean(noise**2)) / 2,
            "mae": -np.abs(noise).mean() / 2,
        }
    )


def test_dice_averages_over_images_and_the_classes_that_they_hold():
    masks = np.array([[1, 1, 2, 0], [0, 0, 0, 0], [1, 255, 0, 0], [255] * 4], np.uint8)
    named = np.array([[1, 0, 2, 2], [0, 0, 0, 0], [1, 1, 2, 0], [1, 1, 1, 1]])
    found = scores("segmentation", np.eye(3)[named], masks)
    assert found["dice"] == pytest.approx(np.mean([2 / 3, 1, 1 / 2]))
    assert found["iou"] == pytest.approx(np.mean([1 / 2, 1, 1 / 2]))
    assert found["accuracy"] == pytest.approx(np.mean([1 / 2, 1, 2 / 3]))
    assert found["log-loss"] == pytest.approx(found["accuracy"] - math.log(math.e + 2))
    # Naming class 1 everywhere beats the background when no mask is empty.
    half_covered = torch.tensor([[1, 1, 0, 0]] * 3, dtype=torch.uint8)
    expected = [2 / 3, 1 / 2, 1 / 2, -math.log(2)]
    assert constant_scores(half_covered, schema_for("segmentation", 1)).tolist() == pytest.approx(expected)


def test_a_language_model_is_scored_on_each_next_token():
    ids = torch.tensor([[0, 1, 2, 3], [3, 2, -100, -100]])
    logits = torch.eye(4)[torch.tensor([[1, 2, 0, 0], [2, 0, 0, 0]])]
    loss = math.log(math.e + 3) - 3 / 4
    assert scores("next-token", logits, ids) == pytest.approx({"log-loss": -loss, "accuracy": 3 / 4})
    assert task_loss("next-token", logits, ids).item() == pytest.approx(loss)
    assert scores("tokens", logits, ids)["accuracy"] == 0
