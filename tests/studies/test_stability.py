"""The volatility and FedRandom studies: their statistics on shares made by hand, and whole runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.pipelines.studies import fedrandom, shares, volatility
from flce.pipelines.studies.study import find_studies

FEDERATION = ["dataset", "seed"]


def rows(label, runs, sizes=(0.75, 0.25), seed=0):
    """Make two clients' rows from the first one's share in each run, by variant or arm."""
    return pd.DataFrame(
        {"dataset": "d", "seed": seed, label: name, "run": run, "client": client, "score": 0.5}
        | {"size_share": sizes[i], "share": None if first is None else (first, 1 - first)[i]}
        for name, firsts in runs.items()
        for run, first in enumerate(firsts)
        for i, client in enumerate("ba")
    )


@pytest.mark.parametrize(
    ("values", "by_round", "expected"),
    [
        ([0.2, -0.2], None, [1, 0]),
        ([-0.1, -0.3], None, None),
        ([0, 0], [[3, 0], [0, 2], [0, 9]], [9 / 22, 13 / 22]),
        ([0, 0], [[-3, 0], [2, 2]], None),
    ],
)
def test_shares_are_of_the_positive_contributions_under_linear_decay(values, by_round, expected):
    found = shares.reward_shares(np.array(values), by_round and np.array(by_round), "linear")
    assert found is None if expected is None else found == pytest.approx(expected)


def test_both_distances_and_both_controls():
    table = volatility.size_distances(rows("variant", {"x": [0.75, 0.55], "y": [0.35, None]}), FEDERATION)
    table = table.set_index("variant")
    expected = {"x": 0.1, "y": 0.4, "equal payout": 0.25, "between two seeds": 0.2}
    assert table.largest.to_dict() == pytest.approx(expected)
    np.testing.assert_allclose(table.euclidean, np.sqrt(2) * table.largest)


@pytest.mark.parametrize(("shift", "part"), [(0, 1), (0.05 * np.sqrt(2), 0.5), (0.15 * np.sqrt(2), 0.1)])
def test_the_seeds_part_of_the_volatility_is_recovered(shift, part):
    """Noise of deviation 0.05 gives a squared gap of 2 · 0.05², to which strategies add shift²."""
    draws = np.random.default_rng(0).normal(0.4, 0.05, (40, 2, 4))
    table = pd.concat(rows("variant", {"x": x, "y": y + shift}, seed=i) for i, (x, y) in enumerate(draws))
    found = volatility.split_volatility(volatility.pair_differences(table, FEDERATION), FEDERATION, ["d"])
    last = found.iloc[-1]
    assert last.low < part < last.high < last.low + 0.4


def test_the_interval_of_a_ratio_covers_it_95_percent_of_the_time():
    samples = np.random.default_rng(0).gamma(8, size=(600, 2, 12)) * [[1], [2]]
    ends = np.array([shares.ratio_of_means(*pair)[1:] for pair in samples])
    assert np.mean((ends[:, 0] < 0.5) & (ends[:, 1] > 0.5)) == pytest.approx(0.95, abs=0.025)
    assert np.isnan(shares.ratio_of_means(np.ones(1), np.ones(1))[1:]).all()


def test_fedrandom_meets_each_rival_at_equal_numbers_of_runs():
    arms = {
        "fedrandom": [0.5, 0.6, 0.7],
        "fixed": [0.2, 0.5, 0.8],
        "pool": [0.2, 0.5],
        "fedavg": [None, 0.7, 0.8],
    }
    table = fedrandom.compare_arms(rows("arm", arms), FEDERATION).set_index(["rival", "measure"])
    found = table[["runs", "fedrandom", "theirs"]].T
    assert found["fixed", "spread"].tolist() == pytest.approx([3, 0.1, 0.3])
    assert found["fixed", "largest"].tolist() == pytest.approx([3, 0.15, 0.25])
    assert found["pool", "largest"].tolist() == pytest.approx([2, 0.2, 0.4])
    assert found["fedavg", "largest"].tolist() == pytest.approx([2, 0.1, 0])
    # Runs on both sides of the size share have a mean that is closer than any of them.
    assert found["fedavg", "largest per run"].tolist() == pytest.approx([2, 0.1, 0.05])
    assert found["fixed", "largest per run"].tolist() == pytest.approx([3, 0.15, 0.85 / 3])
    assert table.equal_payout["fixed"].tolist() == pytest.approx([0, *[0.25 * 2**0.5, 0.25] * 2])


def test_each_variant_of_fedrandom_is_summarised_on_its_own():
    study = find_studies(("fedrandom-mnist",))[0].model_copy(update={"vary": {}})
    table = pd.concat(
        rows("arm", {"fedrandom": [0.5, 0.5 + gap], "fixed": [0.2, 0.4]}).assign(variant=name, aggregation="")
        for name, gap in (("small", 0.1), ("large", 0.4))
    )
    ratios = fedrandom.report(table, study).headline
    assert [ratios["d", name, "spread", "fixed"] for name in ("small", "large")] == pytest.approx([0.5, 2])


@pytest.mark.parametrize(
    ("name", "design", "label"), [("volatility", volatility, "variant"), ("fedrandom", fedrandom, "arm")]
)
def test_a_study_in_which_nothing_was_gained_still_reports(name, design, label):
    study = find_studies((name,))[0].model_copy(update={"vary": {}})
    table = rows(label, {"fedrandom": [None, None], "fixed": [None, None]})
    findings = design.report(table.assign(variant=table[label], aggregation="fedavg"), study)
    assert findings.headline.isna().all()
    assert findings.tables["scores"].nothing_gained.tolist() == [2, 2]


@pytest.mark.slow
def test_both_studies_run_on_own_data_and_share_their_runs(benchmark, own_data, monkeypatch):
    trained, run = [], shares._run
    monkeypatch.setattr(shares, "_run", lambda cell, *rest: trained.append(cell) or run(cell, *rest))
    options = [*own_data, "--seeds", 1, "--rounds", 3, "--local-epochs", 2, "--engine", "batched"]
    status, _, _ = benchmark("volatility-tabular", "fedrandom-tabular", *options)
    assert status == 0
    # 8 strategies twice, then 3 arms of 8 runs, of which 2 fixed runs and 2 of FedAvg's are known, and the
    # third run of the fixed strategies is FedAvg's own third.
    assert len(trained) == 16 + 24 - 5
    assert len(list(Path("results").glob("*/*.png"))) == 5

    table = pd.read_csv("results/volatility-tabular/rows.csv").query("variant == 'fedyogi' and run == 1")
    federation = flce.load_table("sites.csv", test="test.csv", target="y", client_column="site")
    settings = {"rounds": 3, "local_epochs": 2, "engine": "batched", "seed": int(table.training_seed.iloc[0])}
    direct = flce.estimate(
        federation, strategy="fedyogi", method="multi-round", method_options={"combine": "linear"}, **settings
    )
    gains = direct.to_frame().contribution.clip(lower=0)
    np.testing.assert_allclose(table.share, gains / gains.sum())
    np.testing.assert_allclose(table.size_share, federation.sizes / 120)

    trained.clear()
    benchmark("volatility-tabular", "--variants", "fedyogi", "--no-resume", *options)
    assert len(trained) == 2
