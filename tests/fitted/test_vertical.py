"""Clients that hold different columns of the same people."""

import logging
from itertools import compress

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LinearRegression, LogisticRegression

import flce
from flce.estimators.subsets import all_coalitions
from flce.extensions.vertical.keys import match_keys
from flce.extensions.vertical.verfedsv import verfedsv
from tests.federations import make_federation


def make_tables(n=400, task="binary"):
    """The outcome follows from `a` and, twice as much, from `b`, which two clients hold."""
    rng = np.random.default_rng(0)
    a, b, noise, luck = rng.standard_normal((4, n)).round(3)
    score, person = a + 2 * b + 0.3 * luck, np.arange(1, n + 1)
    outcome = {"binary": score > 0, "multiclass": np.digitize(score, [-1, 1]), "regression": score}[task]
    columns = {
        "bank": {"a": a, "outcome": outcome},
        "shop": {"b": b},
        "twin": {"copy": b},
        "noise": {"b": noise},
    }
    return {
        name: pd.DataFrame({"person": person, **own}).sample(frac=1, random_state=place, ignore_index=True)
        for place, (name, own) in enumerate(columns.items())
    }


def load(tables, **options):
    return flce.load_vertical(tables, **{"key": "person", "target": "outcome", **options})


def value(federation, **settings):
    return flce.estimate(federation, **{"threads": 1, "method": "shapley", **settings})


@pytest.mark.parametrize(
    "settings",
    [
        {"model": LogisticRegression, "utility": "log-loss"},
        {"rounds": 8, "utility": "log-loss"},
        {"utility": "verfedsv"},
    ],
    ids=["scikit-learn", "torch", "verfedsv"],
)
def test_noise_earns_about_nothing_and_two_with_one_column_earn_alike(settings):
    valuation = value(load(make_tables(800)), **settings)
    paid, gain = valuation.contributions, valuation.grand_utility - valuation.empty_utility
    assert paid["shop"] == pytest.approx(paid["twin"], rel=1e-9)
    assert min(paid["shop"], paid["bank"]) > 0.1 * gain > 0.03
    assert abs(paid["noise"]) < 0.02 * gain
    assert valuation.data["target_holder"] == "bank"


def test_retraining_equals_a_plain_merge_and_loop():
    tables = make_tables(task="regression")
    tables["shop"] = tables["shop"].iloc[:300]
    tested = pd.DataFrame({"person": range(7, 400, 4)})
    valuation = value(load(tables, test=tested), model=LinearRegression)

    joined = pd.concat({name: table.set_index("person") for name, table in tables.items()}, axis=1)
    target, is_test = joined.pop(("bank", "outcome")), joined.index.isin(tested.person)
    joined["shop", "is absent"] = joined["shop", "b"].isna()
    joined = joined.fillna(0)  # Beside that indicator, the value that is filled in does not matter.
    for members, utility in valuation.utilities()[["members", "utility"]].to_numpy():
        if members:
            features = joined[list(members)].to_numpy(float)
            model = LinearRegression().fit(features[~is_test], target[~is_test])
            assert utility == pytest.approx(model.score(features[is_test], target[is_test]), abs=1e-4)
    assert valuation.data["rows"] == {"bank": 400, "shop": 300, "twin": 400, "noise": 400}


