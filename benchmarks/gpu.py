"""Time the batched engine on a GPU against a plain PyTorch loop there, and print the manual's tables.

    python -m benchmarks.gpu [--device cuda] [--clients 8] [--most-clients 20] [CASE ...]

The data is synthetic, in the shapes of the real sets, so nothing is downloaded. The engine's arithmetic
is dense, and so takes the same time on any values. The case `shapley` times whole valuations of ever more
clients in Adult's shape. It alone needs flce to be installed.
"""

import argparse
import copy
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.bare import bare_job
from flce.data.federation import Federation, Samples
from flce.evaluators.federated import FederatedEvaluator
from flce.federated.pooled_group import PooledGroup
from flce.scoring.columns import score_outputs
from flce.scoring.test_sets.pooled import make_test_set
from flce.training.batches import shuffled_batches
from flce.training.job import Job


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    shape: tuple[int, ...]
    classes: int
    settings: dict[str, Any]


CASES = [
    Case("tictactoe", 862, (27,), 2, {"lr": 0.008, "rounds": 80, "hidden": 16, "batch_size": 16}),
    Case("adult", 27_146, (104,), 2, {"lr": 0.001, "rounds": 25, "hidden": 24, "batch_size": 64}),
    Case("dota2", 92_650, (172,), 2, {"lr": 0.001, "rounds": 5, "hidden": 4, "batch_size": 128}),
    Case("mnist", 60_000, (1, 28, 28), 10, {"lr": 0.001, "rounds": 2, "model": "cnn", "batch_size": 32}),
]
GOAL_SECONDS, PATIENCE = 60, 600
"""What exact Shapley for 20 clients should take on a GPU, and the longest valuation to wait for."""


@dataclass(frozen=True)
class Result:
    coalitions: int
    seconds: float
    plain_seconds: float
    """The grand coalition's time × 2ⁿ⁻¹, since each client is in that many coalitions."""
    log_loss: float
    plain_log_loss: float


