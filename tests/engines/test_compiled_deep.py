"""Users' stacks of layers and the CNN on the compiled engine, against the reference engine."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from flce.engines.catalogue import choose_engine
from flce.engines.compiled.engine import CompiledEngine
from tests.engines.jobs import batches_of, engine_for, images, job_for, starts
from tests.engines.test_compiled import FORMS, TASKS, assert_agrees_with_reference
from tests.federations import make_federation


def stack(*middle, widths=(70, 20), columns=None):
    def make(n_features, n_outputs):
        first, second = widths
        last = nn.Linear(second, columns or n_outputs)
        return nn.Sequential(nn.Linear(n_features, first), *middle, nn.Linear(first, second), nn.ReLU(), last)

    return make


class Written(nn.Module):
    """Its layers are declared in another order than they run in."""

    def __init__(self, n_features, n_outputs, between=torch.tanh):
        super().__init__()
        self.last, self.first = nn.Linear(9, n_outputs), nn.Linear(n_features, 9)
        self.between = between

    def forward(self, rows):
        return self.last(self.between(self.first(rows.view(rows.size(0), -1)))).squeeze(-1)


class WarmsUp(Written):
    calls = 0

    def forward(self, rows):
        self.calls += 1
        return super().forward(rows) if self.calls < 50 else 2 * super().forward(rows)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, rows):
        return rows.view(rows.shape)

    @staticmethod
    def backward(context, gradient):
        return -gradient


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("task", TASKS)
def test_a_stack_agrees_with_the_reference(task, form):
    assert_agrees_with_reference(job_for(make_federation(task, **FORMS[form]), model=stack(nn.ReLU())))


@pytest.mark.parametrize(
    "activation",
    [
        nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
        nn.ELU(0.7),
        nn.GELU(),
        nn.SiLU(),
        nn.Sigmoid(),
        nn.Tanh(),
    ],
    ids=repr,
)
def test_every_activation_agrees_with_the_reference(activation):
    assert_agrees_with_reference(job_for(model=stack(activation, nn.Dropout(0.0), widths=(40, 3))))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": Written},
        {"model": lambda n_features: nn.Linear(n_features, 1)},
        {"model": stack(nn.ReLU(), columns=2)},
        {"model": stack(nn.ReLU()), "strategy": "fedprox", "batch_size": 150, "local_epochs": 2},
    ],
    ids=["written out", "one layer", "two columns", "long batches"],
)
def test_other_forms_agree_with_the_reference(settings):
    assert_agrees_with_reference(job_for(make_federation(sizes=(200, 30, 1), **FORMS["sparse"]), **settings))


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 18, 21)])
def test_the_cnn_agrees_with_the_reference(shape):
    assert_agrees_with_reference(job_for(images(shape), model="cnn"), atol=3e-5)


@pytest.mark.parametrize("kind", ["cnn", "stack"])
def test_a_model_is_trained_alike_whatever_was_trained_before_it(kind):
    job = job_for(images(), model="cnn") if kind == "cnn" else job_for(model=stack(nn.Sigmoid()))
    params, members = starts(job), np.ones((3, 3), dtype=bool)
    alone = engine_for(CompiledEngine, job).updates(params[2:], members[2:], batches_of(job))
    params[0] = torch.nan
    assert torch.equal(engine_for(CompiledEngine, job).updates(params, members, batches_of(job))[2:], alone)


@pytest.mark.parametrize(
    "model",
    [
        stack(nn.Dropout(0.1)),
        stack(nn.BatchNorm1d(70)),
        stack(nn.ReLU(), nn.Tanh()),
        stack(nn.GELU("tanh")),
        stack(nn.Linear(70, 70, bias=False)),
        stack(nn.Linear(70, 70).requires_grad_(False)),
        stack(*[nn.Linear(70, 70)] * 2),
        stack(widths=(600, 600)),
        lambda n_features: nn.Sequential(nn.Linear(n_features, 1), nn.Sigmoid()),
        lambda n_features: Written(n_features, 1, lambda rows: rows + rows.relu()),
        lambda n_features: Written(n_features, 1, lambda rows: functional.leaky_relu_(rows, 0.3)),
        lambda n_features: Written(n_features, 1, lambda rows: rows.relu() if rows.mean() > 0 else rows),
        lambda n_features: Written(n_features, 1, Reversed.apply),
        WarmsUp,
    ],
)
def test_any_other_network_is_left_to_torch(model):
    assert choose_engine("auto", job_for(model=model)).name == "batched"


def test_a_stack_and_the_cnn_are_compiled_by_default():
    for job in job_for(model=stack(nn.ReLU())), job_for(images(), model="cnn"):
        assert choose_engine("auto", job).name == "compiled"
