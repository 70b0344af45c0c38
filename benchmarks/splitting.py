"""What the first of five clients gains by taking more names: `python -m benchmarks.splitting`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import flce
from benchmarks.fixed_work import estimate, load_dataset
from flce.data.federation import Federation

DATASETS = ("tictactoe", "adult", "bank", "wine")
PARTITIONS: tuple[Any, ...] = ("iid", "label")
SEEDS = range(200, 204)
MOST_ROWS = 2_000
BUDGETS = {"shapley": None, "shard-shapley": 400}
MOST_NAMES_FOR_SHAPLEY = 3


def ways_to_split(federation: Federation, seed: int) -> dict[str, list[np.ndarray]]:
    """Return, for each way, the positions of the first client's rows that each of its names holds."""
    rows = federation.clients["c0"]
    order = np.random.default_rng(seed).permutation(len(rows))
    by_target, by_feature = (
        order[key[order].argsort(kind="stable")] for key in (rows.targets, rows.features[:, 0])
    )
    return {
        "three names": np.array_split(order, 3),
        "names of four rows": np.array_split(order, max(1, len(rows) // 4)),
        "sorted by target": np.array_split(by_target, 3),
        "sorted by a feature": np.array_split(by_feature, 3),
        "three copies": [order, order[::-1], np.sort(order)],
    }


def share(federation: Federation, parts: list[np.ndarray], method: str, seed: int) -> float:
    """Return the points of the pot that the first client gets under all its names."""
    others = dict(federation.clients)
    rows = others.pop("c0")
    names = {f"c0-{number}": rows.take(part) for number, part in enumerate(parts)}
    settings: dict[str, Any] = {
        "method": method,
        "budget": BUDGETS[method],
        "seed": seed,
        "empty": "constant",
    }
    valuation = estimate(replace(federation, clients=names | others), checkpoint="last", **settings)
    amounts = flce.divide_pot(valuation, 100).amounts
    return float(sum(amounts[name] for name in names))


def main() -> None:
    logging.disable(logging.WARNING)
    found = []
    for dataset in DATASETS:
        for partition in PARTITIONS:
            for seed in SEEDS:
                federation = load_dataset(
                    dataset, clients=5, partition=partition, max_rows=MOST_ROWS, seed=seed
                )
                for method in BUDGETS:
                    honest = share(federation, [np.arange(federation.sizes[0])], method, seed)
                    gains = {
                        way: round(share(federation, parts, method, seed) - honest, 2)
                        for way, parts in ways_to_split(federation, seed).items()
                        if method != "shapley" or len(parts) <= MOST_NAMES_FOR_SHAPLEY
                    }
                    print(dataset, partition, seed, method, honest, gains, flush=True)
                    found += [(way, method, gain) for way, gain in gains.items()]
    table = pd.DataFrame(found, columns=["way", "method", "gain"]).groupby(["way", "method"], sort=False)
    print(table["gain"].agg(["mean", "sem", "min", "max"]).round(1))


if __name__ == "__main__":
    main()
