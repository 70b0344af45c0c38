"""Run `python -m benchmarks.surrogate PART`. Each target is printed as met or missed; a miss exits with 1."""

import argparse
import logging
import sys

from benchmarks.surrogate.accuracy import attack_tracking, least_core_errors, shapley_errors
from benchmarks.surrogate.games import DEVELOPMENT, HELD_OUT
from benchmarks.surrogate.rivals import rival_errors
from benchmarks.surrogate.scale import hundred_clients


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["shapley", "rivals", "least-core", "attacks", "scale"])
    parser.add_argument("--development", action="store_true", help="Use the games that were tuned on.")
    parser.add_argument("--draws", type=int, default=4, help="Seeds of each sampler on each game.")
    parser.add_argument("--shapiq-python", help="A Python with shapiq[shapleig], xgboost and lightgbm.")
    parser.add_argument("--most-clients", type=int, default=16, help="Leave out larger games.")
    parser.add_argument("--bare", action="store_true", help="Hide the clients' profiles from the surrogate.")
    parser.add_argument("--threads", type=int, help="Threads for training in `scale`.")
    given = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)  # Warnings of a poor fit are counted instead.
    games = DEVELOPMENT if given.development else HELD_OUT
    games = {name: recipe for name, recipe in games.items() if recipe["clients"] <= given.most_clients}
    if given.part == "rivals":
        return rival_errors(games, given.draws, given.shapiq_python)
    if given.part == "shapley":
        return shapley_errors(games, given.draws, given.shapiq_python, given.bare)
    if given.part == "least-core":
        return least_core_errors(games, given.draws)
    if given.part == "attacks":
        return attack_tracking(given.draws)
    return hundred_clients(given.threads)


if __name__ == "__main__":
    sys.exit(not main())
