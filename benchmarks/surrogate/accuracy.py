"""Errors against the exact answers of the enumerated games, at budgets n² and 3n²."""

import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.surrogate.games import HONEST, Recipe, Table, table
from flce.estimators.estimate import Estimate
from flce.estimators.least_core import least_core
from flce.estimators.method import Method
from flce.estimators.semivalues import shapley_of_table
from flce.estimators.subsets import all_coalitions
from flce.games.metered import MeteredGame

MULTIPLES = (1, 3)
ATTACKS = ("replicate", "random-data", "shuffle-labels", "flip-labels")


def draw(method: str, stored: Table, multiple: int, draws: int, *, bare: bool = False) -> list[Estimate]:
    budget = multiple * stored.n_clients**2
    games = (MeteredGame(stored.game(bare=bare), budget) for _ in range(draws))
    return [Method(method, {})(game, budget=budget, seed=seed) for seed, game in enumerate(games)]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def verdict(claim: str, met: bool | np.bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {claim}", flush=True)
    return bool(met)


def shapiq_estimates(python: str, stored: Table, draws: int) -> dict[str, dict[str, list[list[float]]]]:
    """Return estimates by budget and estimator. They do not depend on flce's methods, so they are kept."""
    kept = stored.path.with_suffix(f".shapiq-{draws}.json")
    if not kept.exists():
        budgets = [str(multiple * stored.n_clients**2) for multiple in MULTIPLES]
        command = [python, str(Path(__file__).with_name("run_shapiq.py")), str(stored.path), str(draws)]
        kept.write_bytes(subprocess.run(command + budgets, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(kept.read_text())


def rmse(estimates: object, truth: np.ndarray) -> float:
    """In thousandths."""
    return float(1000 * np.sqrt(np.mean((np.array(estimates) - truth) ** 2)))


def shapley_errors(games: Mapping[str, Recipe], draws: int, shapiq_python: str | None, bare: bool) -> bool:
    met = True
    for multiple in MULTIPLES:
        print(f"\nBudget {multiple}n²; RMSE × 1000 over {draws} draws")
        row("Game", "n", "Structured", "Best of shapiq", "Surrogate", "Coverage", "Warned", "CPU s")
        results = []
        for name, recipe in games.items():
            stored = table(recipe)
            n, truth = stored.n_clients, shapley_of_table(stored.utilities)
            structured = rmse([e.values for e in draw("structured-shapley", stored, multiple, draws)], truth)
            rivals = (
                shapiq_estimates(shapiq_python, stored, draws)[str(multiple * n**2)] if shapiq_python else {}
            )
            best, rival = min(((rmse(v, truth), k) for k, v in rivals.items()), default=(np.nan, "not run"))
            started = time.process_time()
            estimates = draw("surrogate-shapley", stored, multiple, draws, bare=bare)
            seconds = (time.process_time() - started) / draws
            error = rmse([e.values for e in estimates], truth)
            coverage = float(np.mean([_covers(e, truth) for e in estimates]))
            warned = sum(e.diagnostics["poor_fit"] for e in estimates)
            row(name, n, structured, f"{best:.3g} {rival}", error, coverage, warned, seconds)
            results.append((structured / error, best / error, coverage))
        over_structured, over_shapiq, coverages = np.array(results).T
        met &= verdict(f"{gmean(over_structured):.1f}x below structured (10x)", gmean(over_structured) >= 10)
        if shapiq_python:
            met &= verdict(f"{gmean(over_shapiq):.1f}x below shapiq's best (3x)", gmean(over_shapiq) >= 3)
            met &= verdict(f"{over_shapiq.min():.2f}x on the worst game (1x)", over_shapiq.min() >= 1)
        claim = f"coverage {gmean(coverages):.1%} (90% to 99%); plain mean {coverages.mean():.1%}"
        met &= verdict(claim, 0.9 <= gmean(coverages) <= 0.99)
    return met


def _covers(estimate: Estimate, truth: np.ndarray) -> float:
    """An estimate without intervals covers nothing."""
    if estimate.intervals is None:
        return 0.0
    return float(np.mean((estimate.intervals[:, 0] <= truth) & (truth <= estimate.intervals[:, 1])))


def least_core_errors(games: Mapping[str, Recipe], draws: int) -> bool:
    """Both methods often find the optimum, so for the geometric mean a gap counts as at least 10⁻⁵."""
    met = True
    for multiple in MULTIPLES:
        print(f"\nBudget {multiple}n²; the worst excess above the optimum × 1000, mean of {draws} draws")
        row("Game", "mc-least-core", "surrogate-least-core")
        results = []
        for name, recipe in games.items():
            stored = table(recipe)
            proper, gain = (
                all_coalitions(stored.n_clients)[1:-1],
                stored.utilities[1:-1] - stored.utilities[0],
            )
            optimum = least_core(stored.game()).diagnostics["deficit"]
            worst = [
                [
                    (gain - proper @ estimate.values).max()
                    for estimate in draw(method, stored, multiple, draws)
                ]
                for method in ("mc-least-core", "surrogate-least-core")
            ]
            results.append(np.round(1000 * (np.mean(worst, axis=1) - optimum), 4) + 0.0)
            row(name, *results[-1])
        sampled, learnt = np.maximum(results, 0.01).T
        ratio = gmean(learnt / sampled)
        print(f"Mean gaps: {np.mean(results, axis=0).round(3)}")
        met &= verdict(f"{ratio:.3f} of mc-least-core's gap (0.25)", ratio <= 0.25)
    return met


def attack_tracking(draws: int) -> bool:
    """Compare the relative change in an attacker's contribution. There is no threshold to miss."""
    print(f"\nRelative change when client 0 alters half its rows; RMS differences over {draws} draws")
    methods = [(method, k) for method in ("structured-shapley", "surrogate-shapley") for k in MULTIPLES]
    row("Game", "Attack", "Exact", *(f"{method} {k}n²" for method, k in methods))

    def first_client(recipe: Recipe) -> tuple[float, np.ndarray]:
        stored = table(recipe)
        estimated = [[e.values[0] for e in draw(method, stored, k, draws)] for method, k in methods]
        return shapley_of_table(stored.utilities)[0], np.array(estimated)

    differences = []
    for name, recipe in HONEST.items():
        exact_before, before = first_client(recipe)
        for attack in ATTACKS:
            exact_after, after = first_client({**recipe, "attack": attack, "attack_ratio": 0.5})
            change = (exact_after - exact_before) / abs(exact_before)
            differences.append(np.sqrt(np.mean(((after - before) / np.abs(before) - change) ** 2, axis=1)))
            row(name, attack, change, *differences[-1])
    row("Mean", "", "", *np.mean(differences, axis=0))
    return True
