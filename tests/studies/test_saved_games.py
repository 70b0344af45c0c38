"""A method on a study's saved utility tables does what it does on the trained games, and trains nothing."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import flce
from flce.pipelines.studies.saved_games import load_games

SAMPLERS = """
design: ground-truth
seeds: 2
first_seed: 7
settings: {rounds: 2}
vary: {budget: [12, 14]}
options: {reference_seeds: 1}
datasets: [tictactoe+twins]
variants: [surrogate-shapley, tmc-shapley, levelled-rounds, {name: slow, lr: 0.001}]
"""


def by_profile(game, rng):
    """Its figures rest on the utilities, every part of the profiles, the clients' order and the seed."""
    known, alone = game.profiles, game(pd.get_dummies(range(game.n_clients)).to_numpy())
    return alone * known.sizes + known.labels[:, 0] + known.means[:, -1] + rng.random(game.n_clients)


def forbid_training(monkeypatch):
    """Every federation, trained or cached, is opened through its clients."""
    monkeypatch.setattr("flce.sources.open._open_clients", lambda *_: pytest.fail("A federation was opened."))
    monkeypatch.setattr("flce.pipelines.studies.suite._plant", lambda *_: pytest.fail("Data were read."))
    monkeypatch.setenv("FLCE_CACHE_DIR", "an-empty-cache")


def figures(rows):
    rows = rows.drop(columns="cold_seconds")
    labels = [name for name in ("variant", "budget", "lr", "seed", "client") if name in rows]
    return rows.sort_values(labels, ignore_index=True).astype({"quality": float})


@pytest.fixture
def pair(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "games-1", tmp_path / "pair"))


def test_samplers_give_the_trained_figures_without_training(declare, monkeypatch):
    study, variants = declare(SAMPLERS), ["surrogate-shapley", "tmc-shapley", by_profile]
    trained = flce.benchmark(study, variants=variants, output="out", threads=1).tables["rows"]
    forbid_training(monkeypatch)
    loaded = flce.benchmark(study, variants=variants, utilities="out/mine", output="out").tables
    assert loaded["cells"].status.tolist() == ["run"] * 12
    pd.testing.assert_frame_equal(figures(loaded["rows"]), figures(trained), check_exact=True)
    # The tables outlast a result that was made from them. Unless named, what needs more is left out.
    fewer = flce.benchmark(study, utilities="out/mine", seeds=1).tables["cells"]
    assert {*fewer.variant} == {"surrogate-shapley", "tmc-shapley"} and {*fewer.seed} == {7}


def test_own_clients_and_varied_training_are_saved(benchmark, declare, own_data, monkeypatch):
    study = declare("design: ground-truth\nseeds: 1\nvary: {lr: [0.01, 0.1]}\noptions: {reference_seeds: 1}")
    assert benchmark(study, *own_data, "--rounds", 2, "--variants", "shapley")[0] == 0
    trained = pd.read_csv("results/mine/rows.csv")
    assert [each.entry.settings["lr"] for each in load_games(Path("results/mine"))] == [0.01, 0.1]
    with monkeypatch.context() as patch:
        forbid_training(patch)
        assert benchmark(study, "--utilities", "results/mine", "--variants", "shapley")[0] == 0
    pd.testing.assert_frame_equal(figures(pd.read_csv("results/mine/rows.csv")), figures(trained))
    assert benchmark(study, *own_data, "--rounds", 2, "--variants", "shapley", "--lr", 0.1)[0] == 0
    assert {path.name for path in Path("results/mine/utilities").iterdir()} == {"games.json", "sites-0-1.csv"}


def test_format_1_serves_a_plug_in_and_an_edit_is_noticed(benchmark, pair, importable):
    """The Shapley values are 0.3 and 0.1, and the reference pays both alike."""
    importable("first_wins", "def pay(game):\n    return [1.0, 0.0]\n")

    def misallocated():
        result = benchmark("ground-truth", "--utilities", pair, "--variants", "shapley,first_wins:pay")[1]
        return {row["variant"]: row["value"] for row in result["studies"][0]["results"]}

    expected = {"shapley": 0.25, "first_wins:pay": 0.5, "equal pay": 0, "pay by rows": 0.4}
    assert misallocated() == pytest.approx(expected)
    (table := pair / "pair-0.csv").write_text(table.read_text().replace("0.6", "0.8"))
    assert misallocated() == pytest.approx(expected | {"shapley": 0})


def test_a_budget_reaches_a_sampler_that_the_study_does_not_list(pair):
    def spend(game, budget):
        return [budget, 1]

    rows = flce.benchmark("ground-truth", variants=[spend], utilities=pair, budget=2).tables["rows"]
    assert rows.contribution.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("arguments", "edit", "message"),
    [
        ("ground-truth --rounds 3", (), "--rounds has no effect"),
        ("ground-truth --variants shapley,levelled-blend", (), "cannot serve levelled-blend"),
        ("ground-truth --variants shard-shapley", (), "cannot serve shard-shapley"),
        ("ground-truth --variants wasserstein", (), "cannot serve wasserstein"),
        ("ground-truth --seeds 2", (), "tables have 1"),
        ("ground-truth --dataset wine+sizes", (), "saved data set"),
        ("sampling", (), "needs more than utility tables"),
        ("ground-truth", ('"format": 1', '"format": 2'), "newer flce"),
        ("ground-truth", ("]}\n]}", ""), "is damaged"),
        ("ground-truth", ('"pair-0', '"../pair/pair-0'), "beside it"),
        ("ground-truth", ('"client": "b"', '"client": "c"'), "other clients"),
        ("ground-truth", ("[1.0]", "[1.0, 2.0]"), "differ in length"),
    ],
)
def test_mistakes_are_refused_before_any_work(benchmark, pair, arguments, edit, message):
    if edit:
        (pair / "games.json").write_text((pair / "games.json").read_text().replace(*edit))
    status, _, notes = benchmark(*arguments.split(), "--utilities", pair)
    assert status == 2 and message in notes
