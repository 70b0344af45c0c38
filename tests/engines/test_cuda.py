"""The engines on a CUDA GPU. Beside pytest these need only torch, Lightning and SciPy."""

import gc

import numpy as np
import pytest
import torch

from benchmarks.bare import bare_job
from flce.engines.batched.engine import BatchedEngine
from flce.engines.batched.stack import Stack
from flce.engines.reference import ReferenceEngine
from tests.engines import modules
from tests.engines.jobs import (
    MEMBERS,
    JobWithRows,
    assert_agrees_with_reference,
    batches_of,
    engine_for,
    evaluator_for,
    images,
    starts,
)
from tests.federations import make_federation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def job_for(federation=None, device="cpu", **settings):
    federation = federation or make_federation()
    job = bare_job(federation, device, **{"batch_size": 16, **settings})
    return JobWithRows(**vars(job), federation=federation)


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "fedmedian"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_gpu_scores_what_the_reference_does_on_the_cpu(task, strategy):
    federation, settings = make_federation(task, sizes=(90, 30, 60)), {"rounds": 3, "strategy": strategy}
    expected = evaluator_for(ReferenceEngine, job_for(federation, **settings)).train(MEMBERS)
    found = evaluator_for(BatchedEngine, job_for(federation, "cuda", **settings)).train(MEMBERS)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_after_the_first_round_the_host_only_replays_graphs_and_never_waits():
    job = job_for(make_federation(sizes=(90, 30, 60)), "cuda")
    rounds = evaluator_for(BatchedEngine, job).coordinator
    engine = rounds.client_group.engine.inner
    params, state = rounds.play(*rounds.start(3), MEMBERS, 1)
    engine.score(params, job.test)
    graphs = dict(engine.path._block._launcher._replays)
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.score(rounds.play(params, state, MEMBERS, 2)[0], job.test)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(graphs) == 3
    assert engine.path._block._launcher._replays == graphs


def test_a_narrower_chunk_reuses_the_graphs_and_gets_the_same_updates():
    job = job_for(device="cuda")
    engine, params, members = engine_for(BatchedEngine, job), starts(job, 4), np.ones((4, 3), dtype=bool)
    wide = engine.updates(params, members, batches_of(job))
    block = engine.path._block
    torch.testing.assert_close(engine.updates(params[1:], members[1:], batches_of(job)), wide[1:])
    assert engine.path._block is block


def fill_freed_memory():
    """Return tensors of NaN that take up the blocks which torch has just freed, or would hand out next."""
    return [torch.full((2**power,), torch.nan, device="cuda") for power in range(8, 25) for _ in range(2)]


@pytest.mark.parametrize("rows", [(90, 30, 60), (9000, 3000, 6000)])
def test_several_chunks_on_one_engine_score_what_fresh_engines_do(rows):
    """Each chunk is a `Trainer.fit`, which frees cuBLAS's workspaces. Long batches make cuBLAS use them."""
    job = job_for(make_federation(sizes=rows, numbers=64), "cuda", rounds=3, batch_size=rows[1] // 2)
    chunks = [MEMBERS, MEMBERS[::-1].copy(), MEMBERS[:2], MEMBERS]
    expected = [evaluator_for(BatchedEngine, job).train(chunk) for chunk in chunks]
    evaluator = evaluator_for(BatchedEngine, job)
    for chunk, scores in zip(chunks, expected, strict=True):
        bystanders = fill_freed_memory()
        np.testing.assert_allclose(evaluator.train(chunk), scores, atol=1e-4)
        assert all(tensor.isnan().all() for tensor in bystanders)


def test_graphs_outlive_another_engines_training():
    job = job_for(make_federation(sizes=(9000, 3000, 6000), numbers=64), "cuda", rounds=2, batch_size=1500)
    engine, params, batches = engine_for(BatchedEngine, job), starts(job), batches_of(job)
    before = engine.updates(params, MEMBERS, batches)
    graphs = dict(engine.path._block._launcher._replays)
    evaluator_for(BatchedEngine, job).train(MEMBERS)
    bystanders = fill_freed_memory()
    torch.testing.assert_close(engine.updates(params, MEMBERS, batches), before)
    assert engine.path._block._launcher._replays == graphs
    assert all(tensor.isnan().all() for tensor in bystanders)


def test_the_engine_works_on_after_the_gpu_runs_out_of_memory():
    job = job_for(device="cuda", hidden=4096)
    engine, params, batches = engine_for(BatchedEngine, job), starts(job, 512), batches_of(job)
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            engine.updates(params, np.ones((512, 3), dtype=bool), batches)
        gc.collect()
        found = engine.updates(params[:3], MEMBERS, batches)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    torch.testing.assert_close(found, engine_for(BatchedEngine, job).updates(params[:3], MEMBERS, batches))


@pytest.mark.parametrize("model", [modules.with_batch_norm, modules.Lit, modules.Awkward])
def test_modules_are_vectorised(model):
    assert assert_agrees_with_reference(job_for(device="cuda", model=model)).path.mode.learners is Stack


@pytest.mark.parametrize("model", [modules.with_dropout, modules.Noisy, modules.Recurrent, modules.Manual])
def test_modules_that_may_have_to_train_alone_agree_too(model):
    assert_agrees_with_reference(job_for(device="cuda", model=model), atol=1e-4)


def test_the_cnn_is_vectorised():
    job = job_for(images(), "cuda", model="cnn", lr=0.002)
    assert assert_agrees_with_reference(job, atol=1e-4).path.mode.learners is Stack
