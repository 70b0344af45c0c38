import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import flce
from flce.pipelines.cli import COMMANDS, run
from tests.recordings import write_recording

SMALL = "estimate --dataset tictactoe --clients 3 --rounds 2 --no-tracking"
GLOVES = "coalition,utility\na,0\nb,0\nc,0\na+b,0\na+c,1\nb+c,1\na+b+c,1\n"


@pytest.fixture
def clinics():
    rows = [
        f"{site},{i % 7},{'red' if i % 3 else ''},{int(i % 7 > 3)}"
        for site in ("007", "[red]x")
        for i in range(60)
    ]
    Path("clinics.csv").write_text("\n".join(["site,dose,colour,cured", *rows]))
    return "estimate --data clinics.csv --client-column site --rounds 2 --no-tracking"


def test_json_holds_the_contract_and_the_python_api_agrees(flce_json):
    result = flce_json(SMALL)
    expected = flce.estimate(flce.load_dataset("tictactoe", clients=3), rounds=2, threads=1, cache=False)
    assert result["contributions"] == expected.contributions
    assert result["grand_utility"] == pytest.approx(
        result["empty_utility"] + sum(result["contributions"].values())
    )
    assert result["seconds"] > 0
    assert result["intervals"] == {client: list(ends) for client, ends in expected.intervals.items()}
    fixed = {"method": "shapley", "payouts": None, "fit_to_pay": False, "evaluations": 7}
    assert result.items() >= {**fixed, "trained": 7, "engine": "compiled", "run_id": None}.items()
    assert not Path("mlflow.db").exists()


def test_the_terminal_shows_columns_names_and_the_utility(clinics, capsys):
    assert run([*clinics.split(), "--target", "cured", "--repeats", "2", "--threads", "1"]) == 0
    printed = capsys.readouterr()
    assert all(text in printed.out for text in ("007", "[red]x", "Contribution to accuracy"))
    assert all(text in printed.err for text in ("dose", "number", "colour", "category"))


def test_a_table_of_utilities(flce_json):
    Path("gloves.csv").write_text(GLOVES)
    result = flce_json("estimate --utilities gloves.csv --method least-core --no-tracking")
    assert result["contributions"] == pytest.approx({"a": 0, "b": 0, "c": 1}, abs=1e-7)


def test_a_recording(flce_json):
    write_recording("rounds")
    result = flce_json(
        "estimate --recording rounds --model tests.recordings:linear --no-tracking --output out"
    )
    assert min(result["contributions"], key=result["contributions"].get) == "liar"
    by_round = pd.read_csv("out/by_round.csv").groupby("client").contribution.sum()
    assert by_round.to_dict() == pytest.approx(result["contributions"])


@pytest.mark.parametrize(
    "content",
    [
        b"dataset: tictactoe\nclients: 3\nrounds: 9\nlocal_epochs: 2\nlr: 0.02\ntracking: false\n",
        b"\xef\xbb\xbfDataset : tictactoe \r\n\r\nclients: '3'\r\n"
        b"Local-Epochs: 2\r\nlr: 2e-2\r\nno-tracking: yes\r\nalpha:\r\n",
        "dataset: tictactoe\nclients: 3\nlocal epochs: 2\nlr: .02 # typed\ntracking: off\n".encode("utf-16"),
    ],
)
def test_a_config_as_people_save_it_equals_options_and_options_win(content, flce_json):
    Path("run.yaml").write_bytes(content)
    expected = flce_json(SMALL, "--local-epochs", 2, "--lr", 0.02)
    result = flce_json("estimate --config run.yaml --rounds 2")
    assert (result["contributions"], result["settings"]) == (expected["contributions"], expected["settings"])


def test_paths_in_a_config_are_beside_it_and_an_option_replaces_its_source(flce_json):
    Path("project").mkdir()
    Path("project/gloves.csv").write_text(GLOVES)
    Path("project/run.yaml").write_text("utilities: gloves.csv\ntracking: false")
    assert flce_json("estimate --config project/run.yaml")["evaluations"] == 7
    assert flce_json(SMALL, "--config", "project/run.yaml")["data"]["name"] == "tictactoe"


