"""The board's answers, against models fitted by hand and federations whose answers are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor

import flce
from flce.data.federation import Samples, join_rows
from flce.data.split.portions import Fraction, take_portion
from flce.evaluators.scores import Scores
from flce.settings import Settings
from flce.valuing.advice import more_data
from flce.valuing.advice.contrasts import Contrasts
from flce.valuing.runner import MethodRunner

LINEAR = {"model": "linear", "threads": 1, "advice": True}
SIZES = {"north": 400, "south": 300, "west": 300, "odd": 150}


def tables(odd_slope=-1.0, sizes=SIZES, seed=0, width=3):
    """The target follows the first column, except at the odd site."""
    rng, made = np.random.default_rng(seed), {}
    for name, n_rows in sizes.items():
        x = rng.normal(size=(n_rows, width))
        y = (odd_slope if name == "odd" else 1) * x[:, 0] + rng.normal(0, 0.7, n_rows)
        made[name] = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return made


def by_hand(federation, members, test):
    rows = join_rows(federation.clients[name] for name in members)
    return r2_score(test.targets, Ridge().fit(rows.features, rows.targets).predict(test.features))


@pytest.mark.parametrize("weighting", [None, "rows", "site"])
def test_gains_and_losses_are_those_of_models_fitted_by_hand(weighting, advised):
    federation = flce.load_table(tables(), target="y", weighting=weighting)
    valuation = flce.estimate(federation, model="linear", threads=1)
    for name in SIZES:
        own, others = federation.held_from[name], SIZES.keys() - {name}
        alone, together = by_hand(federation, [name], own), by_hand(federation, SIZES, own)
        gain, low, high = valuation.gain_over_alone[name]
        assert gain == pytest.approx(together - alone, abs=1e-5) and low < gain < high
        assert valuation.alone_and_together[name] == pytest.approx([alone, together], abs=1e-5)
        loss = by_hand(federation, SIZES, federation.test) - by_hand(federation, others, federation.test)
        assert weighting == "site" or valuation.loss_without[name][0] == pytest.approx(loss, abs=1e-5)
    assert valuation.gain_over_alone["odd"][2] < 0


def test_the_margin_of_a_members_gain_is_that_of_its_rows():
    """The mean absolute error is a mean over rows, so its standard error is known."""
    federation = flce.load_table(tables(sizes={"north": 3_000, "odd": 6_000}), target="y")
    gain, low, _ = flce.estimate(federation, **LINEAR, utility="mae").gain_over_alone["north"]
    own, errors = federation.held_from["north"], []
    for rows in (federation.clients["north"], join_rows(federation.clients.values())):
        errors.append(np.abs(Ridge().fit(rows.features, rows.targets).predict(own.features) - own.targets))
    margin = 1.96 * federation.target_scale * np.std(errors[0] - errors[1]) / np.sqrt(len(own))
    assert 0.7 < (gain - low) / margin < 1.4


@pytest.mark.parametrize("method", ["shapley", "leave-one-out"])
def test_a_harmful_member_is_advised_out_and_like_members_are_kept(method):
    def best(odd_slope, **settings):
        test = tables(1, {"test": 1_500}, seed=1)["test"]
        federation = flce.load_table(tables(odd_slope), target="y", test=test)
        valuation = flce.estimate(federation, **LINEAR, method=method, **settings)
        assert valuation.gain_over_alone is None  # Nobody has test rows of its own.
        return valuation.better_federation["overall"]

    found = best(-2, repeats=2)
    assert found["advised"] and "odd" not in found["members"] and found["gain"][1] > 0.02
    assert not best(1, repeats=2)["advised"] and not best(-2)["advised"]


def test_a_gain_on_only_the_rows_that_choose_is_not_seen_on_the_others():
    by_block = np.where(np.arange(20) % 2, 0.0, 0.2) + np.random.default_rng(0).normal(0, 0.01, 20)
    pulls = (by_block - by_block.mean()) / np.sqrt(20 * 19)
    choosing, judging = Contrasts(np.append(by_block.mean(), pulls)[None, None]).halves()
    assert [*choosing.values, *judging.values] == pytest.approx([by_block[::2].mean(), by_block[1::2].mean()])
    assert judging.margins == pytest.approx(2.262 * by_block[1::2].std(ddof=1) / np.sqrt(10), rel=1e-3)


def test_an_owners_own_rows_are_those_of_all_its_names():
    federation = flce.load_table(tables(), target="y")
    valuation = flce.estimate(federation, **LINEAR, utility="mae", owners={"acme": ["north", "odd"]})
    test, rows = (
        join_rows(federation.held_from[n] for n in ("north", "odd")),
        join_rows(federation.clients.values()),
    )
    error = np.abs(Ridge().fit(rows.features, rows.targets).predict(test.features) - test.targets).mean()
    assert valuation.alone_and_together["acme"][1] == pytest.approx(
        -error * federation.target_scale, abs=1e-5
    )


def test_an_applicants_before_is_the_federation_without_it_and_cannot_be_booked(flce_json, flce_error):
    for name, table in (tables() | tables(1, {"test": 500}, seed=1)).items():
        table.to_csv(f"{name}.csv", index=False)
    line = "estimate --data north.csv --data south.csv --test test.csv --target y --model linear --repeats 2"
    before, after = (
        flce_json(f"{line} {more} --no-flags --no-tracking --pot 100") for more in ("", "--data odd.csv")
    )
    asked = flce_json(f"{line} --data odd.csv --applicant odd --no-tracking --pot 100 --output asked")
    found = asked["applicant"]
    for side, alone in ("before", before), ("after", after):
        assert found[f"score_{side}"] == pytest.approx(alone["grand_utility"], abs=1e-4)
        shares = {client: 100 * ends[0] for client, ends in found[f"shares_{side}"].items()}
        assert shares == pytest.approx({c: float(amount) for c, amount in alone["payouts"].items()}, abs=0.05)
    assert found["gain"][2] < 0 and [*found["shares_before"]] == ["north", "south"]
    assert "a clear loss" in Path("asked/report.html").read_text() and not asked["fit_to_pay"]
    assert "applicant" in flce_error("ledger add asked --period 2026-Q1")
    assert flce_json("verify asked")["verified"]
    assert "Unknown applicant" in flce_error(f"{line} --applicant sooth --no-tracking")


def test_given_utilities_tell_what_leaving_costs():
    worth = {"a": 3.0, "b": 1.0, "c": 0.0}
    valuation = flce.estimate(
        lambda members: max((worth[m] for m in members), default=0), clients=[*worth], advice=True
    )
    assert valuation.loss_without == {"a": [2.0] * 3, "b": [0.0] * 3, "c": [0.0] * 3}


@pytest.mark.parametrize("others", [0.0, 0.5, 9.0])
@pytest.mark.parametrize("shares", [[0.25, 0.5, 1], [0.5, 1]])
def test_the_forecast_follows_a_curve_of_its_own_kind(others, shares):
    def score(share):
        return 0.9 - 0.2 * (others + np.asarray(share)) ** -more_data.DECAY

    found = more_data._doubling_weights(np.array(shares), others) @ score(shares)
    assert found == pytest.approx(more_data.SHRINK * (score(2) - score(1)))


def test_more_good_rows_would_help_and_more_harmful_ones_would_not():
    made = tables(-1, {"north": 100, "south": 100, "odd": 60}, width=15)
    federation = flce.load_table(made, target="y", test=tables(1, {"": 3_000}, 1, 15)[""])
    found = flce.estimate(federation, **LINEAR, more_data=True, repeats=4).more_data
    assert found["north"]["score"][1] > 0 > found["odd"]["score"][2]
    assert found["north"]["share"][0] > 0 == found["odd"]["share"][0]


def test_a_fraction_counts_rows_and_keeps_groups_together():
    groups = np.repeat(np.arange(21), [60] + [2] * 20)
    rows = Samples(np.arange(100)[:, None], np.zeros(100), groups=groups)
    for seed in range(5):
        quarter, half = (take_portion(rows, Fraction(share=share, seed=seed)) for share in (0.25, 0.5))
        assert (len(quarter), len(half)) == (25, 50) and np.isin(quarter.features, half.features).all()
        kept, counts = np.unique_counts(half.groups)
        assert (counts < np.bincount(groups)[kept]).sum() <= 1


def test_costly_advice_is_left_out_unless_it_is_asked_for(advised, monkeypatch, caplog):
    caplog.set_level("INFO", "flce")
    monkeypatch.setattr("flce.valuing.adviser.MINUTES", 0)
    federation = flce.load_table(tables(), target="y")
    assert flce.estimate(federation, model="linear").loss_without is None and "--advice" in caplog.text
    assert flce.estimate(federation, **LINEAR).loss_without
    with pytest.raises(flce.InputError, match="Advice needs"):
        flce.estimate(federation, advice=True, utility="data-quantity")


def test_advice_trains_every_coalition_only_if_the_budget_does(monkeypatch):
    trained, train = [], Scores.train
    monkeypatch.setattr(
        Scores, "train", lambda self, keys, *rest: train(self, keys, *rest) or trained.extend(keys)
    )
    made = tables(sizes=dict.fromkeys("abcdefg", 40))
    federation = flce.load_table(made, target="y", test=tables(1, {"": 200}, 1)[""])
    assert flce.estimate(federation, **LINEAR, budget=20, precision="off", cache=False).better_federation
    assert 20 < len(trained) <= 20 + 2 * 7 + 1


def test_advice_that_nobody_asked_for_cannot_fail_a_valuation(advised, caplog):
    caplog.set_level("INFO", "flce")
    federation = flce.load_table(tables(sizes={"north": 200, "south": 200, "small": 20}), target="y")
    settings = {"model": KNeighborsRegressor(30), "method": "leave-one-out", "threads": 1}
    assert flce.estimate(federation, **settings).loss_without is None
    assert "advice is left out. Coalition {small}" in caplog.text
    with pytest.raises(flce.InputError, match=r"Coalition \{small\}"):
        flce.estimate(federation, **settings, advice=True)


def test_parts_of_the_rows_are_scored_by_the_valuations_own_utility():
    """A class has 65% of all rows, so the utility is accuracy. Among the parts it has over two thirds."""

    def table(n_rows, share):
        x = np.random.default_rng(n_rows).normal(size=n_rows)
        return pd.DataFrame({"x": x, "y": (x < np.quantile(x, share)).astype(int)})

    federation = flce.load_table(
        {"a": table(99, 0.8), "b": table(101, 0.8)}, target="y", test=table(200, 0.5)
    )

    def doubling(**utility):
        source = MethodRunner(federation, Settings(model="logistic", **utility)).source
        assert source.utility.name == "accuracy"
        return more_data.measure_doubling(source)["a"]

    np.testing.assert_array_equal(doubling(), doubling(utility="accuracy"))


def test_no_group_is_chosen_if_the_pull_of_a_block_is_unknown():
    scores = np.zeros((1, 2, 21))
    assert Contrasts(scores).can_be_halved
    scores[0, 1, 3] = np.nan
    assert not Contrasts(scores).can_be_halved


def test_a_statement_has_its_own_answer_and_names_nobody_else(flce_json, capsys):
    for name, table in tables().items():
        table.to_csv(f"{name}.csv", index=False)
    data = " ".join(f"--data {name}.csv" for name in SIZES)
    flce_json(
        f"estimate {data} --target y --model linear --more-data --statements --output out --no-tracking"
    )
    (page,) = (path.read_text() for path in Path("out/statements").glob("*odd*"))
    assert (
        "<b>No.</b>" in page and "Twice your rows" in page and not any(n in page for n in ("north", "south"))
    )
    assert "a model of their own: odd." in Path("out/report.html").read_text()
