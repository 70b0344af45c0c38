"""The surrogate against the two methods made for small budgets: IPSS, and shapiq's ShaplEIG."""

import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.surrogate.accuracy import rmse, row
from benchmarks.surrogate.games import Recipe, Table, table
from flce.estimators.method import Method
from flce.estimators.semivalues import shapley_of_table
from flce.games.metered import MeteredGame

COLUMNS = ("IPSS", "IPSS, completed", "ShaplEIG", "Surrogate, no profiles", "Surrogate")


def rival_errors(games: Mapping[str, Recipe], draws: int, shapiq_python: str | None) -> bool:
    """IPSS misses the total, so it is also shown with the rest split equally. There is no threshold."""
    for label in ("4n", "n²"):
        print(f"\nBudget {label}; RMSE × 1000 over {draws} draws")
        row("Game", "n", *COLUMNS, "ShaplEIG's CPU s", "The surrogate's")
        errors = []
        for name, recipe in games.items():
            stored = table(recipe)
            n, truth = stored.n_clients, shapley_of_table(stored.utilities)
            budget = 4 * n if label == "4n" else n**2
            ipss, _ = _draw("ipss", stored, budget, draws)
            completed = ipss + (truth.sum() - ipss.sum(axis=1, keepdims=True)) / n
            eig, eig_seconds = _shapleig(shapiq_python, stored, budget, draws)
            bare, _ = _draw("surrogate-shapley", stored, budget, draws, bare=True)
            surrogate, seconds = _draw("surrogate-shapley", stored, budget, draws)
            errors.append([rmse(values, truth) for values in (ipss, completed, eig, bare, surrogate)])
            row(name, n, *errors[-1], eig_seconds, seconds)
        found = np.array(errors)
        row("Geometric mean", "", *gmean(found))
        for ours in (3, 4):
            wins = (found[:, [ours]] < found[:, :3]).sum(axis=0)
            row(f"Games won by: {COLUMNS[ours]}", "", *wins.tolist())
    return True


def _draw(
    method: str, stored: Table, budget: int, draws: int, bare: bool = False
) -> tuple[np.ndarray, float]:
    """Return the estimates (draws, clients), and the CPU seconds of one."""
    started, run = time.process_time(), Method(method, {})
    games = (MeteredGame(stored.game(bare=bare), budget) for _ in range(draws))
    values = [run(game, budget=budget, seed=seed).values for seed, game in enumerate(games)]
    return np.array(values), (time.process_time() - started) / draws


def _shapleig(python: str | None, stored: Table, budget: int, draws: int) -> tuple[np.ndarray, float]:
    """Each run is slow and does not depend on flce's methods, so it is kept."""
    if python is None:
        return np.full((1, stored.n_clients), np.nan), np.nan
    runs = []
    for seed in range(draws):
        kept = stored.path.with_suffix(f".shapleig-{budget}-{seed}.json")
        if not kept.exists():
            command = [python, str(Path(__file__).with_name("run_shapleig.py")), stored.path, budget, seed]
            kept.write_bytes(subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True).stdout)
        runs.append(json.loads(kept.read_text()))
    return np.array([run["values"] for run in runs]), float(np.mean([run["seconds"] for run in runs]))
