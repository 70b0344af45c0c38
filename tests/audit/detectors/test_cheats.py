from dataclasses import replace

import numpy as np
import pytest

import flce
from flce.audit.detectors import copied_updates
from flce.audit.detectors.rows import CopiedRows, count_rows, overlap
from flce.data.cheats import Cheat
from flce.data.federation import Federation, Samples
from tests.audit.detectors.screenings import examine, kinds, measures, rounds_of
from tests.federations import make_federation

HONEST = make_federation(sizes=(100, 90, 80, 70, 60), categories=3, test_rows=200)


def screen_rows(federation):
    return examine(federation, [CopiedRows], utility="data-quantity")


def with_client(name, rows):
    return replace(HONEST, clients={**HONEST.clients, name: rows})


def drifting(rounds=8, clients=5, size=300):
    """Updates made of a direction common to all, one of the client's own, and noise."""
    rng = np.random.default_rng(0)
    return rng.normal(size=size) + rng.normal(size=(clients, size)) + rng.normal(size=(rounds, clients, size))


@pytest.mark.parametrize(
    ("kind", "flagged", "numbers"),
    [
        ("add-test-rows", {"c1": "test rows"}, {"shared": 100, "rows": 190}),
        ("replicate", {"c1": "repeated rows"}, {"repeats": 27, "rows": 117}),
        ("clone", dict.fromkeys(["c1", "c1-2", "c1-3"], "shared rows"), {"shared": 90, "rows": 90}),
    ],
)
def test_copied_rows_are_counted(kind, flagged, numbers):
    screening = screen_rows(flce.attack(HONEST, kind, attackers="c1"))
    assert kinds(screening) == flagged
    assert numbers.items() <= screening.flags[0].numbers.items()


def test_clones_are_found_under_many_names():
    assert len(screen_rows(flce.attack(HONEST, "clone", ratio=40)).flags) == 40


def test_a_little_noise_does_not_hide_test_rows():
    rows = flce.attack(HONEST, "add-test-rows").clients["c0"]
    noise = np.random.default_rng(0).normal(0, 0.01, rows.features.shape).astype(np.float32)
    (flag,) = screen_rows(with_client("c0", replace(rows, features=rows.features + noise))).flags
    assert (flag.kind, "after rounding" in flag.evidence) == ("test rows", True)


def draw_codes(rng, rows, distinct, skew=1.0):
    odds = 1 / np.arange(1, distinct + 1) ** skew
    codes = rng.choice(distinct, rows, p=odds / odds.sum())
    return Samples(codes[:, None].astype(np.float32), codes % 2)


@pytest.mark.parametrize("distinct", [4, 60, 1_000, 30_000])
@pytest.mark.parametrize("skew", [0, 1])
def test_rows_that_match_by_chance_are_not_flagged(distinct, skew):
    for rng in map(np.random.default_rng, range(5)):
        clients = {f"c{rows}": draw_codes(rng, rows, distinct, skew) for rows in (20, 200, 400, 3000)}
        assert not kinds(screen_rows(Federation(clients, draw_codes(rng, 500, distinct, skew), "binary")))


def test_copies_are_found_among_rows_that_often_match_by_chance():
    rng = np.random.default_rng(0)
    one, other, test = (draw_codes(rng, 1000, 30_000) for _ in range(3))
    assert overlap(count_rows(one)[0], count_rows(test)[0])[0] > 80
    federation = flce.attack(Federation({"a": one, "b": other}, test, "binary"), "add-test-rows")
    assert kinds(screen_rows(federation)) == {"a": "test rows"}


def test_noisy_copies_do_not_make_natural_repeats_look_too_many():
    rng = np.random.default_rng(0)
    clients = {name: draw_codes(rng, 500, 3_000) for name in "abc"}
    copied = draw_codes(rng, 2_000, 10**5, skew=0)
    for name in ("d", "d-2", "d-3"):
        clients[name] = replace(copied, features=copied.features + 10**4 + rng.normal(0, 0.01, (2_000, 1)))
    assert set(kinds(screen_rows(Federation(clients, None, "binary")))) == {"d", "d-2", "d-3"}


