import weakref

import numpy as np
import pytest
import torch
from torch import nn

import flce
from flce.core.errors import InputError
from flce.engines.batched.engine import BatchedEngine
from flce.engines.local import model_at
from flce.engines.reference import ReferenceEngine
from flce.models import frozen
from flce.models.flat import flatten
from flce.training import job as job_module
from tests.engines import modules
from tests.engines.jobs import MEMBERS, assert_agrees_with_reference, batches_of, engine_for, job_for, starts
from tests.federations import make_federation


def with_backbone():
    model = nn.Sequential(nn.Linear(4, 50).requires_grad_(False), nn.Tanh(), nn.Linear(50, 1))
    for tensor in model.parameters():
        tensor.data = (torch.arange(tensor.numel()) % 7 - 3.0).view_as(tensor) / 8
    return model


def test_only_trainable_weights_belong_to_a_coalition_and_the_frozen_have_one_home():
    instance = with_backbone()
    first, second = job_for(model=instance), job_for(model=with_backbone, seed=1)
    assert len(flatten(first.model)) == 51
    copies = [model_at(job, starts(job)[0]).network for job in (first, first, second)]
    assert {model[0].weight.data_ptr() for model in copies} == {instance[0].weight.data_ptr()}
    assert len({model[2].weight.data_ptr() for model in [instance, *copies]}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("owners", [{}, {"both": ["c0", "c1"]}])
def test_a_large_backbone_is_freed_before_the_next_seeds_is_loaded(owners, monkeypatch):
    settings = {"model": with_backbone, "rounds": 1, "repeats": 2, "utility": "log-loss", "cache": False}
    settings["owners"] = owners
    expected = flce.estimate(make_federation(), **settings)
    models, alive = weakref.WeakSet(), []

    def build(*arguments, build=job_module.build_model):
        alive.append(len(models))
        models.add(model := build(*arguments))
        return model

    monkeypatch.setattr(job_module, "build_model", build)
    monkeypatch.setattr(frozen, "LARGE_BACKBONE", 100)
    found = flce.estimate(make_federation(), **settings)
    assert len(alive) >= 2 and not any(alive) and not models
    assert (found.contributions, found.trained) == (expected.contributions, expected.trained)


def test_backbones_that_differ_in_one_number_are_not_taken_for_each_other():
    other = with_backbone()
    other[0].weight[0, 1] += 1
    first, second = job_for(model=with_backbone()), job_for(model=other)
    assert (first.model.network[0].weight != second.model.network[0].weight).sum() == 1
    assert first.fingerprint("") != second.fingerprint("")


def test_keys_and_contributions_are_those_of_a_model_that_carried_its_frozen_weights():
    job = job_for(model=with_backbone())
    assert job.fingerprint("test") == "714222fe6165c2321237b792adf1318ccef85c2e451fc0176841cca294c7c9d8"
    settings = {"rounds": 3, "utility": "log-loss", "strategy": "fedprox", "threads": 1}
    found = flce.estimate(job.federation, model=with_backbone(), **settings).contributions
    np.testing.assert_allclose(list(found.values()), [-0.098024, -0.282220, -0.297607], atol=1e-5)


def test_vectorised_training_around_frozen_weights_equals_the_reference():
    engine = assert_agrees_with_reference(job_for(model=with_backbone, strategy="fedprox"))
    assert engine.path.mode.is_vectorised


class Teacher(modules.Lit):
    """Keeps a frozen moving average of its output layer's bias, and perhaps a frozen backbone too."""

    def __init__(self, n_features, backbone=0, in_place=True):
        super().__init__(n_features)
        self.average = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.backbone = nn.Parameter(torch.zeros(backbone), requires_grad=False)
        self.in_place = in_place

    def training_step(self, batch, batch_idx):
        if self.in_place:
            self.average.lerp_(self.layers[-1].bias.detach(), 0.5)
        else:
            self.average.data = self.average.data.lerp(self.layers[-1].bias.data, 0.5)
        return super().training_step(batch, batch_idx)


def test_a_lightning_module_may_keep_a_moving_average_in_frozen_parameters():
    job = job_for(model=Teacher)
    updates = assert_agrees_with_reference(job).updates(starts(job), MEMBERS, batches_of(job))
    assert updates[0, :, -1].all()


@pytest.mark.parametrize(("engine", "in_place"), [(BatchedEngine, True), (ReferenceEngine, False)])
def test_changing_a_shared_weight_is_refused(engine, in_place):
    job = job_for(model=Teacher, model_options={"backbone": 100, "in_place": in_place})
    with pytest.raises(InputError, match=r"average is frozen, but training changes it.*buffer"):
        engine_for(engine, job).updates(starts(job), MEMBERS, batches_of(job))
