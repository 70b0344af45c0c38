"""The study of why shares move: on shares with planted causes, and on a real run."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.pipelines.studies import causes, shares
from flce.pipelines.studies.study import find_studies
from tests.federations import make_federation

STUDY = find_studies(("causes-mnist",))[0].model_copy(update={"vary": {}})


def rows(runs, valuation="replay", seed=0, moved=lambda variant, run: [0.0]):
    """Make two clients' rows from the first one's share in each run, by strategy."""
    return pd.DataFrame(
        {"dataset": "d", "seed": seed, "variant": variant, "valuation": valuation, "run": run}
        | {"client": client, "score": 0.5, "size_share": (0.75, 0.25)[i]}
        | {"share": None if first is None else (first, 1 - first)[i]}
        | {"test_deviations": [(-1) ** i * each for each in moved(variant, run)]}
        for variant, firsts in runs.items()
        for run, first in enumerate(firsts)
        for i, client in enumerate("ba")
    )


def test_gaps_worked_out_by_hand():
    table = rows({"x": [0.4, 0.6], "y": [0.8, 0.8]}, moved=lambda _, run: [0.1, (0.2, 0)[run]])
    expected = {
        "seed_gap": (0.2**2 + 0) / 2,
        "strategy_gap": (0.4**2 + 0.2**2) / 2 - 0.02,
        "test_added_gap": 2 * 0.1**2,
        "all_gap": 0.1 + 0.02,
        "test_gap": 2 * (0.1**2 + 0.2**2 / 2),
        "clients_gap": (0.65 - 0.35) ** 2,
        "seed_swaps": 0.5,
        "strategy_swaps": 0.5,
    }
    assert causes.split_gaps(table) == pytest.approx(expected)


@pytest.mark.slow
def test_planted_causes_are_recovered():
    """Squared gaps, in 0.01²: the seed 2 · 1², the strategy 2², the test rows 2 · 1²."""
    rng, parts = np.random.default_rng(0), []
    for seed in range(25):
        for valuation, unit in (("replay", 0.01), ("retraining", 0.005)):
            x, y = 0.4 + unit * rng.normal([[0], [2]], 1, (2, 5))
            parts.append(rows({"x": x, "y": y}, valuation, seed, lambda *_, unit=unit: [unit]))
    squares = causes.squared_gaps(pd.concat(parts), ["dataset", "seed"])
    table = causes.summarise_causes(squares).set_index(["measure", "valuation"])
    planted = {
        "part of the squared gap, seed": 0.25,
        "part of the squared gap, strategy": 0.5,
        "part of the squared gap, test rows": 0.25,
        "part that retraining removes": 0.75,
    }
    for measure, part in planted.items():
        found = table.loc[measure, "replay"]
        assert found.low < part < found.high < found.low + 0.3
    assert table.value["gap, all three", "replay"] == pytest.approx(np.sqrt(8), rel=0.1)


def test_payouts_are_set_against_retraining_under_another_seed():
    table = pd.concat([rows({"x": [0.1, 0.3]}), rows({"x": [0.6, 0.7]}, "retraining")])
    found = causes.misallocations(table, ["dataset", "seed"]).set_index("payout").misallocated
    expected = {"replay": (0.3 + 0.6) / 2, "retraining": 0.1, "by rows": 0.1, "equal": 0.15}
    assert found.to_dict() == pytest.approx(expected)


def test_a_study_in_which_nothing_was_gained_still_reports():
    table = pd.concat([rows({"x": [None, None]}), rows({"x": [None, None]}, "retraining")])
    findings = causes.report(table, STUDY)
    assert findings.headline.isna().all()
    assert findings.tables["strategies"].nothing_gained.tolist() == [2, 2]


def test_each_block_stands_for_another_test_set_whose_shares_are_worked_out_anew():
    """With four blocks the others' contributions are (3, 1), (1, 3), (−1, 1) and (1, 1)."""
    found = shares.share_deviations(np.ones(2), np.array([[1, 0, -1, 0], [0, 1, 0, 0]]))
    np.testing.assert_allclose(2 * found, [[0.25, -0.25, -0.5, 0], [-0.25, 0.25, 0.5, 0]])


def test_a_run_without_test_noise_still_counts_for_the_seed():
    table = rows({"x": [0.4, 0.6], "y": [0.8, 0.8]}, moved=lambda *_: [0.1, 0])
    table["test_deviations"] = [None, None, *table.test_deviations[2:]]
    found = causes.split_gaps(table)
    assert [found[f"{name}_gap"] for name in ("seed", "test", "test_added")] == pytest.approx([0.02] * 3)


@pytest.mark.slow
def test_the_test_rows_gap_is_that_between_real_test_sets():
    federation, found, predicted = make_federation(test_rows=40 * 250, seed=1), [], []
    for part in np.arange(40 * 250).reshape(40, 250):
        valuation = flce.estimate(
            replace(federation, test=federation.test.take(part)),
            method="multi-round", method_options={"combine": "linear"}, rounds=2, lr=0.05, threads=1,
        )  # fmt: skip
        values = np.array([*valuation.contributions.values()])
        found.append(shares.reward_shares(values, None, "sum"))
        predicted.append(shares.share_deviations(values, valuation.record.test_noise.deviations[:-1]))
    ratio = np.var(found, axis=0, ddof=1).sum() / np.mean(np.square(predicted).sum(axis=(1, 2)))
    assert 0.5 < ratio < 2


@pytest.mark.slow
def test_both_valuations_are_those_of_the_same_seed(benchmark, own_data):
    options = ["--seeds", 1, "--rounds", 2, "--lr", 0.05, "--variants", "fedavg,krum"]
    assert benchmark("causes-tabular", *own_data, *options)[0] == 0
    assert Path("results/causes-tabular/causes.png").exists()
    table = pd.read_csv("results/causes-tabular/rows.csv").query("variant == 'krum' and run == 1")
    federation = flce.load_table("sites.csv", test="test.csv", target="y", client_column="site")
    (seed,) = table.training_seed.unique().tolist()
    methods = {"replay": ("multi-round", {"combine": "linear"}), "retraining": ("shapley", {})}
    for valuation, (method, options) in methods.items():
        direct = flce.estimate(
            federation, method=method, method_options=options, strategy="krum",
            rounds=2, lr=0.05, local_epochs=2, seed=seed, threads=1,
        )  # fmt: skip
        gains = direct.to_frame().contribution.clip(lower=0)
        np.testing.assert_allclose(table.share[table.valuation == valuation], gains / gains.sum())
