import json
import shutil
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flce
from flce.pipelines.cli import run
from tests.audit.results import save, text_of

WORTH = {"a": 1, "b": 2, "c": 3}


@given(st.lists(st.floats(-1, 1), max_size=6), st.sets(st.integers(0, 6)), st.integers(1, 10**9))
def test_withholding_moves_no_cent_to_anybody_else(values, positions, cents):
    contributions, pot = dict(enumerate([1.0, *values])), Decimal(cents) / 100
    held = {str(i) for i in positions & contributions.keys()}
    plain, payouts = flce.divide_pot(contributions, pot), flce.divide_pot(contributions, pot, withhold=held)
    assert payouts.amounts | payouts.withheld == plain.amounts
    assert payouts.withheld.keys() == held
    assert sum(payouts.amounts.values()) + sum(payouts.withheld.values()) == pot


def test_a_name_that_is_no_client_is_refused():
    with pytest.raises(flce.InputError, match="Did you mean 'north'"):
        flce.divide_pot({"north": 1}, 1, withhold="nort")


def test_a_free_riders_amount_is_withheld_everywhere(clinics, flce_json, command, problems, capsys):
    attack = "--attack free-ride --attacker y --empty zero --method individual"
    result = flce_json(f"{clinics('xyz')} {attack} --pot €90 --withhold-flagged --no-tracking --output out")
    assert (result["payouts"]["y"], result["currency"]) == ("0.00", "€")
    assert Decimal(held := result["withheld"]["y"]) > 0
    assert f"{held} withheld" in text_of(Path("out/report.html").read_text("utf-8"))
    assert pd.read_excel("out/payouts.xlsx", index_col="client", engine="openpyxl").withheld["y"] == float(
        held
    )
    assert problems("out") == {}
    assert run(["report", "out"]) == 0
    assert "Withheld: € " in capsys.readouterr().out
    paid = command("report out --no-withhold-flagged")[1]
    assert (paid["payouts"], paid["withheld"]) == (result["payouts"] | result["withheld"], None)


@pytest.mark.parametrize(
    ("attack", "kind", "held"),
    [("clone", "shared rows", {"c0", "c0-2", "c0-3"}), ("scale-update", "outsized update", {"c0"})],
)
def test_a_cheats_amounts_are_withheld(attack, kind, held, flce_json, problems):
    data = f"--dataset tictactoe --clients 4 --rounds 3 --threads 1 --attack {attack} --method individual"
    result = flce_json(f"estimate {data} --empty zero --pot 90 --withhold-flagged --no-tracking --output out")
    assert {flag["client"]: flag["kind"] for flag in result["flags"]} == dict.fromkeys(held, kind)
    assert {client for client, amount in result["payouts"].items() if amount == "0.00"} == held
    assert result["withheld"].keys() == held
    assert problems("out") == {}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"withheld": {"b": "2.00"}}, "withheld['b'] is '2.00', but should be '20.00'"),
        (
            {
                "withhold_flagged": False,
                "withheld": None,
                "payouts": {"a": "10.00", "b": "20.00", "c": "30.00"},
            },
            "payouts['b'] is '20.00', but should be '0.00'",
        ),
        ({"screening": {"flags": [], "notes": []}}, None),
        ({"currency": "USD"}, None),
    ],
)
def test_verify_names_an_edit_and_never_calls_it_right(problems, change, named):
    save("out", WORTH, 60, flagged="b")
    path = Path("out/audit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    found = problems("out")
    assert named in found["Payouts"] if named else list(found) == ["Seals"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pot 5 --withhold-flagged --no-flags", "--no-flags switches off"),
        ("--withhold-flagged", "Add --pot"),
        ("--currency EUR", "Add --pot"),
        ("--statements --no-tracking", "Add --output"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_work(flce_error, options, message):
    assert message in flce_error(f"estimate --data absent.csv --target y {options}")


def test_a_page_of_an_earlier_layout_is_covered_by_its_seal(problems):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "6717c59.zip")
    assert problems("results/table") == {}
    page = Path("results/table/report.html")
    page.write_bytes(page.read_bytes().replace(b"<td>100.0%", b"<td>101.0%"))
    assert "not the page that the fingerprint covers" in problems("results/table")["Seals"]
