"""What can be shown about the GPU path without a GPU."""

import contextlib
import dataclasses
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import gpu
from flce.core.errors import InputError
from flce.engines.batched import block, device
from flce.engines.batched.engine import BatchedEngine
from tests.engines.jobs import MEMBERS, engine_for, evaluator_for, job_for
from tests.federations import make_federation


class ScoreLog(TorchDispatchMode):
    """Stands in for a CUDA graph: it runs the same kernels on the same memory again, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        result = kernel(*args, **(kwargs or {}))
        self.calls.append((kernel, args, kwargs or {}, result))
        return result

    def replay(self):
        for kernel, args, kwargs, result in self.calls:
            new = kernel(*args, **kwargs)
            if new is not None and new.data_ptr() != result.data_ptr():
                result.copy_(new)


def play(job, rounds):
    coordinator = evaluator_for(BatchedEngine, job).coordinator
    params, state = coordinator.start(len(MEMBERS))
    params[:, 0] += torch.arange(len(MEMBERS), device=params.device)
    for number in range(1, rounds + 1):
        params, state = coordinator.play(params, state, MEMBERS, number)
    return params


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_steps_recorded_in_the_first_round_replay_in_the_later_ones(task, monkeypatch):
    tapes = []

    class Taping(device.Launcher):
        def __init__(self, device):
            super().__init__(device)
            self._pool = "a pool"

        def _step_and_capture(self, step):
            with ScoreLog() as score_log:
                step()
            tapes.append(score_log)
            return score_log.replay

    federation = make_federation(task, sizes=(30, 90, 60))
    job = job_for(federation, strategy="fedprox", strategy_options={"mu": 1, "stragglers": 0.3})
    expected = play(job, 4)
    monkeypatch.setattr(block, "Launcher", Taping)
    assert torch.equal(play(job, 4), expected)
    assert len(tapes) == 3  # One for each number of clients that are still at work.


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_round_never_reads_from_the_device(task):
    """Meta tensors hold no values, so any read raises, as does mixing them with tensors left on the host."""
    job = dataclasses.replace(job_for(make_federation(task)), device=torch.device("meta"))
    engine = engine_for(BatchedEngine, job)
    scores = engine.score(play(job, 1), job.test)
    assert scores.is_meta
    assert scores.shape == (3, len(job.metrics))


def test_a_capture_neither_finds_nor_leaves_a_shared_cublas_workspace(monkeypatch):
    """As in torch, the first product on a stream makes a workspace, in a graph's pool during a capture."""
    workspaces, used, pool = [], [], ["shared"]

    @contextlib.contextmanager
    def capture(*arguments, **options):
        pool.append("the graph's")
        yield
        pool.pop()

    def step():
        workspaces[:] = workspaces or pool[-1:]
        used.extend(workspaces)

    monkeypatch.setattr(torch, "cuda", MagicMock(graph=capture))
    monkeypatch.setattr(device, "_side_stream", MagicMock())
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", workspaces.clear, raising=False)
    device.Launcher(torch.device("cuda")).repeat("key", step, 1)
    assert (used, workspaces) == (["shared", "the graph's"], [])


def test_memory_that_torch_has_cached_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (600, 10_000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 500)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 200)
    assert device.chunk_memory(torch.device("cuda:0")) == (600 + 500 - 200) // 3


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="Use --device cpu"):
        job_for(device="cuda:99")


@pytest.mark.parametrize(("patience", "is_met"), [(600, True), (0, False)])
def test_the_benchmark_adds_clients_while_that_is_worth_the_wait(patience, is_met, monkeypatch, capsys):
    case, timed = gpu.Case("small", rows=200, shape=(6,), classes=2, settings={"rounds": 1}), gpu.time_shapley
    monkeypatch.setattr(gpu, "time_shapley", lambda case, _, device: timed(case, 2, device))
    monkeypatch.setattr(gpu, "PATIENCE", patience)
    assert gpu.print_shapley(case, 12, "cpu") == is_met
    assert ("| 12 | 4,095 |" in capsys.readouterr().out) == is_met


def test_the_benchmarks_plain_loop_trains_what_the_engine_does():
    case = gpu.Case("small", rows=200, shape=(6,), classes=2, settings={"rounds": 2, "batch_size": 16})
    result = gpu.measure(case, n_clients=3, device="cpu")
    assert result.coalitions == 7
    np.testing.assert_allclose(result.log_loss, result.plain_log_loss, atol=1e-5)
