"""What the page, the terminal and the spreadsheets say of intervals, breakdowns and recordings."""

import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import flce
from flce.audit.detectors.detector import Flag
from flce.audit.detectors.findings import Screening
from flce.audit.money import parse_money
from flce.audit.stored import Audit
from flce.core.tasks import TEST_METRICS
from flce.pipelines.estimate.pay import pay
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.advice import describe_choice
from flce.pipelines.report.files import write_report
from flce.pipelines.report.glossary import SCORES
from flce.pipelines.report.notices import first_warnings
from flce.pipelines.report.page import render_page
from flce.pipelines.terminal.valuations import show_valuation
from flce.pipelines.verification.cells import payment_rows
from flce.utilities.catalogue import UTILITIES
from tests.audit.results import additive, audit_of, explained, text_of
from tests.recordings import write_recording

WORTH = {"north": 4, "south": 3, "east": 2, "west": 1}


def section(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


@pytest.mark.parametrize(
    ("pot", "given", "currency"),
    [
        ("€ 2 500", None, "€"),
        ("2500 CHF", None, "CHF"),
        ("2500", "eur", "EUR"),
        ("2500", "zł", "zł"),
        ("€2500", "EUR", "EUR"),
        ("$2,500 CAD", None, "CAD"),
        ("2500", None, None),
    ],
)
def test_the_currency_comes_from_the_pot_or_is_given(pot, given, currency):
    payouts = flce.divide_pot(WORTH, pot, currency=given)
    assert (payouts.pot, payouts.currency) == (2500, currency)


@pytest.mark.parametrize(
    ("pot", "given"), [("€5", "USD"), ("€5 GBP", None), ("5", "<b>"), ("5", "100"), ("5", "")]
)
def test_two_currencies_or_a_bad_one_are_refused(pot, given):
    with pytest.raises(flce.InputError, match="currency"):
        parse_money(pot, given)


def test_the_page_leads_with_warnings_names_and_amounts():
    valuation = explained(WORTH)
    page = render_page(valuation, audit_of(valuation, "€ 1 000"))
    header, north, *_ = payment_rows(page)
    assert (header[:2], north[:2]) == (["client", "payout (€)"], ["north", "400.00 (200.00 to 500.00)"])
    above = text_of(page.partition('<table id="payments">')[0])
    assert all(text in above for text in ("€ 1,000.00", "Test rows 913", "The gain may be zero."))
    assert "south 1–3 north , east" in text_of(section(page, "ties"))
    assert "north 6.0000 -2.0000" in text_of(section(page, "parts"))
    assert "test set ± 4.0% of the pot ± 40.00" in text_of(section(page, "sureness"))
    assert all(f"{term}." in section(page, "terms") for term in ("Range", "Test set", "Pot", "Class"))


def test_the_warning_that_nobody_was_examined_does_not_deny_what_is_withheld():
    valuation = explained(WORTH)
    flag = Flag(client="west", kind="shared rows", evidence="", numbers={})
    for flags, withheld in (([], {}), ([flag], {"west": "100.00"})):
        audit = pay(valuation, Screening(flags=flags, notes=[]), PayoutSettings(pot=1000), Audit())
        warning = first_warnings(valuation, audit)[-1]
        assert audit.withheld == withheld and warning.startswith("Nobody was")
        assert ("no amount is withheld" in warning) == (not withheld)


@pytest.mark.parametrize(
    ("low", "advised", "words"),
    [(0.01, True, "0.03 more (0.01 to 0.05)"), (0.01, False, "one seed"), (-0.01, False, "did not confirm")],
)
def test_the_advice_gives_its_true_reason_for_keeping_all_clients(low, advised, words):
    choice = {"members": ["north", "south", "east"], "gain": [0.03, low, 0.05], "advised": advised}
    valuation = replace(explained(WORTH), better_federation={"overall": choice, "by_member": {}})
    assert words in describe_choice(choice, [*WORTH], str)
    shown = text_of(section(render_page(valuation, audit_of(valuation, 100)), "better"))
    assert f"all but west; {'advised' if advised else 'not advised'} 0.0300" in shown


def test_every_built_in_score_is_explained():
    assert {*TEST_METRICS, *UTILITIES} <= SCORES.keys()


def test_forty_clients_get_pictures_in_place_of_tables_of_numbers():
    valuation = explained({f"site {i}": 1 - i / 50 for i in range(40)})
    page = render_page(valuation, audit_of(valuation, 100))
    for name in ("parts", "sites"):
        bodies = re.findall(r"(?s)<tbody>.*?</tbody>", section(page, name))
        assert [len(re.findall("site", body)) for body in bodies] == [40] * len(bodies) != []
        assert not any(re.search(r"\d\.\d", text_of(body)) for body in bodies)
    second = section(page, "ties").split("<svg")[2]
    assert re.findall(r'<rect (class="marked" )?x="(\d+)" width="1"', second) == [
        ("", "1"),
        ("", "3"),
        ('class="marked" ', "2"),
    ]


def test_the_terminal_and_the_spreadsheets_have_the_same_figures(capsys):
    valuation = explained(WORTH)
    write_valuation(valuation, folder := Path("out"), figures=False)
    show_valuation(valuation, write_report(valuation, audit_of(valuation, "1000 EUR"), folder))
    printed = " ".join(capsys.readouterr().out.split())
    assert "400.00 200.00 to 500.00" in printed
    assert "WARNING: The gain may be zero." in printed
    south = pd.read_csv("out/payouts.csv", index_col="client").loc["south"]
    assert (south.currency, south.tied_with, south.share_with_half_rows) == (
        "EUR",
        "north, east",
        pytest.approx(0.24),
    )
    for name in ("by_class", "slices"):
        sums = pd.read_csv(f"out/{name}.csv").groupby("client").contribution.sum()
        assert sums.to_dict() == pytest.approx(WORTH)
    workbook = openpyxl.load_workbook("out/payouts.xlsx")
    assert workbook.sheetnames == ["Payouts", "By site", "By class", "Slices", "Notes"]
    assert [cell.value for cell in workbook["Notes"][3]] == ["Warning", "The gain may be zero."]


def test_intervals_of_payouts_come_from_the_shares_if_those_are_known():
    valuation = explained({"a": 3.0, "b": 1.0})
    assert flce.divide_pot(valuation, 100).intervals["b"] == (Decimal("12.50"), Decimal("31.25"))
    older = replace(additive({"a": 3.0, "b": 1.0}), intervals={"a": (2, 4), "b": (0, 2)})
    assert flce.divide_pot(older, 100).intervals["b"] == (0, 50)


def test_a_recordings_page_says_who_was_absent_and_repeats_its_warnings(flce_json):
    write_recording("rounds", [("a", "b"), ("a", "b"), ("a", "liar")], strategy=None)
    flce_json(
        "estimate --recording rounds --model tests.recordings:linear --pot 9 --no-tracking --output out"
    )
    page = Path("out/report.html").read_text("utf-8")
    assert all(
        text in text_of(section(page, "attendance")) for text in ("a 3 of 3", "b 2 of 3", "liar 1 of 3")
    )
    assert "liar absent absent" in text_of(section(page, "rounds"))
    assert "does not know this recording's strategy" in text_of(page)
    assert "These figures come from the updates of one training" in page
    absent = pd.read_csv("out/by_round.csv").query("not took_part")
    assert absent[["round", "client"]].to_numpy().tolist() == [[1, "liar"], [2, "liar"], [3, "b"]]