def test_a_torch_coalition_trains_as_one_client_with_its_columns_would():
    federation = load(make_tables())
    quick = {"rounds": 2, "lr": 0.05, "utility": "log-loss", "method": "individual"}
    utilities = value(federation, **quick).utilities().set_index("members")
    rows, test = (federation.by_client(part)["shop"] for part in (federation.rows, federation.joined.test))
    alone = value(flce.Federation({"shop": rows}, test, "binary", federation.joined.classes), **quick)
    assert utilities.loc[[("shop",)], "utility"].item() == pytest.approx(alone.grand_utility, abs=1e-6)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_verfedsv_equals_its_definition_under_autograd(task):
    federation = load(make_tables(60, task), hold_out=False)
    game = verfedsv(federation, steps=4)
    held = [
        torch.tensor(federation.by_client(federation.rows)[name].features).double() for name in game.clients
    ]
    targets, width = torch.tensor(federation.rows.targets), federation.joined.n_outputs

    def loss(outputs):
        if task == "multiclass":
            return torch.nn.functional.cross_entropy(outputs, targets)
        kind = "binary_cross_entropy_with_logits" if task == "binary" else "mse_loss"
        return getattr(torch.nn.functional, kind)(outputs[:, 0], targets.double())

    shares = np.bincount(targets) / 60 if task != "regression" else None
    start = {"binary": lambda: special.logit(shares[1:]), "multiclass": lambda: np.log(shares)}
    bias = torch.tensor(start.get(task, lambda: np.zeros(1))(), requires_grad=True)
    weights = [torch.zeros(1, width, dtype=torch.float64, requires_grad=True) for _ in held]
    widest = np.linalg.eigvalsh(np.cov(torch.hstack(held).T, bias=True)).max()
    rate = 1 / widest / {"binary": 0.25, "multiclass": 0.5, "regression": 2}[task]
    optimiser, coalitions = torch.optim.SGD([bias, *weights], rate), all_coalitions(4)
    expected = np.zeros(len(coalitions))
    for _ in range(4):
        old, old_bias = [x @ w for x, w in zip(held, weights, strict=True)], bias.detach().clone()
        optimiser.zero_grad()
        (before := loss(bias + sum(old))).backward()
        optimiser.step()
        new = [x @ w for x, w in zip(held, weights, strict=True)]
        for row, coalition in enumerate(coalitions):
            mixed = sum(compress(new, coalition)) + sum(compress(old, ~coalition))
            expected[row] += (before - loss(old_bias + mixed)).item()
    np.testing.assert_allclose(game(coalitions), expected, atol=1e-5)


def test_the_order_and_spelling_of_keys_rows_and_files_change_nothing(caplog):
    tables = make_tables()
    other = {name: table.iloc[::-1].copy() for name, table in reversed(tables.items())}
    other["shop"]["person"] = other["shop"].person.map("{:05d}".format)
    other["twin"]["person"] = other["twin"].person.map(" {}.0".format)
    other["noise"] = other["noise"].rename(columns={"person": "Person"}).set_index("Person").reset_index()
    assert load(other).digest == load(tables).digest
    assert "Client 'shop' has the key '00" in caplog.text and "taken for one person" in caplog.text


