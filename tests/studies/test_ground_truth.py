"""The suite's federations hold what they say, and the scores agree with sums done by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.data.cheats import Cheat
from flce.pipelines.studies import suite
from flce.pipelines.studies.ground_truth import SEED_GAP, paired_gaps, report, score_cells, with_controls
from flce.pipelines.studies.planting import PLANTINGS
from flce.pipelines.studies.study import Study
from tests.federations import make_federation


def planted(name):
    """A row's first feature is its class, and its second its number."""
    pool = make_federation("multiclass", sizes=(1200,))
    rows = pool.clients["c0"]
    rows.features[:, 0], rows.features[:, 1] = rows.targets, np.arange(len(rows))
    return PLANTINGS[name](pool, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["noisy-labels", "noisy-features"])
def test_noise_grows_as_the_planted_quality_falls(name):
    found = planted(name)
    errors = np.array([np.abs(rows.features[:, 0] - rows.targets).mean() for rows in found.clients])
    assert errors.min() == 0 and errors.argsort().tolist() == np.argsort(found.quality)[::-1].tolist()
    assert {len(rows) for rows in found.clients} == {200}


def test_a_sole_owner_twins_and_an_idle_client_are_what_they_are_called():
    owner, *others = (set(rows.targets) for rows in planted("sole-owner").clients)
    assert len(owner - set.union(*others)) == 1
    first, second, *_ = (rows.features[:, 1] for rows in planted("twins").clients)
    assert sorted(first) == sorted(second) and list(first) != list(second)
    assert [rows.cheat for rows in planted("idle").clients] == [Cheat("free-ride", 0)] + [None] * 5


def test_no_test_row_is_a_clients():
    federation = suite.plant("tictactoe+classes", 1)[0]
    held = [
        row.tobytes() for rows in (*federation.clients.values(), federation.test) for row in rows.features
    ]
    assert len(held) == len(set(held)) == 958


def test_each_seed_draws_six_of_impacts_studies(monkeypatch, tmp_path):
    """A row's age follows its number, and so gives its study away."""
    monkeypatch.setenv("FLCE_DATA_DIR", str(tmp_path))
    number = np.arange(600)
    table = pd.DataFrame({"name": number % 15, "type": "RCT", "age": number / 8, "mort": number // 15 % 2})
    (tmp_path / "impact").mkdir()
    table.to_csv(tmp_path / "impact" / "impact.csv", index=False)
    first, second = (suite.plant("impact+sites", seed)[0] for seed in (0, 1))
    assert first.sizes.tolist() == [30] * 6 and len(first.test) == 60 and first.names != second.names
    standardised = np.concatenate([rows.features[:, 0] for rows in (*first.clients.values(), first.test)])
    ages = np.round(standardised * number.std() + number.mean()).astype(int)
    assert sorted(ages) == [age for age in number if str(age % 15) in first.names]


@pytest.mark.parametrize(
    ("data", "n_sites"),
    [("heart", 4), ("tcga-brca", 6), ("impact", 6), ("bank-jobs", 5), ("adult-employers", 6)],
)
def test_the_natural_federations_load(shared, data, n_sites):
    assert len(suite.plant(f"{data}+sites", 0)[0].names) == n_sites


def test_natural_federations_are_reported_apart():
    """The reference pays a alone. The method pays it 90%, 70% and 40%."""
    cell = {"seed": 0, "variant": "x", "trainings": 1, "scorings": 1, "cold_seconds": 1, "role": ""}
    rows = pd.concat(
        pd.DataFrame({"client": ["a", "b"], "contribution": [paid, 1 - paid], "reference": [1, 0]}).assign(
            dataset=name, rows=1, quality=0, **cell
        )
        for name, paid in {"heart+sites": 0.9, "impact+sites": 0.7, "wine+sizes": 0.4}.items()
    )
    found = report(rows, Study(name="mine", design="ground-truth"))
    assert found.headline["x"].to_dict() == pytest.approx(
        {"misallocated": 1 / 3, "natural": 0.2, "planted": 0.6}
    )
    groups = found.tables["groups"].query("variant == 'x' and measure == 'misallocated'")
    assert dict(zip(groups.group, groups.federations, strict=True)) == {"natural": 2, "planted": 1}
    gaps = found.tables["group_differences"].query("variant == 'x' and other == 'equal pay'")
    assert gaps.set_index("group").difference.to_dict() == pytest.approx({"natural": -0.3, "planted": 0.1})


def test_scores_worked_by_hand():
    cell = {"dataset": "d", "seed": 0, "variant": "x", "trainings": 1, "scorings": 2, "cold_seconds": 3}
    rows = pd.DataFrame(
        {
            "client": list("abcd"),
            "rows": [10, 10, 20, 60],
            "contribution": [5, 3, 2, -1],
            "reference": [1, 1, 2, -5],
            "quality": [1, 1, 2, 0],
            "role": ["twin", "twin", "", "idle"],
        }
    ).assign(**cell)
    scores = score_cells(with_controls(rows, []), [])
    assert scores.variant.tolist() == ["x", "equal pay", "pay by rows"]
    expected = [[0.3, 3 / 5, 0.2, 0], [0.25, 0.5, 0, 0.25], [0.6, 2 / 5, 0, 0.6]]
    np.testing.assert_allclose(scores[["misallocated", "ordered", "twin_gap", "idle_share"]], expected)
    gaps = paired_gaps(scores, []).set_index(["variant", "other"]).difference
    assert gaps["x", "pay by rows"] == pytest.approx(-0.3)
    (stretched,) = score_cells(rows.assign(role=["twin", "long", "", ""]), []).itertuples()
    assert stretched.length_gain == pytest.approx(-0.2) and np.isnan(stretched.misallocated)


@pytest.mark.slow
def test_a_users_method_goes_through_the_suite(benchmark, declare, monkeypatch):
    Path("first_wins.py").write_text("def pay(game):\n    return [1.0] + [0.0] * (game.n_clients - 1)\n")
    monkeypatch.syspath_prepend(Path.cwd())
    study = declare("design: ground-truth\nseeds: 1\ndatasets: [digits+idle]\noptions: {reference_seeds: 1}")
    status, result, _ = benchmark(study, "--variants", "first_wins:pay,shapley", "--rounds", 2)
    assert status == 0
    found = {(row["variant"], row["dataset"]): row["value"] for row in result["studies"][0]["results"]}
    assert found["first_wins:pay", "idle_share"] == 1 and found["equal pay", "idle_share"] == pytest.approx(
        1 / 6
    )
    assert 0 < found["shapley", "misallocated"] < found["first_wins:pay", "misallocated"]
    exact = flce.estimate(suite.plant("digits+idle", 0)[0], method="shapley", rounds=2, seed=SEED_GAP)
    np.testing.assert_allclose(
        pd.read_csv("results/mine/rows.csv").reference[:6], [*exact.contributions.values()]
    )


def test_a_wrong_name_is_refused_and_missing_data_are_named(benchmark, monkeypatch, tmp_path):
    status, _, notes = benchmark("ground-truth", "--dataset", "digits+twin")
    assert status == 2 and "Did you mean 'twins'" in notes
    monkeypatch.setenv("FLCE_DATA_DIR", str(tmp_path))
    with pytest.raises(flce.InputError, match=r"brca\.csv"):
        suite.plant("tcga-brca+sites", 0)
