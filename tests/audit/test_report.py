import csv
import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import flce
from flce.audit.schemes import other_schemes
from flce.pipelines.cli import run
from flce.testing.rounds import game_history

NAMES = ["Hôpital St-Jean (Paris)", "=1+1", "<b>x</b>", "007", "NA", '"><script>alert(1)</script>{{ 7*7 }}']
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
GLOVES = {"a": 0, "b": 0, "c": 0, "a+b": 0, "a+c": 1, "b+c": 1, "a+b+c": 1}


def page_text(folder="out"):
    return Path(folder, "report.html").read_text(encoding="utf-8")


@pytest.fixture
def named(clinics, flce_json):
    options = "--repeats 2 --pot 12,345.67 --no-withhold-flagged --no-tracking --output out"
    return flce_json(f"{clinics(NAMES)} {options}")


def test_spreadsheets_keep_names_as_text_and_amounts_to_the_cent(named):
    sheet = openpyxl.load_workbook("out/payouts.xlsx")["Payouts"]
    columns = {column[0].value: column[1:] for column in sheet.columns}
    assert {(cell.value, cell.data_type) for cell in columns["client"]} == {(name, "s") for name in NAMES}
    assert [f"{cell.value:.2f}" for cell in columns["payout"]] == list(named["payouts"].values())
    with Path("out/payouts.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["client"] for row in rows} == {*NAMES, "'=1+1"} - {"=1+1"}
    assert sum(Decimal(row["payout"]) for row in rows) == Decimal("12345.67")


@pytest.mark.slow
def test_the_page_in_a_browser(named):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address := Path("out/report.html").resolve().as_uri())
        assert (requests, errors, page.locator("script, bdi *").count()) == ([address], [], 0)

        rows = page.locator("#payments tbody tr:not(.total)").all()
        shown = {row.locator("bdi").inner_text(): row.locator("strong").inner_text() for row in rows}
        assert {name: amount.replace(",", "") for name, amount in shown.items()} == named["payouts"]
        assert shown.keys() == set(NAMES)
        bars = [row.locator("rect").bounding_box()["width"] for row in rows[:2]]
        first, second = sorted(map(float, named["payouts"].values()))[:-3:-1]
        assert bars[1] / bars[0] == pytest.approx(second / first, abs=0.01)
        assert page.locator("line.error").count() == len(NAMES)
        assert page.locator("#fingerprint").inner_text() == named["fingerprint"]
        assert named["data"]["digest"] in page.locator("#inputs").inner_text()
        for section in ("#rounds", "#schemes"):
            assert page.locator(f"{section} tbody bdi").all_inner_texts() == list(shown)
        for media, width in (("screen", 1200), ("screen", 380), ("print", 670)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 390, "height": 800})
        name, amount = (rows[0].locator(part).bounding_box() for part in ("th", "strong"))
        assert name["x"] + name["width"] <= amount["x"] <= 390 - amount["width"]
        assert name["y"] - 5 < amount["y"] < min(name["y"] + name["height"], 800)


def test_the_page_says_what_is_not_known(gloves):
    assert "No margin of error is known" in page_text()
    assert "Not available" in page_text()
    assert "<line" not in page_text()


def test_other_schemes_come_from_the_record_or_are_left_out():
    game = flce.read_utilities(GLOVES)
    schemes = other_schemes(flce.estimate(game))
    assert list(schemes) == ["banzhaf", "least-core", "leave-one-out", "individual", "equal"]
    assert schemes["banzhaf"] == {"a": 0.25, "b": 0.25, "c": 0.75}
    assert schemes["least-core"] == pytest.approx({"a": 0, "b": 0, "c": 1}, abs=1e-7)
    assert list(other_schemes(flce.estimate(game, method="individual"))) == ["equal"]
    by_rounds = other_schemes(flce.estimate(game_history(game, game), method="multi-round"))
    assert by_rounds["rounds-linear"] == pytest.approx({"a": 1 / 6, "b": 1 / 6, "c": 2 / 3})


