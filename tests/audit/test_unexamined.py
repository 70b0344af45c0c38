"""With --withhold-flagged, nobody is cleared for payment unexamined."""

import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

import flce
from flce.audit.detectors.detector import Flag
from flce.audit.detectors.findings import Screening
from flce.audit.stored import Audit, load_audit
from flce.core.digests import digest
from flce.pipelines.cli import run
from flce.pipelines.estimate.pay import pay
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.report.files import write_report
from tests.audit.results import additive, statement_file, text_of

WORTH = {"a": 1, "b": 2, "c": 3}
WITHHOLD = "--pot 60 --withhold-flagged"
REFUSAL = "pays only clients that were examined"
WARNING = "could not be examined for cheating or harmful data, so their amounts are withheld"


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr("flce.pipelines.estimate.run.value_and_screen", lambda *_: pytest.fail("It worked."))


@pytest.fixture
def broken_detectors(monkeypatch):
    def fail(*_):
        raise RuntimeError("the disk fell off")

    monkeypatch.setattr("flce.audit.detectors.rows.count_rows", fail)
    monkeypatch.setattr("flce.audit.detectors.measuring.count_parameters", fail)


def flag_on(client):
    return Flag(client=client, kind="shared rows", evidence="", numbers={})


def save_as_an_earlier_release(folder, note, flagged=(), kind="table"):
    """It withheld from the flagged alone, and only a note said who was examined."""
    flce.save_valuation(valuation := replace(additive(WORTH), kind=kind), folder)
    earned = {"a": "10.00", "b": "20.00", "c": "30.00"}
    flags = [flag_on(client).model_dump() for client in flagged]
    audit = {
        "format": 1,
        "pot": "60.00",
        "currency": None,
        "payouts": earned | dict.fromkeys(flagged, "0.00"),
        "withhold_flagged": True,
        "withheld": {client: earned[client] for client in flagged},
        "requires_gain": True,
        "screening": {"flags": flags, "notes": [note]},
    }
    seals = Audit().sealing(valuation, Path(folder)).seals
    seals["audit.json"] = {name: digest(value) for name, value in audit.items()}
    Path(folder, "audit.json").write_text(json.dumps(audit | {"seals": seals, "fingerprint": digest(seals)}))
    return audit["payouts"]


def test_a_utility_that_trains_nothing_is_refused_before_the_work(clinics, flce_error, no_work):
    message = flce_error(f"{clinics('xyz')} --utility data-quantity {WITHHOLD} --no-tracking --output out")
    assert all(part in message for part in (REFUSAL, "data-quantity trains no model", "Use a test metric"))
    assert list(Path().glob("out/*")) == []


def test_a_vertical_federation_is_refused_before_the_work(flce_error, no_work):
    people = pd.DataFrame({"id": range(60), "dose": range(60), "cured": [0, 1] * 30})
    people.to_csv("clinic.csv", index=False)
    people[["id"]].assign(age=people.dose % 7).to_csv("bank.csv", index=False)
    data = "--data clinic.csv --data bank.csv --vertical --key id --target cured"
    assert "With --vertical" in flce_error(f"estimate {data} {WITHHOLD} --no-tracking")


def test_a_scikit_learn_model_of_several_classes_is_refused_before_the_work(flce_error, no_work):
    pd.DataFrame({"site": ["a", "b"] * 45, "dose": [*range(9)] * 10, "kind": [*"xyz"] * 30}).to_csv(
        "t.csv", index=False
    )
    data = "--data t.csv --client-column site --target kind --model sklearn.tree:DecisionTreeClassifier"
    message = flce_error(f"estimate {data} {WITHHOLD} --no-tracking")
    assert all(part in message for part in (REFUSAL, "In this task", "Use a torch model")), message


@pytest.mark.slow
def test_live_clients_can_be_examined_and_are_paid(clinics, flce_json):
    clinics("xy")
    for site, rows in pd.read_csv("clinics.csv").groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
    data = "--live local --data x.csv --data y.csv --target cured --rounds 2 --empty zero"
    data += " --site-option min-label-rows=1"
    result = flce_json(f"estimate {data} {WITHHOLD} --no-tracking")
    assert result["examined"] == ["x", "y"]
    assert "not examined" not in result["withheld_because"].values()


def test_a_finished_result_in_which_nobody_was_examined_is_refused(flce_error):
    federation = flce.load_dataset("tictactoe", clients=3)
    valuation = flce.estimate(federation, utility="data-quantity")
    for source in (federation, None):
        with pytest.raises(flce.InputError, match=REFUSAL):
            flce.report(valuation, source, pot=60, withhold_flagged=True)
    flce.report(valuation, federation, pot=60, output="out")
    assert REFUSAL in flce_error("report out --withhold-flagged")


