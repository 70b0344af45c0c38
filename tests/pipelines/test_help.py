"""Finding an option or a name: the help, flce list, completion, and options that look alike."""

import json
import re
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from flce.data.attacks.catalogue import ATTACKS
from flce.estimators.catalogue import method_names
from flce.models.catalogue import MODELS, STEP_MODELS
from flce.pipelines.cli import COMMANDS, flce, run
from flce.pipelines.settings.catalogue import written_lines
from flce.training.strategies import STRATEGIES
from flce.utilities.catalogue import UTILITIES


def printed(line, capsys):
    assert run(line.split()) == 0
    return capsys.readouterr().out


def options(text):
    return re.findall(r"^  (--[\w-]+)", text, re.M)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_commands_help_is_long(command, capsys):
    assert len(options(printed(f"{command} --help", capsys))) <= 22


def test_those_who_pay_meet_no_simulation_and_the_rest_is_a_step_away(capsys, flce_error):
    short, whole = printed("estimate --help", capsys), printed("estimate --help-all", capsys)
    assert all(word in short for word in ("--pot", "shapley", "auc", "--help-all"))
    usual, simulation = map(options, whole.split("Simulation, for research only"))
    assert {"--attack", "--partition", "--clip-norm"} < {*simulation} and {*options(short)} < {*usual}
    taken = {option.opts[0] for option in flce.get_command(None, "estimate").params}
    assert sorted([*usual, *simulation, "--help-all"]) == sorted(taken)
    assert not {*simulation} & {*options(printed("serve --help-all", capsys))}


def test_the_list_has_a_line_for_each_name_and_for_no_other(capsys):
    found = json.loads(printed("list --json", capsys)) | json.loads(printed("list attacks --json", capsys))
    assert {*found["methods"]} == {"auto", *method_names()} and {*found["attacks"]} == {*ATTACKS}
    assert {*found["models"]} == {*MODELS, *STEP_MODELS} and {*found["strategies"]} == {*STRATEGIES}
    assert {*written_lines()["utilities"]} <= {*UTILITIES} < {*found["utilities"]}
    assert "auc" in found["utilities"] and "heart" in found["datasets"]
    assert all(line for lines in found.values() for line in lines.values())
    assert len(printed("list utilities", capsys).splitlines()) == 1 + len(found["utilities"])


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("est", ["estimate"]),
        ("estimate --po", ["--positive", "--pot"]),
        ("estimate --method leave", ["leave-one-out"]),
        ("compare --methods shapley,nuc", ["shapley,nucleolus"]),
        ("serve --model l", ["linear", "logistic"]),
        ("estimate --weighting ", ["rows", "site"]),
        ("ledger se", ["settle"]),
        ("mistyped x", []),
    ],
)
def test_the_shell_completes_commands_options_and_names(line, offered):
    *before, typed = line.split(" ")
    items = ShellComplete(flce, {}, "flce", "_FLCE_COMPLETE").get_completions(before, typed)
    assert sorted(item.value for item in items) == offered


def test_the_script_for_a_shell_calls_flce(capsys):
    assert "_FLCE_COMPLETE=zsh_complete" in printed("completion zsh", capsys)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--utility game.csv", "--utilities"),
        ("--utilities auc", "--utility"),
        ("--metric auc", "--utility"),
        ("--encoder cp1252", "--encoding"),
        ("--encoding-from utf-16", "--encoding"),
        ("--encoding q1", "--encoding-from"),
        ("--encoder q1", "--encoding-from"),
    ],
)
def test_a_value_in_a_look_alike_is_sent_to_the_right_option(given, meant, flce_error):
    Path("q1").mkdir()
    Path("q1/valuation.json").touch()
    assert f"write {meant} {given.split()[1]}." in flce_error(f"estimate --data rows.csv {given}")
