"""Every built-in method on trained models: it runs on each task, counts the test rows, and can be replayed.

`test_contract.py` checks the methods' values, on solved games.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import flce
from flce.audit.verify.contributions import check_contributions
from flce.estimators.catalogue import built_in_methods
from flce.estimators.method import Method

UTILITIES = {"binary": "auc", "multiclass": "accuracy", "regression": "r2"}
"""The last two are their tasks' defaults."""
NEED_CLASSES = {"maverick-shapley", "space"}
READ_UPDATES = {"cgsv", "fedce", "fedif", "in-run-shapley", *NEED_CLASSES}
SELF_SCORED = {"fair-private", "everybody-else"}
NOT_LINEAR = {"least-core", "nucleolus", "mc-least-core", "surrogate-least-core", "shapley-fl", *SELF_SCORED}
CASES = [
    (task, name)
    for place, name in enumerate(built_in_methods())
    for task in (UTILITIES if name in READ_UPDATES else ("binary", ("multiclass", "regression")[place % 2]))
]
"""Most methods see only utilities, so they take turns at the last two tasks."""


@cache
def six_clients(task):
    """The later a client, the more of its targets are random."""
    rng = np.random.default_rng(0)
    x, client = rng.normal(size=(500, 3)), np.append(np.arange(300) % 6, [0] * 200)
    signal = x[:, 0] + x[:, 1] + 0.5 * rng.normal(size=len(x))
    signal = np.where(rng.random(len(x)) < client / 6, rng.permutation(signal), signal)
    cuts = {"binary": [0], "multiclass": [-0.6, 0.6]}.get(task)
    rows = pd.DataFrame(x, columns=["a", "b", "c"]).assign(
        y=np.array(["low", "mid", "high"])[np.digitize(signal, cuts)] if cuts else signal,
        side=np.where(x[:, 2] > 0, "left", "right"),
    )
    training = rows[:300].assign(site=[f"s{i}" for i in client[:300]])
    return flce.load_table(training, test=rows[300:], target="y", client_column="site", explain_by="side")


@cache
def profiles_of(task):
    """Return the clients' profiles, as a method is given them."""
    given = []

    def keep_profiles(game):
        given.append(game.profiles)
        return np.zeros(game.n_clients)

    flce.estimate(six_clients(task), method=keep_profiles, rounds=1, threads=1)
    return given[0]


@pytest.fixture(autouse=True)
def one_cache(isolated, tmp_path_factory, monkeypatch):
    """All methods ask for the same few coalitions, so each is trained once."""
    monkeypatch.setenv("FLCE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "every-method"))


@pytest.mark.parametrize(("task", "name"), CASES)
def test_every_method(task, name):
    settings = {"method": name, "rounds": 2, "lr": 0.05, "seed": 1, "threads": 1}
    traits = Method(name, {}).traits
    if task == "binary":  # Samplers get fewer than all 63 coalitions. There are 18 shards, which need more.
        settings["utility"] = "auc"
        settings["budget"] = None if traits.enumerates else 80 if traits.cuts_shards else 40
    if task == "regression" and name in NEED_CLASSES:
        with pytest.raises(flce.InputError, match="classes"):
            flce.estimate(six_clients(task), **settings)
        return
    valuation = flce.estimate(six_clients(task), **settings)
    assert valuation.utility == UTILITIES[task]
    assert np.isfinite(list(valuation.contributions.values())).all()
    assert len(valuation.record.curve[valuation.utility]) == 3
    assert_test_rows_count_and_parts_add_up(valuation)
    if name in READ_UPDATES | SELF_SCORED:
        assert statuses(valuation, None) == ["not checked"]
    else:
        profiles = profiles_of(task) if traits.reads_profiles else None
        assert_replay_passes_and_a_change_on_either_side_fails(valuation, profiles)


def assert_test_rows_count_and_parts_add_up(valuation):
    if valuation.method in READ_UPDATES:
        assert "reads the updates" in valuation.diagnostics["why_no_test_noise"]
        return
    assert "test_rows" in valuation.uncertainty["counted"]
    assert any(low < high for low, high in valuation.intervals.values())
    if valuation.method in NOT_LINEAR:
        assert valuation.slices is None
        return
    for parts in [valuation.slices] + ([] if valuation.utility == "r2" else [valuation.by_class]):
        sums = pd.DataFrame(parts).sum(axis=1).to_dict()
        assert sums == pytest.approx(valuation.contributions, rel=1e-7, abs=1e-12)


def assert_replay_passes_and_a_change_on_either_side_fails(valuation, profiles):
    assert statuses(valuation, profiles) == ["passed"]
    raised = {**valuation.contributions, "s3": valuation.contributions["s3"] + 1e-5}
    (check,) = check_contributions(replace(valuation, contributions=raised), profiles)
    assert check.problems[0].startswith("valuation.json: contributions['s3'] is")

    record = valuation.record
    changed = record.columns["utility"].copy()
    changed[record.coalitions.sum(axis=1).argmax()] += 0.25
    columns = record.columns | {
        name: changed for name in ("utility", valuation.utility) if name in record.columns
    }
    assert statuses(replace(valuation, record=replace(record, columns=columns)), profiles) == ["failed"]


def statuses(valuation, profiles):
    return [check.status for check in check_contributions(valuation, profiles)]
