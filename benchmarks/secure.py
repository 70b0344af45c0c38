"""How much of a pot the scores for secure aggregation misallocate, against exact Shapley by retraining.

python -m benchmarks.secure    # needs the heart, Tic-Tac-Toe, wine and Adult data sets
"""

import logging
import time
from typing import Any

import numpy as np

import flce
from benchmarks.fixed_work import estimate, load_dataset

FEDERATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "Heart": ("heart", {}),
    "Tic-Tac-Toe, label": ("tictactoe", {"clients": 6, "partition": "label"}),
    "Tic-Tac-Toe, quantity": ("tictactoe", {"clients": 6, "partition": "quantity"}),
    "Wine, label": ("wine", {"clients": 6, "partition": "label"}),
    "Adult, label": ("adult", {"clients": 6, "partition": "label"}),
}
SEEDS = 5
"""Every method averages over seeds 0 to 4, and the reference over seeds 5 to 9."""
RETRAINING = {"method": "shapley", "empty": "constant", "checkpoint": "last"}
SELF_SCORES: dict[str, dict[str, Any]] = {
    "`fair-private`": {"method": "fair-private"},
    "`everybody-else`": {"method": "everybody-else"},
    "Include-one-in": {"method": "fair-private", "method_options": {"terms": "include-one-in"}},
    "Leave-one-out": {"method": "fair-private", "method_options": {"terms": "leave-one-out"}},
}
OTHERS: dict[str, dict[str, Any]] = {
    "`multi-round`": {"method": "multi-round"},
    "`one-round`": {"method": "one-round"},
    "`cosine-gradient`": {"method": "shapley", "utility": "cosine-gradient"},
    "Exact Shapley, other seeds": RETRAINING,
}


def payout_shares(contributions: dict[str, float]) -> np.ndarray:
    positive = np.maximum([contributions[client] for client in sorted(contributions)], 0)
    return positive / positive.sum()


def measure(federation: flce.Federation) -> dict[str, float]:
    """Return, by method, half the L1 distance between its payout shares and the reference's."""

    def value(seed: int = 0, **settings: Any) -> flce.Valuation:
        return estimate(federation, seed=seed, repeats=SEEDS, cache=False, threads=1, **settings)

    reference = value(SEEDS, **RETRAINING)
    # A regression has no log-loss or accuracy. Its R² is an increasing function of minus the squared loss.
    utilities = ("r2", "r2") if reference.utility == "r2" else ("log-loss", "accuracy")
    found = {
        f"{name}, by {label}": value(utility=utility, **settings).contributions
        for label, utility in zip(("loss", "accuracy"), utilities, strict=True)
        for name, settings in SELF_SCORES.items()
    }
    found["Paying by rows"] = reference.data["rows"]
    found["Paying equally"] = dict.fromkeys(reference.contributions, 1.0)
    found |= {name: value(**settings).contributions for name, settings in OTHERS.items()}
    truth = payout_shares(reference.contributions)
    return {name: float(np.abs(payout_shares(values) - truth).sum() / 2) for name, values in found.items()}


def main() -> None:
    # Methods that read rounds have no empty coalition of their own, so advice on --empty does not apply.
    logging.getLogger("flce").addFilter(lambda record: "--empty zero" not in record.getMessage())
    columns = [measure(load_dataset(name, **settings)) for name, settings in FEDERATIONS.values()]
    print(f"| | {' | '.join(FEDERATIONS)} | Mean |\n{'|---' * (len(columns) + 2)}|")
    for name in columns[0]:
        row = [column[name] for column in columns]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in [*row, np.mean(row)])} |")
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
