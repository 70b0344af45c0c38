"""Falling back to the CPU, halving work and warming up, on a pretend GPU."""

import time

import numpy as np
import pytest
import torch
from torch import nn

import flce
from flce.core.clock import clock
from flce.core.errors import InputError
from flce.core.memory import Halving, NoRoomError
from flce.engines.batched import engine as batched
from flce.engines.batched.block import Block
from flce.engines.guarded import GuardedEngine
from flce.federated.coordinator import Coordinator
from flce.live.protocol.payload import ModelPayload
from flce.rounds.trained import TrainedHistory
from flce.training.execution import Execution
from tests.engines import modules
from tests.engines.jobs import MEMBERS, batches_of, evaluator_for, job_for, starts
from tests.federations import make_federation
from tests.live.sites import InProcess, make_site, write_files
from tests.pretend_cuda import MismatchError, pretend_cuda

FEDERATION = make_federation()
SETTINGS = {"rounds": 1, "utility": "log-loss", "cache": False, "threads": 1}


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """Each halving collects garbage, which takes longer than these tests do."""
    monkeypatch.setattr("gc.collect", lambda: None)


def guarded(job):
    return GuardedEngine("batched", job, list(job.federation.clients.values()))


def assert_falls_back(caplog, cause, **settings):
    found = flce.estimate(FEDERATION, **SETTINGS, **settings)
    expected = flce.estimate(FEDERATION, device="cpu", **SETTINGS, **settings)
    assert found.contributions == pytest.approx(expected.contributions, abs=1e-6)
    (warning,) = (message for message in caplog.messages if "GPU" in message)
    assert cause in warning
    with pytest.raises(InputError, match=f"{cause}.*--device cpu"):
        flce.estimate(FEDERATION, device="cuda", **SETTINGS, **settings)
    return found


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.cat([there, torch.ones(2)]),
        lambda there: torch.ones(2)[there.long()],
        lambda there: torch.ones(()).add_(there[0]),
        lambda there: there.__setitem__([0, 1], torch.ones(2)),
        lambda there: there.exp().numpy(),
        lambda there: np.asarray(there),
        lambda there: there.long() @ there.long(),
        lambda there: there.normal_(generator=torch.Generator()),
        lambda there: torch.func.vmap(lambda lane: lane * torch.ones(2))(there.expand(3, 2)),
        lambda there: (there.requires_grad_().sum().backward(), there.grad.numpy()),
    ],
)
def test_the_pretend_gpu_refuses_what_cuda_does(mistake):
    with pretend_cuda(), pytest.raises(MismatchError):
        mistake(torch.ones(2, device="cuda"))


def test_the_pretend_gpu_catches_a_mismatch_planted_in_the_engine(monkeypatch):
    """The clients' weights stay on the host. The fallback hides that from the result, not from the card."""
    monkeypatch.setattr(batched, "upload", lambda array, device: torch.from_numpy(array))
    with pretend_cuda() as card:
        flce.estimate(FEDERATION, **SETTINGS)
    assert card.mismatches == ["mul expected all tensors to be on the same device, but found cuda:0 and cpu."]


def test_a_card_that_does_not_work_is_passed_over(card, caplog):
    card.fault = RuntimeError("CUDA error: no kernel image is available")
    assert assert_falls_back(caplog, "no kernel image", repeats=2).engine == "compiled"


def test_a_card_that_dies_in_the_warm_up_is_never_touched_again(card, caplog, monkeypatch):
    def die(*_):
        card.fault = RuntimeError("CUDA error: an illegal memory access")
        raise card.fault

    monkeypatch.setattr(Block, "train", die)
    assert assert_falls_back(caplog, "illegal memory access").engine == "compiled"


def test_rows_that_do_not_fit_on_the_card_stay_on_the_cpu(card, caplog):
    card.most_bytes = 1_000
    assert_falls_back(caplog, "out of memory")


class LeavesATensorBehind(modules.Lit):
    def __init__(self, n_features, first):
        super().__init__(n_features)
        self.scales, self.first = torch.ones(n_features), first

    def training_step(self, batch, batch_idx):
        features = batch[0] * self.scales if batch_idx >= self.first else batch[0]
        return super().training_step((features, batch[1]), batch_idx)


@pytest.mark.parametrize("first", [0, 2], ids=["in the warm-up", "in a later step"])
def test_a_model_that_fails_on_the_card_runs_on_the_cpu(first, caplog):
    with pretend_cuda():
        options = {"model_options": {"first": first}, "batch_size": 16}
        assert_falls_back(caplog, "same device", model=LeavesATensorBehind, **options)


def test_a_model_that_fails_anywhere_is_not_blamed_on_the_card(card):
    class Broken(modules.Lit):
        def training_step(self, batch, batch_idx):
            raise KeyError("dose")

    with pytest.raises(InputError, match="dose") as caught:
        flce.estimate(FEDERATION, model=Broken, **SETTINGS)
    assert "GPU" not in str(caught.value) and not card.was_given_up


