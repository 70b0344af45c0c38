"""Measure the Shapley samplers' error, bias and interval coverage on games whose values are known.

python -m benchmarks.coverage [--draws 200]
"""

import argparse
import logging
from collections.abc import Iterator

import numpy as np

from benchmarks.fixed_work import load_dataset
from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.estimators.method import Method
from flce.estimators.semivalues import shapley_of_table
from flce.estimators.subsets import all_coalitions
from flce.games.metered import MeteredGame
from flce.settings import Settings
from flce.valuing.runner import MethodRunner

METHODS = ["tmc-shapley", "structured-shapley", "guided-shapley", "subsampled-shapley"]


def tabulated(utilities: np.ndarray) -> Game:
    n = len(utilities).bit_length() - 1
    return BatchGame(map(str, range(n)), lambda coalitions: utilities[coalitions @ 2 ** np.arange(n)])


def games() -> Iterator[tuple[str, Game, list[int]]]:
    """Yield each game's name, the game, and the budgets to try."""
    three, ten = all_coalitions(3), all_coalitions(10)
    yield "Gloves, 2 + 1", tabulated(np.minimum(three[:, :2].sum(1), three[:, 2])), [6]
    yield "Gloves, 6 + 4", tabulated(np.minimum(ten[:, :6].sum(1), ten[:, 6:].sum(1))), [200, 600]
    yield "Airport, 10", tabulated((ten * np.arange(1, 11) ** 2 / 100).max(axis=1)), [200]
    yield "Noise, 10", tabulated(np.random.default_rng(0).normal(size=len(ten))), [200]

    federation = load_dataset("tictactoe", clients=10, partition="label", alpha=0.8)
    settings = {"rounds": 80, "lr": 0.008, "hidden": 16, "batch_size": 16, "threads": 1}
    runner = MethodRunner(federation, Settings.parse(settings))
    real = tabulated(runner.game(ten))
    real.profiles = runner.source.profiles()
    yield "Tic-Tac-Toe, 10", real, [200, 600]


def measure(method: Method, game: Game, budget: int, draws: int) -> str:
    """Return a table row's cells. Chance alone gives an unbiased method a largest |z| of up to about 3.3."""
    truth = shapley_of_table(game(all_coalitions(game.n_clients)))
    estimates = [method(MeteredGame(game, budget), budget=budget, seed=seed) for seed in range(draws)]
    errors = np.array([estimate.values for estimate in estimates]) - truth
    rmse = np.sqrt(np.mean(errors**2))
    spread = np.maximum(errors.std(axis=0, ddof=1), 1e-9)  # Some estimates are exact but for rounding.
    z = np.abs(errors.mean(axis=0)) / spread * np.sqrt(draws)
    cells = f"{rmse:.4f} | {z.max():.1f}"
    intervals = np.array([estimate.intervals for estimate in estimates if estimate.intervals is not None])
    if not len(intervals):
        return f"{cells} | no intervals | | "
    low, high = intervals.transpose(2, 0, 1)
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    return f"{cells} | {covered.mean():.1%} | {covered.min():.0%} | {np.mean(high - low) / 2 / rmse:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200, help="sampling seeds for each row")
    draws = parser.parse_args().draws
    logging.getLogger("flce").setLevel(logging.ERROR)
    print("| Game | Budget | Method | RMSE | Largest z | Coverage | Worst client | Margin / RMSE |")
    print("|---" * 8 + "|")
    for name, game, budgets in games():
        for budget in budgets:
            for method in METHODS:
                try:
                    cells = measure(Method(method, {}), game, budget, draws)
                except InputError:
                    cells = "budget refused | | | | "
                print(f"| {name} | {budget} | {method} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
