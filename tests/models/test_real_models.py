"""What real models hold that small ones do not: schedules, masks, ties, other dtypes and batch statistics."""

from functools import cache

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional

import flce
from flce.engines.batched.engine import BatchedEngine
from flce.engines.reference import ReferenceEngine
from tests.engines.jobs import MEMBERS, batches_of, engine_for, evaluator_for, job_for, starts
from tests.federations import make_federation

ENGINES = [ReferenceEngine, BatchedEngine]


def scores(engine, federation=None, **settings):
    return evaluator_for(engine, job_for(federation, **{"rounds": 3, **settings})).train(MEMBERS)[:, 0]


class Scheduled(pl.LightningModule):
    """Its rate falls evenly to 0 over the steps that `count` finds."""

    def __init__(self, count, interval="step"):
        super().__init__()
        self.layer, self.count, self.interval = nn.Linear(4, 1), count, interval

    def forward(self, features):
        return self.layer(features)[:, 0]

    def training_step(self, batch):
        return functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1].float())

    def configure_optimizers(self):
        optimiser, total = torch.optim.SGD(self.parameters(), 0.5), self.count(self)
        rate = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: max(0, total - step) / max(1, total))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": rate, "interval": self.interval}}


@cache
def scheduled_scores(engine, count):
    federation = make_federation(sizes=(40, 35, 48))  # Three batches of 16 in each of two epochs.
    options = {"count": count}
    return scores(engine, federation, model=Scheduled, model_options=options, local_epochs=2, rounds=2)


def six_steps(module):
    return 6


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "count",
    [
        lambda module: module.trainer.estimated_stepping_batches,
        lambda module: getattr(module.trainer, "estimated_stepping_batches", 1000),
        lambda module: module.trainer.max_steps,
    ],
)
def test_a_schedule_gets_the_rounds_true_count_of_steps(count, engine):
    found, expected = scheduled_scores(engine, count), scheduled_scores(engine, six_steps)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_model_that_never_moves_draws_a_warning(caplog):
    options = {"count": lambda module: 0, "interval": "epoch"}
    flce.estimate(make_federation(), model=Scheduled, model_options=options, rounds=2, threads=1)
    assert "Training never changed the model" in caplog.text


class Squeezing(Scheduled):
    def __init__(self):
        super().__init__(lambda module: 1000)

    def forward(self, features):
        return self.layer(features).squeeze()


class Standardising(nn.Linear):
    def forward(self, features):
        return super().forward(features / features.std(dim=0) if self.training else features)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "model",
    [
        Squeezing,
        lambda: Standardising(4, 1),
        lambda: nn.Sequential(nn.Unflatten(1, (4, 1, 1)), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 1)),
    ],
)
def test_a_model_that_cannot_take_one_row_leaves_out_a_last_batch_of_one(model, engine):
    job = job_for(make_federation(sizes=(33, 33, 33), test_rows=1025), model=model, batch_size=32)
    whole, trained = batches_of(job), engine_for(engine, job)
    first = [type(batches)(batches.order, batches.bounds[:2]) for batches in whole]
    updates = trained.updates(starts(job), MEMBERS, whole)
    assert updates.abs().max() > 1e-3
    assert torch.equal(updates, trained.updates(starts(job), MEMBERS, first))
    assert trained.predict(starts(job), job.test).shape == (3, 1025, 1)


def test_a_model_that_can_take_one_row_trains_on_it():
    job = job_for(make_federation(sizes=(1, 1, 1)), model=lambda: nn.Linear(4, 1))
    assert engine_for(BatchedEngine, job).updates(starts(job), MEMBERS, batches_of(job))[0].abs().min() > 0


class Holding(nn.Module):
    """Two layers with one weight, and a buffer that changes nothing."""

    def __init__(self, buffer=None, dtype=torch.float32):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.second.weight = self.first.weight
        for parameter in self.parameters():
            parameter.data = parameter.data.bfloat16().to(dtype)
        self.register_buffer("constant", buffer)

    def forward(self, features):
        return self.last(self.second(self.first(features).tanh()).tanh())


@pytest.fixture(
    scope="module", params=[{"method": "shapley", "strategy": "fedadam"}, {"method": "multi-round"}]
)
def value_holding(request):
    """Values the clients with a `Holding` that has some options, and trains the plain one only once."""
    settings = {"model": Holding, "rounds": 2, "utility": "log-loss", "cache": False, **request.param}

    @cache
    def value(**options):
        return flce.estimate(make_federation(), model_options=options, **settings).contributions

    return value


@pytest.mark.parametrize(
    "options",
    [
        {"buffer": torch.tensor([0, -torch.inf, torch.inf, torch.nan])},
        {"buffer": torch.tensor([True, False])},
        {"buffer": torch.tensor([3, 250], dtype=torch.uint8)},
        {"buffer": torch.empty(0)},
        {"dtype": torch.float64},
        {"dtype": torch.bfloat16},
    ],
)
def test_constant_buffers_and_other_dtypes_change_nothing(options, value_holding):
    assert value_holding(**options) == pytest.approx(value_holding(), abs=1e-6)


def test_tied_weights_train_alike_on_both_engines():
    np.testing.assert_allclose(*(scores(engine, model=Holding) for engine in ENGINES), atol=1e-5)


def test_two_parameters_on_one_memory_are_refused():
    model = Holding()
    model.second.weight = nn.Parameter(model.first.weight.T)
    with pytest.raises(flce.InputError, match=r"first\.weight and second\.weight share their memory"):
        job_for(model=model)


class Tracking(nn.Linear):
    """Keeps the least input so far, which starts at infinity, as quantisation's observers do."""

    def __init__(self):
        super().__init__(4, 1)
        self.register_buffer("least", torch.tensor(torch.inf))

    def forward(self, features):
        if self.training:
            self.least.copy_(torch.fmin(self.least, features.min()))
        return super().forward(features - self.least.nan_to_num(0, 0))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_buffer_that_leaves_infinity_is_refused(engine):
    with pytest.raises(flce.InputError, match="least starts as infinity or NaN"):
        scores(engine, model=Tracking)


def normalised(bias, inplace_activation=False):
    between = [nn.ReLU(inplace=True)] * inplace_activation
    return nn.Sequential(nn.Linear(4, 8, bias=bias), *between, nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))


@pytest.mark.slow
def test_only_a_bias_before_batch_norm_makes_the_engines_differ(caplog):
    def gap(**options):
        caplog.clear()
        return np.abs(
            np.subtract(*(scores(e, model=normalised, model_options=options) for e in ENGINES))
        ).max()

    assert gap(bias=False) < 1e-5
    assert "BatchNorm" not in caplog.text
    assert gap(bias=True, inplace_activation=True) < 1e-5
    assert "BatchNorm" not in caplog.text
    gap(bias=True)
    assert "The bias of layer '0' feeds a BatchNorm" in caplog.text