def test_a_card_that_dies_in_training_stops_the_run_with_a_remedy(card):
    job = job_for(device="auto")
    engine, params = guarded(job), starts(job)
    card.fault = RuntimeError("CUDA error: unspecified launch failure")
    with pytest.raises(InputError, match=r"launch failure.*Use --device cpu"):
        engine.updates(params, MEMBERS, batches_of(job))


def test_a_recordings_model_that_fails_on_the_card_is_scored_on_the_cpu():
    class Network(nn.Linear):
        def forward(self, features):
            return super().forward(features * torch.ones(4))

    def model(step):
        return {"weight": np.full((1, 4), step, np.float32), "bias": np.zeros(1, np.float32)}

    test = FEDERATION.test
    recorder = flce.Recorder("run", model(0), strategy="fedavg", test=(test.features, test.targets))
    recorder.add_round({"a": (model(1), 10), "b": (model(-0.5), 10)}, model(0.25))
    expected = flce.estimate(flce.open_recording("run", model=Network(4, 1)), cache=False)
    with pretend_cuda() as card:
        found = flce.estimate(flce.open_recording("run", model=Network(4, 1)), cache=False)
        assert card.was_given_up
    assert found.contributions == expected.contributions


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        None,
    ],
)
def test_work_is_halved_until_it_fits_and_stays_so(error):
    sizes, halving, room = [], Halving("adding"), 3

    def work(part):
        sizes.append(part.stop - part.start)
        if sizes[-1] > room:
            raise error or torch.empty(2**60, dtype=torch.uint8)
        return list(range(10))[part]

    assert list(halving.parts(10, work)) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    assert (list(halving.parts(3, work)), sizes[:3]) == ([[0, 1], [2]], [10, 5, 2])
    room = 0
    with pytest.raises(NoRoomError, match=r"even one at a time\. Lower --batch-size"):
        list(halving.parts(3, work))


def cramp(monkeypatch, owner, method, most):
    """Let a method, whose first argument has a row for each model, run out of memory past some of them."""
    real, refused = getattr(owner, method), []

    def cramped(self, models, *rest):
        if len(models) > most:
            refused.append(len(models))
            raise torch.OutOfMemoryError
        return real(self, models, *rest)

    monkeypatch.setattr(owner, method, cramped)
    return refused


def test_an_engine_gives_the_same_in_halves(card, monkeypatch):
    job = job_for(device="cuda")
    params, batches, weights = starts(job), batches_of(job), (MEMBERS / 3).astype(np.float32)
    test_set = evaluator_for(batched.BatchedEngine, job).test_set
    calls = {
        "updates": (MEMBERS, batches),
        "mean_update": (weights, batches),
        "average_rounds": (weights, [batches] * 2),
        "predict": (job.test,),
        "score": (job.test,),
        "score_in_detail": (job.test, test_set),
    }
    for method, arguments in calls.items():
        engine = guarded(job)
        expected = getattr(engine.inner, method)(params, *arguments)
        with monkeypatch.context() as patch:
            refused = cramp(patch, batched.BatchedEngine, method, 1)
            found = getattr(engine, method)(params, *arguments)
        np.testing.assert_allclose(*(torch.as_tensor(each).cpu() for each in (found, expected)), atol=1e-5)
        assert refused == [3]


def test_a_history_and_a_forecast_halve_their_chunks(monkeypatch):
    evaluator = evaluator_for(batched.BatchedEngine, job_for(rounds=1))
    history = TrainedHistory(evaluator.coordinator, None, tuple(FEDERATION.clients))
    expected = evaluator.coordinator.play_all(MEMBERS)
    refused, evaluator.capacity = cramp(monkeypatch, Coordinator, "play", 2), 4
    torch.testing.assert_close(torch.cat(list(history._trainings.final_models(MEMBERS))), expected)
    assert evaluator.seconds_per_coalition() > 0 and refused[0] == 3


def test_a_live_site_halves_a_stack_on_its_card_and_on_its_host(card, monkeypatch):
    from flce.live.connect import open_live

    def value(device):
        sites = [make_site(path) for path in write_files(sizes={"north": 60, "south": 40, "east": 40})]
        for site in sites:
            site._execution = Execution(threads=1, device=device)
        return flce.estimate(
            open_live({"target": "y"}, InProcess(sites)), **SETTINGS | {"rounds": 2}
        ).contributions

    expected = value("cpu")
    refusals = [cramp(monkeypatch, batched.BatchedEngine, name, 1) for name in ("updates", "predict")]
    refusals.append(cramp(monkeypatch, ModelPayload, "whole_models", 3))
    assert value("auto") == pytest.approx(expected, abs=1e-5)
    assert all(refusals) and not card.was_given_up


def test_the_clock_stands_still_during_the_warm_up(card, monkeypatch):
    job, train, now = job_for(device="cuda"), Block.train, [0.0]

    def slow(*arguments):
        now[0] += 100
        return train(*arguments)

    monkeypatch.setattr(Block, "train", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock, "_lost", 0.0)
    engine = guarded(job)
    assert (now[0], clock.now()) == (100, 0)
    engine.updates(starts(job), MEMBERS, batches_of(job))
    assert clock.now() == now[0] - 100 > 0