def test_no_column_of_a_key_is_taken_for_a_code_that_means_missing():
    tables = {n: t.assign(person=t.person // 2, visit=t.person % 2) for n, t in make_tables().items()}
    tables["bank"]["outcome"] = tables["bank"].outcome.map({True: "yes", False: "no"})
    assert set(load(tables, key=["person", "visit"], missing="0").people.values()) == {400}


@settings(max_examples=15)
@given(st.lists(st.integers(0, 30), min_size=1, unique=True), st.lists(st.integers(0, 30), unique=True))
def test_each_person_is_found_at_the_row_that_has_their_key(people, others):
    others = list(dict.fromkeys([*others, people[0]]))
    keys = {"a": pd.Series(people), "b": pd.Series([f"{key:03d}" for key in others], dtype="str")}
    found = match_keys(keys, "a", np.ones(len(people), bool))
    assert sorted(found["a"]) == list(range(len(people)))
    for here, there in zip(found["a"], found["b"], strict=True):
        assert people[here] not in others if there == -1 else others[there] == people[here]


def test_one_clients_new_columns_retrain_only_its_coalitions():
    tables = make_tables()
    assert value(load(tables), model=LogisticRegression).trained == 15
    tables["noise"]["b"] **= 2
    assert value(load(tables), model=LogisticRegression).trained == 8


@pytest.mark.parametrize("settings", [{"model": LogisticRegression}, {"utility": "verfedsv"}])
def test_a_holder_of_nothing_but_the_target_earns_nothing_and_is_told(settings, caplog):
    tables = make_tables()
    tables["bank"] = tables["bank"].drop(columns="a")
    paid = value(load(tables), **settings).contributions
    assert paid["bank"] == pytest.approx(0, abs=1e-12) and paid["shop"] > 0.1
    assert "Client 'bank' holds the target and no feature" in caplog.text


def test_people_whom_only_some_clients_hold_are_counted(caplog):
    tables = make_tables()
    tables["shop"]["person"] += 50
    with caplog.at_level(logging.WARNING, "flce"):
        assert load(tables).people["shop"] == 350
    assert "because client 'bank' lacks their keys" in caplog.text and ": 50 of 400." in caplog.text
    assert "Client 'shop' lacks 50 of the 400 people" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t.iloc[[3]]], ignore_index=True), "is in rows 3 and 400 of client 'shop'"),
        (lambda t: t.assign(person=t.person.map("P{}".format)), "No key of client 'shop' is among.*'P"),
        (lambda t: t.assign(person=t.person.where(t.index != 5)), "Row 5 of client 'shop' has no key"),
        (lambda t: t.assign(person=t.person * 1e16), "were rounded as floating-point numbers"),
        (lambda t: t.assign(person=["007", "7", *t.person[2:] + 400]), "has both '007' and '7'"),
        (lambda t: t.assign(Outcome=1), "Both client 'bank' and client 'shop' have the target"),
        (lambda t: t.rename(columns={"person": "persons"}), "client 'shop' has no column 'person'"),
        (lambda t: t.drop(columns="b"), "client 'shop' has no column to learn from"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused_with_its_cause(change, message):
    tables = make_tables()
    with pytest.raises(flce.InputError, match=message):
        load({**tables, "shop": change(tables["shop"])})


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"target": "outcom"}, {}, "No client has a column 'outcom'. Did you mean 'outcome'"),
        ({"key": "outcome"}, {}, "has no column 'outcome'"),
        ({"clients": 3}, {}, "no option 'clients'"),
        ({"test": pd.DataFrame({"person": range(1, 401)})}, {}, "none is left to train on"),
        ({}, {"method": "multi-round"}, "needs the rounds of a federated training"),
        ({}, {"method": "verfedsv"}, "Write --utility verfedsv"),
        ({}, {"more_data": True}, "--more-data needs clients that each hold rows"),
        ({}, {"method": "shard-shapley"}, "shard-shapley needs clients that each hold rows"),
        ({}, {"utility": "volume"}, "needs clients that each hold rows of their own"),
        ({}, {"model": torch.nn.Linear(4, 1)}, "class or function that takes n_features"),
    ],
)
def test_what_does_not_apply_is_refused(options, settings, message):
    with pytest.raises(flce.InputError, match=message):
        value(load(make_tables(), **options), **settings)


@pytest.mark.parametrize("settings", [{"model": LogisticRegression}, {"utility": "verfedsv"}])
def test_the_report_says_why_nobody_is_examined(settings):
    federation = load(make_tables(60))
    report = flce.report(value(federation, method="individual", **settings), federation, **settings)
    assert report.flags is None and "clients have no rows, labels or updates" in report.to_html()


def test_verfedsv_is_refused_where_clients_hold_rows():
    with pytest.raises(flce.InputError, match="Add --vertical and --key"):
        value(make_federation(), utility="verfedsv")


def test_groups_dates_and_slices_follow_the_people_whichever_client_holds_them():
    tables = make_tables()
    tables["bank"]["own number"] = tables["bank"].person + 0.5
    tables["shop"]["household"] = tables["shop"].person // 4
    tables["twin"]["day"] = tables["twin"].person % 50
    tables["noise"]["parity"] = np.where(tables["noise"].person % 2, "odd", "even")

    def people(federation):
        """Tell who the training and the test rows are, from the order of the bank's numbers."""
        parts = [federation.by_client(rows)["bank"] for rows in (federation.rows, federation.joined.test)]
        ranks = np.concatenate([rows.features[:, 1] for rows in parts]).argsort().argsort()
        return np.split(ranks + 1, [len(parts[0])])

    grouped = load(tables, group="household", explain_by="parity")
    trained, tested = people(grouped)
    assert not set(trained // 4) & set(tested // 4)
    assert grouped.joined.test.slices.tolist() == np.where(tested % 2, "odd", "even").tolist()
    assert set(people(load(tables, latest="day"))[1] % 50) == set(range(45, 50))
