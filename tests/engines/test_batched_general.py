"""The batched engine on modules other than the MLP, against a real Trainer."""

import dataclasses
import logging
import os
import random

import numpy as np
import pytest
import torch
from torch import nn, optim

from flce.core.errors import InputError
from flce.engines.batched.bare import ChannelsLast, Single
from flce.engines.batched.engine import BatchedEngine
from flce.engines.batched.layers import TunedStack
from flce.engines.reference import ReferenceEngine
from flce.models.flat import unflatten
from tests.engines import modules
from tests.engines.jobs import (
    MEMBERS,
    assert_agrees_with_reference,
    batches_of,
    engine_for,
    evaluator_for,
    images,
    job_for,
    starts,
)
from tests.federations import make_federation


@pytest.mark.parametrize(
    ("model", "options", "learners", "note"),
    [
        (modules.with_dropout, {}, TunedStack, None),
        (modules.with_batch_norm, {}, TunedStack, None),
        (modules.Lit, {}, TunedStack, None),
        (modules.Awkward, {}, TunedStack, None),
        (modules.Noisy, {}, TunedStack, None),
        (modules.with_batch_norm, {"momentum": None}, Single, "cannot be vectorised"),
        (modules.Recurrent, {}, Single, "cannot be vectorised"),
        (modules.SkipsBatches, {}, Single, "cannot be vectorised"),
        (modules.ReadsItsLoss, {}, Single, "item()"),
        (modules.ReadsItsLoss, {"first": 2}, Single, "a later step"),
        (modules.AsksTheTrainer, {}, None, "max_epochs"),
        (modules.Clips, {}, None, "on_before_optimizer_step"),
        (modules.Manual, {}, None, "manual optimisation"),
    ],
)
def test_a_module_trains_as_under_a_trainer_in_the_fastest_way(model, options, learners, note, caplog):
    caplog.set_level(logging.INFO, "flce")
    engine = assert_agrees_with_reference(job_for(model=model, model_options=options))
    assert engine.path.mode.learners is learners
    notes = [message for message in caplog.messages if "one model at a time" in message]
    assert [note in message for message in notes] == ([True] if note else [])


def groups(model):
    first, *others = model.parameters()
    return optim.SGD([{"params": [first], "weight_decay": 0.5}, {"params": others, "lr": 0.3}], 0.1, 0.9)


def scheduled(interval, frequency=1):
    def optimisers(model):
        optimiser = optim.Adam(model.parameters(), 0.02)
        scheduler = optim.lr_scheduler.LinearLR(optimiser, 0.2, total_iters=2)
        return [optimiser], [{"scheduler": scheduler, "interval": interval, "frequency": frequency}]

    return optimisers


def plateau(model):
    optimiser = optim.SGD(model.parameters(), 0.1)
    scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimiser)
    return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


def named(kind, **settings):
    return pytest.param(lambda model: kind(model.parameters(), lr=0.01, **settings), id=kind.__name__)


@pytest.mark.parametrize(
    "optimisers",
    [
        groups,
        scheduled("step"),
        scheduled("epoch"),
        plateau,
        lambda model: {"optimizer": optim.Adam(model.parameters(), 0.01, (0.5, 0.7), 1e-2, amsgrad=True)},
        named(optim.Adadelta, eps=0.1),
        *map(named, [optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop, optim.Rprop, optim.ASGD]),
    ],
)
def test_an_elementwise_optimiser_keeps_its_settings_when_vectorised(optimisers):
    job = job_for(model=modules.Lit, model_options={"optimisers": optimisers})
    assert assert_agrees_with_reference(job, MEMBERS[:2] * [True, False, False]).path.mode.is_vectorised


@pytest.mark.parametrize(
    ("optimisers", "learners"),
    [
        (lambda model: optim.LBFGS(model.parameters(), lr=0.1, max_iter=2), Single),
        (lambda model: optim.Adafactor(model.parameters()), Single),
        (scheduled("step", frequency=2), None),
    ],
)
def test_other_optimisers_are_not_vectorised(optimisers, learners):
    job = job_for(model=modules.Lit, model_options={"optimisers": optimisers})
    assert assert_agrees_with_reference(job).path.mode.learners is learners


def reads_its_loss(self, batch):
    loss = modules.Steps.training_step(self, batch, 0)
    return loss / loss.item()


@pytest.mark.parametrize(
    ("body", "learners"),
    [
        ({}, TunedStack),
        ({"training_step": reads_its_loss}, Single),
        ({"on_train_start": lambda self: None}, None),
    ],
)
@pytest.mark.parametrize("namespace", ["pytorch_lightning", "lightning.pytorch"])
def test_either_namespace_trains_with_a_proximal_term(namespace, body, learners):
    model = type("Own", (modules.Steps, pytest.importorskip(namespace).LightningModule), body)
    job = job_for(model=model, strategy="fedprox", strategy_options={"mu": 2})
    assert assert_agrees_with_reference(job).path.mode.learners is learners