def synthetic(case: Case, n_clients: int) -> Federation:
    """Draw Gaussian rows with linear labels. Clients' sizes go as 1 : 2 : ... : n."""
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((math.prod(case.shape), case.classes), dtype=np.float32)

    def draw(rows: int) -> Samples:
        features = rng.standard_normal((rows, *case.shape), dtype=np.float32)
        return Samples(features, (features.reshape(rows, -1) @ truth).argmax(axis=1))

    unit = case.rows / math.comb(n_clients + 1, 2)
    clients = {f"c{i}": draw(max(1, round(i * unit))) for i in range(1, n_clients + 1)}
    classes = tuple(map(str, range(case.classes)))
    return Federation(clients, draw(case.rows // 9), "binary" if case.classes == 2 else "multiclass", classes)


def batched_evaluator(job: Job, federation: Federation) -> FederatedEvaluator:
    clients = PooledGroup(job, federation.clients, "batched")
    return FederatedEvaluator(clients, make_test_set(federation))


def plain_loop(job: Job, federation: Federation, rounds: int) -> Tensor:
    """Return the grand coalition's scores under FedAvg, with resident data and no DataLoader or Trainer."""
    assert federation.test is not None
    *clients, test = [
        (torch.tensor(samples.features, device=job.device), torch.tensor(samples.targets, device=job.device))
        for samples in (*federation.clients.values(), federation.test)
    ]
    model = copy.deepcopy(job.model).to(job.device)
    for number in range(1, rounds + 1):
        start = copy.deepcopy(model.state_dict())
        mean = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for features, targets in clients:
            model.load_state_dict(start)
            optimiser = torch.optim.Adam(model.parameters(), lr=job.training.lr)
            batches = shuffled_batches(len(targets), number, job.training)
            for rows in torch.tensor(batches.order, device=job.device).split(job.training.batch_size):
                optimiser.zero_grad()
                loss: Any = model.training_step((features[rows], targets[rows]), 0)
                loss.backward()
                optimiser.step()
            for name, tensor in model.state_dict().items():
                mean[name].add_(tensor, alpha=len(targets) / federation.sizes.sum())
        model.load_state_dict(mean)
    with torch.no_grad():
        return score_outputs(model(test[0])[None], test[1], job.schema)[0].cpu()


def measure(case: Case, n_clients: int, device: str) -> Result:
    """Train every coalition. The engine's time includes moving the data and capturing the graphs."""
    federation = synthetic(case, n_clients)
    job = bare_job(federation, device, **case.settings)
    coalitions = (np.arange(1, 2**n_clients)[:, None] >> np.arange(n_clients) & 1).astype(bool)
    # On the CPU, process time is not inflated by other programs. Both results end on the host, so both wait.
    clock = time.process_time if job.device.type == "cpu" else time.perf_counter
    with job.limit_threads():
        one_round = bare_job(federation, device, **{**case.settings, "rounds": 1})
        batched_evaluator(one_round, federation).train(coalitions[:1])  # Loads the kernels and libraries.
        plain_loop(job, federation, 1)

        started = clock()
        plain = plain_loop(job, federation, job.training.rounds)
        plain_seconds, started = (clock() - started) * 2 ** (n_clients - 1), clock()
        evaluator = batched_evaluator(job, federation)
        chunks = np.array_split(coalitions, math.ceil(len(coalitions) / evaluator.capacity))
        scores = np.concatenate([evaluator.train(chunk)[:, 0] for chunk in chunks])
        seconds = clock() - started
    column = job.metrics.index("log-loss")
    return Result(len(coalitions), seconds, plain_seconds, -scores[-1, column], -plain[column].item())


def time_shapley(case: Case, n_clients: int, device: str) -> float:
    """Return the seconds that an exact valuation prints, with one seed and no cache."""
    import flce

    settings = {"method": "shapley", "precision": "off", "cache": False, "device": device, **case.settings}
    return float(flce.estimate(synthetic(case, n_clients), **settings).seconds)


def print_shapley(case: Case, most_clients: int, device: str) -> bool:
    """Add two clients at a time while that is worth the wait. Return whether the last took under a minute."""
    print(f"\n| Clients in {case.name}'s shape | Coalitions | Exact Shapley, s |\n|---|---|---|")
    for n_clients in range(min(most_clients, 10 + most_clients % 2), most_clients + 1, 2):
        seconds = time_shapley(case, n_clients, device)
        print(f"| {n_clients} | {2**n_clients - 1:,} | {seconds:.1f} |", flush=True)
        if n_clients < most_clients and 4 * seconds > PATIENCE:
            print(f"\nTwo more clients would take about {4 * seconds:,.0f} s, and were not run.")
            return False
    return seconds <= GOAL_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [*(case.name for case in CASES), "shapley"]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for one thread")
    parser.add_argument("--clients", type=int, default=8, choices=range(1, 21), metavar="N")
    parser.add_argument("--most-clients", type=int, default=20, choices=range(2, 21), metavar="N")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.cases) - set(names)):
        parser.error(f"no such case: {', '.join(unknown)}")
    on_gpu = arguments.device != "cpu"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU; --device cpu runs the same code without graphs")

    hardware = torch.cuda.get_device_name(arguments.device) if on_gpu else "one CPU thread"
    print(f"{hardware}, torch {torch.__version__}, {arguments.clients} clients, synthetic data\n")
    print("| Shape | Coalitions | Plain loop, s | Batched, s | Ratio | Log-loss, plain / batched | GPU GB |")
    print("|---|---|---|---|---|---|---|")
    for case in CASES:
        if case.name in (arguments.cases or names):
            if on_gpu:
                torch.cuda.reset_peak_memory_stats(arguments.device)
            result = measure(case, arguments.clients, arguments.device)
            memory = f"{torch.cuda.max_memory_reserved(arguments.device) / 1e9:.2f}" if on_gpu else "none"
            print(
                f"| {case.name} | {result.coalitions:,} | {result.plain_seconds:,.0f} | {result.seconds:.2f} "
                f"| {result.plain_seconds / result.seconds:,.0f}x "
                f"| {result.plain_log_loss:.4f} / {result.log_loss:.4f} | {memory} |",
                flush=True,
            )
            torch.cuda.empty_cache()
    if "shapley" in (arguments.cases or names):
        adult = next(case for case in CASES if case.name == "adult")
        if not print_shapley(adult, arguments.most_clients, arguments.device):
            raise SystemExit(
                f"Exact Shapley for {arguments.most_clients} clients takes over {GOAL_SECONDS} s."
            )


if __name__ == "__main__":
    main()