def test_an_error_in_the_checks_keeps_the_valuation_and_withholds_all(
    clinics, flce_json, command, problems, broken_detectors, capsys
):
    line = f"{clinics('xyz')} --attack free-ride --attacker y --empty zero --method individual --no-tracking"
    earned = flce_json(f"{line} --pot 60 --no-flags")["payouts"]
    assert Decimal(earned["y"]) > 0
    result = flce_json(f"{line} {WITHHOLD} --output out")
    assert (result["payouts"], result["withheld"]) == (dict.fromkeys("xyz", "0.00"), earned)
    assert (result["withheld_because"], result["examined"]) == (dict.fromkeys("xyz", "not examined"), [])
    assert problems("out") == {}
    assert command("report out")[1]["withheld"] == earned
    assert run(["report", "out"]) == 0
    terminal = " ".join(capsys.readouterr().out.split())
    notes = " ".join(pd.read_excel("out/payouts.xlsx", "Notes", engine="openpyxl").note.map(str))
    for text in (terminal, notes, text_of(Path("out/report.html").read_text("utf-8"))):
        assert WARNING in text
        assert "the disk fell off" in text
    assert command("report out --no-withhold-flagged")[1]["payouts"] == earned
    assert WARNING not in text_of(Path("out/report.html").read_text("utf-8"))


def test_an_error_in_the_checks_withholds_all_in_python(broken_detectors, caplog):
    federation = flce.load_dataset("tictactoe", clients=2)
    valuation = flce.estimate(federation, rounds=2, empty="zero", threads=1)
    report = flce.report(valuation, federation, pot=60, withhold_flagged=True)
    assert (sum(report.payouts.values()), report.withheld) == (0, flce.divide_pot(valuation, 60).amounts)
    assert WARNING in caplog.text


@pytest.mark.slow
def test_one_unexamined_client_is_withheld_everywhere(command, problems, mlflow_client, capsys):
    valuation, settings = additive(WORTH), {"pot": 60, "withhold_flagged": True, "statements": True}
    screening = Screening(flags=[flag_on("a")], notes=[], examined=["a", "b"])
    audit = pay(valuation, screening, PayoutSettings.parse(settings), Audit())
    flce.save_valuation(valuation, "out")
    write_report(valuation, audit, Path("out"), statements=True)

    result = command("report out --pot 120")[1]
    assert result["payouts"] == {"a": "0.00", "b": "40.00", "c": "0.00"}
    assert result["withheld"] == {"a": "20.00", "c": "60.00"}
    assert result["withheld_because"] == {"a": "flagged", "c": "not examined"}
    assert problems("out") == {}
    assert pd.read_csv("out/payouts.csv").withheld_because.fillna("").tolist() == [
        "flagged",
        "",
        "not examined",
    ]
    pages = {c: text_of(statement_file(c).read_text("utf-8")) for c in WORTH}
    assert [c for c, page in pages.items() if "you could not be examined" in page] == ["c"]
    assert [c for c, page in pages.items() if "You were not flagged" in page] == ["b"]

    assert run(["log", "out"]) == 0
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert json.loads(logged.data.params["audit.withheld_because"]) == result["withheld_because"]

    assert run(["ledger", "add", "out", "--period", "Q1"]) == 0
    assert "Withheld for Q1 since they were not examined: c." in capsys.readouterr().out
    periods = flce.Ledger("ledger.jsonl").to_frame()
    assert (periods.paid.tolist(), periods.unexamined.tolist()) == ([0, 40, 0], [False, False, True])


def test_a_table_with_too_few_coalitions_is_valued_and_withheld(flce_json):
    Path("table.csv").write_text("coalition,utility\na,1\nb,2\na+b,3\n")
    result = flce_json(f"estimate --utilities table.csv {WITHHOLD} --no-tracking")
    assert (result["payouts"], result["withheld"]) == (
        {"a": "0.00", "b": "0.00"},
        {"a": "20.00", "b": "40.00"},
    )


@pytest.mark.parametrize(
    ("note", "unexamined"),
    [
        ("A model of each client’s data alone was tested for wrong labels.", []),
        ("That test needs some variety of labels, so it left out: a, c.", ["a", "c"]),
        ("Wrong labels were not looked for: there is no ranking of test cases.", ["a", "b", "c"]),
    ],
)
def test_an_earlier_scikit_learn_result_cleared_only_those_whose_labels_it_tested(note, unexamined):
    save_as_an_earlier_release("old", note, kind="scikit-learn")
    assert load_audit(Path("old")).paid_unexamined == unexamined


@pytest.mark.parametrize(
    ("note", "flagged"),
    [
        ("Nobody was examined: the utility data-quantity trains no model.", ""),
        ("No updates were examined: the utility data-quantity trains no model.", "a"),
        ("Only utilities were given. 0 of 3 clients joined at least 4 known coalitions.", ""),
    ],
)
def test_an_earlier_result_that_paid_unexamined_verifies_and_is_not_paid_again(
    note, flagged, command, problems, flce_error
):
    payouts = save_as_an_earlier_release("old", note, flagged)
    assert problems("old") == {}
    assert "without examining them" in json.dumps(command("verify old")[1])
    assert "without examining them" in flce_error("ledger add old --period Q1")
    assert REFUSAL in flce_error("report old")
    assert load_audit(Path("old")).payouts == payouts
    assert command("report old --no-withhold-flagged")[1]["payouts"]["c"] == "30.00"
    assert command("ledger add old --period Q1 --reason Agreed")[0] == 0
