import sys
from pathlib import Path

import pytest

CODE = """
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import flce

Path("imported").touch()
SCALE = 1.0


@flce.method(description="what a client gains <alone>")
def alone(game, *, factor: float = 1.0):
    n = game.n_clients
    return SCALE * factor * (game(np.eye(n, dtype=bool)) - game(np.zeros((1, n), dtype=bool)))


def by_games(rounds):
    by_round = np.zeros((len(rounds), len(rounds.clients)))
    for round in rounds:
        by_round[round.number - 1, round.present] = alone(round.game())
    return flce.Estimate(by_round.sum(axis=0), by_round=by_round)


def by_updates(rounds):
    return sum(round.updates.norm(dim=1).numpy() for round in rounds)


def first_round(rounds):
    return alone(next(iter(rounds)).game())


def rows(federation):
    return lambda coalitions: SCALE * (coalitions @ federation.sizes)


def keep_ten(samples, federation, ratio, rng):
    return samples.take(np.arange(int(10 * SCALE)))


def mean(updates, weights):
    return SCALE * (weights @ updates)


@dataclass(frozen=True, kw_only=True)
class Scaled(flce.Strategy):
    factor: float = 1.0

    def step(self, update, state, round_number):
        return SCALE * self.factor * update, state
"""


class Module:
    """mine.py in the working folder."""

    def write(self, scale=1.0):
        Path("mine.py").write_text(CODE.replace("SCALE = 1.0", f"SCALE = {scale}"))
        self.forget()

    def forget(self):
        sys.modules.pop("mine", None)
        Path("imported").unlink(missing_ok=True)

    @property
    def imported(self):
        return Path("imported").exists()


@pytest.fixture(autouse=True)
def mine(isolated, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (module := Module()).write()
    yield module
    module.forget()


@pytest.fixture
def installed(mine):
    """A package that offers mine.py's plug-ins under plain names."""
    (info := Path("site/mine-1.0.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[flce.methods]\nsolo = mine:alone\n[flce.utilities]\nrow-count = mine:rows\n"
        "[flce.attacks]\nten = mine:keep_ten\n[flce.strategies]\nplain = mine:mean\n"
    )
    sys.path[:0] = [str(Path("site").resolve()), str(Path.cwd())]