def test_a_report_for_another_pot_leaves_the_original_and_verifies(gloves, command, problems):
    before = page_text()
    _, result = command("report out --pot 6 --output other")
    assert result["payouts"] == {"a": "1.00", "b": "1.00", "c": "4.00"}
    assert result["fingerprint"] != gloves["fingerprint"]
    assert command("report out")[1]["fingerprint"] == gloves["fingerprint"]
    assert page_text() == before
    assert problems("out") == problems("other") == {}


def test_a_report_of_a_valuation_saved_from_python(command, problems):
    flce.save_valuation(flce.estimate(flce.read_utilities(GLOVES)), "saved")
    assert problems("saved") == {}
    assert command("report saved --pot 6")[1]["payouts"]["c"] == "4.00"
    assert problems("saved") == {}


def test_a_report_does_not_seal_a_change(gloves, flce_error):
    path = Path("out/valuation.json")
    path.write_text(path.read_text().replace('"evaluations": 7', '"evaluations": 8'))
    assert "evaluations has changed" in flce_error("report out")


@pytest.mark.parametrize(
    ("line", "message"),
    [("report", "Name the result"), ("verify nowhere", "neither a folder"), ("report .", "no valuation")],
)
def test_a_result_that_is_not_there(flce_error, line, message):
    assert message in flce_error(line)


@pytest.mark.slow
@pytest.mark.parametrize("utility", ["accuracy", "given"])
def test_nobody_is_cleared_who_was_not_examined(command, problems, capsys, mlflow_client, utility):
    """Trained models need their updates examined, and two clients join too few coalitions."""
    flce.save_valuation(replace(flce.estimate(len, clients=["a", "b"]), utility=utility), "out")
    assert command("report out")[1]["flags"] is None
    assert "No client was flagged" not in page_text()
    assert "Not checked" in page_text()
    assert "flag" not in Path("out/payouts.csv").read_text()
    assert problems("out") == {}
    assert run(["report", "out"]) == run(["log", "out"]) == 0
    assert "Flags: not checked" in capsys.readouterr().out
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert "audit/flagged_clients" not in logged.data.metrics


def test_clients_who_were_examined_are_cleared(gloves):
    assert gloves["flags"] == []
    assert "No client was flagged" in page_text()


@pytest.mark.slow
@pytest.mark.charts
def test_a_report_makes_deleted_and_changed_files_again(clinics, flce_json, command, problems):
    result = flce_json(f"{clinics('xy')} --method multi-round --no-tracking --output out")
    before = {path.name for path in Path("out").iterdir()}
    for name in before - {"valuation.json", "utilities.parquet", "audit.json"}:
        Path("out", name).unlink()
    Path("out/contributions.csv").write_text("edited")
    Path("out/notes.txt").touch()
    for folder in ("copy", "out"):
        assert command(f"report out --output {folder}")[1]["fingerprint"] == result["fingerprint"]
        from_the_data = {"columns.csv", "encoding.json"}
        assert {path.name for path in Path(folder).iterdir()} - {"notes.txt"} == before - from_the_data
        assert problems(folder) == {}
    Path("out/notes.txt").unlink()
    assert problems("out") == {}


@pytest.mark.parametrize("name", ["verify", "report"])
def test_a_file_stands_only_for_the_result_that_it_belongs_to(gloves, command, flce_error, name):
    Path("out/copy.html").write_text(page_text().replace(">80.00<", ">90.00<"), encoding="utf-8")
    assert "not one of the result's own files" in flce_error(f"{name} out/copy.html")
    assert command(f"{name} out/report.html")[0] == command(f"{name} out/contributions.png")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 2])
def test_slices_of_the_sites_own_test_rows_come_in_order(repeats):
    table = pd.DataFrame({"site": [*"ab"] * 200, "age": [20 + i * 7 % 61 for i in range(400)]})
    table["ill"] = table.age > 50
    options = {"target": "ill", "client_column": "site", "weighting": "rows", "explain_by": "age"}
    slices = flce.estimate(flce.load_table(table, **options), rounds=2, repeats=repeats, threads=1).slices
    first, *_, last = slices
    assert first.startswith("under") and last.endswith("or more")
