"""The folder of --output holds one whole result, or the command fails."""

import errno
import json
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import flce
from flce.core.errors import InputError
from flce.core.folders import with_parents
from flce.pipelines.cli import run
from flce.pipelines.outputs.folders import check_output
from flce.pipelines.outputs.valuation_files import write_valuation

GAME = "--utilities game.csv --no-tracking"
COMPARE = f"compare {GAME} --seeds 1 --methods"
STUDY = """
description: One cell.
design: removal
datasets: [tictactoe]
seeds: 1
settings: {clients: 2, rounds: 2}
variants: [individual]
"""


@pytest.fixture(autouse=True)
def game(isolated):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def kept_folder(message):
    return Path(re.search(r"is kept in (.+)\.$", message.strip())[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "blocked", "kept"),
    [
        (f"{COMPARE} shapley", "comparison.png", "shapley/payouts.csv"),
        (
            "tune --dataset tictactoe --clients 2 --rounds 2 --trials 1 --no-tracking",
            "history.png",
            "best.yaml",
        ),
        ("benchmark study.yaml --no-tracking", "study/rows.csv", "cells.csv"),
    ],
)
def test_a_file_that_cannot_be_replaced_fails_and_the_result_is_kept(capsys, line, blocked, kept):
    Path("study.yaml").write_text(STUDY)
    Path("out", blocked).mkdir(parents=True)
    Path("out", blocked, "mine.txt").write_text("mine")
    before = contents("out")
    assert run([*line.split(), "--output", "out", "--threads", "1"]) == 2
    assert contents("out") == before
    assert (kept_folder(capsys.readouterr().err) / kept).is_file()


