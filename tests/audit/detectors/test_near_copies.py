from dataclasses import replace

import numpy as np
import pytest

import flce
from flce.audit.detectors import near_copies
from flce.audit.detectors.near_copies import count_pairs, find_near_copies
from flce.data.federation import Samples
from tests.audit.detectors.screenings import examine, kinds
from tests.audit.detectors.test_cheats import draw_codes
from tests.federations import make_federation

CLONES = dict.fromkeys(["c1", "c1-2", "c1-3"], "shared rows")


def flagged(federation):
    return kinds(examine(federation, utility="data-quantity"))


def disguised(attack, numbers=30, scale=1):
    """Noise of a fifth of a deviation moves nearly every row into another cell of the rounding."""
    honest = make_federation(sizes=(200, 180, 160), numbers=numbers, test_rows=200)
    federation, rng = flce.attack(honest, attack, attackers="c1"), np.random.default_rng(0)

    def change(rows, noise=0.2):
        features = scale * (rows.features + rng.normal(0, noise, rows.features.shape))
        return replace(rows, features=features.astype(np.float32))

    clients = {name: change(rows) for name, rows in federation.clients.items()}
    return replace(federation, clients=clients, test=change(federation.test, 0))


@pytest.mark.parametrize(("attack", "expected"), [("clone", CLONES), ("add-test-rows", {"c1": "test rows"})])
def test_noisy_copies_are_found(attack, expected):
    assert flagged(disguised(attack)) == expected


@pytest.mark.parametrize("shape", [{"numbers": 700}, {"scale": np.r_[1e6, np.ones(29)]}])
def test_they_are_found_in_wide_rows_and_in_any_units(shape):
    assert flagged(disguised("clone", **shape)) == CLONES


def test_a_sample_keeps_rows_with_their_copies(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 10))
    holders = [Samples(rows + rng.normal(0, 0.02, rows.shape), np.zeros(len(rows), int)) for _ in range(2)]
    monkeypatch.setattr(near_copies, "MOST_ROWS", 200)
    assert 85 < count_pairs(holders, seed=0)[0, 1] <= 100  # A random sample would hold one row with its copy.


@pytest.mark.parametrize("distinct", [1, 60, 1_000, 30_000])
def test_natural_repeats_accuse_nobody(distinct):
    for rng in map(np.random.default_rng, range(3)):
        clients = [draw_codes(rng, rows, distinct) for rows in (20, 200, 400, 1000)]
        assert not find_near_copies(clients, draw_codes(rng, 300, distinct), seed=0)


@pytest.mark.parametrize("local", [0, 0.1])
def test_sites_with_a_row_for_each_of_the_same_days_are_not_copies(local):
    rng = np.random.default_rng(0)
    days = rng.normal(size=(200, 8))
    clients = {
        name: Samples(days + rng.normal(0, local, days.shape), days[:, 0] + rng.normal(0, 0.3, 200))
        for name in "abcd"
    }
    assert not find_near_copies([*clients.values()], None, seed=0)


@pytest.mark.slow
def test_the_studies_of_impact_are_not_accused(shared):
    table = shared / "data" / "impact" / "impact.csv"
    assert not flagged(flce.load_table(table, target="mort", client_column="name", ignore=["type"]))
