"""The batched engine's hand-written MLP, against a real Trainer."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.engines.batched import block, mlp
from flce.engines.batched.engine import BatchedEngine
from flce.engines.batched.tiles import Tile
from flce.engines.catalogue import choose_engine
from flce.engines.reference import ReferenceEngine
from flce.training.batches import Batches
from flce.training.strategies import weighted_mean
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

TASKS = ["binary", "multiclass", "regression"]


@pytest.mark.parametrize("task", TASKS)
def test_scores_agree_with_the_reference_over_rounds(task):
    job = job_for(make_federation(task, categories=1), rounds=3, local_epochs=2)
    expected = evaluator_for(ReferenceEngine, job).train(MEMBERS)
    np.testing.assert_allclose(evaluator_for(BatchedEngine, job).train(MEMBERS), expected, atol=1e-5)


@settings(max_examples=8)
@given(
    task=st.sampled_from(TASKS),
    sizes=st.tuples(*[st.integers(1, 12)] * 3),
    batch_size=st.sampled_from([1, 4, 5, 10**9]),
    hidden=st.integers(1, 4),
    mu=st.sampled_from([0, 3]),
)
def test_updates_agree_with_the_reference_at_any_shape(task, sizes, batch_size, hidden, mu):
    strategy = {"strategy": "fedprox", "strategy_options": {"mu": mu}}
    job = job_for(make_federation(task, sizes), batch_size=batch_size, hidden=hidden, **strategy)
    assert_agrees_with_reference(job, MEMBERS[:2])


def test_a_straggler_stops_where_its_batches_do():
    job = job_for(local_epochs=2)
    whole = batches_of(job)
    assert_agrees_with_reference(job, batches=[Batches(whole[0].order, whole[0].bounds[:2]), *whole[1:]])


def test_the_mlp_takes_images():
    assert_agrees_with_reference(job_for(images((2, 3, 3))), MEMBERS[:1])


def test_the_mean_update_is_the_mean_of_the_updates():
    job = job_for()
    engine, params, batches = engine_for(BatchedEngine, job), starts(job), batches_of(job)
    weights = np.array([[0.5, 0.3, 0.2], [0.9, 0, 0.1], [0, 1, 0]], dtype=np.float32)
    expected = weighted_mean(engine.updates(params, MEMBERS, batches), torch.tensor(weights))
    torch.testing.assert_close(engine.mean_update(params, weights, batches), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("memory", [1, 10_000, 2**22])
def test_neither_tiles_nor_batch_mates_nor_earlier_calls_change_an_update(memory, monkeypatch):
    job = job_for(make_federation(sizes=(40, 3, 25, 25, 70)))
    members = np.random.default_rng(0).random((9, 5)) < [0.9, 0.5, 0.1, 0.5, 0]
    params, batches = starts(job, 9), batches_of(job)
    alone = [engine_for(BatchedEngine, job).updates(params[[i]], members[[i]], batches) for i in range(9)]
    outputs = engine_for(BatchedEngine, job).predict(params, job.test)
    monkeypatch.setattr(mlp, "step_memory", lambda *_: memory)
    engine = engine_for(BatchedEngine, job)
    engine.updates(params * torch.nan, members, batches_of(job, 2))
    torch.testing.assert_close(engine.updates(params, members, batches), torch.cat(alone), atol=1e-6, rtol=0)
    torch.testing.assert_close(engine.predict(params, job.test), outputs)


def test_coalitions_with_one_model_share_each_clients_training():
    job = job_for()
    engine, params = engine_for(BatchedEngine, job), starts(job, 1).repeat(3, 1)
    expected = engine_for(ReferenceEngine, job).updates(params, MEMBERS, batches_of(job))
    torch.testing.assert_close(engine.updates(params, MEMBERS, batches_of(job)), expected, atol=1e-6, rtol=0)
    assert engine.path._block.width == 1


def test_a_diverged_coalition_does_not_infect_its_batch_mates():
    job = job_for()
    engine, params = engine_for(BatchedEngine, job), starts(job)
    params[0] = torch.nan
    assert engine.updates(params, MEMBERS, batches_of(job))[1:].isfinite().all()
    assert engine.score(params, job.test).isnan().all(dim=1).tolist() == [True, False, False]


@pytest.mark.parametrize("place", ["__init__", "_error"])
def test_the_engine_works_on_after_running_out_of_memory(place, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError

    job = job_for()
    engine, arguments = engine_for(BatchedEngine, job), (starts(job), MEMBERS, batches_of(job))
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(block.Block, place, fail)
        engine.updates(*arguments)
    assert engine.path._block is None
    assert torch.equal(engine.updates(*arguments), engine_for(BatchedEngine, job).updates(*arguments))


def test_a_chunk_has_room_for_the_updates_of_a_hundred_clients():
    job = job_for(make_federation(sizes=[2] * 100, numbers=200), hidden=128)
    assert 2**26 < engine_for(BatchedEngine, job).capacity() * 100 * starts(job, 1).nbytes < 2**29


@given(st.lists(st.integers(1, 20), max_size=12), st.integers(20, 100), st.floats(1, 4))
def test_packing_keeps_the_order_the_room_and_the_slack(widths, most_lanes, slack):
    groups = list(mlp.pack((Tile(i, np.arange(n)) for i, n in enumerate(widths)), most_lanes, slack))
    assert [tile.client for group in groups for tile in group] == list(range(len(widths)))
    for group in groups:
        lanes = [len(tile.coalitions) for tile in group]
        assert len(lanes) * max(lanes) <= min(most_lanes, slack * sum(lanes))


def test_auto_takes_the_batched_engine_for_a_model_that_is_not_compiled():
    job = job_for(model=modules.with_dropout)
    assert choose_engine("auto", job) is BatchedEngine
    with pytest.raises(InputError, match="Use --engine auto"):
        choose_engine("compiled", job)
    with pytest.raises(InputError, match="Did you mean 'batched'"):
        choose_engine("bached", job)
