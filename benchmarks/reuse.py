"""Gradient reuse: its speed, its sampling error, and its memory on a long recording of a large model.

    python -m benchmarks.reuse speed     # needs the Adult data set
    python -m benchmarks.reuse sampling
python -m benchmarks.reuse memory    # writes 3.2 GB to a temporary folder; Linux or macOS

The exit status is 1 if the target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn

from benchmarks.fixed_work import estimate, load_dataset
from flce.recording import Recorder, open_recording
from flce.settings import Settings
from flce.valuing.runner import MethodRunner

FLAT = 1.1
"""Ten times the rounds may raise the peak memory by this factor."""


def speed() -> bool:
    """Value 8-client Adult by each method on one thread, in CPU seconds, at the paper's settings."""
    federation = load_dataset("adult", partition="label")
    estimate(federation, method="one-round", rounds=2, cache=False, threads=1)  # Loads the engine.
    seconds, values = {}, {}
    print("method       CPU s  speed-up  scorings  correlation with shapley  engine")
    for method in ("shapley", "multi-round", "gtg-shapley", "one-round"):
        started = time.process_time()
        valuation = estimate(
            federation, method=method, checkpoint="last", empty="constant", cache=False, threads=1
        )
        seconds[method], values[method] = (
            time.process_time() - started,
            list(valuation.contributions.values()),
        )
        print(
            f"{method:12} {seconds[method]:5.2f} {seconds['shapley'] / seconds[method]:8.1f}x "
            f"{valuation.evaluations:9,} {np.corrcoef(values[method], values['shapley'])[0, 1]:25.2f}  "
            f"{valuation.engine}"
        )
    return seconds["multi-round"] < seconds["shapley"]


def sampling() -> bool:
    """Compare sampled rounds with exact ones, on 12-client Tic-Tac-Toe, over 30 seeds of the sampler."""
    federation = load_dataset("tictactoe", clients=12, partition="label")
    runner = MethodRunner(federation, Settings.parse({"rounds": 20, "cache": False, "threads": 1}))
    exact = runner.value("multi-round", budget=2**12 - 1)
    truth = np.array(list(exact.contributions.values()))
    print(f"exact: {exact.evaluations:,} scorings; contributions of {truth.min():.3f} to {truth.max():.3f}")
    print("method       budget  scorings   RMSE  mean margin  coverage")
    untruncated, coverages = {"round_truncation": 0, "truncation": 0}, []
    for name, method, budget, options in (
        ("multi-round", "multi-round", 120, {}),
        ("multi-round", "multi-round", 1023, {}),
        ("gtg, uncut", "gtg-shapley", 1023, untruncated),
        ("gtg-shapley", "gtg-shapley", 1023, {}),
    ):
        runs = [runner.value(method, budget=budget, options=options, seed=seed) for seed in range(30)]
        errors = np.array([list(run.contributions.values()) for run in runs]) - truth
        scorings = np.mean([run.evaluations for run in runs])
        line = f"{name:12} {budget:6} {scorings:9,.0f} {np.sqrt(np.mean(errors**2)):6.3f}"
        if intervals := [list(run.intervals.values()) for run in runs if run.intervals]:
            margins = np.diff(intervals)[..., 0] / 2
            coverages.append(float((np.abs(errors) <= margins).mean()))
            line += f" {margins.mean():12.3f} {coverages[-1]:9.0%}"
        print(line)
    return min(coverages) >= 0.93


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(1_000, 1_000), nn.ReLU(), nn.Linear(1_000, 1))


def write_recording(directory: str, rounds: int) -> None:
    """Record three clients that each take one step a round on new rows."""
    torch.manual_seed(0)
    model = network()

    def draw(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        features = torch.randn(rows, 1_000)
        return features, (features[:, :1] > 0).float()

    recorder = Recorder(directory, model.state_dict(), strategy="fedavg", test=draw(100))
    for _ in range(rounds):
        replies = {}
        for name in "abc":
            features, targets = draw(16)
            model.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(features), targets).backward()
            local = {
                key: p.detach().add(p.grad, alpha=-0.1)
                for key, p in model.named_parameters()
                if p.grad is not None
            }
            replies[name] = (local, 16)
        model.load_state_dict({key: sum(local[key] for local, _ in replies.values()) / 3 for key in local})
        recorder.add_round(replies, model.state_dict())


def memory() -> bool:
    """Value the first 20 rounds and then all 200, and compare the process's peak memory after each."""
    peaks = []
    with tempfile.TemporaryDirectory() as directory:
        write_recording(directory, 200)
        print("rounds  CPU s  peak MB")
        for rounds in (20, 200):
            started = time.process_time()
            estimate(open_recording(directory, model=network, rounds=rounds, device="cpu", threads=1))
            unit = 1 if sys.platform == "darwin" else 1024
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)
            print(f"{rounds:6} {time.process_time() - started:6.1f} {peaks[-1]:8.0f}")
    print(f"ratio {peaks[1] / peaks[0]:.2f}; target at most {FLAT}")
    return peaks[1] <= FLAT * peaks[0]


if __name__ == "__main__":
    benchmarks = {"speed": speed, "sampling": sampling, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    sys.exit(0 if benchmarks[parser.parse_args().benchmark]() else 1)
