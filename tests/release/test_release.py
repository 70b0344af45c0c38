"""What each release stored still opens, gives the same figures, and what it offered still works.

These tests use only public names and commands. A change that needs one of them edited breaks a promise.
"""

import itertools
import json
import pkgutil
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import flce
from tests.release import samples_6717c59, samples_8760ba9, store

FIRST, SECOND = "6717c59", "8760ba9"
COMMANDS = {FIRST: samples_6717c59.COMMANDS, SECOND: samples_8760ba9.COMMANDS}
FROM_PYTHON = samples_8760ba9.FROM_PYTHON
ESTIMATES = [
    (release, name)
    for release, commands in COMMANDS.items()
    for name, line in commands.items()
    if line.startswith("estimate")
]
METHODS = (
    "auto random individual leave-one-out shapley banzhaf least-core nucleolus tmc-shapley "
    "guided-shapley mc-least-core subsampled-shapley one-round multi-round gtg-shapley surrogate-shapley "
    "structured-shapley surrogate-least-core"
)
UTILITIES = (
    "accuracy f1 macro-f1 log-loss auc data-quantity volume robust-volume cosine-gradient parameter-distance "
    "information-gain"
)
STRATEGIES = "fedavg fedavgm fedadagrad fedadam fedyogi fedmedian fedtrimmedavg krum fedprox fedrandom"
ATTACKS = "replicate random-data shuffle-labels flip-labels free-ride free-ride-noise"

TOLERANCE = 1e-5
"""Training is in float32, whose last digits depend on the processor."""
FIGURES = {
    FIRST: "contributions grand_utility empty_utility",  # Its intervals left out the test rows' noise.
    SECOND: "contributions grand_utility empty_utility intervals by_site by_class slices",
}
MENDED = {"shards-folds", "quantity-folds", "cosine-folds", "live-shards"}
"""Faults, whose figures are not promised: only the first fold counted, and live sites cut other shards."""
EARLIER_DEFAULTS = {
    (FIRST, "recorded"): "--method multi-round",
    (FIRST, "cosine"): "--utility cosine-gradient",
}
"""The upgrade step for commands that left these to the first release's defaults for a recording."""
AS_RELEASED = {"precision": "off", "withhold-flagged": "false", "utility": "", "checkpoint": "", "empty": ""}
"""The way back to a release's figures. The empty ones take the value that its result states."""
WITHOUT_LIMITS = "--site-option min-label-rows=1 --site-option min-part-rows=1"
"""The upgrade step for --live local."""
WITHDRAWN_FLAGS = {
    "--refresh-cache",
    "--half-rows",
    "--superlink",
    "--root-certificates",
    "--insecure",
    "--name",
}
WITHDRAWN_SETTINGS, WITHDRAWN_COMMAND = {"refresh_cache", "half_rows"}, "app"
"""CHANGELOG.md has the step for each."""
UNDOCUMENTED = ("round_value", "games_value")
"""Fields of `Estimate` that the manual never named, and that only built-in methods set."""
SOURCE_FLAGS = (
    "--data --dataset --test --client-test --live --encoder --encoding-from --recording --utilities "
    "--model --metric"
)
"""The files and the code that `flce verify` has to be given. It reads all other settings from the result."""

each_release = pytest.mark.parametrize("release", COMMANDS)


@pytest.fixture
def released(release, isolated, tmp_path, monkeypatch):
    """Unpack the release's files into the working folder, and return what it printed and offered."""
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield json.loads(Path("facts.json").read_text())
    sys.modules.pop("pinned_nets", None)


def skip_if_own_models_differ(released, line):
    if "pinned_nets" in line and not store.versions().items() <= released.items():
        pytest.skip("the key of a user's model holds Python's bytecode and torch's initial weights")


