"""100 clients on all of Adult, at the data set's own settings, ten of them flipping every label."""

import resource
import time

import numpy as np

from benchmarks.surrogate.accuracy import verdict
from benchmarks.surrogate.games import retraining_game
from flce.core.game import BatchGame
from flce.estimators.method import Method
from flce.games.metered import MeteredGame

CLIENTS, FLIPPERS, BUDGET = 100, 10, 2000
RECIPE = {"dataset": "adult", "clients": CLIENTS, "partition": "label", "seed": 0} | {
    "attack": "flip-labels",
    "attackers": FLIPPERS,
    "attack_ratio": 1.0,
}


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def hundred_clients(threads: int | None) -> bool:
    game = retraining_game(RECIPE, threads)
    game(np.eye(1, CLIENTS, dtype=bool))  # Loads the engine.
    training = []

    def timed(coalitions: np.ndarray) -> np.ndarray:
        started = _clocks()
        utilities = game(coalitions)
        training.append(_clocks() - started)
        return utilities

    met, estimates = True, []
    for seed in (0, 1):
        game = retraining_game(RECIPE, threads)  # A new one remembers nothing of the other seed.
        subject = BatchGame(game.clients, timed)
        subject.profiles = game.profiles
        training.clear()
        started = _clocks()
        estimate = Method("surrogate-shapley", {})(MeteredGame(subject, BUDGET), budget=BUDGET, seed=seed)
        wall, cpu = total = _clocks() - started
        own_wall, own = total - sum(training)
        ranks = np.sort(estimate.values.argsort().argsort()[:FLIPPERS]) + 1
        print(f"\nSeed {seed}: {dict(estimate.diagnostics)}")
        met &= verdict(f"{wall:.0f} s in all (300); {cpu:.0f} CPU seconds", wall < 300)
        met &= verdict(f"{own_wall:.0f} s are the surrogate's own (150)", own_wall < 150)
        met &= verdict(
            f"{own:.0f} CPU seconds, {own / cpu:.0%}, are the surrogate's own (50%)", own < cpu / 2
        )
        met &= verdict(f"the flippers rank {ranks} from the bottom (median 25)", np.median(ranks) <= 25)
        estimates.append(estimate)

    first, second = (e.values for e in estimates)
    margins = np.array([np.diff(np.asarray(e.intervals))[:, 0] / 2 for e in estimates])
    agree = np.mean(np.abs(first - second) <= np.hypot(*margins))
    overlap = np.mean(np.abs(first - second) <= margins.sum(axis=0))
    print(
        f"\nContributions spread {first.std():.2g}; median margin {np.median(margins):.2g}; between seeds: "
        f"RMS difference {np.std(first - second):.2g}, correlation {np.corrcoef(first, second)[0, 1]:.3f}"
    )
    claim = f"{agree:.0%} of clients differ by less than their joint margin (90%); {overlap:.0%} overlap"
    met &= verdict(claim, agree >= 0.9)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return verdict(f"peak memory {gigabytes:.2f} GB (4)", gigabytes < 4) and met
