import csv
import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.audit.stored import load_audit
from flce.audit.verify.contributions import check_contributions
from flce.audit.verify.retraining import check_source
from flce.core.game import BatchGame
from flce.core.progress import Progress
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.settings import Settings
from flce.testing.rounds import game_history
from flce.valuing.runner import MethodRunner
from flce.valuing.uncertainty.intervals import with_uncertainty
from tests.federations import make_federation
from tests.recordings import linear, write_recording

FIXTURE = Path(__file__).parents[1] / "fixtures" / "audit-v1"


def game(power=0.5, clients="fbdace"):
    worth = np.array([1.0, 2.0, 4.0, 7.0, 11.0, 16.0])
    return BatchGame(clients, lambda coalitions: (coalitions @ worth) ** power)


def rounds():
    return game_history(*(game(p, "abcdef") for p in (0.5, 0.3, 0.7)), present=[[1] * 6, [0, 1] * 3, [1] * 6])


def statuses(valuation):
    return [check.status for check in check_contributions(valuation, None)]


def with_utility(valuation, row, change=0.25):
    columns = {**valuation.record.columns, "utility": valuation.record.columns["utility"].copy()}
    columns["utility"][row] += change
    if valuation.utility in columns:
        columns[valuation.utility] = columns["utility"]
    return replace(valuation, record=replace(valuation.record, columns=columns))


def forge(valuation, folder="out", **changes):
    """Save a changed result with every file and seal made to match, as someone with flce could."""
    audit = load_audit(Path(folder)).model_copy(update=changes)
    write_valuation(valuation, Path(folder), figures=False)
    write_report(valuation, audit, Path(folder))


@pytest.mark.parametrize("method", ["tmc-shapley", "multi-round"])
def test_repeats_replay_with_their_intervals(method):
    valuation = flce.estimate(
        rounds() if method == "multi-round" else game(), method=method, budget=20, repeats=3
    )
    assert statuses(valuation) == ["passed"]
    assert "failed" in statuses(replace(valuation, intervals={**valuation.intervals, "a": (0.0, 9.0)}))
    assert "failed" in statuses(replace(valuation, settings={**valuation.settings, "seed": 1}))


def test_a_capped_record_is_checked_as_far_as_it_goes(monkeypatch):
    monkeypatch.setattr("flce.estimators.rounds.MOST_RECORD_BYTES", 90 * (6 + 12))
    valuation = flce.estimate(rounds(), method="multi-round")
    first, _, rest = checks = check_contributions(valuation, None)
    assert [check.status for check in checks] == ["passed", "passed", "not checked"]
    assert "rounds 1 to 2" in first.detail
    assert "of 133 utilities" in rest.detail
    assert statuses(with_utility(valuation, 5))[0] == "failed"
    assert statuses(replace(valuation, contributions={**valuation.contributions, "a": 1.0}))[1] == "failed"


