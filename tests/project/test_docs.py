import re
import runpy
import shlex
from pathlib import Path

import click
import pandas as pd
import pytest

from flce.data.settings import TableSettings
from flce.pipelines.cli import flce, run
from flce.pipelines.settings.config import read_config

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
OUTSIDE = [*ROOT.glob("*.md"), *ROOT.glob("examples/*/README.md")]
PAGES = sorted([*OUTSIDE, *DOCS.rglob("*.md")])


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


SHELL = "".join(block for page in PAGES for block in blocks(page, "sh", "console")).replace("\\\n", "")
COMMANDS = re.findall(r"^(?:\$ )?flce (\w.*)", SHELL, re.M)
ON_ITS_OWN = r"estimate --dataset tictactoe(?!.*--scheduler)"


@pytest.mark.parametrize(
    "page", ["guides/python", "reference/plugins", "reference/other-data", "reference/recordings"]
)
def test_python_snippets_run(page, mlflow_client, request):
    if page == "guides/python":  # The others would only take longer.
        request.getfixturevalue("planned")
    snippets = blocks(DOCS / f"{page}.md", "python")
    assert snippets
    exec("\n".join(snippets), {"__name__": __name__})


@pytest.mark.parametrize("line", [line for line in COMMANDS if re.match(ON_ITS_OWN, line)])
def test_commands_that_need_no_files_run(line, flce_json, importable):
    importable("nets", *blocks(DOCS / "reference/models.md", "python"))
    result = flce_json(f"{line} --rounds 2 --no-tracking")
    assert result["contributions"]
    for setting, value in re.findall(r"--(method|utility|model|metric) (\S+)", line):
        assert result["settings"][setting] == value


def test_the_clinics_are_paid_and_booked_as_the_guides_say(mlflow_client, capsys, planned):
    runpy.run_path(str(ROOT / "examples/clinics/make_files.py"))
    commands = "".join(blocks(DOCS / "guides/paying.md", "sh") + blocks(DOCS / "guides/ledger.md", "sh"))
    for line in dict.fromkeys(re.findall(r"^flce (.*)", commands.replace("\\\n", ""), re.M)):
        assert run(shlex.split(line)) == 0, line
    assert "Flag on west" in capsys.readouterr().out
    paid = pd.read_csv("q1/payouts.csv", index_col=0).filter(regex="(?i)^payout").iloc[:, 0]
    for page in ROOT / "README.md", DOCS / "guides/paying.md":
        shown = dict(re.findall(r"^(\w+) +([\d,]+\.\d\d) ", *blocks(page, "text"), re.M))
        assert {name: float(amount.replace(",", "")) for name, amount in shown.items()} == pytest.approx(
            paid.to_dict(), abs=100
        )


def test_the_guides_own_method_is_compared(importable, flce_json):
    guide = DOCS / "guides/comparing.md"
    importable("my_module", *blocks(guide, "python"))
    (line,) = re.findall(r"^flce (compare .*my_module.*)", "".join(blocks(guide, "sh")), re.M)
    results = flce_json(f"{line} --rounds 2 --seeds 1 --no-other-seeds --no-tracking")["results"]
    assert [result["method"] for result in results] == ["shapley", "surrogate-shapley", "my_module:my_method"]


def test_the_manuals_recodings_are_valid():
    Path("mend.yaml").write_text(*blocks(DOCS / "reference/data.md", "yaml"))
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
    (config,) = blocks(DOCS / "guides/paying.md", "yaml")
    Path("consortium.yaml").write_text(config)
    assert list(flce_json("estimate --config consortium.yaml --no-tracking")["contributions"]) == [
        "north",
        "south",
    ]
    (space,) = blocks(DOCS / "reference/tracking.md", "yaml")
    Path("space.yaml").write_text(space)
    assert list(read_config(Path("space.yaml"))) == ["lr", "batch_size", "model_options"]


@pytest.mark.parametrize("page", OUTSIDE, ids=lambda page: page.name)
def test_links_into_the_manual_lead_somewhere(page):
    """mkdocs checks the manual's own, in make check."""
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_index_lists_every_page():
    index = (DOCS / "index.md").read_text("utf-8")
    assert [page for page in DOCS.glob("*/*.md") if f"({page.relative_to(DOCS)})" not in index] == []


def test_the_generated_pages_are_up_to_date():
    pages = runpy.run_path(str(DOCS / "generate.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == [], (
        "Run make docs."
    )


def test_the_files_that_the_architecture_names_exist():
    text = (DOCS / "reference/architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`((?:flce|pipelines|tests)/[\w/.]+)`", text)
    assert len(named) > 40
    assert [path for path in named if not (ROOT / path).exists()] == []