@pytest.mark.parametrize(
    ("model", "channels", "learners"),
    [
        ("cnn", 1, ChannelsLast),
        ("cnn", 3, ChannelsLast),
        (modules.Viewing, 3, Single),
        (modules.convolutions_with_dropout, 3, Single),
    ],
)
def test_convolutions_keep_channels_last_only_if_that_changes_nothing(model, channels, learners):
    job = job_for(images((channels, 16, 16)), model=model, lr=0.002)
    assert assert_agrees_with_reference(job, MEMBERS[1:], atol=1e-4).path.mode.learners is learners


def test_a_large_model_trains_alone_on_the_cpu():
    wide = nn.Sequential(nn.Linear(4, 600), nn.Linear(600, 600), nn.Linear(600, 1))
    assert "this large" in engine_for(BatchedEngine, job_for(model=wide)).path.mode.reason


@pytest.mark.parametrize("engine", [BatchedEngine, ReferenceEngine])
@pytest.mark.parametrize("model", [modules.with_dropout, modules.Noisy])
def test_randomness_depends_on_neither_batch_mates_nor_the_caller_and_spares_the_caller(engine, model):
    job = job_for(model=model)
    params, batches = starts(job), batches_of(job)
    together = engine_for(engine, job).updates(params, MEMBERS, batches)
    torch.manual_seed(1)
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    alone = engine_for(engine, job).updates(params[1:2], np.array([[False, False, True]]), batches)
    torch.testing.assert_close(alone[0, 2], together[1, 2], atol=1e-6, rtol=0)
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1:] == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_dropout_masks_change_with_the_round_and_the_seed():
    class Draws(modules.Lit):
        def __init__(self):
            super().__init__(4)
            self.register_buffer("draw", torch.zeros(()))

        def training_step(self, batch, batch_idx):
            self.draw.copy_(torch.rand(()))
            return super().training_step(batch, batch_idx)

    def draw(seed, number):
        job = job_for(model=Draws, seed=seed)
        return (
            engine_for(BatchedEngine, job)
            .updates(starts(job), MEMBERS, batches_of(job, number))[0, 0, -1]
            .item()
        )

    assert len({draw(0, 1), draw(0, 2), draw(1, 1)}) == 3


def test_buffers_are_averaged_and_integer_ones_stay_integers():
    job = job_for(model=modules.Awkward, strategy="fedadam")
    rounds = evaluator_for(BatchedEngine, job).coordinator
    params, _ = rounds.play(*rounds.start(1), MEMBERS[:1], 1)
    state = unflatten(job.model, params[0])
    assert state["count"].dtype == torch.int64
    assert state["count"] == round((40 * 3 + 25 * 2 + 10 * 1) / 75)
    assert state["mask"].tolist() == [0, -torch.inf]
    assert state["frozen"] == 1


def test_batch_norm_passes_over_a_last_batch_of_one_row():
    job = job_for(make_federation(sizes=(33, 1, 18)), model=modules.with_batch_norm)
    updates = assert_agrees_with_reference(job).updates(starts(job), MEMBERS, batches_of(job))
    assert updates[0, :, -1].tolist() == [2, 0, 2]  # The count of batches that BatchNorm has seen.
    with pytest.raises(InputError, match="Raise --batch-size"):
        engine_for(BatchedEngine, job_for(model=modules.with_batch_norm, batch_size=1))


def test_small_tiles_give_the_same_updates():
    job = job_for(model=modules.with_batch_norm)
    whole, tiled = engine_for(BatchedEngine, job), engine_for(BatchedEngine, job)
    tiled.path._memory = 1
    arguments = starts(job), MEMBERS, batches_of(job)
    torch.testing.assert_close(tiled.updates(*arguments), whole.updates(*arguments), atol=1e-6, rtol=0)
    torch.testing.assert_close(tiled.predict(starts(job), job.test), whole.predict(starts(job), job.test))


def test_giving_up_vectorising_in_one_tile_spares_the_next():
    job = job_for(model=modules.ReadsItsLoss, model_options={"first": 2})
    engine, members = engine_for(BatchedEngine, job), np.tile([True, False, False], (4, 1))
    engine.path._most_lanes = lambda rows: 2
    arguments = starts(job, 4), members, batches_of(job)
    torch.testing.assert_close(
        engine.updates(*arguments), engine_for(ReferenceEngine, job).updates(*arguments)
    )


def test_seed_everything_does_not_reach_the_clients_dropout(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert_agrees_with_reference(job_for(model=modules.with_dropout), MEMBERS[::2] * [False, True, False])
    assert os.environ["PL_GLOBAL_SEED"] == "7"


def test_a_small_step_takes_one_thread_and_gives_the_others_back():
    class Counts(modules.Lit):
        def training_step(self, batch, batch_idx):
            seen.add(torch.get_num_threads())
            return super().training_step(batch, batch_idx)

    seen, job = set(), dataclasses.replace(job_for(model=Counts), threads=2)
    engine = engine_for(BatchedEngine, job)
    seen.clear()
    with job.limit_threads():
        engine.updates(starts(job), MEMBERS, batches_of(job))
        assert (seen, torch.get_num_threads()) == ({1}, 2)