def run_again(release, name, released, flags=""):
    line = f"{COMMANDS[release][name]} {EARLIER_DEFAULTS.get((release, name), '')}".replace(
        " --half-rows", ""
    )
    for option, value in AS_RELEASED.items() if line.startswith("estimate") else ():
        value = value or released["printed"][name]["settings"].get(option)
        line += f" --{option} {value}" if value not in (None, "given") and f"--{option}" not in line else ""
    skip_if_own_models_differ(released, line)
    flags += f" {WITHOUT_LIMITS}" * ("--live" in line)
    if "--statements" in line and "--output" not in flags:
        flags += " --output again"
    new = store.run_json(f"{line} --threads 1 --no-tracking {flags}")
    unsaved = [] if "--output" in flags else ["fingerprint"]
    assert [
        key for key in missing_keys(released["printed"][name], new) if key.split(".")[-1] not in unsaved
    ] == []
    return new


def missing_keys(old, new, place=""):
    """Name each key of the old JSON that the new one lacks, or that now holds another type."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - WITHDRAWN_SETTINGS:
            yield from (
                missing_keys(old[key], new[key], f"{place}.{key}") if key in new else [f"{place}.{key}"]
            )
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old[:1], new[:1], strict=False):
            yield from missing_keys(*pair, f"{place}[0]")
    elif old is not None and type(old) is not type(new) and {type(old), type(new)} != {int, float}:
        yield place


def leaves(value, place=""):
    """Flatten nested JSON, which pytest.approx cannot compare."""
    if not isinstance(value, dict | list):
        return {place: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{place}.{key}").items()}


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def flagged(result):
    return sorted((flag["client"], flag["kind"]) for flag in result["flags"] or [])


def amounts(result, like):
    found = leaves({key: result[key] for key in like.keys() & {"payouts", "withheld"}})
    return {place: amount and float(amount) for place, amount in found.items()}


def assert_same_figures(release, old, new):
    before, now = (leaves({key: result[key] for key in FIGURES[release].split()}) for result in (old, new))
    assert now == pytest.approx(before, abs=TOLERANCE)
    # Rounding can move a cent from one client to another.
    assert amounts(new, like=old) == pytest.approx(amounts(old, like=old), abs=0.011)


def verify(folder, source=""):
    """Return what `flce verify` printed, and each check's status."""
    checked = store.run_json(f"verify {folder} {source} --threads 1")
    assert checked["verified"]
    return checked, {check["name"]: check["status"] for check in checked["checks"]}


@each_release
def test_public_names_keep_their_parameters(released):
    for name, old in released["surface"].items():
        if ":" not in name:  # The first archive names no modules.
            name = "flce.flower:record" if name == "flower.record" else f"flce:{name}"
        if name.rpartition(".")[2] in UNDOCUMENTED:
            continue
        value = pkgutil.resolve_name(name)
        module, _, member = name.partition(":")
        if module in store.PUBLIC_MODULES:
            assert member.partition(".")[0] in sys.modules[module].__all__
        if name == "flce:attack":  # Leaving the ratio out has always meant the attack's own default.
            old = [[key, kind, "None" if key == "ratio" else default] for key, kind, default in old]
        if name == "flce:Estimate":
            old = [parameter for parameter in old if parameter[0] not in UNDOCUMENTED]
        if name == "flce:report":  # Withholding is now the default.
            old = [
                [key, kind, "None" if key == "withhold_flagged" else default] for key, kind, default in old
            ]
        if old is not None and name != "flce:Rounds":  # Methods are given their rounds, and never build them.
            new = store.parameters(value)
            positional = [parameter for parameter in old if parameter[1].startswith("POSITIONAL")]
            assert new[: len(positional)] == positional, name
            assert [parameter for parameter in old if parameter not in new] == [], name
            added = [parameter for parameter in new if parameter not in old]
            assert all(default or kind.startswith("VAR") for _, kind, default in added), name


@each_release
def test_commands_keep_their_flags(released):
    flags = store.flags()
    for command, old in released["flags"].items():
        for flag, (is_switch, repeats) in old.items():
            if command != WITHDRAWN_COMMAND and flag.replace("--no-", "--") not in WITHDRAWN_FLAGS:
                assert flags[command][flag][0] == is_switch, (command, flag)
                assert flags[command][flag][1] >= repeats, (command, flag)


