"""`--live local` as a user runs it: real processes, the report, verification and MLflow."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from flce.pipelines.cli import run
from tests.live.sites import InProcess, make_site, write_files
from tests.recordings import write_recording

DATA = "--data north.csv --data south.csv --data east.csv"
ESTIMATE = f"estimate {DATA} --target y --rounds 4 --lr 0.05"
opened_here = []
sys.addaudithook(
    lambda event, arguments: event == "open" and opened_here and opened_here.append(str(arguments[0]))
)


@pytest.fixture(autouse=True)
def files():
    return write_files()


@pytest.mark.slow
def test_a_live_valuation_pays_reports_verifies_and_is_logged(flce_json, mlflow_client):
    options = "--site-option log=sent --site-option min-label-rows=1"  # So that it is as when pooled.
    opened_here.append("listening")
    try:
        live = flce_json(f"{ESTIMATE} --live local --repeats 2 --pot 100 --output out {options}")
    finally:
        opened, opened_here[:] = list(opened_here), []
    assert any(path.endswith("encoding.json") for path in opened)
    assert not [path for path in opened if path.endswith(("north.csv", "south.csv", "east.csv"))]

    pooled = flce_json(f"{ESTIMATE} --repeats 2 --pot 100 --no-tracking")
    assert live["contributions"] == pytest.approx(pooled["contributions"], abs=1e-6)
    assert (live["payouts"], live["flags"], pooled["traffic"]) == (pooled["payouts"], pooled["flags"], None)
    sent = [json.loads(line)["bytes"] for line in Path("sent/east.jsonl").read_text().splitlines()]
    assert live["traffic"]["clients"]["east"]["bytes_from_client"] == sum(sent)
    assert mlflow_client.get_run(live["run_id"]).data.metrics["cost/exchanges"] == len(sent) == 2 + 4 + 2

    assert "Who helped whom" in Path("out/report.html").read_text()
    by_site = pd.read_csv("out/by_site.csv").set_index(["test_rows_of", "client"]).contribution
    assert by_site["east", "north"] == pytest.approx(live["by_site"]["east"]["north"])
    for result in ("out", live["run_id"]):
        assert flce_json(f"verify {result}")["verified"]
    checks = flce_json(f"verify out --live local {DATA}")["checks"]
    assert {check["status"] for check in checks} == {"passed"}


@pytest.mark.slow
def test_verification_finds_an_edited_file_and_an_edited_figure_for_a_site(flce_json, flce_error, capsys):
    flce_json(f"{ESTIMATE} --live local --weighting site --no-tracking --output out")
    assert "--live" in flce_error(f"verify out {DATA}")
    Path("east.csv").write_text(Path("east.csv").read_text().replace("ill", "well", 2))
    assert run(f"verify out --live local {DATA}".split()) == 1
    saved = json.loads(Path("out/valuation.json").read_text())
    saved["by_site"]["east"]["north"] += 0.1
    Path("out/valuation.json").write_text(json.dumps(saved))
    assert run(["verify", "out"]) == 1
    assert "by_site['east']['north']" in capsys.readouterr().out


@pytest.mark.slow
def test_a_users_model_and_the_clients_own_test_files_work_as_when_pooled(flce_json):
    Path("live_nets.py").write_text(
        "from torch import nn\ndef make(n_features): return nn.Linear(n_features, 1)"
    )
    tests = write_files(sizes={"a": 30, "b": 20, "c": 10}, seed=1)
    line = f"{ESTIMATE} --model live_nets:make --utility log-loss --no-tracking"
    line += "".join(f" --client-test {path}" for path in tests)
    live, pooled = flce_json(f"{line} --live local"), flce_json(line)
    assert live["data"]["rows"] == {"north": 150, "south": 90, "east": 60}
    for site, parts in pooled["by_site"].items():
        assert live["by_site"][site] == pytest.approx(parts, abs=1e-5)


@pytest.mark.slow
def test_owners_of_shards_are_paid_and_verified_over_folds(flce_json, files, monkeypatch):
    def over_a_transport(line):
        monkeypatch.setattr("flce.live.connect.serve_sites", lambda _: InProcess(map(make_site, files)))
        return flce_json(f"{line} --live flower")

    found = over_a_transport(
        "estimate --target y --rounds 2 --folds 2 --method shard-shapley --method-option shard_rows=40 "
        "--owner acme=north,east --pot 100 --no-flags --no-tracking --output out"
    )
    assert (set(found["payouts"]), found["diagnostics"]["shards"]) == ({"acme", "south"}, 2 + 1 + 1)
    assert {check["status"] for check in over_a_transport("verify out")["checks"]} == {"passed"}


@pytest.mark.slow
def test_a_comparison_shares_one_pass_between_its_repeats(flce_json):
    line = f"compare {DATA} --target y --rounds 4 --repeats 3 --methods shapley,individual --live local"
    shapley, individual = flce_json(f"{line} --no-flags --no-tracking")["results"]
    assert (shapley["trained"], individual["trained"]) == (21, 0)
    assert individual["traffic"]["exchanges"] == 2 + 4 + 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate --data north.csv --target y --live local", "a file for each client"),
        ("estimate --dataset heart --live local", "--dataset does not apply"),
        (f"{ESTIMATE} --live local --attack split", "more than one site's own rows"),
        ("estimate --target y --live flower", "flce serve"),
        (f"{ESTIMATE} --timeout 5", "without --live"),
        (f"{ESTIMATE} --live local --site-option nois=1", "Did you mean 'noise'"),
        (f"{ESTIMATE} --live local --data absent.csv", "Client 'absent' cannot go on"),
        (f"{ESTIMATE} --live local --metric math:hypot", "needs all test rows in one place"),
        (f"{ESTIMATE} --live local --site-option label-counts=false", "needs a test set"),
    ],
)
def test_what_cannot_work_is_refused(line, message, flce_error):
    assert message in flce_error(f"{line} --no-tracking")


def test_a_payout_from_a_recording_says_that_it_answers_another_question(flce_json, capsys):
    write_recording("rounds")
    assert run(["estimate", "--recording", "rounds", "--pot", "9", "--no-tracking", "--output", "out"]) == 0
    assert "another question" in capsys.readouterr().err
    assert "another question" in Path("out/report.html").read_text()
    assert "another question" in json.loads(Path("out/audit.json").read_text())["payout_caveat"]
    assert flce_json(f"{ESTIMATE} --pot 9 --no-tracking")["payout_caveat"] is None
