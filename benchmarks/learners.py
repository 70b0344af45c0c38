"""Exact Shapley with scikit-learn's interface on Adult: flce on one core and on two, against a plain loop.

The loop fits each coalition on one thread, and scores its accuracy alone. flce also scores the other metrics
with their noise, writes to an empty cache, and starts its second process within the time.
"""

import argparse
import itertools
import math
import os
import pkgutil
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from benchmarks.fixed_work import estimate, load_dataset
from flce.data.federation import Federation

CLIENTS = 8
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("sklearn.linear_model:LogisticRegression", {"max_iter": 1000}),
    "xgboost": ("xgboost:XGBClassifier", {"n_estimators": 30, "n_jobs": 1}),
    "lightgbm": ("lightgbm:LGBMClassifier", {"n_estimators": 50, "n_jobs": 1}),
    "forest": ("sklearn.ensemble:RandomForestClassifier", {"n_estimators": 8}),
}
MOST_SLOWDOWN, LEAST_SPEED_UP = 1.1, 1.7


def plain_loop(federation: Federation, model: str, options: dict[str, Any]) -> dict[str, float]:
    test, n = federation.test, len(federation.clients)
    assert test is not None
    # A model depends on the order of its rows, so the loop takes the clients in flce's.
    names = sorted(federation.names, key=lambda name: federation.clients[name].digest)
    utility = {frozenset[str](): np.bincount(test.targets).max() / len(test)}
    with threadpool_limits(1), redirect_stdout(None):
        for size in range(1, n + 1):
            for members in itertools.combinations(names, size):
                features = np.concatenate([federation.clients[name].features for name in members])
                targets = np.concatenate([federation.clients[name].targets for name in members])
                fitted = pkgutil.resolve_name(model)(random_state=0, **options).fit(features, targets)
                utility[frozenset(members)] = fitted.score(test.features, test.targets)
    return {
        name: sum(
            (utility[others | {name}] - utility[others]) / (n * math.comb(n - 1, len(others)))
            for others in utility
            if name not in others
        )
        for name in names
    }


def by_flce(federation: Federation, model: str, options: dict[str, Any], threads: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as os.environ["FLCE_CACHE_DIR"]:
        settings: dict[str, Any] = {
            "method": "shapley",
            "utility": "accuracy",
            "empty": "constant",
            "threads": threads,
        }
        return estimate(federation, model=model, model_options=options, **settings).contributions


def timed(function: Callable[[], dict[str, float]]) -> tuple[float, dict[str, float]]:
    get_reusable_executor().shutdown()  # Each run pays for starting its workers.
    started = time.perf_counter()
    values = function()
    return time.perf_counter() - started, values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["logistic"], help=f"Any of {', '.join(MODELS)}.")
    federation = load_dataset("adult", clients=CLIENTS, partition="quantity")
    small, met = load_dataset("tictactoe", clients=1), True
    print(
        "| Model | Plain loop | flce, one core | flce, two cores | Largest gap in a value |"
        "\n|---|---|---|---|---|"
    )
    for name in parser.parse_args().models:
        model, options = MODELS[name]
        by_flce(small, model, options, 1)  # Imports are not timed.
        plain, expected = timed(partial(plain_loop, federation, model, options))
        (one, first), (two, second) = (timed(partial(by_flce, federation, model, options, n)) for n in (1, 2))
        gap = max(abs(found[client] - expected[client]) for found in (first, second) for client in expected)
        print(
            f"| {name} | {plain:.1f} s | {one:.1f} s, {one / plain:.2f} times its time "
            f"| {two:.1f} s, {plain / two:.2f} times faster | {gap:.0e} |",
            flush=True,
        )
        met &= gap < 1e-12 and one <= MOST_SLOWDOWN * plain and plain >= LEAST_SPEED_UP * two
    print(
        f"\nEqual values, at most {MOST_SLOWDOWN} times the time on one core, and {LEAST_SPEED_UP} times "
        f"faster on two: {'met' if met else 'missed'}."
    )


if __name__ == "__main__":
    main()
