"""How far the shares of bagged XGBoost are from those of pooled XGBoost, and what each model costs."""

import time
from typing import Any

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

import flce
from benchmarks.natural import UNSEEN, heart
from flce.core.progress import quietly
from flce.core.shares import pot_shares
from flce.pipelines.studies.natural import banks, by_column

FEDERATIONS = {
    "heart": heart,
    "banks by job": banks,
    "Adult by employer": lambda: by_column("adult", "workclass", 4, 0.25),
    "wine by colour": lambda: UNSEEN["wine by colour"]().assign(y=lambda t: t.y.astype(float) > 5),
}
POOLED = {"model": XGBClassifier(n_estimators=20, n_jobs=1), "model_input": "encoded"}
MODELS: dict[str, dict[str, Any]] = {
    "pooled XGBoost": POOLED,
    "the same, dealt anew": POOLED | {"seed": 1},
    "xgboost": {"model": "xgboost"},
    "logistic": {"model": "logistic"},
    "mlp": {},
}


def main() -> None:
    rows = []
    for name, read in FEDERATIONS.items():
        federation, shares = flce.load_table(read(), target="y", client_column="site", as_is="all"), []
        for model, settings in MODELS.items():
            started = time.process_time()
            work: dict[str, Any] = {
                "dealt_folds": 5,
                "precision": "off",
                "advice": False,
                "cache": False,
                "threads": 1,
            }
            found = flce.estimate(federation, method="shapley", **settings, **work)
            shares.append(pot_shares(np.array([*found.contributions.values()])))
            moved, seconds = np.abs(shares[-1] - shares[0]).sum() / 2, time.process_time() - started
            rows.append((name, model, found.utility, found.grand_utility, 100 * moved, seconds))
    columns = ["federation", "model", "utility", "score", "% moved", "CPU seconds"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


if __name__ == "__main__":
    with quietly():
        main()