def test_built_ins_keep_their_names():
    federation = flce.load_dataset("tictactoe", clients=2, max_rows=200)
    for setting, names in {"method": METHODS, "utility": UTILITIES, "strategy": STRATEGIES}.items():
        for name in names.split():
            valuation = flce.estimate(federation, rounds=2, threads=1, **{setting: name})
            assert valuation.settings[setting] == name.replace("auto", "shapley")
    for name in ATTACKS.split():
        assert flce.attack(federation, name).digest != federation.digest


@pytest.mark.parametrize(("release", "name"), ESTIMATES)
def test_an_estimate_gives_the_same_figures(release, name, released):
    old, new = released["printed"][name], run_again(release, name, released, "--no-cache")
    assert (
        without(old["settings"], "cache", "precision", *WITHDRAWN_SETTINGS).items() <= new["settings"].items()
    )
    # With folds, the release counted the first fold's rows alone, which is a fault.
    faulty = ["rows"] if "--folds" in COMMANDS[release][name] else []
    assert without(new["data"], *faulty) == without(old["data"], *faulty)
    if release != FIRST:  # It looked for fewer kinds of flag.
        assert flagged(new) == flagged(old)
    if name not in MENDED:
        assert_same_figures(release, old, new)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        *ESTIMATES,
        *((release, "compare/tmc-shapley") for release in COMMANDS),
        *((SECOND, name) for name in (*FROM_PYTHON, "self-reported")),
    ],
)
def test_a_result_opens_whole_verifies_and_is_reported(release, name, released):
    printed, folder = released["printed"], f"results/{name}"
    old = printed[name] if name in printed else printed["compare"]["results"][1]
    valuation = flce.load_valuation(folder)
    opened = json.loads(json.dumps(valuation.to_dict()))
    for key in {"intervals", "ranks", "settings", "data", "evaluations", *FIGURES[release].split()}:
        assert opened[key] == old[key], key
    assert opened["half_rows"] == old.get("half_rows")
    scores_in_a_row = 2 if name == "self-reported" else 1
    assert len(valuation.utilities()) * scores_in_a_row >= old["evaluations"]

    checked, statuses = verify(folder)
    assert checked["fingerprint"] == old["fingerprint"]
    assert list(missing_keys(printed["verify"], checked)) == []
    assert statuses["Contributions"] == "passed"

    reported = store.run_json(f"report {folder}")
    assert flagged(reported) == flagged(old)
    assert amounts(reported, like=old) == amounts(old, like=old)


@pytest.mark.parametrize(
    ("release", "name"),
    [pair for pair in ESTIMATES if pair[0] != FIRST or pair[1] in ("exact", "recorded", "cosine", "table")],
)
def test_a_result_verifies_against_its_source(release, name, released):
    pairs = itertools.pairwise(shlex.split(COMMANDS[release][name]))
    source = " ".join(f"{flag} {value}" for flag, value in pairs if flag in SOURCE_FLAGS.split())
    skip_if_own_models_differ(released, source)
    source += f" {WITHOUT_LIMITS}" * ("--live" in source)
    _, statuses = verify(f"results/{name}", f"{source} --sample 4")
    assert (statuses["Data"], statuses["Retraining"]) == ("passed", "passed")


@pytest.mark.parametrize("release", [SECOND])
@pytest.mark.parametrize("name", FROM_PYTHON)
def test_a_valuation_from_python_gives_the_same_figures(name, released):
    old = released["printed"][name]
    valuation, federation = samples_8760ba9.estimate_with_folds(FROM_PYTHON[name])
    assert without(valuation.data, "rows") == without(old["data"], "rows")
    if name not in MENDED:  # `flce verify` refuses --folds with their utilities.
        report = flce.report(valuation, federation, pot=100)
        new = json.loads(json.dumps(valuation.to_dict())) | {
            "payouts": dict(report.payouts),
            "withheld": None,
        }
        assert_same_figures(SECOND, old, new)
        _, statuses = verify(f"results/{name}", f"{samples_8760ba9.SITES} --folds 3")
        assert (statuses["Data"], statuses["Retraining"]) == ("passed", "passed")


