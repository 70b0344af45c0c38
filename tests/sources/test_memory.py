"""However many seeds and folds are trained, only the engines of a few seeds are held."""

import gc
import weakref

import pytest

import flce
from flce.data.split.hold_out import with_hold_out
from flce.engines.engine import Engine
from flce.engines.guarded import GuardedEngine
from tests.federations import make_federation


@pytest.mark.parametrize("engine", ["compiled", "batched"])
@pytest.mark.parametrize("more", [{}, {"owners": {"both": ["c0", "c1"]}}, {"checkpoint": "best"}], ids=str)
def test_a_seeds_engines_are_freed_without_a_collection_of_garbage(engine, more, monkeypatch):
    engines, alive = weakref.WeakSet(), []

    def start(self, *arguments, start=Engine.__init__):
        if not isinstance(self, GuardedEngine):
            engines.add(self)
            alive.append(len(engines))
        start(self, *arguments)

    monkeypatch.setattr(Engine, "__init__", start)
    monkeypatch.setattr("flce.clients.pooled.GAMES_AT_ONCE", 4)
    federation = with_hold_out(make_federation(), seed=0, folds=2)
    gc.disable()
    try:
        flce.estimate(federation, repeats=8, rounds=2, threads=1, engine=engine, **more)
    finally:
        gc.enable()
    assert len(alive) >= 8 * 2 and max(alive) <= 2 + 4 + 1  # The last trains for the four before it.
