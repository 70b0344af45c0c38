"""The recorder under NVIDIA FLARE's real controllers, against the same federation played by hand."""

import json
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch

import flce
from flce.core.errors import InputError
from flce.recording import Recorder, open_recording
from flce.recording.manifest import read_manifest
from tests.recordings import DATA, accuracy, initial, local_model, write_recording

pytest.importorskip("nvflare", reason="needs the flare extra")

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import make_reply
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.abstract.model_persistor import ModelPersistor
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.shareablegenerators import FullModelShareableGenerator
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.app_opt.pt.fedopt import PTFedOptModelShareableGenerator
from nvflare.app_opt.pt.fedopt_ctl import FedOpt
from nvflare.fuel.utils.class_utils import instantiate_class

from flce.recording.flare import FlareRecorder
from tests.recording.flare_server import run_job

EVERYONE = tuple(DATA)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"connects to {address}"))


class Persistor(ModelPersistor):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def load_model(self, fl_ctx):
        return make_model_learnable(dict(self.model), {})

    def save_model(self, model, fl_ctx):
        self.model = dict(model["weights"])


def site(name, differences=False, fails_in=None, tensors=False, steps=True, times=1):
    def train(message):
        task = FLModelUtils.from_shareable(message)
        if task.current_round == fails_in:
            return make_reply(ReturnCode.EXECUTION_EXCEPTION)
        start = {key: np.asarray(array) for key, array in task.params.items()} or initial()
        model = local_model({key: start[key] for key in initial()}, *DATA[name])
        arrays = {key: model[key] - start[key] if differences else model[key] for key in model}
        arrays = {key: times * array for key, array in arrays.items()}
        arrays |= {"count": np.float32([len(name)])} if "count" in start else {}
        reply = FLModel(
            ParamsType.DIFF if differences else ParamsType.FULL,
            {key: torch.tensor(array) if tensors else array for key, array in arrays.items()},
            meta={"NUM_STEPS_CURRENT_ROUND": len(DATA[name][1])} if steps else {},
        )
        return FLModelUtils.to_shareable(reply)

    return train


def run(recorder, sites, controller="FedAvg", kind="WEIGHTS", start=None, **options):
    """Train for three rounds, and return the last model that FLARE saved."""
    persistor = Persistor(initial() if start is None else start)
    common = {"num_rounds": 3, "persistor_id": "persistor", "task_check_period": 0.005}
    common["memory_gc_rounds"] = 0  # Collecting garbage after each round takes seconds in a long test run.
    components = {"persistor": persistor, "recorder": recorder}
    if controller == "FedAvg":
        run_job(FedAvg(num_clients=3, ignore_result_error=True, **common, **options), sites, **components)
    elif controller == "FedOpt":
        run_job(FedOpt(num_clients=3, **common, **options), sites, **components)
    else:
        generator = options.pop("generator", FullModelShareableGenerator())
        run_job(
            ScatterAndGather(3, wait_time_after_min_received=0, ignore_result_error=True, **common),
            sites,
            aggregator=InTimeAccumulateWeightedAggregator(expected_data_kind=kind, **options),
            shareable_generator=generator,
            **components,
        )
    return persistor.model


def everyone(**options):
    return {name: site(name, **options) for name in DATA}


def assert_same_rounds(actual, expected):
    ours, theirs = (read_manifest(Path(folder)).rounds for folder in (actual, expected))
    assert [entry.weights for entry in ours] == [entry.weights for entry in theirs]
    for path in Path(expected).glob("[ir]*.npy"):
        np.testing.assert_allclose(np.load(Path(actual, path.name)), np.load(path), atol=1e-6)


@pytest.mark.parametrize("controller", ["FedAvg", "ScatterAndGather"])
@pytest.mark.parametrize("kind", ["WEIGHTS", "WEIGHT_DIFF"])
def test_a_job_is_recorded_as_it_ran_without_the_site_that_failed(controller, kind):
    differences = kind == "WEIGHT_DIFF"
    sites = everyone(differences=differences) | {"b": site("b", differences, fails_in=1)}
    saved = run(FlareRecorder("flare"), sites, controller, kind)
    expected = write_recording("by-hand", [EVERYONE, ("a", "liar"), EVERYONE])
    np.testing.assert_allclose(saved["weight"], expected["weight"], atol=1e-6)
    assert_same_rounds("flare", "by-hand")


@pytest.mark.parametrize("controller", ["FedAvg", "ScatterAndGather"])
def test_aggregation_weights_and_tensors_replay_and_the_liar_comes_last(controller):
    rows = {name: len(targets) for name, (_, targets) in DATA.items()}
    recorder = FlareRecorder("flare", aggregation_weights=rows)
    saved = run(recorder, everyone(tensors=True, steps=False), controller, aggregation_weights=rows)
    valuation = flce.estimate(open_recording("flare", evaluate=accuracy), method="multi-round")
    gain = accuracy({key: np.asarray(array) for key, array in saved.items()}) - accuracy(initial())
    assert sum(valuation.contributions.values()) == pytest.approx(gain)
    assert valuation.contributions["liar"] < 0 < valuation.contributions["b"]
    assert valuation.diagnostics["rounds_not_replayed"] == 0


