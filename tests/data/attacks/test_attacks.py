from dataclasses import replace

import numpy as np
import pytest

from flce.core.errors import InputError
from flce.data.attacks.catalogue import ATTACKS, attack, names_of
from flce.data.cheats import Cheat
from flce.data.federation import Samples
from flce.data.load.federation import load_dataset, load_federation
from flce.data.load.settings import DataSettings
from flce.data.tables.load import load_table
from tests.federations import make_federation

TASKS = ["binary", "multiclass", "regression"]
ONE_NAME = [name for name, entry in ATTACKS.items() if not entry.adds_names and entry.min_ratio == 0]
ADD_OR_ALTER_ROWS = ["replicate", "random-data", "shuffle-labels", "flip-labels", "add-test-rows"]


def before_and_after(kind, ratio, task="binary"):
    federation = make_federation(task)
    return federation.clients["c0"], attack(federation, kind, ratio=ratio).clients["c0"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ONE_NAME)
def test_an_attack_changes_its_attackers_and_nothing_else(kind, task):
    federation = make_federation(task)
    attacked = attack(federation, kind, attackers=["c1", "c0"], ratio=0.8)
    assert attacked.digest == attack(federation, kind, attackers=2, ratio=0.8).digest
    assert attacked.clients["c2"] is federation.clients["c2"]
    assert attacked.test is federation.test
    assert federation.digest == make_federation(task).digest
    for name in "c0", "c1":
        assert attacked.clients[name].digest != federation.clients[name].digest
        assert attacked.clients[name].targets.dtype == federation.clients[name].targets.dtype


@pytest.mark.parametrize("kind", ADD_OR_ALTER_ROWS)
def test_a_ratio_of_zero_changes_nothing(kind):
    before, after = before_and_after(kind, 0)
    assert before.digest == after.digest


@pytest.mark.parametrize(("ratio", "copies"), [(0.25, {1: 30, 2: 10}), (2.5, {3: 20, 4: 20})])
def test_replication_spreads_its_copies(ratio, copies):
    _, after = before_and_after("replicate", ratio)
    counts = np.unique(after.features, axis=0, return_counts=True)[1]
    assert dict(zip(*np.unique(counts, return_counts=True), strict=True)) == copies


@pytest.mark.parametrize("task", TASKS)
def test_flipping_changes_exactly_its_share(task):
    before, after = before_and_after("flip-labels", 0.3, task)
    changed = before.targets != after.targets
    assert changed.sum() == 12
    old = before.targets[changed]
    expected = {"binary": 1 - old, "multiclass": (old + 1) % 3, "regression": -old}[task]
    np.testing.assert_array_equal(after.targets[changed], expected)


def test_shuffling_keeps_the_labels_and_moves_at_most_its_share():
    before, after = before_and_after("shuffle-labels", 0.5, "regression")
    assert sorted(before.targets) == sorted(after.targets)
    assert 10 < np.sum(before.targets != after.targets) <= 20


def test_random_rows_are_valid_rows(patients):
    federation = load_table(patients, target="outcome", client_column="site")
    added = attack(federation, "random-data", ratio=40).clients["North"].take(np.arange(27, 27 * 41))
    # The features: age, body mass and whether it is missing, four cities, income, two for smoker.
    assert added.features[:, [0, 1, 7]].std(axis=0) == pytest.approx(1, abs=0.1)
    assert not added.features[:, 2].any()
    assert (added.features[:, 3:7].sum(axis=1) == 1).all()
    assert added.features[:, 3:7].mean(axis=0) == pytest.approx(0.25, abs=0.05)
    assert added.targets.mean() == pytest.approx(0.5, abs=0.05)


def test_free_riders_keep_their_rows():
    for kind, deviation in ("free-ride", 0), ("free-ride-noise", 0.01):
        before, after = before_and_after(kind, 0.3)
        assert (after.cheat, len(after)) == (Cheat("free-ride", deviation), len(before))


