"""The three designs, against answers known without them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.evaluators.scores import Scores
from flce.pipelines.cli import run
from flce.pipelines.studies.attack import relative_change
from flce.pipelines.studies.removal import score_cells


@pytest.mark.slow
@pytest.mark.charts
def test_removal_retrains_without_the_clients_valued_highest(benchmark, own_data):
    options = ["--seeds", 2, "--rounds", 3, "--variants", "test-score,data-quantity"]
    status, result, _ = benchmark("utilities", *own_data, *options)
    assert status == 0

    federation = flce.load_table("sites.csv", test="test.csv", target="y", client_column="site")
    expected = []
    for seed in (0, 1):
        table = flce.estimate(federation, method="shapley", rounds=3, seed=seed, cache=False).utilities()
        utility = dict(zip(map(frozenset, table.members), table.utility, strict=True))
        expected += [utility[frozenset(["=1+1", "007", "Hôpital"][:kept])] for kept in (3, 2, 1)]
    rows = pd.read_csv("results/utilities/rows.csv", dtype={"client": str}).query(
        "variant == 'data-quantity'"
    )
    np.testing.assert_allclose(rows.best_first, expected)
    assert set(rows.client) == {"'=1+1", "007", "Hôpital"}
    assert result["studies"][0]["results"][1]["value"] == pytest.approx(np.mean(expected))
    assert {path.name for path in Path("results/utilities").glob("*.png")} == {
        "removal.png",
        "differences.png",
    }


def test_errors_are_taken_against_exact_shapley_in_the_same_unit():
    def cell(variant, values, utility="accuracy", exact=False):
        curves = {"best_first": [0.9, 0.6, 0.3], "worst_first": [0.9, 0.8, 0.7]}
        shared = {"variant": variant, "utility": utility, "exact": exact, "coalitions": 7, "cold_seconds": 1}
        return pd.DataFrame(
            {"dataset": "d", "seed": 0, "client": list("abc"), "contribution": values}
        ).assign(**curves, **shared)

    rows = [cell("x", [3, 2, 1]), cell("exact", [1, 2, 3], exact=True), cell("y", [1, 5, 9], "volume", True)]
    scores = score_cells(pd.concat(rows), ["dataset"])
    np.testing.assert_allclose(scores.rmse, [np.sqrt(8 / 3), 0, np.nan])
    np.testing.assert_allclose(scores.rank_correlation, [-1, 1, 1])
    np.testing.assert_allclose(
        scores.loc[0, ["area", "early_area", "worst_first_area"]].tolist(), [0.6, 0.75, 0.8]
    )


@pytest.mark.parametrize("sweep", ["attack_ratio: [0.5, 1]", "attack_ratio: [0.5]"])
def test_copied_rows_earn_their_share_by_data_quantity(benchmark, declare, own_data, sweep):
    study = declare(
        "design: attack\nseeds: 1\nsettings: {attack: replicate, attacker: '007', utility: data-quantity}\n"
        f"vary: {{{sweep}}}\nvariants: [shapley]"
    )
    status, result, _ = benchmark(study, *own_data)
    assert status == 0
    for row in result["studies"][0]["results"]:
        assert row["value"] == pytest.approx(row["attack_ratio"])
    assert pd.read_csv("results/mine/rows.csv").honest.eq(40).all()
    assert Path("results/mine/changes.png").exists()


def test_an_attackers_share_is_that_of_all_its_names(benchmark, declare, own_data):
    study = declare(
        "design: attack\nseeds: 1\nsettings: {attack: clone, attacker: '007', utility: data-quantity}\n"
        "options: {shares: true}\nvariants: [shapley]"
    )
    assert benchmark(study, *own_data)[0] == 0
    total = len(pd.read_csv("sites.csv"))
    (row,) = pd.read_csv("results/mine/rows.csv").itertuples()
    assert (row.honest, row.attacked) == pytest.approx((40 / total, 120 / (total + 80)))


def test_a_relative_change_is_signed_by_the_change_and_survives_zero():
    honest, attacked = np.array([[2, 1], [-2, -1], [0, 0], [0, 1], [1e-17, -1], [1e-17, -1e-17]]).T
    assert relative_change(honest, attacked).tolist() == [-0.5, 0.5, 0, np.inf, -np.inf, 0]


def test_timing_trains_everything_though_the_cache_is_warm(own_data, capsys):
    options = [*own_data, "--rounds", "2", "--threads", "1", "--no-tracking"]
    assert run(["estimate", "--method", "shapley", *options]) == 0
    assert run(["benchmark", "efficiency", "--seeds", "1", "--variants", "shapley,individual", *options]) == 0
    rows = pd.read_csv("results/efficiency/rows.csv")
    assert rows.trained.tolist() == rows.coalitions.tolist() == [7, 3]
    assert "Cells: 2 run, 0 resumed, 0 failed" in capsys.readouterr().out
    assert Path("results/efficiency/times.png").exists()


def test_a_method_is_timed_for_its_own_coalitions_alone(benchmark, own_data, monkeypatch):
    trained, train = [], Scores.train
    monkeypatch.setattr(
        Scores, "train", lambda self, keys, *rest: (train(self, keys, *rest), trained.extend(keys))
    )
    monkeypatch.setattr("flce.pipelines.studies.timing._clocks", lambda: np.array([len(trained)] * 2))
    _, result, _ = benchmark("efficiency", *own_data, "--seeds", 1, "--rounds", 2, "--variants", "individual")
    assert result["studies"][0]["results"][0]["value"] == pytest.approx(3)  # A tick per coalition.
