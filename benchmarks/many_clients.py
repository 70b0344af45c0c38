"""Valuing 100 and 1,000 clients with the defaults: time, memory, and whether the intervals hold.

python -m benchmarks.many_clients calibration --clients 1000    # a game whose Shapley values are known
python -m benchmarks.many_clients adult --clients 100           # the whole command, on Adult
"""

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.fixed_work import estimate
from flce.core.game import BatchGame, Profiles
from flce.games.metered import coalition_keys
from flce.valuing.quality import misallocated

LIMITS = {100: 60, 1_000: 600}
"""Seconds on two cores."""
MOST_GIGABYTES = 4
ORDERS = 100_000


class Pooling:
    """A score that grows with a coalition's rows, and falls with its label skew and its wrong labels.

    Each coalition of over two members also has a quirk of its own, as a training has. Quirks are
    independent, so they move the Shapley values by far less than any sampler can see.
    """

    def __init__(self, n: int, rng: np.random.Generator) -> None:
        self.rows, self.positive = np.ceil(rng.lognormal(3.5, 0.8, n)), rng.beta(0.8, 1.5, n)
        wrong = rng.random(n) < 0.1  # No profile shows these.
        self.totals = np.column_stack([self.rows, self.rows * self.positive, self.rows * wrong])

    def smooth(self, totals: np.ndarray) -> np.ndarray:
        rows = np.maximum(totals[..., 0], 1e-9)
        skew, wrong = totals[..., 1] / rows - 0.35, totals[..., 2] / rows
        return 0.35 * rows / (rows + 100) * np.exp(-6 * skew**2) * (1 - 1.5 * wrong)

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        sizes = coalitions.sum(axis=1)
        quirks = np.array([np.random.default_rng([*key]).normal() for key in coalition_keys(coalitions)])
        return self.smooth(coalitions @ self.totals) + (sizes > 2) * quirks * (0.001 + 0.02 / (1 + sizes))

    def shapley(self, rng: np.random.Generator) -> np.ndarray:
        """Average over many orders, in which every client comes equally often in every place."""
        n = len(self.rows)
        values, turns = np.zeros(n), np.add.outer(np.arange(n), np.arange(n)) % n
        for _ in range(ORDERS // n):
            orders = rng.permutation(n)[turns[:, rng.permutation(n)]]
            gains = np.diff(self.smooth(self.totals[orders].cumsum(axis=1)), axis=1, prepend=0)
            values += np.bincount(orders.ravel(), gains.ravel())
        return values / (ORDERS // n * n)


def calibration(n: int, seeds: range) -> bool:
    covered = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        pooling = Pooling(n, rng)
        game = BatchGame([f"c{i:04}" for i in range(n)], pooling)
        labels = np.column_stack([1 - pooling.positive, pooling.positive])
        game.profiles = Profiles(pooling.rows, labels, rng.normal(size=(n, 3)))
        found, truth = estimate(game, seed=seed), pooling.shapley(rng)
        frame = found.to_frame()
        covered.append(((frame.low <= truth) & (truth <= frame.high)).mean())
        reach = (frame.high - frame.low).sum() / 2 / frame.contribution.abs().sum()
        print(
            f"Seed {seed}: {found.evaluations:,} coalitions in {found.seconds:.0f} s, "
            f"coverage {covered[-1]:.1%}, reach {reach:.1%}, "
            f"misallocated {misallocated(frame.contribution.to_numpy(), truth):.1%}",
            flush=True,
        )
    return bool(0.92 <= np.mean(covered) <= 0.99)


def adult(n: int, seeds: range) -> bool:
    is_met = True
    for seed in seeds:
        flags = f"estimate --dataset adult --partition label --clients {n} --seed {seed} --pot 100000 --json"
        with tempfile.TemporaryDirectory() as folder:
            started, environment = time.perf_counter(), os.environ | {"FLCE_CACHE_DIR": folder}
            command = [sys.executable, "-m", "flce.pipelines", *flags.split()]
            printed = subprocess.check_output(command, cwd=folder, env=environment)
            seconds, result = time.perf_counter() - started, json.loads(printed)
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        print(
            f"Seed {seed}: {seconds:.0f} s in all, {result['seconds']:.0f} s of them valuing; "
            f"{gigabytes:.1f} GB; {result['evaluations']:,} coalitions; "
            f"{result['diagnostics']}; {result['uncertainty']['counted']}"
        )
        is_met &= seconds < LIMITS.get(n, np.inf) and gigabytes < MOST_GIGABYTES
    return is_met


def main() -> None:
    parts = {"calibration": calibration, "adult": adult}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--first-seed", type=int, default=10, help="the defaults were chosen on seeds 0 and 1"
    )
    given = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    sys.exit(not parts[given.part](given.clients, range(given.first_seed, given.first_seed + given.seeds)))


if __name__ == "__main__":
    main()
