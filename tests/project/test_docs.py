import re
import runpy
import shlex
import sys
from pathlib import Path

import click
import pandas as pd
import pytest

from flce.data.settings import TableSettings
from flce.pipelines.cli import flce, run
from flce.pipelines.settings.config import read_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


SHELL = "".join(block for page in PAGES for block in blocks(page, "sh", "console")).replace("\\\n", "")
COMMANDS = re.findall(r"^(?:\$ )?flce (\w.*)", SHELL, re.M)
ON_ITS_OWN = r"estimate --dataset tictactoe(?!.*--(scheduler|model))"


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "python.md",
        "plugins.md",
        "data.md",
        "payouts.md",
        "utilities.md",
        "ledger.md",
        "other-data.md",
    ],
)
def test_python_snippets_run(name, mlflow_client, request):
    if name == "python.md":  # The others would only take longer.
        request.getfixturevalue("planned")
    (page, *_) = (page for page in PAGES if page.name == name)
    snippets = blocks(page, "python")
    assert snippets
    exec("\n".join(snippets), {"__name__": __name__})


def test_the_recorders_snippet_pays_the_faulty_client_least():
    exec(blocks(ROOT / "docs/flower.md", "python")[-1], names := {})
    contributions = names["flce"].estimate(names["recording"]).contributions
    assert contributions["faulty"] < 0 < contributions["south"]


def test_the_own_models_snippets_run(monkeypatch):
    module, script = blocks(ROOT / "docs/own-model.md", "python")
    Path("nets.py").write_text(module)
    monkeypatch.syspath_prepend(Path.cwd())
    exec(script, names := {})
    del sys.modules["nets"]
    assert names["valuation"].utility == "profit"


@pytest.mark.parametrize("line", [line for line in COMMANDS if re.match(ON_ITS_OWN, line)])
def test_commands_that_need_no_files_run(line, flce_json):
    """Only the amount of work is lowered: rounds, repeats, and a budget that the line leaves open."""
    short = re.sub(r" --repeats \d+", " --repeats 2", re.sub(r" --rounds \d+", "", line))
    if "surrogate" in line and "--budget" not in line:
        short += " --budget 60"
    result = flce_json(f"{short} --rounds 2 --no-tracking")
    assert result["contributions"]
    assert bool(result["payouts"]) == ("--pot" in line)
    for setting, value in re.findall(r"--(method|utility|strategy) (\S+)", line):
        assert result["settings"][setting] == value


def test_the_clinics_are_paid_as_the_guide_says(mlflow_client, capsys, planned):
    runpy.run_path(str(ROOT / "examples/clinics/make_files.py"))
    commands = "".join(blocks(ROOT / "docs/paying.md", "sh")).replace("\\\n", "")
    for line in re.findall(r"^flce (.*)", commands, re.M):
        assert run(shlex.split(line)) == 0, line
    assert "Flag on west" in capsys.readouterr().out
    paid = pd.read_csv("q1/payouts.csv", index_col=0).filter(regex="(?i)^payout").iloc[:, 0]
    assert paid["north"] > paid["south"] > paid["east"] > paid["west"]


def test_the_guides_own_method_is_compared(importable, flce_json):
    guide = ROOT / "docs/comparing.md"
    importable("my_module", *blocks(guide, "python"))
    (line,) = re.findall(r"^flce (.*my_module.*)", "".join(blocks(guide, "sh")), re.M)
    results = flce_json(f"{line} --rounds 3 --no-tracking")["results"]
    assert [result["method"] for result in results] == ["shapley", "ipss", "my_module:my_method"]


def test_the_manuals_recodings_are_valid():
    Path("mend.yaml").write_text(*blocks(ROOT / "docs/data.md", "yaml"))
    assert TableSettings.parse(read_config(Path("mend.yaml"))).recode[0].labels[0] == ("positive", "yes")


def test_no_page_has_a_gap_left_to_fill():
    assert [page.name for page in PAGES if re.search(r"^[A-Z]{4,}$", page.read_text("utf-8"), re.M)] == []


def test_every_command_has_real_flags():
    assert len(COMMANDS) > 20
    for line in COMMANDS:
        name, *arguments = shlex.split(line, comments=True)
        command = flce.get_command(None, name)
        if isinstance(command, click.Group):
            command = command.commands[arguments[0]]
        known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known, line


def test_the_config_and_the_search_space_run(flce_json):
    for site in ("north", "south"):
        Path(f"{site}.csv").write_text(
            "dose,outcome\n" + "".join(f"{i % 9},{i % 9 > 4}\n" for i in range(90))
        )
    (config,) = blocks(ROOT / "docs/getting-started.md", "yaml")
    Path("consortium.yaml").write_text(config)
    assert list(flce_json("estimate --config consortium.yaml --no-tracking")["contributions"]) == [
        "north",
        "south",
    ]
    (space,) = blocks(ROOT / "docs/tracking.md", "yaml")
    Path("space.yaml").write_text(space)
    assert list(read_config(Path("space.yaml"))) == ["lr", "batch_size", "model_options"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_files_that_the_architecture_names_exist():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`((?:flce|pipelines|tests)/[\w/.]+)`", text)
    assert len(named) > 40
    assert [path for path in named if not (ROOT / path).exists()] == []
