"""The peak memory of valuing four clients' LoRA training, against that of training one such model.

Run it as `python -m benchmarks.adapters`. It needs the `adapters` extra, and banking77's train.csv and
test.csv in the folder `banking77` of FLCE_DATA_DIR. Each side runs in a process of its own.
"""

import argparse
import json
import resource
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import flce
from benchmarks.fixed_work import estimate
from flce.core.paths import data_dir
from flce.data.lazy import read_rows

EXAMPLE = Path(__file__).parents[1] / "examples" / "lora" / "lora.py"
MOST_RATIO = 1.5
ROWS, BATCH_SIZE, ROUNDS = 16, 8, 2
"""Memory does not grow with a client's rows, so few keep the run short."""


def train_one_model(example: dict[str, Any], federation: flce.Federation) -> None:
    """Train on every client's rows in a plain loop."""
    model = example["with_lora"](federation.n_outputs)
    optimiser = torch.optim.Adam(model.parameters())
    for samples in list(federation.clients.values()) * ROUNDS:
        for rows in np.arange(len(samples)).reshape(-1, BATCH_SIZE):
            inputs = {name: torch.tensor(field) for name, field in read_rows(samples.features, rows).items()}
            optimiser.zero_grad()
            model(**inputs, labels=torch.tensor(samples.targets[rows])).loss.backward()
            optimiser.step()


def value_clients(example: dict[str, Any], federation: flce.Federation) -> None:
    """Train all 15 coalitions under two seeds, and examine the clients for flags."""
    settings = {"model": example["with_lora"], "rounds": ROUNDS, "batch_size": BATCH_SIZE, "cache": False}
    valuation = estimate(federation, method="shapley", repeats=2, threads=1, **settings)
    flce.report(valuation, federation, threads=1, **settings)


SIDES = {"one model": train_one_model, "flce": value_clients}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(side: str) -> dict[str, float]:
    torch.set_num_threads(1)
    example = runpy.run_path(str(EXAMPLE))
    federation = example["federate"](data_dir() / "banking77", rows=ROWS)
    federation = replace(federation, test=federation.test.take(np.arange(0, len(federation.test), 10)))
    before = peak_megabytes()
    SIDES[side](example, federation)
    return {"before": before, "peak": peak_megabytes()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", choices=SIDES, help="measure one side in this process")
    if side := parser.parse_args().side:
        print(json.dumps(measure(side)))
        return 0
    found = []
    for side in SIDES:
        command = [sys.executable, "-m", "benchmarks.adapters", "--side", side]
        found.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
        print(
            f"{side}: {found[-1]['peak']:,.0f} MB at the peak, {found[-1]['before']:,.0f} MB before the model"
        )
    plain, valued = found
    ratio = valued["peak"] / plain["peak"]
    beyond = (valued["peak"] - valued["before"]) / (plain["peak"] - plain["before"])
    print(f"Ratio: {ratio:.2f} (at most {MOST_RATIO}); {beyond:.2f} without the libraries and the data")
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
