"""Verification and reports run a plug-in only if the user names it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import flce
from flce.pipelines.cli import run
from tests.recordings import write_recording

DATA = "--dataset tictactoe --clients 3"
ESTIMATE = f"estimate {DATA} --no-tracking --no-flags --output out"


@pytest.fixture
def verify(capsys):
    def statuses(options=""):
        capsys.readouterr()
        status = run(f"verify out {options} --threads 1 --json".split())
        checks = {check["name"]: check["status"] for check in json.loads(capsys.readouterr().out)["checks"]}
        return checks["Contributions"], checks["Retraining"], status

    return statuses


@pytest.mark.slow
def test_a_method_is_replayed_only_when_named(mine, flce_json, flce_error, verify):
    flce_json(f"{ESTIMATE} --rounds 2 --method mine:alone --method-option factor=2 --pot 10")
    mine.forget()
    assert verify() == ("not checked", "not checked", 1)
    assert verify(DATA) == ("not checked", "passed", 1)
    assert run(["report", "out", "--pot", "20"]) == 0
    assert not mine.imported
    assert verify("--method mine:alone") == ("passed", "not checked", 0)
    assert "mine:alnoe" in flce_error("verify out --method mine:alnoe")
    mine.write(scale=2.0)
    assert verify("--method mine:alone") == ("failed", "not checked", 1)


def test_a_ledger_books_a_plug_ins_result_once_it_is_replayed_or_with_a_reason(mine, flce_json, flce_error):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    flce_json("estimate --utilities game.csv --method mine:alone --pot 9 --no-tracking --output out")
    mine.forget()
    assert "name it with --method" in flce_error("ledger add out --period Q1")
    flce.Ledger("on-trust.jsonl").add("out", "Q1", reason="Checked elsewhere.")
    assert not mine.imported
    mine.write(scale=2.0)
    assert "does not verify" in flce_error("ledger add out --period Q1 --method mine:alone")
    mine.write(scale=1.0)
    assert run(["ledger", "add", "out", "--period", "Q1", "--method", "mine:alone"]) == 0


@pytest.mark.parametrize(
    "option",
    [
        *("--utility mine:rows", "--attack mine:keep_ten", "--strategy mine:mean", "--strategy mine:Scaled"),
        *("--utility row-count", "--attack ten", "--strategy plain"),
    ],
)
def test_retraining_waits_for_the_plug_in_to_be_named(option, mine, installed, flce_json, verify):
    flce_json(f"{ESTIMATE} --rounds 2 {option}")
    mine.forget()
    assert verify(DATA) == ("passed", "not checked", 1)
    assert run(["report", "out"]) == 0
    assert not mine.imported
    assert verify(f"{DATA} {option}") == ("passed", "passed", 0)
    mine.write(scale=5.0)
    assert verify(f"{DATA} {option}")[2] == 1


@pytest.mark.parametrize(
    ("method", "from_record"),
    [("by_games", "passed"), ("by_updates", "not checked"), ("first_round", "not checked")],
)
def test_a_method_that_reads_rounds(method, from_record, mine, flce_json, verify):
    write_recording("rounds")
    source, named = "--recording rounds --model tests.recordings:linear", f"--method mine:{method}"
    contributions = flce_json(f"estimate {source} {named} --no-tracking --output out")["contributions"]
    assert method == "by_updates" or contributions["liar"] < contributions["a"]
    mine.forget()
    assert verify(source) == ("not checked", "not checked", 1)
    assert not mine.imported
    assert verify(named) == (from_record, "not checked", int(from_record != "passed"))
    assert verify(f"{source} {named}") == ("passed", "passed", 0)
    mine.write(scale=2.0)
    assert verify(f"{source} --method mine:{'first_round' if method == 'by_updates' else method}")[2] == 1


def test_functions_with_built_in_names_do_not_pass_for_them(verify):
    def volume(federation):
        return lambda coalitions: coalitions @ federation.sizes

    def shapley(game):
        return [1.0, 2.0, 3.0]

    valuation = flce.estimate(flce.load_dataset("tictactoe", clients=3), utility=volume, method=shapley)
    flce.report(valuation, output="out")
    assert verify(DATA) == ("not checked", "not checked", 1)


def test_a_report_from_python_imports_nothing_that_a_valuation_names(mine):
    federation = flce.load_dataset("tictactoe", clients=3)
    valuation = flce.estimate(federation, rounds=2, strategy="mine:mean")
    mine.forget()
    with pytest.raises(flce.InputError, match="as strategy="):
        flce.report(valuation, federation)
    forged = replace(valuation, settings={**valuation.settings, "strategy": "fedavg", "utility": "mine:rows"})
    with pytest.raises(flce.InputError, match="as utility="):
        flce.report(forged, federation)
    assert not mine.imported
    assert flce.report(valuation, federation, strategy="mine:mean").flags is not None