@pytest.mark.parametrize(("release", "name"), [(FIRST, "exact"), (SECOND, "withheld")])
def test_the_utility_cache_opens_and_the_same_files_are_written(release, name, released):
    """The cache may miss."""
    new = run_again(release, name, released, "--output again")
    assert_same_figures(release, released["printed"][name], new)
    before, now = (  # A statement's name now goes on with its period and fingerprint.
        {re.sub(r"--.*(?=\.html$)", "", str(p.relative_to(f))) for p in f.rglob("*")}
        for f in (Path("results", name), Path("again"))
    )
    assert before <= now


@pytest.mark.parametrize("release", [SECOND])
def test_embeddings_are_found(release, released):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("cache").glob("embeddings*/*/*")}

    before = files()
    run_again(release, "text", released)
    assert files() == before != {}


@each_release
def test_a_result_can_be_written_and_logged_again(released, mlflow_client):
    old, new = released["printed"]["report"], store.run_json("report results/exact --output again")
    assert list(missing_keys(old, new)) == []
    verify("again")
    store.run("log results/exact")
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert logged.data.metrics["payout/north"] == float(old["payouts"]["north"])


@pytest.mark.parametrize("release", [SECOND])
def test_a_ledger_verifies_and_is_continued(released):
    old, lines = released["printed"]["ledger"], Path("ledger.jsonl").read_bytes()
    assert leaves(old).items() <= leaves(store.run_json("ledger show")).items()
    check = "ledger verify --result results/exact --result results/withheld"
    assert store.run_json(check)["verified"]
    store.run("ledger add results/later --period 2026-Q3 --reason Agreed")
    store.run("ledger release south --period 2026-Q2")
    store.run("report results/exact --pot 1 --output corrected")
    assert store.run_json("ledger correct corrected --period 2026-Q1 --reason Agreed --anyway")["differences"]
    assert store.run_json(f"{check} --result results/later --result corrected")["verified"]
    assert Path("ledger.jsonl").read_bytes().startswith(lines)


@each_release
def test_a_comparison_gives_the_same_figures(release, released):
    old, new = released["printed"]["compare"], run_again(release, "compare", released, "--no-cache")
    for before, now in zip(old["results"], new["results"], strict=True):
        assert now["method"] == before["method"]
        assert_same_figures(release, before, now)


@each_release
@pytest.mark.parametrize("name", ["tune", "tune-own"])
def test_a_tuning_study_is_found_under_its_name(release, name, released):
    old, new = released["printed"][name], run_again(release, name, released)
    for key in ("study", "trials", "best", "validation"):
        assert new[key] == old[key]


@each_release
def test_a_studys_cells_are_resumed(release, released):
    (before,) = released["printed"]["benchmark"]["studies"]
    (now,) = run_again(release, "benchmark", released)["studies"]
    assert now["cells"] == {"run": 0, "resumed": before["cells"]["run"], "failed": 0}
    assert now["results"] == before["results"]


@each_release
def test_the_bundled_studies_keep_their_names(released):
    old, new = released["printed"]["studies"], store.run_json("benchmark")
    assert {study["name"] for study in old["studies"]} <= {study["name"] for study in new["studies"]}


@each_release
def test_a_recording_is_continued(released):
    model = {"weight": np.load("recording/round-000003.npy")[:1, :2], "bias": np.float32([0.05])}
    recorder = flce.Recorder("recording", model, strategy="fedavg")
    after = model | {"weight": model["weight"] + np.float32(0.1)}
    recorder.add_round({"d": (after, 5)}, after)
    assert list(flce.estimate(flce.open_recording("recording")).contributions) == ["a", "b", "c", "d"]
