"""Every kind of row and target trains alike on the batched and the reference engine, and can be valued."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional

import flce
from flce.core.errors import InputError
from flce.engines.catalogue import choose_engine
from flce.engines.reference import ReferenceEngine
from flce.models.flat import flatten
from tests.engines.jobs import assert_agrees_with_reference, engine_for, job_for

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
IDS = (RNG.integers(6, size=(120, 1)) + np.arange(4)) % 6
IMAGES = RNG.normal(size=(120, 1, 3, 3)).astype(np.float32)
TIMES, EVENTS = np.exp(-X[:, 0]), RNG.random(120) < 0.7
PAIR = np.array([[1, 1, 0], [0, 1, 0]], dtype=bool)
QUICK = {"rounds": 3, "lr": 0.1, "threads": 1}


def federation_of(rows, **options):
    def part(first):
        chosen = slice(first, first + 30)
        if isinstance(rows, dict):
            return {name: field[chosen] for name, field in rows.items()}
        return tuple(field[chosen] for field in rows)

    return flce.load_arrays({f"c{i}": part(30 * i) for i in range(3)}, test=part(90), **options)


class Encoder(nn.Module):
    """Takes its fields by name, and wraps its logits, as Hugging Face's models do."""

    def __init__(self, n_outputs):
        super().__init__()
        self.words = nn.Embedding(6, n_outputs)

    def forward(self, input_ids, attention_mask=None):
        return {"logits": (self.words(input_ids) * attention_mask[..., None]).sum(dim=1)}


class Own(pl.LightningModule):
    def __init__(self, n_outputs):
        super().__init__()
        self.layer = nn.Linear(4, n_outputs)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


class OneHotLoss(Own):
    def forward(self, features):
        return self.layer(features)

    def training_step(self, batch):
        return (self(batch[0]).softmax(dim=1) - batch[1]).square().mean()


class ExponentialLifetimes(Own):
    def forward(self, batch):
        return self.layer(batch["x"])[:, 0]

    def training_step(self, batch):
        risks = self(batch)
        return (risks.exp() * batch["time"] - risks * batch["event"]).mean() / 9


class SoftDice(Own):
    def forward(self, images):
        return (self.layer.weight[0, 0] * images + self.layer.bias).sigmoid()

    def training_step(self, batch):
        shares, masks = self(batch[0]), batch[1]
        assert masks.dtype == torch.float32 and masks.shape == shares.shape
        return 1 - 2 * (shares * masks).sum() / (shares + masks).sum()


def words(n_outputs):
    return nn.Embedding(6, n_outputs)


TEXT = {"input_ids": IDS, "attention_mask": IDS > 0, "labels": IDS[:, 0] % 3}
CASES = {
    "token ids": ((IDS, IDS[:, 0] % 3), {}, lambda: nn.Sequential(words(2), nn.Flatten(), nn.Linear(8, 3))),
    "dict": (TEXT, {}, Encoder),
    "tuple": (tuple(TEXT.values()), {}, Encoder),
    "one-hot": ((X, np.eye(3)[Y]), {}, OneHotLoss),
    "multilabel": ((X, X > 0), {}, lambda: nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())),
    "multioutput": ((X, X[:, :2] * 9), {}, "mlp"),
    "cox": ((X, np.column_stack([TIMES, EVENTS])), {"task": "survival"}, "mlp"),
    "own survival": ({"x": X, "time": TIMES, "event": EVENTS}, {}, ExponentialLifetimes),
    "masks": ((IMAGES, np.digitize(IMAGES[:, 0], [-0.5, 0.5])), {}, lambda: nn.Conv2d(1, 3, 1)),
    "own masks": ((IMAGES, (IMAGES > 0).astype(float)), {}, SoftDice),
    "next-token": ((IDS, IDS), {}, words),
}


@pytest.mark.parametrize("case", CASES)
def test_the_batched_engine_agrees_with_the_reference(case):
    rows, options, model = CASES[case]
    engine = assert_agrees_with_reference(
        job_for(federation_of(rows, **options), model=model), PAIR, atol=1e-4
    )
    assert engine.path.mode.is_vectorised or case == "masks"


@pytest.mark.parametrize("case", ["dict", "multilabel", "multioutput", "cox", "masks", "next-token"])
def test_a_client_with_shuffled_targets_comes_last_and_has_an_interval(case):
    rows, options, model = CASES[case]
    federation = flce.attack(federation_of(rows, **options), "shuffle-labels", attackers="c1", ratio=1)
    valuation = flce.estimate(federation, model=model, **QUICK, batch_size=10)
    assert min(valuation.contributions, key=valuation.contributions.get) == "c1"
    low, high = valuation.intervals["c1"]
    assert low < valuation.contributions["c1"] < high


