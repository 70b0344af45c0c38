from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.pipelines.cli import run
from flce.scoring.sums.row_sets import assign_blocks
from flce.settings import Settings
from flce.valuing.quality import half_weights, held_out_removal_gap, removal_curves
from flce.valuing.runner import MethodRunner

QUICK = {"rounds": 25, "empty": "constant", "checkpoint": "last", "threads": 1, "utility": "log-loss"}
GLOVES = "coalition,utility\nl,0\ns,0\nr,0\nl+s,0\nl+r,1\ns+r,1\nl+s+r,1\n"


@pytest.fixture(scope="module")
def federation():
    whole = flce.load_dataset("tictactoe", clients=4, partition="label")
    return replace(whole, test=whole.test.take(np.arange(80)))


def test_the_pot_misallocated_among_gloves(flce_json):
    """Shapley pays the right glove 2/3, the core pays it everything, and alone nobody earns anything."""
    Path("game.csv").write_text(GLOVES)
    printed = flce_json("compare --utilities game.csv --methods individual,least-core,shapley --no-tracking")
    results = {result["method"]: result for result in printed["results"]}
    found = {name: result["misallocated"] for name, result in results.items()}
    assert found == pytest.approx({"individual": 1, "least-core": 1 / 3, "shapley": 0})
    assert [result["standing"]["rank"] for result in results.values()] == [[3, 3], [2, 2], [1, 1]]
    (equal,) = printed["controls"]
    assert (equal["name"], equal["misallocated"]) == ("equal pay", pytest.approx(1 / 3))
    assert results["least-core"]["standing"]["tied_with"] == ["equal pay"]


def test_nothing_is_misallocated_where_nothing_is_paid():
    frame = flce.compare(
        lambda members: -len(members), ["shapley", "individual"], clients=["a", "b"]
    ).to_frame()
    assert "misallocated" not in frame


def test_the_controls_are_what_they_say(federation):
    def shares(values):
        paid = np.maximum(list(values), 0)
        return paid / paid.sum()

    comparison = flce.compare(federation, ["one-round", "shapley", "individual"], flags=False, **QUICK)
    exact, other = (flce.estimate(federation, seed=seed, **QUICK).contributions.values() for seed in (0, 1))
    controls = {"equal pay": [1] * 4, "pay by rows": federation.sizes, "exact, other seeds": other}
    expected = {name: np.abs(shares(own) - shares(exact)).sum() / 2 for name, own in controls.items()}
    assert comparison.controls.misallocated.to_dict() == pytest.approx(expected)
    frame = comparison.to_frame()
    assert (frame.index[0], frame.misallocated_high.iloc[0]) == ("shapley", 0)
    assert frame.misallocated.is_monotonic_increasing
    assert ((frame.misallocated_low < frame.misallocated) & (frame.misallocated < frame.misallocated_high))[
        1:
    ].all()
    assert frame.held_out_removal_gap.notna().all()
    without = flce.compare(federation, ["shapley"], flags=False, other_seeds=False, **QUICK)
    assert list(without.controls.index) != [] and "exact, other seeds" not in without.controls.index


def test_held_out_removal_equals_really_splitting_the_test_rows(federation):
    def runner(rows, seed):
        return MethodRunner(
            replace(federation, test=federation.test.take(rows)), Settings(seed=seed, **QUICK)
        )

    gaps, blocks = [], assign_blocks(80, None)
    for weights in half_weights(20, 1):
        half, rest = np.flatnonzero(weights[blocks] > 0), np.flatnonzero(weights[blocks] < 0)
        values = np.array(list(runner(half, 0).value("banzhaf").contributions.values()))
        assert len(set(values.round(9))) == 4
        best_first, worst_first = removal_curves(runner(rest, 1).game, values, np.random.default_rng(0))
        gaps.append(worst_first.mean() - best_first.mean())

    other = runner(np.arange(80), 1).game

    def entries(coalitions):
        other(coalitions)
        return other.entries(coalitions)

    valuation = runner(np.arange(80), 0).value("banzhaf", in_detail=True)
    assert held_out_removal_gap(valuation, entries, other.breakdown, 1, 0) == pytest.approx(
        np.mean(gaps), abs=1e-6
    )


@pytest.mark.parametrize("is_older", [False, True])
def test_a_saved_comparison_is_logged_with_its_scores(is_older, flce_json, mlflow_client, capsys):
    Path("game.csv").write_text(GLOVES)
    flce_json("compare --utilities game.csv --methods least-core,shapley --no-tracking --output saved")
    if is_older:
        Path("saved/standings.csv").unlink()
    assert run(["log", "saved"]) == 0
    assert "/comparison.html" in capsys.readouterr().out
    runs = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    logged = {r.info.run_name: r.data.metrics for r in runs}
    assert logged["least-core"]["score/misallocated"] == pytest.approx(1 / 3)
    assert (logged["least-core"]["misallocated_pct"], logged["shapley"]["share_pct/r"]) == (33.3, 66.7)
    assert ("(equal pay)" in logged) != is_older
