"""A training that gained nothing pays nothing, and says why."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import flce
from flce.data.federation import Samples
from tests.federations import make_federation
from tests.release.store import run_json


def test_a_diverged_training_pays_nothing(shared, flce_json, capsys):
    line = "estimate --dataset wine --max-rows 1000 --clients 4 --lr 10 --pot 100 --no-tracking --output out"
    result = flce_json(line)
    assert result["grand_utility"] < result["empty_utility"]
    assert max(result["contributions"].values()) > 0
    assert set(result["payouts"].values()) == {"0.00"}
    assert flce_json("verify out")["verified"]


@pytest.mark.parametrize("method", ["shapley", "individual", "multi-round"])
def test_divergence_is_named_as_the_likely_cause(method, caplog):
    valuation = flce.estimate(make_federation("regression"), lr=30, rounds=3, method=method, threads=1)
    assert "most likely diverged: lower --lr (now 30)" in caplog.text
    assert not any(flce.divide_pot(valuation, 100).amounts.values())
    assert "nothing was gained, so nothing is paid" in caplog.text


def test_a_model_no_better_than_a_constant_draws_a_warning_under_empty_zero_too(caplog):
    federation = make_federation()
    blank = Samples(0 * federation.test.features, federation.test.targets)  # No model beats a constant here.
    assert flce.estimate(replace(federation, test=blank), rounds=1, empty="zero", threads=1).grand_utility > 0
    assert "of the best constant prediction." in caplog.text


def test_one_coalition_that_diverged_is_named(caplog):
    federation = make_federation("regression", sizes=(2000, 2000, 4))
    tiny = federation.clients["c2"]
    clients = {**federation.clients, "c2": Samples(tiny.features / 100, tiny.targets * 1000)}
    flce.estimate(replace(federation, clients=clients), rounds=20, lr=0.05, batch_size=256, threads=1)
    assert "The model of coalition {c2} has an R²" in caplog.text


def test_a_training_that_worked_draws_no_warning(caplog):
    valuation = flce.estimate(make_federation("regression"), threads=1)
    assert caplog.text == ""
    assert sum(flce.divide_pot(valuation, 100).amounts.values()) == 100


@pytest.mark.parametrize(("both", "paid"), [(0.0, 100), (-0.1, 0)])
def test_a_table_pays_unless_the_clients_together_lose(both, paid):
    valuation = flce.estimate(flce.read_utilities({"A": 0.2, "B": -0.2, "A+B": both}))
    assert flce.divide_pot(valuation, 100).amounts == {"A": paid, "B": 0}


def test_a_model_that_only_matches_the_constant_pays_nothing():
    valuation = flce.estimate(make_federation(), threads=1)
    assert not any(
        flce.divide_pot(replace(valuation, grand_utility=valuation.empty_utility), 9).amounts.values()
    )


def test_an_older_result_that_paid_without_a_gain_verifies_with_a_warning_until_it_is_reported(flce_json):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "6717c59.zip")
    assert "nothing was gained" in str(flce_json("verify results/attacked")["checks"])
    assert set(run_json("report results/attacked --pot 10")["payouts"].values()) == {"0.00"}
    assert "nothing was gained" not in str(flce_json("verify results/attacked")["checks"])
