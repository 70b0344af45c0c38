"""The commands, the stored files, and what is refused."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.summaries.file.summary import read_summary
from flce.summaries.site.record import describe_spending, read_record
from tests.summaries.sites import PLAN, patients, summary_of, write_plan

ROOT = Path(__file__).parents[2]
BOTH = "--summary north.json --summary south.json"


@pytest.fixture
def sites():
    for name, size in {"north": 400, "south": 240}.items():
        patients(size).to_csv(f"{name}.csv", index=False)
        assert flce.summarize(f"{name}.csv", f"{name}.json", target="y") == read_summary(f"{name}.json")


def test_neither_command_loads_torch_and_the_result_is_verified():
    for name, size in {"north": 400, "south": 240}.items():
        patients(size).to_csv(f"{name}.csv", index=False)
    script = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
from flce.pipelines.cli import run
for line in (
    "summarize --data north.csv --target y --output north.json",
    "summarize --data south.csv --target y --output south.json",
    "estimate {BOTH} --model linear --pot 100 --statements --output result --no-tracking",
    "verify result {BOTH}",
):
    assert run(line.split()) == 0, line
assert not {{"torch", "pytorch_lightning", "numba"}} & sys.modules.keys()
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert "The sums are exact" in printed and "passed       Retraining" in printed
    assert "Each client sent one file of sums" in Path("result/report.html").read_text()


def test_verification_notices_another_file(sites, flce_json, capsys):
    from flce.pipelines.cli import run

    flce_json(f"estimate {BOTH} --output result --no-tracking")
    Path("south.json").write_text(summary_of(patients(240, seed=1)).as_text())
    assert run(f"verify result {BOTH}".split()) == 1
    assert "The data given is not what was valued" in " ".join(capsys.readouterr().out.split())


def test_methods_are_compared_and_runs_are_logged(sites, flce_json, mlflow_client):
    results = flce_json(f"compare {BOTH} --methods shapley,individual --no-tracking")["results"]
    assert {result["method"] for result in results} == {"shapley", "individual"}
    run = mlflow_client.get_run(flce_json(f"estimate {BOTH} --model-option penalty=3")["run_id"])
    assert "linear" in run.data.params.values()


def test_the_first_formats_still_open():
    folder = ROOT / "tests" / "fixtures" / "summaries-1"
    clients = flce.load_summaries([folder / "exact.json", folder / "noisy.json"])
    assert clients.describe()["rows"]["exact"] == 300 and clients.describe()["epsilon"] == {"noisy": 8}
    for name in ("exact", "noisy"):
        assert read_summary(folder / f"{name}.json").as_text() == (folder / f"{name}.json").read_text("utf-8")
    record = read_record(folder / "site.summaries.jsonl")
    assert [each.digest for each in record] == [
        clients.joint.summaries[name].digest for name in ("exact", "noisy")
    ]
    assert describe_spending(record).startswith("2 summaries, not all with noise")


def test_the_random_features_of_the_first_format_stay_as_they_are():
    stored = read_summary(ROOT / "tests" / "fixtures" / "summaries-1" / "exact.json")
    again = summary_of(patients(300), plan=write_plan(PLAN + "random_features: 2"))
    np.testing.assert_allclose(again.sums.sum(axis=0), stored.sums.sum(axis=0), rtol=1e-9)


def test_a_changed_table_is_not_summarized_again_unasked(sites, flce_error):
    line = "summarize --data north.csv --target y --output"
    assert flce.summarize("north.csv", "copy.json", target="y") == read_summary("north.json")
    patients(400)[1:].to_csv("north.csv", index=False)
    assert "gives away the rows that only one of them holds" in flce_error(f"{line} north.json")
    assert read_summary("copy.json") == read_summary("north.json")
    assert "still needed" in flce_error(f"{line} north.csv")
    Path("north.summaries.jsonl").write_text("{}\n")
    assert "Line 1 of" in flce_error(f"{line} north.json --again")


def set_sum(row, column, value):
    def change(content):
        names = [name for name, _ in content["centres"]]
        low, high = sorted((names.index(row), names.index(column)))
        content["blocks"][1][high][low] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_sum("1", "1", 130.5), "a count is not one"),
        (set_sum("1", "ward = b", 7), "a label has two different counts"),
        (set_sum("ward = b", "y = no", 100), "two labels share too many rows"),
        (set_sum("ward = b", "ward = c", 1), "two values in one column"),
        (set_sum("age", "age", -1), "a variance is negative"),
        (set_sum("dose", "y = no", -300), "a correlation is beyond 1"),
        (set_sum("dose", "age", float("nan")), "finite number"),
        (lambda content: content["blocks"][0].pop(), "does not fit the terms"),
        (lambda content: content["blocks"].pop(), "at least 3"),
        (lambda content: content["columns"].pop(0), "the terms do not fit the columns"),
        (lambda content: content["columns"][0].update(stray=-9), "fits no table: the stray code"),
        (lambda content: content.update(rows=[[1, 2]]), "Extra inputs"),
        (lambda content: content.update(format=2), "from a newer flce"),
        (dict.clear, "For a table of rows, use --data"),
    ],
)
def test_impossible_files_are_refused(change, message, flce_error):
    content = json.loads(summary_of(patients(400)).as_text())
    change(content)
    Path("north.json").write_text(json.dumps(content))
    assert message in flce_error("estimate --summary north.json --no-tracking")


def test_noise_excuses_no_impossible_sum(flce_error):
    content = json.loads((ROOT / "tests" / "fixtures" / "summaries-1" / "noisy.json").read_text("utf-8"))
    set_sum("age", "dose", 1e6)(content)
    Path("north.json").write_text(json.dumps(content))
    assert "a correlation is beyond 1" in flce_error("estimate --summary north.json --no-tracking")


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"age": lambda t: t.age * 12}, {}, "'age' holds numbers that hardly overlap"),
        ({"age": lambda t: t.age.mask(t.index % 8 == 0, -9)}, {}, "holds -9 at some sites only"),
        ({"y": lambda t: 1 * (t.y == "yes")}, {}, "seems to spell 2 classes in 4 ways"),
        (
            {"ward": lambda t: t.ward + " wing"},
            {},
            "coded in more than one way(?s:.*)summarize its table again",
        ),
        ({"age": lambda t: np.where(t.age > 50, "old", "young")}, {}, "numbers at client 'a' but words"),
        ({}, {"ignore": "dose"}, "client 'b' has no column 'dose'"),
        ({}, {"target": "ward"}, "The target is 'y' at site 'a' but 'ward'"),
        ({"y": lambda t: t.dose + 1}, {}, "an amount at site 'b' but a class"),
        ({}, {"plan": "plan.yaml"}, "did not summarize under the same --plan"),
    ],
)
def test_files_that_disagree_are_caught(changes, settings, message):
    write_plan()
    files = {"a": summary_of(patients(300)), "b": summary_of(patients(400).assign(**changes), **settings)}
    with pytest.raises(flce.InputError, match=message):
        flce.load_summaries(files)


def test_a_disagreement_can_be_mended_accepted_or_left_out():
    usual, in_months = summary_of(patients(300)), patients(400).assign(age=lambda table: 12 * table.age)
    mended = summary_of(in_months, recode={"column": "age", "divide_by": 12})
    assert mended == summary_of(patients(400))
    for settings, width in (({"as_is": "age"}, 5), ({"ignore": "age"}, 4)):
        clients = flce.load_summaries({"a": usual, "b": summary_of(in_months)}, **settings)
        assert clients.schema.input_shape == (width,) and flce.estimate(clients).grand_utility > -0.25


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"estimate {BOTH} --model mlp", "only the model linear"),
        (f"estimate {BOTH} --utility auc", "Choose from: brier"),
        (f"estimate {BOTH} --model-option penalty=0", "Bad penalty 0"),
        (f"estimate {BOTH} --test north.csv", "--test has no effect on a --summary"),
        (f"estimate {BOTH} --data north.csv", "Give only one of --data and --summary"),
        (f"estimate {BOTH} --ignore doze", "No summary has a column 'doze'"),
        ("estimate --summary north.csv", "For a table of rows, use --data"),
        ("summarize --data north.csv --target y", "Give the table and a new file"),
        ("summarize --data north.csv --target y --ignore doze --preview", "no column 'doze'"),
        ("summarize --data north.csv --target y --epsilon 3 --preview", "--epsilon needs a --plan"),
        ("summarize --data north.csv --plan north.csv --preview", "is not a plan"),
        ("summarize --data north.csv --plan plan.yaml --preview", "mostly holds numbers beyond the plan's"),
    ],
)
def test_bad_input_is_refused(sites, flce_error, line, message):
    write_plan(PLAN.replace("max: 110", "max: 10"))
    assert message in flce_error(line + " --no-tracking" * line.startswith("estimate"))


def test_survival_times_are_refused_and_not_left_out():
    with pytest.raises(flce.InputError, match="--time does not apply to a summary"):
        flce.summarize(patients(300), "north.json", target="y", time="age")