@pytest.mark.parametrize("case", ["dict", "cox", "masks"])
@pytest.mark.slow
def test_the_cache_gradient_reuse_and_the_report_take_any_batch(case):
    rows, options, model = CASES[case]
    settings = QUICK | {"model": model, "utility": "log-loss"}
    first, again = (flce.estimate(federation_of(rows, **options), **settings) for _ in range(2))
    assert first.utilities().trained.any() and not again.utilities().trained.any()
    assert again.intervals == first.intervals

    federation = flce.attack(federation_of(rows, **options), "free-ride", attackers="c2")
    replayed = flce.estimate(federation, method="multi-round", **settings)
    report = flce.report(replayed, federation, pot="90", model=model)
    assert "c2" in {flag["client"] for flag in report.flags}
    assert sum([*report.payouts.values(), *report.withheld.values()]) == 90 and "c2" in report.to_html()


@pytest.mark.slow
def test_a_survival_model_is_tuned_and_tracked_by_its_concordance(mlflow_client):
    federation = federation_of(CASES["cox"][0], task="survival")
    tuning = flce.tune(federation, trials=2, **QUICK)
    valuation = flce.estimate(federation, **tuning.settings)
    logged = mlflow_client.get_run(flce.track(valuation)[0]).data.metrics
    assert valuation.utility == "concordance" and valuation.grand_utility > 0.6
    assert valuation.contributions["c0"] in logged.values()


def test_rows_read_by_batch_are_worth_what_they_are_in_memory():
    held, read = (
        federation_of((np.rint(3 * X).astype(int), Y), in_memory=choice) for choice in (True, False)
    )
    assert [choose_engine("auto", job_for(each)).name for each in (held, read)] == ["compiled", "batched"]
    settings = QUICK | {"utility": "log-loss", "engine": "batched", "cache": False}
    expected = flce.estimate(held, **settings).contributions
    assert flce.estimate(read, **settings).contributions == pytest.approx(expected, abs=1e-5)
    assert (
        flce.estimate(read, utility="volume").contributions
        == flce.estimate(held, utility="volume").contributions
    )


def test_the_name_under_which_a_model_gets_its_input_is_in_the_cache_key():
    class Either(nn.Linear):
        def forward(self, plus=0, minus=0):
            return super().forward(plus - minus)

    model = Either(4, 3)
    keys = [
        job_for(federation_of(rows), model=model).fingerprint("")
        for rows in ({"plus": X, "y": Y}, {"y": Y, "plus": X}, {"minus": X, "y": Y})
    ]
    assert keys[0] == keys[1] != keys[2]


def test_a_split_by_target_keeps_every_row_of_an_array_task():
    split = flce.attack(federation_of((X, X > 0)), "split-sorted", ratio=2)
    few, many = (split.clients[name].targets.sum(axis=1) for name in ("c0", "c0-2"))
    assert len(few) == len(many) == 15 and few.max() <= many.min()


def test_a_model_that_needs_floats_still_gets_them_from_a_table_of_whole_numbers():
    as_integers, as_floats = (
        job_for(federation_of((ids, Y)), model=nn.Linear(4, 3)) for ids in (IDS, IDS / 1)
    )
    params = flatten(as_floats.model)[None]
    outputs = [engine_for(ReferenceEngine, job).predict(params, job.test) for job in (as_integers, as_floats)]
    assert torch.equal(*outputs)


def test_a_users_metric_is_averaged_over_masks():
    def dice(logits, masks):
        assert logits.shape == masks.shape == (1, 1, 3, 3)
        return functional.mse_loss((logits > 0).float(), masks.float())

    job = job_for(federation_of(CASES["own masks"][0]), model=SoftDice, metric=dice)
    (scores,) = engine_for(ReferenceEngine, job).score(flatten(job.model)[None], job.test)
    found = dict(zip(job.metrics, scores.tolist(), strict=True))
    assert found["own-dice"] == pytest.approx(1 - found["accuracy"])


def test_a_frozen_model_in_bfloat16_stays_so_if_it_can():
    class Widening(Encoder):
        def __init__(self, widens):
            super().__init__(3)
            self.words.requires_grad_(False)
            self.head, self.widens = nn.Linear(3, 3), widens

        def forward(self, input_ids):
            means = self.words(input_ids).mean(dim=1)
            return self.head(means.float() if self.widens else means)

    for widens, dtype in [(True, torch.bfloat16), (False, torch.float32)]:
        network = job_for(federation_of(TEXT), model=Widening(widens).bfloat16()).model.network
        assert (network.words.weight.dtype, network.head.weight.dtype) == (dtype, torch.float32)


@pytest.mark.parametrize(
    ("case", "settings", "message"),
    [
        ("dict", {}, "takes one array.*attention_mask, input_ids.*Give your own"),
        ("masks", {}, "No built-in model does a segmentation task"),
        ("dict", {"model": nn.Linear(4, 3)}, r"bool attention_mask of shape \(rows, 4\) and int64 input_ids"),
        ("masks", {"model": nn.Conv2d(1, 3, 2)}, r"shape \(5, 3, 2, 2\).*needs \(5, 3, 3, 3\)"),
        ("dict", {"utility": "volume"}, "one array in memory.*the fields attention_mask"),
        ("cox", {"engine": "compiled"}, "one target a row. Use --engine auto"),
        ("cox", {"utility": "dice"}, "Choose from: concordance"),
    ],
)
def test_what_does_not_fit_is_named(case, settings, message):
    rows, options, _ = CASES[case]
    with pytest.raises(InputError, match=message):
        flce.estimate(federation_of(rows, **options), **settings)
