"""The inputs and commands behind 6717c59.zip."""

import shutil
from pathlib import Path

import numpy as np

NETS = """
import pytorch_lightning as pl
import torch
from torch import nn


def plain(n_features, n_outputs, width=4):
    layers = nn.Linear(n_features, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, n_outputs))


def linear():
    return nn.Linear(2, 1)


class Lit(pl.LightningModule):
    def __init__(self, n_features):
        super().__init__()
        self.layer = nn.Linear(n_features, 1)

    def forward(self, features):
        return self.layer(features)[:, 0]

    def training_step(self, batch):
        return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1].float())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


def margin(outputs, targets):
    return (outputs.tanh() * (2 * targets - 1)).mean()
"""
SITES = "--data sites.csv --target outcome --client-column site"
RECORDED = "--recording recording --model pinned_nets:linear"
ESTIMATES = {
    "exact": f"{SITES} --rounds 6 --repeats 2 --pot 1000",
    "regression": "--data sites.csv --target dose --client-column site --rounds 8 --pot 10",
    "strategy": f"{SITES} --rounds 3 --strategy fedadam --strategy-option tau=0.01 --client-fraction 0.7",
    "attacked": f"{SITES} --rounds 3 --attack flip-labels --attacker north --attack-ratio 0.8",
    "surrogate": "--dataset tictactoe --clients 6 --rounds 3 --method surrogate-shapley --budget 30 --pot 50",
    "core": "--dataset digits --clients 3 --partition label --rounds 2 --method least-core",
    "own-module": f"{SITES} --rounds 3 --model pinned_nets:plain --model-option width=3",
    "own-lightning": f"{SITES} --rounds 3 --model pinned_nets:Lit --metric pinned_nets:margin",
    "reuse": f"{SITES} --rounds 6 --method multi-round --utility log-loss --pot 10",
    "volume": f"{SITES} --utility volume",
    "table": "--utilities utilities.csv --pot 60",
    "recorded": f"{RECORDED} --utility log-loss --pot 10",
    "cosine": "--recording recording",
}
OTHERS = {
    "compare": f"compare {SITES} --rounds 6 --methods shapley,tmc-shapley --budget 5 --seeds 2 --pot 10",
    "tune": f"tune {SITES} --rounds 3 --trials 2",
    "tune-own": f"tune {SITES} --rounds 2 --trials 1 --model pinned_nets:plain",
    "tuned": f"estimate {SITES} --tuned",
    "benchmark": "benchmark effectiveness --dataset tictactoe --seeds 1 --clients 3 --rounds 2",
}
COMMANDS = {name: f"estimate {flags}" for name, flags in ESTIMATES.items()} | OTHERS


def write_inputs():
    import flce

    rng = np.random.default_rng(0)
    lines = ["site,patient_id,dose,age,ward,outcome"]
    for row in range(240):
        site = ["north", "south", "Hôpital 3"][row % 6 % 4 % 3]
        age = int(rng.integers(20, 90))
        dose = round(age / 20 + rng.normal() / 2, 2)
        outcome = "cured" if dose + rng.normal() / 2 > 2.7 else "ill"
        lines.append(
            f"{site},{7 * row + 1000},{dose},{age if row % 17 else ''},{'abc'[row % 5 % 3]},{outcome}"
        )
    Path("sites.csv").write_text("\n".join(lines), encoding="utf-8")
    Path("utilities.csv").write_text("coalition,utility\nA,0\nB,0\nC,0\nA+B,0\nA+C,1\nB+C,1\nA+B+C,1\n")
    Path("pinned_nets.py").write_text(NETS)

    features = rng.normal(size=(50, 2)).astype(np.float32)
    model = {"weight": np.float32([[0.1, -0.2]]), "bias": np.float32([0.05])}
    recorder = flce.Recorder("recording", model, strategy="fedavg", test=(features, features.sum(1) > 0))
    for _ in range(3):
        steps = {"a": [0.3, 0.2], "b": [0.1, 0.3], "c": [-0.1, 0.05]}
        sent = {name: model | {"weight": model["weight"] + np.float32(step)} for name, step in steps.items()}
        model = model | {"weight": np.mean([local["weight"] for local in sent.values()], axis=0)}
        recorder.add_round({name: (local, 10) for name, local in sent.items()}, model)


def finish(run_json):
    """Store what no command above writes, and return what else the release printed."""
    printed = {
        "verify": run_json("verify results/exact"),
        "report": run_json("report results/exact --output again"),
        "studies": run_json("benchmark"),
    }
    shutil.rmtree("again")
    for chart in Path("results/benchmark").rglob("*.png"):
        chart.unlink()
    return printed
