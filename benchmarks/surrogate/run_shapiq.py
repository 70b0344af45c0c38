"""Run shapiq's estimators on a stored table, in a Python that has shapiq, xgboost and lightgbm but not flce.

    python run_shapiq.py TABLE.npz DRAWS BUDGET...   prints {budget: {estimator: [draw][client]}}

v(empty) is moved to the singletons' mean, at no charge, and the equal shift that this causes is undone.
That cuts these estimators' error several times. The empty coalition is not charged either.
"""

import json
import sys

import numpy as np
from shapiq import approximator

ESTIMATORS: dict[str, dict[str, object]] = {
    "KernelSHAP": {"pairing_trick": True},
    "SVARM": {},
    "LeverageSHAP": {},
    "OddSHAP": {},
    "RegressionMSR": {"index": "SV"},
}


def main(path: str, draws: int, *budgets: int) -> None:
    utilities = np.load(path)["utilities"]
    n = len(utilities).bit_length() - 1
    bits = 2 ** np.arange(n)
    shift = utilities[bits].mean() - utilities[0]
    utilities[0] += shift
    utilities -= utilities[0]

    def estimate(name: str, budget: int, seed: int) -> list[float]:
        estimator = getattr(approximator, name)(n, random_state=seed, **ESTIMATORS[name])
        result = estimator.approximate(budget + 1, lambda members: utilities[members @ bits])
        return [float(result[(i,)] + shift / n) for i in range(n)]

    results = {
        budget: {name: [estimate(name, budget, seed) for seed in range(draws)] for name in ESTIMATORS}
        for budget in budgets
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