@pytest.mark.parametrize("line", [f"estimate {GAME} --output out", "report out"])
def test_a_failure_midway_restores_the_earlier_result(flce_json, capsys, monkeypatch, line):
    flce_json(f"estimate {GAME} --pot 5 --output out")
    before, rename, failures = contents("out"), Path.replace, [OSError(errno.ENOSPC, "No space left")]

    def fail_once(source, target):
        if Path(target) == Path("out/payouts.csv") and failures:
            raise failures.pop()
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    assert run([*line.split(), "--pot", "50"]) == 2
    printed = capsys.readouterr()
    assert contents("out") == before
    assert "Report:" not in printed.out
    kept = kept_folder(printed.err)
    assert json.loads((kept / "audit.json").read_text())["payouts"] == {"a": "20.00", "b": "30.00"}
    assert run(["verify", str(kept)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_step_leaves_the_old_result_or_the_new(has_links, flce_json, monkeypatch):
    """A copy of the folder before each rename is what kill -9 would leave."""
    flce_json(f"estimate {GAME} --pot 5 --statements --output out")
    Path("out/mine.txt").write_text("mine")
    Path("game.csv").write_text("coalition,utility\na,1\nc,2\na+c,5\n")
    old, rename, killed = contents("out"), Path.replace, []

    def copy_and_rename(source, target):
        if Path(target).parts[0] == "out":
            killed.append(shutil.copytree("out", f"killed/{len(killed)}", symlinks=True))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        if not has_links:
            patch.setattr(Path, "symlink_to", Mock(side_effect=OSError(errno.EPERM, "No links here")))
        flce_json(f"estimate {GAME} --method individual --pot 50 --statements --output out")
    new = contents("out")
    assert len(killed) > 10 and new != old and not any(map(Path.is_symlink, Path("out").rglob("*")))
    for number, folder in enumerate(killed):
        shutil.rmtree("out")
        shutil.move(folder, "out")
        seen = {name: content for name, content in contents("out").items() if ".flce-" not in name}
        (flce.load_valuation, check_output)[number % 2](Path("out"))
        settled = {name: content for name, content in contents("out").items() if ".flce-" not in name}
        assert settled in (old, new) and not any(map(Path.is_symlink, Path("out").glob("[!.]*")))
        assert seen == settled or not has_links


@pytest.mark.parametrize("link", ["link", ".flce-replacing/new/link"])
def test_a_strangers_folder_cannot_make_flce_move_files_outside_it(link, flce_error):
    before = Path("game.csv").read_text()
    for place in {".flce-replacing/unsettled/link", ".flce-replacing/new/link"} - {link}:
        with_parents(Path("out", place, "game.csv")).write_text("planted")
    with_parents(Path("out", link)).symlink_to(Path.cwd())
    assert "is a link" in flce_error("verify out")
    assert Path("game.csv").read_text() == before


@pytest.mark.slow
def test_a_booked_method_of_a_comparison_is_not_replaced(flce_json, flce_error):
    flce_json(f"{COMPARE} shapley --pot 5 --output out")
    flce.Ledger("ledger.jsonl").add("out/shapley", "Q1")
    assert "is booked" in flce_error(f"{COMPARE} banzhaf --output out")


@pytest.mark.slow
def test_a_comparison_replaces_the_methods_of_an_earlier_one(flce_json):
    flce_json(f"{COMPARE} shapley,banzhaf,individual --output out")
    Path("out/individual/notes.txt").touch()
    flce.save_valuation(flce.load_valuation("out/banzhaf"), "out/mine")
    flce_json(f"{COMPARE} shapley --output out")
    assert {path.parent.name for path in Path("out").glob("*/valuation.json")} == {"shapley", "mine"}
    assert [path.name for path in Path("out/individual").iterdir()] == ["notes.txt"]
    assert not Path("out/banzhaf").exists()


@pytest.mark.slow
def test_results_are_never_mixed(flce_json, flce_error):
    flce_json(f"estimate {GAME} --output all/one")
    flce_json(f"estimate {GAME} --method banzhaf --output all/banzhaf")
    flce_json(f"{COMPARE} shapley --output all/many")
    before = contents("all")
    for line, message in [
        ("report all/one --output all/banzhaf", "holds another result"),
        ("report all/one --output all/many", "holds a comparison"),
        (f"estimate {GAME} --output all/many", "holds a comparison"),
        (f"estimate {GAME} --output all/many/shapley", "is part of a comparison"),
        (f"{COMPARE} shapley --output all/one", "holds a single valuation"),
        (f"{COMPARE} banzhaf --output all", "holds a single valuation"),
    ]:
        assert message in flce_error(line)
    assert contents("all") == before
    for line in ("all/many/shapley --pot 5", "all/one --output copy", "all/one --pot 5 --output copy"):
        assert run(["report", *line.split()]) == 0


def saved_table(valuation):
    write_valuation(valuation, Path("out"), figures=False)
    return Path("out/utilities.csv")


@pytest.mark.parametrize("name", ["R+D", "x\r\ny", "=1+1", "-a", "@a", "'a", "'=a", " a", "b+c", 'a, "z"'])
def test_a_results_utilities_load_to_the_same_clients(name):
    worth = {name: 1.0, "b": 2.0, "c": 4.0}
    valuation = flce.estimate(lambda members: 0.5 + sum(map(worth.get, members)), clients=list(worth))
    assert flce.estimate(flce.read_utilities(saved_table(valuation))).contributions == pytest.approx(worth)


def test_an_edited_coalition_is_not_ignored():
    table = saved_table(flce.estimate(len, clients=["R+D", "b"]))
    table.write_bytes(table.read_bytes().replace(b'\n"b",', b'\n"z",'))
    with pytest.raises(InputError, match="does not list the members of 'z'"):
        flce.read_utilities(table)


def test_the_utilities_of_repeats_or_a_cut_table_say_what_they_are():
    noise = iter(range(100))
    repeated = flce.estimate(lambda members: len(members) * next(noise), clients=["a", "b"], repeats=2)
    with pytest.raises(InputError, match="a game for each repeat"):
        flce.read_utilities(saved_table(repeated))
    large = flce.estimate(len, clients=list("abcdefghijklm"), method="shapley")
    with pytest.raises(InputError, match="ends after 5,000 rows"):
        flce.estimate(flce.read_utilities(saved_table(large)), method="shapley")
