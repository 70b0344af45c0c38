"""No money moves by accident."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import flce
from flce.audit.detectors.detector import HARMFUL, suspect
from flce.audit.detectors.findings import Screening, vote
from flce.audit.detectors.idle_updates import IdleUpdates
from flce.core.fitness import UNFIT
from flce.pipelines.cli import run
from tests.audit.results import statement_file
from tests.federations import make_federation
from tests.live.sites import write_files

QUICK = {"rounds": 5, "lr": 0.05, "threads": 1}


@pytest.fixture(scope="module")
def sure():
    return flce.estimate(
        make_federation(sizes=(200, 200, 200), test_rows=2_000), repeats=5, cache=False, **QUICK
    )


@pytest.fixture
def estimate():
    write_files(sizes={"x": 80, "y": 80, "z": 80})
    return "estimate --data x.csv --data y.csv --data z.csv --target y --rounds 4 --lr 0.05"


def with_uncertainty(valuation, **changes):
    return replace(valuation, uncertainty=valuation.uncertainty | changes)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"shares": {"a": [0.3, 0.49], "b": [0.51, 0.7]}}, None),
        ({"shares": {"a": [0.3, 0.51], "b": [0.49, 0.7]}}, "10.5 points of the pot off"),
        ({"shares": {str(i): [0, 0.02] for i in range(100)}}, "about 20% of the pot"),
        ({"gain": [-0.01, 0.3]}, "cannot be told from zero"),
        ({"left_out": ["seeds"]}, "one seed"),
    ],
)
def test_what_makes_a_valuation_unfit(sure, changes, reason):
    found = with_uncertainty(sure, **changes)
    assert found.fit_to_pay == (reason is None) == (UNFIT not in repr(found))
    assert reason is None or reason in found.why_unfit


def test_given_utilities_are_fit_unless_they_gain_nothing_or_are_roughly_sampled():
    def value(utility, n, **settings):
        return flce.estimate(utility, clients=range(n), **settings)

    assert value(len, 3).fit_to_pay
    assert "gain nothing" in value(lambda members: -len(members), 3).why_unfit
    assert (
        "too rough" in value(lambda members: len(members) > 4, 10, method="tmc-shapley", budget=40).why_unfit
    )


def test_every_output_says_so_above_its_amounts(estimate, capsys, mlflow_client):
    assert run([*f"{estimate} --pot 90 --statements --output out --threads 1".split()]) == 0
    assert capsys.readouterr().out.startswith(f"WARNING: {UNFIT}")
    page, statement = (
        Path("out", name).read_text() for name in ("report.html", statement_file("x").relative_to("out"))
    )
    assert page.index(UNFIT) < page.index('id="payments"')
    assert statement.index(UNFIT) < statement.index("Your payout")
    assert json.loads(Path("out/valuation.json").read_text())["fit_to_pay"] is False
    table = pd.read_csv("out/payouts.csv")
    assert not table.fit_to_pay.any() and [*table].index("fit_to_pay") < [*table].index("payout")
    assert openpyxl.load_workbook("out/payouts.xlsx").active["B2"].value.startswith(UNFIT)
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert UNFIT in logged.data.tags["mlflow.note.content"]
    assert logged.data.params["result.fit_to_pay"].lower() == "false"
    assert (
        run(["report", "out", "--json"]) == 0 and json.loads(capsys.readouterr().out)["fit_to_pay"] is False
    )


def test_python_warns_whoever_divides_a_pot(sure, caplog):
    unfit = with_uncertainty(sure, left_out=["seeds"])
    with caplog.at_level(logging.WARNING, "flce"):
        flce.divide_pot(sure, 10)
        assert not caplog.messages
        flce.divide_pot(unfit, 10)
        report = flce.report(unfit, pot=10)
    assert caplog.messages[:2] == [unfit.why_unfit] * 2
    assert not report.fit_to_pay and repr(report).index(UNFIT) < repr(report).index("payout")


def test_the_ledger_takes_an_unfit_result_only_with_a_reason(
    estimate, flce_json, flce_error, command, capsys
):
    flce_json(f"{estimate} --pot 90 --output out --no-tracking")
    for blank in ("", "--reason ' '"):
        message = flce_error(f"ledger add out --period Q1 {blank}")
        assert UNFIT in message and "--reason" in message and not Path("ledger.jsonl").exists()
    (entry,) = command("ledger add out --period Q1 --reason 'The board agreed.'")[1]["entries"]
    assert (entry["fit_to_pay"], entry["reason"]) == (False, "The board agreed.")
    assert command("ledger verify --result out")[1]["verified"]
    assert run(["ledger", "show"]) == 0
    assert capsys.readouterr().out.startswith("WARNING: Q1 is not fit to pay by")


def test_a_flagged_client_s_amount_is_withheld_unless_the_user_says_otherwise(estimate, flce_json, command):
    found = flce_json(f"{estimate} --attack replicate --attack-ratio 3 --pot 90 --output out --no-tracking")
    assert found["withheld_because"] == {"x": "flagged"} and found["payouts"]["x"] == "0.00"
    assert command("report out --pot 900")[1]["withheld_because"] == {"x": "flagged"}
    assert command("report out --no-withhold-flagged")[1]["payouts"]["x"] != "0.00"
    assert command("report out --pot 90")[1]["withheld"] is None


@pytest.mark.parametrize(("option", "withheld"), [("", ["x"]), ("--no-withhold-flagged", [])])
def test_the_choice_to_withhold_holds_for_a_later_pot(option, withheld, estimate, flce_json, command):
    flce_json(f"{estimate} --attack replicate --attack-ratio 3 {option} --output out --no-tracking")
    assert list(command("report out --pot 90")[1]["withheld"] or ()) == withheld


def test_by_default_those_who_cannot_be_examined_are_paid_and_booked(estimate, flce_json, command):
    found = flce_json(f"{estimate} --utility data-quantity --pot 90 --output out --no-tracking")
    assert set(found["payouts"].values()) == {"30.00"} and command("ledger add out --period Q1")[0] == 0


def test_by_default_nobody_is_paid_if_a_check_fails(estimate, flce_json, monkeypatch):
    monkeypatch.setattr(IdleUpdates, "measure", lambda _: 1 / 0)
    found = flce_json(f"{estimate} --pot 90 --repeats 2 --no-tracking")
    assert found["withheld_because"] == dict.fromkeys("xyz", "not examined")


def test_a_flag_needs_two_fifths_of_the_trainings():
    def screening(flagged):
        return Screening(flags=[suspect(c, HARMFUL, "Bad.") for c in flagged], notes=[], examined=[*"abc"])

    (flag,) = vote([screening(flagged) for flagged in ("b", "a", "", "a", "c")]).flags
    assert (flag.client, flag.evidence) == ("a", "Bad. It was flagged in 2 of 5 trainings.")


@pytest.mark.parametrize(("odd_seed", "n_trainings"), [(None, 6), (0, 18)])
def test_flags_cover_every_seed_and_fold_and_all_pairs_if_in_doubt(odd_seed, n_trainings, monkeypatch):
    seen = []

    def judge(detector, _):
        seed = detector.source.settings.seed
        seen.append((seed, detector.source.clients.table.test.digest))
        return [suspect("c0", HARMFUL, "Bad.")] * (seed == odd_seed)

    monkeypatch.setattr(IdleUpdates, "judge", judge)
    clients = make_federation(sizes=(90, 90, 90)).clients
    federation = flce.load_arrays(
        {name: (rows.features, rows.targets) for name, rows in clients.items()}, folds=3
    )
    assert flce.report(flce.estimate(federation, repeats=6, **QUICK), federation).flags == []
    assert len(set(seen)) == len(seen) == n_trainings
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [6, 3]


def test_a_comparisons_result_that_pays_a_flagged_client_is_not_booked_by_accident(flce_json):
    line = "compare --dataset tictactoe --clients 3 --attack replicate --attack-ratio 5 --pot 9"
    flce_json(f"{line} --utility auc --methods shapley,individual --no-tracking --output out")
    audit = json.loads(Path("out/individual/audit.json").read_text())
    assert float(audit["payouts"]["c0"]) > 0
    with pytest.raises(flce.InputError, match="pays 'c0', which is flagged"):
        flce.Ledger("books.jsonl").add("out/individual", "Q1")
    assert flce.Ledger("books.jsonl").add("out/individual", "Q1", reason="Its rows were confirmed.")


def test_amounts_that_nobody_was_examined_for_stand_under_a_warning(caplog):
    valuation = flce.estimate(flce.load_dataset("tictactoe", clients=2), rounds=20, threads=1)
    assert "Nobody was examined for cheating" in flce.report(valuation, pot=9).to_html()
    assert "Nobody was examined for cheating" in caplog.text