def test_users_pass_their_own_attack():
    def all_positive(samples, federation, ratio, rng):
        return replace(samples, targets=np.ones(len(samples)))

    targets = attack(make_federation(), all_positive, attackers="c2").clients["c2"].targets
    assert (targets.tolist(), targets.dtype) == ([1] * 10, np.int64)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("flip", {}, "Unknown attack"),
        ("flip-labels", {"ratio": 1.5}, "between 0 and 1"),
        ("replicate", {"ratio": float("nan")}, "between 0 and"),
        ("split", {"ratio": 2.5}, "whole number"),
        ("split", {"ratio": 0}, "between 1 and"),
        ("split", {"ratio": 41}, "40 rows, too few for 41 names"),
        ("split-small", {"ratio": 11}, "too few for 11 names"),
        (lambda s, *_: [], {}, "must return Samples"),
        ("replicate", {"attackers": 4}, "4 of 3 clients"),
        ("replicate", {"attackers": ["c9"]}, "Unknown client 'c9'"),
        (lambda s, *_: None, {}, "must return Samples"),
        (lambda s, *_: Samples(s.features[:, :2], s.targets), {}, "shape"),
        (lambda s, *_: Samples(s.features, s.targets + 1), {}, "class numbers from 0 to 1"),
    ],
)
def test_a_bad_attack_is_refused(kind, options, message):
    with pytest.raises(InputError, match=message):
        attack(make_federation(), kind, **options)


@pytest.mark.parametrize(("fields", "names"), [({}, ["c0"]), ({"attacker": "c3"}, ["c3"])])
def test_settings_apply_the_attack_after_encoding(fields, names):
    settings = DataSettings(dataset="tictactoe", attack="random-data", **fields)
    expected = attack(load_dataset("tictactoe", seed=2), "random-data", attackers=names, ratio=0.3, seed=2)
    assert load_federation(settings, seed=2).digest == expected.digest


def rows_of(*clients):
    return sorted(tuple(row) for c in clients for row in np.column_stack([c.features, c.targets]).tolist())


@pytest.mark.parametrize(
    ("kind", "sizes", "copies"),
    [
        ("split", [14, 13, 13], 1),
        ("split-sorted", [14, 13, 13], 1),
        ("split-small", [32, 4, 4], 1),
        ("clone", [40, 40, 40], 3),
        ("clone-update", [40, 40, 40], 3),
    ],
)
def test_an_attacker_with_three_names_holds_its_own_rows_and_no_others(kind, sizes, copies):
    honest = make_federation("regression")
    attacked = attack(honest, kind)
    names = names_of("c0", honest.names, attacked.names)
    assert attacked.names == ("c0", "c0-2", "c0-3", "c1", "c2") == (*names, "c1", "c2")
    parts = [attacked.clients[name] for name in names]
    assert [len(part) for part in parts] == sizes
    assert rows_of(*parts) == rows_of(*[honest.clients["c0"]] * copies)
    assert len({part.digest for part in parts}) == (1 if kind == "clone-update" else 3)
    assert (parts[0].targets.max() < parts[1].targets.min()) == (kind == "split-sorted")
    assert attack(honest, kind, ratio=1).digest == honest.digest


def test_a_new_name_never_replaces_a_client():
    with pytest.raises(InputError, match="needs the name c0-2"):
        attack(attack(make_federation(), "split"), "clone")


def test_added_test_rows_come_from_the_test_set_of_each_fold():
    federation = replace(make_federation(), other_folds=(make_federation(seed=1),))
    attacked = attack(federation, "add-test-rows")
    for fold in (attacked, *attacked.other_folds):
        assert len({*rows_of(fold.clients["c0"])} & {*rows_of(fold.test)}) == 30


def test_without_a_ratio_each_attack_has_its_own_default():
    honest = load_dataset("tictactoe", clients=1, max_rows=111)
    assert attack(honest, "replicate").sizes.tolist() == [130]
    assert len(attack(honest, "clone").clients) == 3
