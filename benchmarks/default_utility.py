"""Which utility pays steadily and by quality, as the rarer class gets rarer.

python -m benchmarks.default_utility

Every valuation has 5 folds and 4 seeds. The planted federations have five clients of 1,000 rows: two are
clean, and the others have 20, 40 and 60% of their labels shuffled.
"""

import logging
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from torch import Tensor

import flce
from benchmarks.natural import TUNED_ON
from flce.audit.payouts import shares_of
from flce.pipelines.studies.natural import as_cells, impact

UTILITIES = ("accuracy", "balanced-accuracy", "log-loss", "brier", "auc", "average-precision")
RARE_SHARES = (0.06, 0.12, 0.2, 0.3, 0.45)
SHUFFLED = np.array([0, 0, 0.2, 0.4, 0.6])
ROWS, SEEDS = 1_000, (0, 100)


def brier(outputs: Tensor, targets: Tensor) -> float:
    return -float((outputs.sigmoid() - targets).square().mean())


def planted(table: pd.DataFrame, share: float) -> pd.DataFrame:
    rng, n_rows = np.random.default_rng(0), ROWS * len(SHUFFLED)
    is_rare = table.y == table.y.value_counts().index[-1]
    n_rare = round(share * n_rows)
    rows = pd.concat(
        [
            table[is_rare].sample(n_rare, random_state=0),
            table[~is_rare].sample(n_rows - n_rare, random_state=0),
        ]
    )
    rows = rows.sample(frac=1, random_state=0).assign(site=np.repeat([*"abcde"], ROWS))
    labels = is_rare[rows.index].to_numpy(int)
    for first, count in zip(range(0, n_rows, ROWS), (SHUFFLED * ROWS).astype(int), strict=True):
        labels[first : first + count] = rng.permutation(labels[first : first + count])
    return rows.assign(y=labels)


def measure(table: pd.DataFrame) -> Iterator[dict[str, object]]:
    federations = {
        seed: flce.load_table(table, target="y", client_column="site", seed=seed) for seed in SEEDS
    }
    for utility in UTILITIES:
        scoring: dict[str, Any] = {"utility": utility, "metric": brier if utility == "brier" else None}
        found = [flce.estimate(own, repeats=4, seed=seed, **scoring) for seed, own in federations.items()]
        shares = np.array([[float(v) for _, v in sorted(shares_of(each).values.items())] for each in found])
        yield {
            "utility": utility,
            "moves": np.mean([50 * np.abs(a - b).sum() for a, b in combinations(shares, 2)]),
            "margin": np.mean([each.uncertainty["precision"] for each in found if each.uncertainty]),
            "from equal": 50 * np.abs(shares - 1 / shares.shape[1]).sum(axis=1).mean(),
            "shares": shares,
        }


def main() -> None:
    logging.disable(logging.WARNING)
    pd.set_option("display.float_format", "{:.1f}".format, "display.width", 200, "display.max_columns", None)
    natural = pd.DataFrame(
        {"data": name, **row} for name, load in TUNED_ON.items() for row in measure(load())
    )
    print("Natural federations, in points of the pot")
    print(
        natural.pivot(index="utility", columns="data", values=["moves", "margin", "from equal"]), flush=True
    )
    pools = as_cells("adult"), as_cells("bank").drop(columns="duration"), impact().drop(columns="site")
    table = pd.DataFrame(
        {"rare": share, **row}
        for pool in pools
        for share in RARE_SHARES
        for row in measure(planted(pool, share))
    )
    table["order"] = [
        100 * np.mean([spearmanr(own, -SHUFFLED)[0] for own in shares]) for shares in table.shares
    ]
    table["worst"] = [100 * shares[:, -1].mean() for shares in table.shares]
    table["twins"] = [100 * np.abs(shares[:, 0] - shares[:, 1]).mean() for shares in table.shares]
    titles = {
        "moves": "Moved between seeds",
        "margin": "Widest margin",
        "order": "Rank correlation with quality, in % (97 at best)",
        "worst": "Share of the worst client",
        "twins": "Gap between the clean clients",
    }
    for column, title in titles.items():
        print(f"\n{title}\n{table.pivot_table(column, 'utility', 'rare').rename(columns='{:.0%}'.format)}")


if __name__ == "__main__":
    main()
