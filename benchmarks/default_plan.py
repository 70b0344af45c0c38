"""What flce gives with no option but the data, the target and a pot. A miss exits with 1.

python -m benchmarks.default_plan steadiness [NAME ...] [--seeds 5]
python -m benchmarks.default_plan coverage [--draws 10]
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

import flce
from benchmarks.natural import TUNED_ON, UNSEEN
from flce.core.game import BatchGame
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.data.federation import Deal, Federation, Samples
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.pipelines.studies.natural import banks, by_column
from flce.rounds.trained import TrainedHistory
from flce.settings import Settings
from flce.sources.open import open_source

FIRST_SEED, SEED_GAP = 20_000, 1_000
"""Nothing was tuned on these seeds. They lie further apart than a plan counts up."""
MEAN_MOVED, MOST_MOVED, MOST_FLAGGED, COVERAGE = 3, 5, 0.01, (0.92, 0.99)
MUST_BE_FIT = ("heart", "IMPACT")
POOLS: dict[str, Callable[[], pd.DataFrame]] = {
    "banks by job": lambda: banks(1),
    "Adult by occupation": lambda: by_column("adult", "occupation", 4, 1),
    "Dota2 by region": lambda: by_column("dota2", "cluster", 4, 1),
    "wine by colour": lambda: by_column("wine", "colour", 2, 1),
}
SIZES, POOL_ROWS, SEEDS_OF_THE_TRUTH = (800, 2_400), 20_000, 10


def load(table: pd.DataFrame, **options: Any) -> Federation:
    return flce.load_table(table, target="y", client_column="site", **options)


def steadiness(names: list[str], n_seeds: int) -> bool:
    print("| Federation | Utility | Seeds | Moved | At worst | Widest margin | Fit | Flagged | CPU s |")
    print("|---|---|---|---|---|---|---|---|---|")
    is_met, flagged, members = True, 0, 0
    for name in names:
        table, shares, found, n_flags = (TUNED_ON | UNSEEN)[name](), [], [], 0
        started = time.process_time()
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds * SEED_GAP, SEED_GAP):
            federation = load(table, seed=seed)
            found.append(flce.estimate(federation, seed=seed, cache=False, threads=1))
            report = flce.report(found[-1], federation, pot=100, cache=False, threads=1)
            shares.append(report.to_frame().share.to_numpy())
            n_flags += len(report.flags or ())
        seconds = (time.process_time() - started) / n_seeds
        moved = [50 * np.abs(one - other).sum() for one, other in combinations(shares, 2)]
        seeds, n_fit = [each.settings["repeats"] for each in found], sum(each.fit_to_pay for each in found)
        margin = np.mean([each.uncertainty["precision"] for each in found if each.uncertainty])
        print(
            f"| {name} | {found[0].utility} | {min(seeds)} to {max(seeds)} | {np.mean(moved):.1f}% "
            f"| {max(moved):.1f}% | {margin:.1f} | {n_fit} of {n_seeds} | {n_flags} of {np.size(shares)} "
            f"| {seconds:.0f} |",
            flush=True,
        )
        flagged, members = flagged + n_flags, members + np.size(shares)
        is_met &= bool(np.mean(moved) <= MEAN_MOVED and max(moved) <= MOST_MOVED)
        is_met &= n_fit == n_seeds or name not in MUST_BE_FIT
    return is_met and flagged <= MOST_FLAGGED * members


def looked_up(utilities: np.ndarray, coalitions: np.ndarray) -> np.ndarray:
    return np.asarray(utilities[coalitions @ (1 << np.arange(coalitions.shape[1]))])


def truth(federation: Federation, pool: Samples, valuation: Valuation) -> np.ndarray:
    """Return the exact Shapley values on the pool, of models that are trained on folds under other seeds."""
    assert federation.dealer
    everyone, values = all_coalitions(len(federation.names)), []
    for seed in range(SEEDS_OF_THE_TRUTH):
        settings = Settings.parse({"seed": seed, "utility": valuation.utility, "cache": False, "threads": 1})
        for fold in federation.dealer(Deal(valuation.settings["dealt_folds"], seed)).folds:
            source = open_source(replace(fold, test=pool), settings)
            history = cast(TrainedHistory, source.history())
            scores = history.scorer.score(torch.cat([*history.retrain(everyone[1:])]))
            utilities = np.append(
                source.constant_score() or 0, scores[:, history.metrics.index(valuation.utility)]
            )
            table = BatchGame(history.clients, partial(looked_up, utilities))
            values.append(pd.Series(shapley(table), history.clients)[[*valuation.contributions]])
    return np.asarray(np.mean(values, axis=0))


def intervals_held(table: pd.DataFrame, n_rows: int, seed: int) -> Iterator[dict[str, bool]]:
    """Value some of a table's rows, and compare each client's intervals with the truth on the others."""
    rows = table.sample(frac=1, random_state=seed)
    federation = load(rows[:n_rows], seed=seed)
    others = rows[n_rows : n_rows + POOL_ROWS]
    others = others[others.y.isin(rows.y[:n_rows])]
    pool = load(rows[:n_rows], test=others, encoding_from=federation).test
    valuation = flce.estimate(federation, seed=seed, cache=False, threads=1)
    assert pool and valuation.intervals and valuation.uncertainty
    values = truth(federation, pool, valuation)
    for client, value, share in zip(
        valuation.contributions, values, pot_shares(values, values.sum() > 0), strict=True
    ):
        (low, high), (least, most) = valuation.intervals[client], valuation.uncertainty["shares"][client]
        yield {"contribution": low <= value <= high, "share": least <= share <= most}


def coverage(n_draws: int) -> bool:
    cells = []
    for name, read in POOLS.items():
        table = read()
        for n_rows in SIZES:
            seeds = range(FIRST_SEED + n_rows, FIRST_SEED + n_rows + n_draws)
            cells.append(pd.DataFrame(held for seed in seeds for held in intervals_held(table, n_rows, seed)))
            print(f"{name}, {n_rows:,} rows: {cells[-1].mean().map('{:.1%}'.format).to_dict()}", flush=True)
    held = pd.concat(cells)
    print(f"All {len(held):,} intervals: {held.mean().map('{:.1%}'.format).to_dict()}")
    return bool(held.mean().between(*COVERAGE).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["steadiness", "coverage"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(TUNED_ON | UNSEEN)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    names = given.names or [*TUNED_ON, *UNSEEN]
    sys.exit(not (steadiness(names, given.seeds) if given.part == "steadiness" else coverage(given.draws)))


if __name__ == "__main__":
    main()