def test_rows_are_equal_by_value_and_with_their_target():
    features = np.array([[0, 1], [-0.0, 1], [1, 0], [0, 1], [0, -1], [-1, 0]], np.float32)
    counts = count_rows(Samples(features, np.array([0, 0, 0, 1, 0, 0])))[0].counts
    assert sorted(counts) == [1, 1, 1, 1, 2]


def test_rows_that_differ_only_in_their_signs_are_distinct():
    signs = 1 - 2 * (np.arange(2**12)[:, None] >> np.arange(12) & 1)
    assert len(count_rows(Samples(signs.astype(np.float32), np.zeros(2**12, int)))[0].keys) == 2**12


@pytest.mark.parametrize(
    ("cheat", "flagged"),
    [
        (None, {}),
        (Cheat("scale", 2), {"c3": "outsized update"}),
        (Cheat("overstate", 3), {"c3": "overstated rows"}),
        (Cheat("echo", 2), {"c3": "echoed update"}),
        (Cheat("echo", 1, noise=0.5), {"c3": "echoed update"}),
        (Cheat("copy"), {"c0": "copied update", "c3": "copied update"}),
        (Cheat("copy", noise=1.5), {"c3": "copied update"}),
    ],
)
def test_each_cheat_is_named_for_what_it_sends(cheat, flagged):
    federation = with_client("c3", replace(HONEST.clients["c3"], cheat=cheat))
    assert kinds(examine(federation, rounds=8)) == flagged


@pytest.mark.parametrize(("seed", "sizes"), [(0, (90, 70, 50)), (4, (150, 100, 60)), (7, (90, 70, 50))])
def test_a_large_honest_client_is_no_echo_in_a_short_training(seed, sizes):
    federation = make_federation(sizes=sizes, seed=seed)
    assert not kinds(examine(federation, [copied_updates.CopiedUpdates], rounds=6, seed=seed))


def test_a_copy_that_comes_a_round_late_clears_its_victim():
    updates = drifting()
    updates[1:, 3] = 0.9 * updates[:-1, 1]
    (flag,) = examine(rounds_of(updates)).flags
    assert (flag.client, flag.numbers) == (
        "c3",
        pytest.approx({"matched_rounds": 7, "rounds": 7, "cosine": 1}),
    )
    assert "c1’s of the round before" in flag.evidence


def test_a_large_model_is_compared_on_a_sample(monkeypatch):
    monkeypatch.setattr(copied_updates, "MOST_PARAMETERS", 100)
    updates = drifting()
    updates[:, 3] = updates[:, 1]
    assert kinds(examine(rounds_of(updates))) == dict.fromkeys(["c1", "c3"], "copied update")


def test_clients_that_all_agree_closely_copy_nobody():
    assert not kinds(examine(rounds_of(1 + 0.02 * drifting())))


def test_the_structure_of_the_rest_equals_that_of_explicit_projections():
    updates = drifting(clients=2)
    own, other = (u / np.linalg.norm(u, axis=1, keepdims=True) for u in updates.transpose(1, 0, 2))
    rest = own - (own * other).sum(axis=1, keepdims=True) * other
    rest /= np.linalg.norm(rest, axis=1, keepdims=True)
    expected = 300 * np.mean((rest[1:] * rest[:-1]).sum(axis=1) ** 2)
    assert measures(copied_updates.CopiedUpdates, updates).rest[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("weight", "flagged"), [(1, {"c2": "outsized update"}), (4, {}), (0.1, {})])
def test_a_long_update_is_outsized_unless_its_rows_explain_it_or_it_weighs_little(weight, flagged):
    updates, weights = drifting(), np.ones((8, 5))
    updates[:, 2] *= 4
    weights[:, 2] = weight
    screening = examine(rounds_of(updates, weights))
    assert kinds(screening) == flagged
    assert all(flag.numbers["relative"] == pytest.approx(4, rel=0.1) for flag in screening.flags)
