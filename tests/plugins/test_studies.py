"""Plug-ins in studies: a finished cell is resumed until the plug-in's code changes."""

from pathlib import Path

import pandas as pd
import pytest

STUDY = "design: removal\ndatasets: [tictactoe]\nseeds: 1\nsettings: {clients: 3, rounds: 2}\n"


@pytest.fixture
def benchmark(flce_json):
    def counts(options=""):
        (study,) = flce_json(f"benchmark study.yaml --no-tracking {options}")["studies"]
        assert study["cells"]["failed"] == 0
        return study["cells"]["run"], study["cells"]["resumed"]

    return counts


@pytest.mark.parametrize(
    ("declared", "options"),
    [
        ("", "--variants individual,mine:alone"),
        ("", "--variants individual,solo"),
        ("variants: [individual, 'mine:alone']", "--trust mine"),
        ("variants: [individual, {utility: 'mine:rows'}]", "--trust mine"),
        ("variants: [individual, {attack: 'mine:keep_ten'}]", "--trust mine"),
        ("variants: [individual, {strategy: 'mine:Scaled'}]", "--trust mine"),
    ],
)
def test_an_edit_runs_the_plug_ins_cells_again_and_no_others(declared, options, mine, installed, benchmark):
    Path("study.yaml").write_text(STUDY + declared)
    assert benchmark(options) == (2, 0)
    before = pd.read_csv("results/study/rows.csv").contribution
    mine.forget()
    assert benchmark(options) == (0, 2)
    mine.write(scale=9.0)
    assert benchmark(options) == (1, 1)
    assert not pd.read_csv("results/study/rows.csv").contribution.equals(before)


def test_a_function_strategy_in_a_study_of_shares(mine, benchmark):
    study = STUDY.replace("removal", "volatility").replace("rounds: 2", "rounds: 2, method: multi-round")
    Path("study.yaml").write_text(study)
    options = "--strategy mine:mean --utility log-loss"
    assert benchmark(options) == (1, 0)
    before = pd.read_csv("results/study/rows.csv").score
    mine.write(scale=0.5)
    assert benchmark(options) == (1, 0)
    assert not pd.read_csv("results/study/rows.csv").score.equals(before)


@pytest.mark.parametrize(
    "declared",
    [
        "variants: ['mine:alone']",
        "variants: [{name: own, attack: 'mine:keep_ten'}]",
        "vary: {strategy: [fedavg, 'mine:mean']}",
        "options: {others: ['mine:mean']}",
    ],
)
def test_a_file_alone_runs_no_plug_in(declared, mine, flce_error):
    Path("study.yaml").write_text(STUDY + declared)
    assert "add --trust mine." in flce_error("benchmark study.yaml --trust other")
    assert not mine.imported
