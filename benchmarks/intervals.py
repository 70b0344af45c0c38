"""How often the 95% intervals hold the value on a large pool of test rows, and what they cost.

python -m benchmarks.intervals coverage [--draws 30] [--repeats 1]   # needs five of the built-in data sets
python -m benchmarks.intervals time
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import flce
from benchmarks.fixed_work import estimate, load_dataset
from flce.data.federation import Federation, Samples
from flce.federated.group_scorer import GroupScorer, _AtServer
from flce.settings import Settings
from flce.valuing.runner import MethodRunner

CLASSIFICATION = ("accuracy", "auc", "f1")
DATASETS = {
    "adult": CLASSIFICATION,
    "bank": CLASSIFICATION,
    "dota2": CLASSIFICATION,
    "digits": ("accuracy", "auc", "macro-f1"),
    "wine": ("r2",),
}
TEST_SIZES = (100, 300, 1_000, 3_000)
METHODS: dict[str, dict[str, Any]] = {"shapley": {}, "surrogate-shapley": {"budget": 36}}
TRAINING: dict[str, Any] = {"rounds": 10, "lr": 0.01, "hidden": 8, "batch_size": 64, "threads": 1}
CONVENTIONS = {"checkpoint": "last", "empty": "constant"}
TRAINING_ROWS, POOL_ROWS = 1_500, 20_000
DRAWS_PER_FEDERATION = 10
SEEDS_OF_THE_TRUTH = 40
LOWEST, HIGHEST = 0.92, 0.99
TIMED: list[tuple[str, dict[str, Any]]] = [
    *(
        (dataset, {"method": "shapley"})
        for dataset in ("heart", "tictactoe", "adult", "bank", "digits", "wine")
    ),
    ("dota2", {"method": "shapley"}),
    ("adult", {"method": "surrogate-shapley", "budget": 64}),
    ("adult", {"method": "least-core"}),
    ("adult", {"method": "multi-round"}),
    ("tictactoe", {"method": "least-core"}),
    ("tictactoe", {"method": "multi-round"}),
]
MOST_ADDED = 0.25


def with_pool(dataset: str, seed: int) -> Federation:
    """Return six label-skewed clients. Their test set is the pool: rows that none of them trains on."""
    whole = load_dataset(dataset, clients=6, partition="label", seed=seed)
    kept, rng = min(0.4, TRAINING_ROWS / whole.sizes.sum()), np.random.default_rng(seed)
    assert whole.test is not None
    clients, rest = {}, [whole.test]
    for name, rows in whole.clients.items():
        own, spare = np.split(rng.permutation(len(rows)), [int(np.ceil(kept * len(rows)))])
        clients[name] = rows.take(own)
        rest.append(rows.take(spare))
    pool = Samples(np.concatenate([r.features for r in rest]), np.concatenate([r.targets for r in rest]))
    return replace(whole, clients=clients, test=pool.take(rng.permutation(len(pool))[:POOL_ROWS]))


def trials(dataset: str, draws: int, repeats: int, first_seed: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each valuation on a test set that is drawn from the pool, with replacement.

    The truth is the exact value on the pool: with one repeat that seed's, and else the mean over other seeds.
    """
    metrics, settings = DATASETS[dataset], TRAINING | CONVENTIONS
    for number in range(first_seed, first_seed + -(-draws // DRAWS_PER_FEDERATION)):
        federation, rng = with_pool(dataset, number), np.random.default_rng(number)
        assert federation.test is not None
        seeds: dict[str, Any] = (
            {"seed": number} if repeats == 1 else {"seed": 10**6, "repeats": SEEDS_OF_THE_TRUTH}
        )
        truths = {m: estimate(federation, method="shapley", utility=m, **seeds, **settings) for m in metrics}
        for size in TEST_SIZES:
            for _ in range(min(draws, DRAWS_PER_FEDERATION)):
                drawn = replace(
                    federation, test=federation.test.take(rng.integers(len(federation.test), size=size))
                )
                seeds = {"seed": number if repeats == 1 else int(rng.integers(10**5)), "repeats": repeats}
                for metric, truth in truths.items():
                    for method, options in METHODS.items():
                        found = estimate(drawn, method=method, utility=metric, **options, **seeds, **settings)
                        case = {
                            "data set": dataset,
                            "metric": metric.removeprefix("macro-"),
                            "test rows": size,
                            "method": method,
                        }
                        yield case | covered(found, truth)


def covered(found: flce.Valuation, truth: flce.Valuation) -> dict[str, float]:
    """Return how often a client's true contribution, share of a pot and rank lie in its intervals."""
    assert found.intervals and found.ranks and found.uncertainty
    values = np.array(list(truth.contributions.values()))
    paid = np.maximum(values, 0) * (truth.grand_utility > truth.empty_utility)

    def within(true: np.ndarray, intervals: Any) -> float:
        low, high = np.array(list(intervals.values())).T
        return float(np.mean((low - 1e-12 <= true) & (true <= high + 1e-12)))

    return {
        "contribution": within(values, found.intervals),
        "share": within(paid / (paid.sum() or 1), found.uncertainty["shares"]),
        "rank": within(1 + (values > values[:, None]).sum(axis=1), found.ranks),
    }


def coverage(draws: int, repeats: int, first_seed: int, save: str | None) -> bool:
    rows: list[dict[str, Any]] = []
    for dataset, metrics in DATASETS.items():
        with tempfile.TemporaryDirectory() as os.environ["FLCE_CACHE_DIR"]:
            # One data set alone has R², so it gets as many draws as the others have between them.
            rows += trials(dataset, draws * (3 if len(metrics) == 1 else 1), repeats, first_seed)
        if save:
            pd.DataFrame(rows).to_csv(save, index=False)
    table = pd.DataFrame(rows)
    cells = table.pivot_table("contribution", ["method", "metric"], "test rows")
    by_dataset = table.pivot_table("contribution", "method", "data set")
    overall = table.groupby("method")[["contribution", "share", "rank"]].mean()
    for part in (cells, by_dataset, overall):
        print(part.to_string(float_format="{:.1%}".format), end="\n\n")
    return bool(((cells >= LOWEST) & (cells <= HIGHEST)).all(axis=None))


def without_intervals(federation: Federation, settings: dict[str, Any]) -> None:
    """Value as `flce.estimate` does, but score each model on all test rows only."""

    def plain_scores(scorer: GroupScorer, params: Any, wanted: Any = None) -> Any:
        return scorer.score(params)[:, None].repeat(scorer.breakdown.size, axis=1)

    with mock.patch.object(_AtServer, "entries", plain_scores):
        runner = MethodRunner(federation, Settings.parse(settings))
        runner.value_with_curve(settings["method"], budget=settings.get("budget"))


def added_time(runs: int = 3) -> bool:
    """Print the median CPU time on one thread with and without intervals, measured in turns."""
    print("| Data set | Method | Without | With | Added |\n|---|---|---|---|---|")
    added = []
    for dataset, method in TIMED:
        federation = load_dataset(dataset)
        settings: dict[str, Any] = method | {"threads": 1, "cache": False}
        estimate(federation, rounds=2, **settings)  # Loads the engine.
        clock = [time.process_time()]
        for _ in range(runs):
            without_intervals(federation, settings)
            clock.append(time.process_time())
            estimate(federation, **settings)
            clock.append(time.process_time())
        plain, full = np.median(np.diff(clock).reshape(runs, 2), axis=0)
        added.append(full / plain - 1)
        print(
            f"| {dataset} | {method['method']} | {plain:.3f} s | {full:.3f} s | {added[-1]:.0%} |", flush=True
        )
    return bool(max(added) <= MOST_ADDED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "time"])
    parser.add_argument("--draws", type=int, default=30, help="test sets of each size, for each data set")
    parser.add_argument("--repeats", type=int, default=1, help="training seeds in each valuation")
    parser.add_argument("--seed", type=int, default=100, help="the first federation's seed")
    parser.add_argument("--save", help="a CSV file for a row per valuation")
    given = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    is_met = (
        added_time() if given.what == "time" else coverage(given.draws, given.repeats, given.seed, given.save)
    )
    raise SystemExit(not is_met)


if __name__ == "__main__":
    main()
