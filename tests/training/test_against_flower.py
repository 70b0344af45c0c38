"""Flower's own strategies, driven in this process with no server, are the oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import build_strategy

ADAPTIVE = {"server_lr": 0.3, "tau": 0.05, "beta1": 0.7, "beta2": 0.8}
FLOWER_ADAPTIVE = {"eta": 0.3, "tau": 0.05, "beta_1": 0.7, "beta_2": 0.8}


@pytest.fixture
def flower(monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    strategies = pytest.importorskip("flwr.serverapp.strategy", reason="needs the flower extra")
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    return strategies


def flower_round(strategy, number, model, updates, rows):
    from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

    nodes = (np.flatnonzero(rows) + 10).tolist()
    grid = SimpleNamespace(get_node_ids=lambda: nodes)
    replies = []
    for message in strategy.configure_train(number, ArrayRecord([model]), ConfigRecord(), grid):
        client = message.metadata.dst_node_id - 10
        metrics = MetricRecord({"num-examples": int(rows[client])})
        content = RecordDict({"arrays": ArrayRecord([model + updates[client]]), "metrics": metrics})
        replies.append(Message(content, reply_to=message))
    return strategy.aggregate_train(number, replies)[0].to_numpy_ndarrays()[0]


@pytest.mark.parametrize(
    ("name", "options", "flower_name", "flower_options"),
    [
        ("fedavg", {}, "FedAvg", {}),
        ("fedprox", {}, "FedProx", {"proximal_mu": 0.01}),
        ("fedavgm", {"momentum": 0}, "FedAvgM", {}),
        ("fedavgm", {"server_lr": 0.5}, "FedAvgM", {"server_learning_rate": 0.5, "server_momentum": 0.9}),
        ("fedadagrad", {}, "FedAdagrad", {}),
        ("fedadagrad", {"server_lr": 0.3, "tau": 0.05}, "FedAdagrad", {"eta": 0.3, "tau": 0.05}),
        ("fedadam", {}, "FedAdam", {}),
        ("fedadam", ADAPTIVE, "FedAdam", FLOWER_ADAPTIVE),
        ("fedyogi", {}, "FedYogi", {}),
        ("fedyogi", ADAPTIVE, "FedYogi", FLOWER_ADAPTIVE),
        ("fedmedian", {}, "FedMedian", {}),
        ("fedtrimmedavg", {}, "FedTrimmedAvg", {}),
        ("fedtrimmedavg", {"trim": 0.34}, "FedTrimmedAvg", {"beta": 0.34}),
        ("krum", {}, "Krum", {}),
        ("krum", {"malicious": 1}, "Krum", {"num_malicious_nodes": 1}),
        (
            "krum",
            {"malicious": 1, "keep": 3},
            "MultiKrum",
            {"num_malicious_nodes": 1, "num_nodes_to_select": 3},
        ),
    ],
    ids=str,
)
def test_six_rounds_with_absent_clients_match_flower(flower, name, options, flower_name, flower_options):
    rng = np.random.default_rng(0)
    theirs = getattr(flower, flower_name)(**flower_options)
    server = Server(build_strategy(Training(strategy=name, strategy_options=options)), 12)
    model = rng.normal(size=12)
    params = torch.tensor(model[None], dtype=torch.float32)
    state = server.init(params)
    for number in range(1, 7):
        rows = rng.integers(1, 100, size=7)
        rows[rng.choice(7, number % 3, replace=False)] = 0
        updates = 0.1 * rng.normal(size=(7, 12)) - 0.1 * model
        model = flower_round(theirs, number, model, updates, rows)
        sent, weights = (torch.tensor(x[None], dtype=torch.float32) for x in (updates, rows / rows.sum()))
        params, state = server.aggregate(params, sent, weights, state, number)
        np.testing.assert_allclose(params[0], model, atol=2e-5)
