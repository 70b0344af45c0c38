"""Retraining games with every coalition trained, kept as tables in the cache folder.

The two sets were fixed before any estimator ran on them. The method was tuned on `DEVELOPMENT` alone.
"""

import hashlib
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flce.core.game import BatchGame, Game, Profiles
from flce.core.paths import cache_dir
from flce.data.load.settings import DataSettings
from flce.estimators.subsets import all_coalitions
from flce.settings import Settings

Recipe = Mapping[str, Any]
"""Flags of `flce estimate`."""

# Smaller than the data sets' defaults, so that thousands of trainings take seconds.
_TICTACTOE = {"dataset": "tictactoe", "rounds": 40}
_ADULT = {"dataset": "adult", "max_rows": 10_000, "rounds": 6, "hidden": 8, "lr": 0.005}
_BANK = {"dataset": "bank", "max_rows": 10_000, "rounds": 6, "lr": 0.005}
_DOTA2 = {"dataset": "dota2", "max_rows": 20_000, "lr": 0.005}
_DIGITS = {"dataset": "digits", "rounds": 8, "hidden": 16}
_WINE = {"dataset": "wine", "rounds": 8, "hidden": 8}
_LABEL, _QUANTITY = {"partition": "label"}, {"partition": "quantity"}
_FLIPPERS = {"attack": "flip-labels", "attackers": 2, "attack_ratio": 0.8}
_LAST = {"checkpoint": "last", "empty": "constant"}


def _game(clients: int, seed: int, *parts: Recipe, **more: Any) -> Recipe:
    return {"clients": clients, "seed": seed} | {k: v for part in (*parts, more) for k, v in part.items()}


DEVELOPMENT = {
    "tictactoe-label": _game(14, 1, _TICTACTOE, _LABEL),
    "tictactoe-quantity-flippers": _game(12, 2, _TICTACTOE, _QUANTITY, _FLIPPERS),
    "adult-label-flippers": _game(14, 3, _ADULT, _LABEL, _FLIPPERS),
    "adult-quantity": _game(12, 4, _ADULT, _QUANTITY, _LAST),
    "adult-label-median": _game(12, 5, _ADULT, _LABEL, strategy="fedmedian"),
    "bank-label": _game(12, 6, _BANK, _LABEL, _LAST),
    "dota2-label": _game(12, 7, _DOTA2, _LABEL),
    "digits-label": _game(12, 8, _DIGITS, _LABEL),
    "wine-quantity": _game(12, 9, _WINE, _QUANTITY),
    "bank-quantity-log-loss": _game(12, 10, _BANK, _QUANTITY, _LAST, utility="log-loss", strategy="fedavgm"),
}
HELD_OUT = {
    "tictactoe-label-16": _game(16, 21, _TICTACTOE, _LABEL),
    "tictactoe-quantity": _game(14, 22, _TICTACTOE, _QUANTITY),
    "tictactoe-label-flippers": _game(13, 23, _TICTACTOE, _LABEL, _FLIPPERS),
    "adult-label": _game(14, 24, _ADULT, _LABEL),
    "adult-quantity-flippers": _game(14, 25, _ADULT, _QUANTITY, _FLIPPERS),
    "adult-label-fedadam": _game(12, 26, _ADULT, _LABEL, _LAST, strategy="fedadam"),
    "bank-quantity": _game(13, 27, _BANK, _QUANTITY),
    "bank-label-random-data": _game(14, 28, _BANK, _LABEL, attack="random-data", attackers=2),
    "dota2-quantity": _game(12, 29, _DOTA2, _QUANTITY),
    "dota2-label-flippers": _game(13, 30, _DOTA2, _LABEL, _FLIPPERS),
    "digits-label-flippers": _game(13, 31, _DIGITS, _LABEL, _FLIPPERS),
    "digits-quantity": _game(12, 32, _DIGITS, _QUANTITY),
    "wine-label": _game(14, 33, _WINE, _LABEL),
    "adult-label-trimmed-f1": _game(12, 34, _ADULT, _LABEL, _LAST, strategy="fedtrimmedavg", utility="f1"),
}
HONEST = {"tictactoe": _game(12, 41, _TICTACTOE, _LABEL), "adult": _game(12, 42, _ADULT, _LABEL)}
"""Federations whose first client is then made to attack."""


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    utilities: np.ndarray
    """(2ⁿ,), by bit mask."""
    profiles: Profiles

    @property
    def n_clients(self) -> int:
        return len(self.profiles.sizes)

    def game(self, *, bare: bool = False) -> Game:
        bits = 2 ** np.arange(self.n_clients)
        game = BatchGame(map(str, range(self.n_clients)), lambda members: self.utilities[members @ bits])
        game.profiles = None if bare else self.profiles
        return game


def table(recipe: Recipe) -> Table:
    """Read a game's table, training every coalition first if it is not stored yet."""
    digest = hashlib.sha256(repr(sorted(recipe.items())).encode()).hexdigest()[:12]
    path = cache_dir() / "surrogate-benchmark" / f"{recipe['dataset']}-{digest}.npz"
    if not path.exists():
        started = time.process_time()
        game = retraining_game(recipe)
        utilities = game(all_coalitions(game.n_clients))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, utilities=utilities, **vars(game.profiles))
        print(f"Trained {path.stem} in {time.process_time() - started:.0f} CPU seconds.", file=sys.stderr)
    with np.load(path) as stored:
        return Table(path, stored["utilities"], Profiles(stored["sizes"], stored["labels"], stored["means"]))


def retraining_game(recipe: Recipe, threads: int | None = None) -> Game:
    """Return the game itself, with its profiles and no cache."""
    from benchmarks.fixed_work import as_in_the_paper
    from flce.data.load.federation import load_federation
    from flce.valuing.runner import MethodRunner

    data = {name: value for name, value in recipe.items() if name in DataSettings.model_fields}
    training = {name: value for name, value in recipe.items() if name not in data}
    federation = as_in_the_paper(load_federation(DataSettings.parse(data), recipe["seed"]))
    runner = MethodRunner(federation, Settings.parse(training | {"cache": False, "threads": threads}))
    runner.game.profiles = runner.source.profiles()
    return runner.game