def test_options_as_mlflow_run_passes_them(flce_json):
    flce_json(SMALL)
    assert flce_json(SMALL, "--cache", "false", "--local_epochs", 1)["trained"] == 7
    assert flce_json(SMALL, "--no_cache", "False")["trained"] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("round: 3", "Did you mean 'rounds'"),
        ("rounds: 3\nrounds: 4", "'rounds' is set twice"),
        ("lr: 0,01", "Bad lr '0,01'"),
        ("rounds=3", "`setting: value`"),
        ("rounds: 3\n\tlr: 1", "no tabs"),
        ("rounds: !!python/object/apply:os.mkdir [ran]", "Bad rounds"),
        ("ignore: &a [x]\nnumeric: *a", "aliases"),
        ("cache: perhaps", "true or false"),
        ("target: é", "UTF-8"),
    ],
)
def test_a_bad_config_is_named(content, message, flce_error):
    Path("run.yaml").write_text(content, encoding="cp1252")
    assert message in flce_error("estimate --dataset tictactoe --config run.yaml")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate", "Say what to value"),
        ("estimat", "Did you mean 'estimate'"),
        (f"{SMALL} --colour red", "--colour"),
        (f"{SMALL} --method shaply", "Did you mean 'shapley'"),
        (f"{SMALL} --utility acuracy", "Did you mean 'accuracy'"),
        (f"{SMALL} --engine fast", "Unknown engine 'fast'"),
        (f"{SMALL} --lr nan", "Bad lr"),
        (f"{SMALL} --method-option truncation", "KEY=VALUE"),
        (f"{SMALL} --method tmc-shapley --method-option cut=1", "no option 'cut'"),
        (f"{SMALL} --utilities game.csv", "only one of"),
        ("estimate --dataset tictactoe --no-tracking --clients 40 --method shapley", "not 40. Use --method"),
        (f"{SMALL} --config missing.yaml", "missing.yaml"),
        (f"{SMALL} --tuned", "flce tune"),
        ("estimate --utilities game.csv --clients 3", "--clients has no effect"),
        ("ui", "no runs"),
    ],
)
def test_bad_options_exit_with_2_and_the_cause(line, message, flce_error):
    assert message in flce_error(line)


def test_bad_files_exit_with_2_and_the_cause(clinics, flce_error):
    assert "'cure'" in flce_error(f"{clinics} --target cure")
    pd.read_csv("clinics.csv", dtype=str).assign(cured=1).to_csv("clinics.csv", index=False)
    assert "cured" in flce_error(f"{clinics} --target cured")
    Path("broken.parquet").write_bytes(b"PAR1 and no more")
    assert "broken.parquet" in flce_error("estimate --data broken.parquet --target cured")
    assert "--output" in flce_error(f"{SMALL} --output broken.parquet/results")


def test_help_imports_nothing_slow():
    script = (
        "import sys; from flce.pipelines.cli import COMMANDS, run\n"
        "assert all(run([*command, '--help']) == 0 for command in [[], *zip(COMMANDS)])\n"
        "slow = {'torch', 'mlflow', 'optuna', 'pandas', 'scipy', 'numba', 'matplotlib'}\n"
        "print('slow:', *slow & {*sys.modules})"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(f"Usage: flce {command}" in printed for command in COMMANDS)
    assert printed.endswith("slow:\n")


def test_output_spares_the_users_files_and_keeps_none_of_an_earlier_result(flce_json, flce_error):
    Path("utilities.csv").write_text(GLOVES)
    assert "Choose another --output" in flce_error("estimate --utilities utilities.csv --output .")
    assert Path("utilities.csv").read_text() == GLOVES
    flce_json(f"{SMALL} --method multi-round --output out")
    Path("out/notes.txt").touch()
    assert Path("out/by_round.csv").exists()
    flce_json("estimate --utilities utilities.csv --no-tracking --output out")
    left = {path.name for path in Path("out").iterdir()}
    assert left & {"notes.txt", "by_round.csv", "learning_curve.png"} == {"notes.txt"}


def test_an_option_that_replaces_a_configs_method_drops_its_options(flce_json):
    Path("game.csv").write_text(GLOVES)
    Path("c.yaml").write_text("utilities: game.csv\nmethod: tmc-shapley\nmethod_options: {truncation: 0.1}")
    for method, options in ("shapley", {}), ("tmc-shapley", {"truncation": 0.1}):
        result = flce_json(f"estimate --config c.yaml --method {method} --no-tracking")
        assert result["settings"]["method_options"] == options


def test_the_output_folder_keeps_its_permissions(flce_json):
    (shared := Path("shared")).mkdir()
    shared.chmod(0o775)
    flce_json("estimate --dataset tictactoe --method individual --rounds 2 --no-tracking --output shared")
    assert (shared / "report.html").is_file()
    assert shared.stat().st_mode & 0o777 == 0o775
