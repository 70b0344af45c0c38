from itertools import combinations
from pathlib import Path

import pytest

from flce.pipelines.cli import run
from tests.recordings import write_recording

SMALL = "--dataset tictactoe --clients 5 --partition label --rounds 4"


@pytest.fixture
def additive():
    Path("game.csv").write_text("coalition,utility\na,2\nb,8\nc,1\na+b,10\na+c,3\nb+c,9\na+b+c,11\n")
    return "compare --utilities game.csv"


def test_scores_on_a_solved_game(additive, flce_json):
    printed = flce_json(f"{additive} --methods leave-one-out,shapley,random --no-tracking")
    exact, _, chance = printed["results"]
    assert [result["method"] for result in printed["results"]] == ["leave-one-out", "shapley", "random"]
    assert exact["curves"] == printed["best_curves"] == {"best_first": [11, 3, 1], "worst_first": [11, 10, 8]}
    expected = {"removal_gap": 14 / 3, "rmse": 0, "rank_correlation": 1, "evaluations": 4}
    assert {name: exact["scores"][name] for name in expected} == pytest.approx(expected)
    assert (exact["seeds"], chance["seeds"]) == (1, 3)
    assert chance["scores"]["rmse"] > 0


def test_by_default_every_method_that_fits_takes_part(additive, capsys):
    assert run([*additive.split(), "--no-tracking", "--seeds", "1"]) == 0
    printed = capsys.readouterr()
    assert all(name in printed.out for name in ("nucleolus", "surrogate-shapley", "best possible order"))
    assert "multi-round" not in printed.out
    assert "Left out multi-round" in printed.err


def test_flags_rest_on_the_longest_record(flce_json):
    rows = ("+".join(members) for size in range(1, 5) for members in combinations("abcz", size))
    Path("game.csv").write_text("coalition,utility\n" + "".join(f"{r},{len(r.strip('+z'))}\n" for r in rows))
    for result in flce_json("compare --utilities game.csv --methods random,shapley --no-tracking")["results"]:
        assert [(flag["client"], flag["kind"]) for flag in result["flags"]] == [("z", "free rider")]


def test_methods_share_one_game_and_a_warm_cache_flatters_nobody(flce_json):
    options = f"{SMALL} --budget 20 --method-option truncation=0 --no-tracking"
    line = f"compare {options} --methods tmc-shapley,shapley"
    cold, warm = flce_json(line)["results"], flce_json(line)["results"]
    assert [(result["evaluations"] <= 20, result["trained"]) for result in cold] == [(True, 0), (False, 31)]
    assert warm[1]["trained"] == 0
    stored = warm[1]["cold_seconds"] - warm[1]["seconds"]
    assert 0 < warm[0]["cold_seconds"] - warm[0]["seconds"] < stored <= cold[1]["seconds"]
    alone = flce_json(f"estimate {options} --method tmc-shapley")
    assert alone["contributions"] == cold[0]["contributions"]


def test_repeats_compare_on_the_mean_game(flce_json):
    (result,) = flce_json(f"compare {SMALL} --methods shapley --repeats 2 --no-tracking")["results"]
    assert result["intervals"]
    assert result["scores"]["rmse"] == pytest.approx(0, abs=1e-12)


def test_a_recording_has_no_removal_curves(flce_json):
    write_recording("rounds")
    results = flce_json("compare --recording rounds --model tests.recordings:linear --no-tracking")["results"]
    assert {result["method"]: result["curves"] for result in results} == {
        "one-round": {},
        "multi-round": {},
        "levelled-rounds": {},
        "levelled-blend": {},
        "gtg-shapley": {},
        "fair-private": {},
        "everybody-else": {},
    }


def test_mistakes_are_refused_before_any_training(flce_error):
    assert "Did you mean 'shapley'" in flce_error(f"compare {SMALL} --no-tracking --methods banzhaf,shaply")
    assert "option 'cut'" in flce_error(
        f"compare {SMALL} --no-tracking --methods shapley --method-option cut=1"
    )
    assert not Path("cache/utilities.sqlite").exists()