def numbers(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers(item, (*path, key))
    elif type(value) in (int, float) and path != ("format",):
        yield path


def test_every_number_in_valuation_json_is_guarded(gloves, problems):
    path = Path("out/valuation.json")
    original = path.read_text()
    path.write_text(json.dumps(json.loads(original)))
    assert problems("out --utilities gloves.csv") == {}
    places = list(numbers(json.loads(original)))
    assert len(places) > 10
    for *parents, last in places:
        node = saved = json.loads(original)
        for key in parents:
            node = node[key]
        node[last] += 1
        path.write_text(json.dumps(saved))
        assert f"valuation.json: {[*parents, last][0]} has changed" in problems("out")["Seals"]


@pytest.mark.parametrize(
    ("file", "old", "new", "check", "named"),
    [
        ("audit.json", '"80.00"', '"80.01"', "Payouts", "payouts['c'] is '80.01', but should be '80.00'"),
        ("audit.json", '"120.00"', '"60.00"', "Payouts", "pot is '60.00', but should be '120.00'"),
        ("payouts.csv", "80.00", "80.01", "Tables", "payouts.csv, row 4 (c): payout"),
        ("contributions.csv", "0.666", "0.766", "Tables", "contributions.csv, row 4 (c): contribution"),
        ("utilities.csv", '"a+c",0,1.0', '"a+c",0,0.9', "Tables", "(a+c): utility"),
        ("report.html", ">80.00<", ">81.00<", "Tables", "table of payments"),
        ("report.html", "Total", "Sum", "Seals", "report.html has changed"),
        ("valuation.json", '"method_options": {}', '"options": {}', "Contributions", "malformed"),
    ],
)
def test_an_altered_file_fails_and_is_named(gloves, problems, file, old, new, check, named):
    path = Path("out", file)
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    assert named in problems("out")[check]


def test_an_altered_utility_or_a_missing_audit_fails(gloves, problems):
    saved = Path("out/valuation.json").read_bytes()
    flce.save_valuation(with_utility(flce.load_valuation("out"), 1, 1e-15), "out")
    assert Path("out/valuation.json").read_bytes() == saved
    assert "utilities.parquet: utility has changed" in problems("out")["Seals"]
    Path("out/audit.json").unlink()
    assert "audit.json is missing" in problems("out")["Seals"]


def test_sealing_a_false_payout_again_does_not_help(gloves, problems):
    forge(flce.load_valuation("out"), payouts={"a": "19.00", "b": "20.00", "c": "81.00"})
    assert list(problems("out")) == ["Payouts", "Tables"]


def test_only_the_data_shows_a_record_that_is_false_throughout(clinics, flce_json, problems):
    flce_json(f"{clinics('xay')} --method individual --no-tracking --output out")
    shutil.copy("clinics.csv", "my-copy.csv")
    assert problems("out --data my-copy.csv") == {}
    honest = flce.load_valuation("out")
    row = int(
        np.flatnonzero((honest.record.coalitions == [c == "a" for c in honest.contributions]).all(1))[0]
    )
    raised = {**honest.contributions, "a": honest.contributions["a"] + 0.25}
    false = replace(with_utility(honest, row), contributions=raised, intervals=None, by_class=None)
    forge(with_uncertainty(false))
    assert problems("out") == {}
    assert "the utility of {a} is" in problems("out --data clinics.csv")["Retraining"]
    clinics("xya")
    assert "data['digest']" in problems("out --data clinics.csv")["Data"]


@pytest.mark.parametrize("method", ["subsampled-shapley --budget 14", "multi-round --repeats 2"])
def test_methods_that_read_more_than_utilities(clinics, flce_json, problems, method):
    flce_json(f"{clinics('xaybz')} --method {method} --pot 10 --no-tracking --output out")
    assert problems("out") == problems("out --data clinics.csv") == {}


def test_a_recording_is_scored_again_only_by_code_that_the_user_names(
    flce_json, flce_error, problems, command
):
    write_recording("rounds")
    model = "--model tests.recordings:linear"
    flce_json(f"estimate --recording rounds {model} --no-tracking --output out")
    assert problems(f"out --recording rounds {model}") == {}
    Path("marker.py").write_text("open('imported', 'w')")
    valuation = flce.load_valuation("out")
    for name in ("model", "metric"):
        forge(replace(valuation, settings={**valuation.settings, "model": "mlp", name: "marker:f"}))
        assert problems("out") == {}
        assert f"name it yourself with --{name}" in flce_error("verify out --recording rounds")
    forge(replace(valuation, method="marker:f"))
    assert not command("verify out")[1]["verified"]
    assert statuses(flce.load_valuation("out")) == ["not checked"]
    assert not Path("imported").exists()


def test_a_run_is_reported_and_checked_against_its_metrics(
    gloves, mlflow_client, flce_json, command, problems
):
    run_id = flce_json("estimate --utilities gloves.csv --pot 120")["run_id"]
    assert {"report.html", "payouts.csv"} <= {file.path for file in mlflow_client.list_artifacts(run_id)}
    assert mlflow_client.get_run(run_id).data.metrics["payout/c"] == 80
    assert Path(command(f"report {run_id} --pot 6")[1]["report"]).exists()
    assert problems(run_id) == problems(f"report-{run_id[:8]}") == {}
    mlflow_client.log_metric(run_id, "payout/c", 90)
    mlflow_client.log_metric(run_id, "contribution/d", 1)
    found = problems(run_id)
    assert list(found) == ["MLflow"]
    assert "payout/c is [80.0, 90.0]" in found["MLflow"]
    assert "contribution/d" in found["MLflow"]


def test_format_1_verifies_and_a_newer_one_is_refused(problems, flce_error):
    path = Path(shutil.copytree(FIXTURE, "old"), "audit.json")
    assert problems("old") == {}
    assert load_audit(Path("old")).payouts == {"a": "20.00", "b": "20.00", "c": "80.00"}
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade flce" in flce_error("verify old")


def test_the_fingerprint_covers_the_page(gloves, problems, command):
    page, audit = Path("out/report.html"), json.loads(Path("out/audit.json").read_text())
    forged = page.read_text("utf-8").replace(">80.00<", ">8.00<").replace('content="flce ', 'content="flce 9')
    page.write_text(forged, "utf-8")
    audit["files"][page.name] = hashlib.sha256(page.read_bytes()).hexdigest()
    Path("out/audit.json").write_text(json.dumps(audit))
    assert problems("out") == {"Seals": "report.html is not the page that the fingerprint covers."}
    assert command("report out")[1]["fingerprint"] == gloves["fingerprint"]
    assert problems("out") == {}


def test_a_model_that_the_server_changed_between_rounds_replays():
    model = write_recording("rounds")
    changed = {name: -array for name, array in model.items()}
    flce.Recorder("rounds", model, strategy="fedavg").add_round({}, changed)
    write_recording("rounds", model=changed)
    assert statuses(flce.estimate(flce.open_recording("rounds", model=linear))) == ["passed"]


def test_a_result_from_python_takes_the_options_that_load_its_data(problems):
    federation = flce.load_dataset("tictactoe", clients=3, partition="label")
    flce.save_valuation(flce.estimate(federation, rounds=2, threads=1), "out")
    assert problems("out --dataset tictactoe --clients 3 --partition label") == {}
    assert list(problems("out --dataset tictactoe --clients 3")) == ["Data"]


def test_gradient_reuse_is_scored_again_with_its_sampling_seed():
    federation, settings = make_federation(sizes=(20,) * 6), Settings.parse({"rounds": 2, "threads": 1})
    valuation = MethodRunner(federation, settings).value("multi-round", budget=15, seed=1)
    checks = check_source(valuation, federation, settings, Progress(), sample=4, tolerance=1e-6)
    assert [check.status for check in checks] == ["passed", "passed"]


def test_the_verifiers_copy_may_have_another_encoding(clinics, flce_json, problems):
    line, path = clinics(["Zürich", "Genève"]), Path("clinics.csv")
    Path("copy.csv").write_bytes(path.read_bytes())
    path.write_text(path.read_text("utf-8"), "cp1252")
    flce_json(f"{line} --encoding cp1252 --no-tracking --output out")
    assert problems("out --data copy.csv") == problems("out --data clinics.csv --encoding cp1252") == {}


def test_a_name_with_a_line_break_verifies(command, problems):
    flce.save_valuation(flce.estimate(len, clients=["North\r\nWing", "a\rb", "R+D"]), "out")
    command("report out --pot 9")
    assert problems("out") == {}


def edit(file, *changes):
    path = Path("out", file)
    for old, new in changes:
        assert old.encode() in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def listed(command):
    status, result = command("verify out")
    assert status == 1
    return [problem for check in result["checks"] for problem in check["problems"]]


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("report.html", [(">80.00<", ">95.00<")]),
        ("audit.json", [('"80.00"', '"95.00"')]),
        ("audit.json", [('"80.00"', "95.0")]),
        ("audit.json", [('"80.00"', '"95.00"'), ('"120.00"', '"135.00"')]),
    ],
)
def test_an_edited_payout_is_named_first_and_never_called_right(gloves, command, file, changes):
    edit(file, *changes)
    first, *others = listed(command)
    assert first.startswith(file)
    assert "(c)" in first or "['c']" in first
    assert "is '95.0" in first
    assert first.endswith("but should be '80.00'.")
    assert all(problem.startswith(file) and "should be '9" not in problem for problem in others)


def test_a_spreadsheets_rounding_and_sorting_do_not_hide_an_edit(gloves, command):
    with Path("out/payouts.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    rows = [[f"{float(cell):.15g}" if cell[:1].isdigit() else cell for cell in row] for row in rows]
    rows[2][header.index("payout")] = "80.01"
    with Path("out/payouts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *reversed(rows)])
    assert listed(command) == [
        "payouts.csv, row 2 (c): payout is '80.01', but should be '80.00'.",
        "payouts.csv has changed since it was sealed.",
    ]


def test_an_altered_record_does_not_say_what_is_right(gloves, command):
    honest = flce.load_valuation("out")
    flce.save_valuation(replace(honest, contributions={**honest.contributions, "a": 0.9}), "out")
    first, *others = listed(command)
    assert first.startswith("valuation.json: contributions['a'] is 0.9, but should be 0.1666")
    assert others == ["valuation.json: contributions has changed since it was sealed."]
    flce.save_valuation(with_utility(honest, -1), "out")
    assert not any("should be" in problem for problem in listed(command))