def assert_replays(saved):
    history = open_recording("flare")
    rounds = list(history)
    assert len(rounds) == 3 and history.diagnostics["replay_gap"] < 1e-3
    np.testing.assert_allclose(rounds[-1].end[:3], saved["weight"][0], atol=1e-6)


@pytest.mark.parametrize(
    ("controller", "optimizer", "arguments"),
    [
        ("FedOpt", "SGD", {"lr": 1.0, "momentum": 0.6}),
        ("FedOpt", "Adam", {"lr": 0.1}),
        ("ScatterAndGather", "Adagrad", {"lr": 0.1}),
    ],
)
def test_fedopt_replays_with_its_optimizer_its_schedule_and_its_averaged_buffers(
    controller, optimizer, arguments
):
    network, start = torch.nn.Linear(3, 1), initial() | {"count": np.float32([0])}
    network.register_buffer("count", torch.zeros(1))
    network.load_state_dict({key: torch.tensor(array) for key, array in start.items()})
    options = {
        "source_model": network,
        "optimizer_args": {"path": f"torch.optim.{optimizer}", "args": dict(arguments)},
        "lr_scheduler_args": {"path": "torch.optim.lr_scheduler.ExponentialLR", "args": {"gamma": 0.5}},
        "device": "cpu",
    }
    if controller != "FedOpt":
        options = {"generator": PTFedOptModelShareableGenerator(**options)}
    sites = everyone(differences=True)
    assert_replays(run(FlareRecorder("flare"), sites, controller, "WEIGHT_DIFF", start, **options))


@pytest.mark.parametrize("kind", ["WEIGHTS", "WEIGHT_DIFF"])
def test_replies_that_the_sites_have_weighted_are_recorded_as_their_models(kind):
    sites = {name: site(name, kind == "WEIGHT_DIFF", times=len(DATA[name][1])) for name in DATA}
    run(FlareRecorder("flare"), sites, "ScatterAndGather", kind, weigh_by_local_iter=False)
    write_recording("by-hand")
    assert_same_rounds("flare", "by-hand")


@pytest.mark.parametrize(
    ("controller", "options"),
    [
        ("ScatterAndGather", {"weigh_by_local_iter": False}),
        ("ScatterAndGather", {"aggregation_weights": {"a": 5}, "exclude_vars": "bias"}),
        ("FedAvg", {"aggregation_weights": {"a": 5}, "exclude_vars": "bias"}),
    ],
)
def test_the_aggregators_own_settings_are_followed(controller, options):
    sites = everyone(differences=True)
    assert_replays(run(FlareRecorder("flare"), sites, controller, "WEIGHT_DIFF", **options))


def test_a_job_without_an_initial_model_is_recorded_from_its_second_round(caplog):
    run(FlareRecorder("flare"), everyone(), start={}, model={})
    write_recording("by-hand", [EVERYONE] * 2, write_recording("first", [EVERYONE]))
    assert_same_rounds("flare", "by-hand")
    assert "no model in round 1" in caplog.text


def test_a_folder_with_another_run_stops_the_job_before_it_trains(caplog):
    write_recording("flare")
    saved = run(FlareRecorder("flare"), everyone())
    np.testing.assert_array_equal(saved["weight"], initial()["weight"])
    assert "Record a new run in a new folder" in caplog.text
    with pytest.raises(InputError, match="Unknown strategy"):
        FlareRecorder("flare", strategy="fedavgg")


def test_training_goes_on_when_the_disk_is_full(monkeypatch, caplog):
    expected, add_round = write_recording("by-hand"), Recorder.add_round

    def add_one_round(recorder, *arguments, **options):
        if recorder.n_rounds:
            raise OSError("No space left on device")
        add_round(recorder, *arguments, **options)

    monkeypatch.setattr(Recorder, "add_round", add_one_round)
    saved = run(FlareRecorder("flare"), everyone())
    np.testing.assert_allclose(saved["weight"], expected["weight"], atol=1e-6)
    assert open_recording("flare").n_rounds == 1
    assert "Recording stopped after round 1" in caplog.text


def test_the_manuals_job_exports_the_recorder_without_copying_flce():
    page = (Path(__file__).parents[2] / "docs/guides/recordings.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[1], {})
    (config,) = Path().rglob("config_fed_server.json")
    (component,) = json.loads(config.read_text())["components"]
    assert instantiate_class(component["path"], component["args"]).directory == "/srv/recordings/run-1"
    assert not list(Path().rglob("flare.py"))
