"""Live federations against pooled ones. Run `python -m benchmarks.live PART ...`; a miss exits with 1."""

import argparse
import logging
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import flce
from benchmarks.fixed_work import estimate
from flce.audit.payouts import shares_of
from flce.core.tasks import METRICS
from flce.data.builtin.catalogue import dataset_config
from flce.data.builtin.tables import builtin_table
from flce.data.split.partition import partition as deal_rows
from flce.pipelines.studies.natural import as_cells

FEDERATIONS: dict[str, tuple[str, str | None, int]] = {
    "heart": ("heart", None, 4),
    "tictactoe, label": ("tictactoe", "label", 6),
    "tictactoe, quantity": ("tictactoe", "quantity", 6),
    "wine, label": ("wine", "label", 6),
    "adult, label": ("adult", "label", 6),
    "bank, quantity": ("bank", "quantity", 7),
    "digits, label": ("digits", "label", 8),
    "dota2, label": ("dota2", "label", 8),
}
"""The data set, its partition and the number of clients."""
SEEDS = 5


def write_clients(folder: Path, dataset: str, partition: str | None, n_clients: int, seed: int) -> list[Path]:
    """Deal a built-in table's rows to a CSV file for each client."""
    table, frame = builtin_table(dataset), as_cells(dataset)
    clients = table.clients
    if partition is not None:
        alpha = dataset_config(dataset).alpha[partition]
        clients = deal_rows(table.target.values, n_clients, partition, alpha, seed)
    assert clients is not None
    for name, rows in clients.items():
        frame.iloc[rows].to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in clients]


def reading(dataset: str) -> dict[str, Any]:
    return {"target": "y", "task": builtin_table(dataset).task}


def training(dataset: str) -> dict[str, Any]:
    utility = METRICS[builtin_table(dataset).task][0]
    return {**dataset_config(dataset).defaults, "utility": utility, "cache": False}


def verdict(claim: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {claim}", flush=True)
    return met


def agreement(folder: Path, seed: int) -> bool:
    """The largest difference in any coalition's score, between live clients and their files pooled."""
    worst = 0.0
    print("| Federation | Accuracy or R² | Log-loss or MAE | AUC | AUC against one test set |")
    for name in ("heart", "wine, label", "adult, label", "digits, label"):
        dataset = FEDERATIONS[name][0]
        files, settings = write_clients(folder, *FEDERATIONS[name], seed), training(dataset)
        with flce.connect(files, **reading(dataset), seed=seed, site_options={"min_label_rows": 1}) as live:
            found = estimate(live, method="shapley", **settings).record.columns
        weightings: list[Any] = ["rows", None]
        pooled = (flce.load_table(files, **reading(dataset), seed=seed, weighting=w) for w in weightings)
        by_site, central = (estimate(federation, **settings).record.columns for federation in pooled)
        metrics = METRICS[builtin_table(dataset).task]
        gaps = {metric: float(np.abs(found[metric] - by_site[metric]).max()) for metric in metrics}
        binning = np.abs(found["auc"] - central["auc"]).max() if "auc" in metrics else np.nan
        shown = gaps[metrics[0]], gaps.get("log-loss", gaps.get("mae")), gaps.get("auc", np.nan), binning
        print("|", " | ".join([name, *(f"{gap:.1e}" for gap in shown)]), "|", flush=True)
        worst = max(worst, *gaps.values())
    return verdict(f"the largest difference is {worst:.1e} (1e-3)", worst <= 1e-3)


def speed(folder: Path, seed: int, passes: int = 7) -> bool:
    """Exact Shapley for 8 Adult clients, pooled and live in turn, each after a run that starts it up."""
    files, met = write_clients(folder, "adult", "label", 8, seed), True
    pooled, settings = flce.load_table(files, **reading("adult"), seed=seed), training("adult")
    brief: dict[str, Any] = settings | {"rounds": 2}
    started = time.perf_counter()
    with flce.connect(files, **reading("adult"), seed=seed, site_options={"min_label_rows": 1}) as live:
        estimate(live, **brief)
        print(f"Start-up: {time.perf_counter() - started:.1f} s")
        estimate(pooled, **brief)
        sources: list[Any] = [pooled, live]
        for checkpoint in ("last", "best"):
            seconds = np.zeros((passes, 2))
            for row in seconds:
                for column, source in enumerate(sources):
                    started = time.perf_counter()
                    valuation = estimate(source, **settings | {"checkpoint": checkpoint})
                    row[column] = time.perf_counter() - started
                    assert valuation.trained == 255
            (pooled_time, live_time), ratios = np.median(seconds, axis=0), seconds[:, 1] / seconds[:, 0]
            claim = (
                f"--checkpoint {checkpoint}: pooled {pooled_time:.2f} s, live {live_time:.2f} s, ratio "
                f"{np.median(ratios):.2f}, from {ratios.min():.2f} to {ratios.max():.2f} (2)"
            )
            met &= verdict(claim, bool(np.median(ratios) <= 2))
    return met


def misallocated(valuation: flce.Valuation | Mapping[str, float], reference: flce.Valuation) -> float:
    ours, theirs = shares_of(valuation).values, shares_of(reference).values
    return float(sum(abs(ours[client] - theirs[client]) for client in theirs) / 2)


def budget(folder: Path, seed: int) -> bool:
    """The share of a pot that goes to the wrong client, against exact Shapley over five other seeds."""
    print("| Federation | 2n coalitions | 3n coalitions | Exact, other seeds | multi-round | By rows |")
    table = []
    for name, (dataset, partition, n) in FEDERATIONS.items():
        files, settings = write_clients(folder, dataset, partition, n, seed), training(dataset)
        settings["repeats"] = SEEDS
        pooled = flce.load_table(files, **reading(dataset), seed=seed)
        reference = estimate(pooled, method="shapley", seed=100, **settings)
        with flce.connect(files, **reading(dataset), seed=seed, site_options={"min_label_rows": 1}) as live:
            found: list[Any] = [
                estimate(live, method="surrogate-shapley", budget=k * n, **settings) for k in (2, 3)
            ]
        found.append(estimate(pooled, method="shapley", **settings))
        found += [estimate(pooled, method="multi-round", **settings), reference.data["rows"]]
        table.append([misallocated(valuation, reference) for valuation in found])
        print("|", " | ".join([name, *(f"{share:.1%}" for share in table[-1])]), "|", flush=True)
    means = np.mean(table, axis=0)
    print("|", " | ".join(["Mean", *(f"{share:.1%}" for share in means)]), "|")
    return verdict(f"2n coalitions misallocate {means[0]:.1%} on average (5%)", bool(means[0] <= 0.05))


def main() -> bool:
    parts = {part.__name__: part for part in (agreement, speed, budget)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seed", type=int, default=0, help="Seeds the partition and the hold-out.")
    given = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        verdicts = [parts[name](Path(folder), given.seed) for name in given.parts]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
