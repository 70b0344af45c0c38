"""Correcting the books: every figure here is worked out by hand."""

import shutil
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flce
from flce.audit.accounts import Accounts, Balance
from flce.audit.ledger import Cancellation, Decision, Earning, Period, Settlement
from flce.audit.likenesses import same_data, same_name
from tests.audit.results import save, text_of


def booking(amounts, held="", *, period="Q1", kind="correction", currency="EUR", rows=None, **facts):
    clients = {
        client: Earning(
            contribution=amount,
            share=0,
            rows=rows,
            paid=f"{amount * (client not in held)}.00",
            withheld=f"{amount * (client in held)}.00",
            flag=None,
        )
        for client, amount in amounts.items()
    }
    names = dict.fromkeys(("result", "valuation", "data", "method", "utility"), f"{amounts}{held}")
    pot = f"{sum(amounts.values())}.00"
    return Period(kind=kind, period=period, currency=currency, pot=pot, clients=clients, **names, **facts)


def decision(kind, amount):
    return Decision(kind=kind, period="Q1", client="a", amount=f"{amount}.00", reason=None)


def settlement(amount, kind="settlement"):
    return Settlement(kind=kind, period="Q1", amounts={"EUR": {"a": f"{amount}.00"}}, reason=None)


PAID, HELD = booking({"a": 100}, kind="period"), booking({"a": 100}, "a", kind="period")
DECIDED = [HELD, decision("release", 30), decision("forfeit", 20)]
WRITTEN_OFF = [PAID, booking({"a": 60}), settlement(-40, "write-off")]
CANCEL = Cancellation(period="Q1", reason="A mistake.")


def differences(ledger):
    return {row.client: row.to_pay - row.to_recover for row in ledger.differences().itertuples()}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([PAID, booking({"a": 130}), booking({"a": 110})], Balance(100, to_pay=10)),
        ([PAID, booking({"a": 130}), settlement(30), booking({"a": 110})], Balance(130, to_recover=20)),
        ([PAID, booking({"a": 130}), booking({"a": 100})], Balance(100)),
        ([PAID, booking({"b": 100}), settlement(-25)], Balance(75, to_recover=75)),
        ([booking({"b": 100}, kind="period"), booking({"a": 40, "b": 60})], Balance(to_pay=40)),
        ([*WRITTEN_OFF, booking({"a": 90})], Balance(100, written_off=10)),
        ([*WRITTEN_OFF, booking({"a": 50})], Balance(100, to_recover=10, written_off=40)),
        ([*WRITTEN_OFF, booking({"a": 120}), booking({"a": 90})], Balance(100, to_recover=10)),
        ([HELD, booking({"a": 80})], Balance(to_pay=80)),
        ([*DECIDED, booking({"a": 120}, "a")], Balance(30, 70, 20)),
        ([*DECIDED, booking({"a": 40}, "a")], Balance(30, 0, 10)),
        ([*DECIDED, booking({"a": 10}, "a")], Balance(30, to_recover=20)),
        ([*DECIDED, booking({"b": 1}), booking({"a": 100}, "a")], Balance(30, 50, 20)),
        ([*DECIDED, booking({"a": 100})], Balance(30, 0, 20, to_pay=50)),
        ([*DECIDED, CANCEL, booking({"a": 100})], Balance(30, to_pay=70)),
        ([PAID, booking({"a": 120}, "a")], Balance(100, 120, to_recover=100)),
        ([PAID, booking({"a": 120}, "a"), decision("release", 120)], Balance(120)),
        ([PAID, booking({"a": 120}, "a"), settlement(-100), decision("release", 50)], Balance(50, 70)),
        ([PAID, CANCEL, booking({"a": 90}, currency="USD")], Balance(100, to_recover=100)),
    ],
)
def test_where_a_clients_amount_stands(events, expected):
    assert Accounts(events).totals()["EUR"]["a"] == expected


AMOUNT = st.integers(1, 9)
EVENTS = st.one_of(
    st.builds(
        booking, st.dictionaries(st.sampled_from("ab"), AMOUNT, min_size=1), st.sampled_from(["", "a"])
    ),
    st.builds(decision, st.sampled_from(["release", "forfeit"]), AMOUNT),
    st.builds(settlement, st.integers(-9, 9), st.sampled_from(["settlement", "write-off"])),
    st.just(CANCEL),
)


@given(st.lists(EVENTS, max_size=12))
def test_after_any_history_a_period_costs_its_last_pot(events):
    accounts, pot = Accounts([booking({"a": 5, "b": 4}, "a", kind="period")]), 9
    for event in events:
        try:
            accounts.enter(event)
        except flce.InputError:
            continue
        pot = 0 if event is CANCEL else Decimal(getattr(event, "pot", pot))
        assert sum(own.earned for own in accounts.balances.values()) == pot
        for own in accounts.balances.values():
            assert min(vars(own).values()) >= 0 and not (own.to_pay and (own.to_recover or own.written_off))


@pytest.mark.parametrize(
    ("old", "alike", "others"),
    [
        ("2026-Q1", ["2026-Q1-corrected", "Q1 2026", "2026Q1b", "Q1", "2026-Q01 v2"], ["2026-Q2", "2027-Q1"]),
        ("2026-1", ["2026-01"], ["2026-10", "2026-11"]),
        ("Y1-Q2", [], ["Y2-Q1"]),
        ("一季度", ["一季度更正"], ["二季度"]),
    ],
)
def test_names_that_suggest_one_period(old, alike, others):
    booked = booking({"a": 1}, period=old)
    assert [name for name in alike + others if same_name(booking({"a": 1}, period=name), booked)] == alike


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ({"rows": 50}, {"rows": 50}, True),
        ({"rows": 50}, {"rows": 51}, False),
        ({"data_digest": "x"}, {"data_digest": "x"}, True),
        ({"data_digest": "x", "rounds": (1, 20)}, {"data_digest": "x", "rounds": (21, 40)}, False),
        ({"rounds": (1, 20)}, {"rounds": (20, 40)}, True),
        ({}, {}, False),
    ],
)
def test_other_figures_from_the_same_data_are_noticed(old, new, is_same):
    assert bool(same_data(booking({"a": 1}, **new), booking({"a": 2}, **old))) == is_same


@pytest.fixture
def ledger():
    save("q1", {"a": 2, "b": 3, "gone": 1}, "€ 12 000")
    save("q2", {"a": 1, "b": 3}, "€ 20 000")
    (ledger := flce.Ledger("ledger.jsonl")).add("q1", "2026-Q1")
    ledger.add("q2", "2026-Q2")
    return ledger


def test_every_way_to_book_a_quarter_twice_leads_to_its_correction(ledger, command, flce_error):
    """These steps once booked 42,000 for 30,000."""
    assert "flce ledger correct" in flce_error("report q1 --pot 10000")
    command("report q1 --pot 10000 --output other-pot")
    save("again", {"a": 2, "b": 3, "gone": 1}, "€ 10 000")
    save("mended", {"a": 5, "b": 4, "gone": 1}, "€ 10 000")
    for line in (
        "other-pot --period redo --separate",
        "again --period redo --reason 'The pot was wrong.'",
        "mended --period 2026-Q1 --separate",
        "mended --period 2026-Q1-corrected --reason 'A file was wrong.'",
    ):
        assert "flce ledger correct RESULT --period 2026-Q1 " in flce_error(f"ledger add {line}")
    before = ledger.path.read_bytes()
    shown = command("ledger correct mended --period 2026-q1 --reason 'A file was wrong.'")[1]
    assert sum(Decimal(row["earned"]) for row in shown["totals"]) == 30_000
    assert [[*row.values()] for row in shown["differences"]] == [
        ["a", "2026-Q1", "EUR", "1000.00", "0.00"],
        ["b", "2026-Q1", "EUR", "0.00", "2000.00"],
        ["gone", "2026-Q1", "EUR", "0.00", "1000.00"],
    ]
    command("ledger settle b --period 2026-Q1 --amount 500")
    command("ledger write-off gone --period 2026-Q1 --reason 'It has left.'")
    assert differences(ledger) == {"a": 1000, "b": -1500}
    assert command("ledger settle --period 2026-Q1")[1]["differences"] == []
    assert ledger.totals().paid.tolist() == [10_000, 19_000, 2_000]
    assert ledger.path.read_bytes().startswith(before) and Path("mended/booked.txt").exists()
    assert ledger.verify(results=["q1", "q2", "mended"])["verified"]
    assert "already in the ledger" in flce_error("ledger add q1 --period 2026-Q3 --separate")
    assert command("ledger add again --period 2026-Q3")[0] == 0  # No period that stands has these figures.


def test_a_period_that_was_booked_twice_or_in_the_wrong_currency_is_cancelled(ledger):
    save("twice", {"a": 1, "b": 3}, "€ 400")
    ledger.add("twice", "2026-Q2b", separate=True)
    ledger.cancel("2026-Q2b", reason="It was booked twice.")
    assert differences(ledger) == {"a": -100, "b": -300}
    ledger.settle("2026-Q2b")
    save("dollars", {"a": 1, "b": 3}, "8 USD")
    ledger.cancel("2026-Q2", reason="It was agreed in dollars.")
    ledger.correct("dollars", "2026-Q2", reason="As agreed.")
    with pytest.raises(flce.InputError, match="is in EUR and USD"):
        ledger.settle("2026-Q2", client="a", amount=1)
    ledger.settle("2026-Q2", client="a", amount="1 USD")
    sums = ledger.totals().groupby("currency")[["earned", "paid", "to_pay", "to_recover"]].sum()
    assert sums.to_numpy().tolist() == [[12_000, 32_000, 0, 20_000], [8, 1, 7, 0]]
    ledger.export("books")
    for name in ("entries", "periods"):
        table = pd.read_csv(f"books/ledger-{name}.csv").groupby("currency")[sums.columns].sum()
        assert table.to_numpy().tolist() == sums.to_numpy().tolist()


def test_a_mistaken_correction_or_settlement_is_refused(ledger, command, flce_error):
    save("new", {"a": 5, "b": 1}, "€ 12 000")
    save("bare", {"a": 5, "b": 1}, 12_000)
    save("as-q2", {"a": 1, "b": 3}, "€ 5")
    save("flagged", {"a": 5, "b": 2}, "€ 5", flagged=["a"])
    command("report flagged --no-withhold-flagged")
    command("report bare --period 2026-Q4 --output named")
    ledger.correct("new", "2026-Q1", reason="Mended.")
    before = ledger.path.read_bytes()
    for line, message in {
        "correct new --reason Again": "nothing to correct",
        "correct q1": "Say why",
        "correct q2 --reason Oops --anyway": "already in the ledger as '2026-Q2'",
        "correct as-q2 --reason Oops": "This looks like '2026-Q2'",
        "correct bare --reason Oops": "is in EUR, and this result in no stated currency",
        "correct flagged --reason Oops": "which is flagged",
        "cancel": "Say why",
        "settle --amount 5": "Name the client",
        "settle a --amount 6000.01": "Only 6000.00 is still to pay",
        "settle b --amount 4000.01": "Only 4000.00 is still to recover",
        "settle nobody": "has no client",
        "write-off a --reason No": "was not overpaid",
    }.items():
        assert message in flce_error(f"ledger {line} --period 2026-Q1")
    assert "nothing left to pay" in flce_error("ledger settle --period 2026-Q2")
    assert "has no period" in flce_error("ledger correct q1 --period 2026-Q9 --reason Oops")
    assert "are for '2026-Q4'" in flce_error("ledger add named --period 2026-Q3 --separate")
    assert ledger.path.read_bytes() == before
    ledger.correct("q1", "2026-Q1", reason="The first was right.")
    assert differences(ledger) == {}


def test_the_page_leads_with_what_is_open_and_adds_up(ledger):
    save("mended", {"a": 5, "b": 4, "<i>new": 1}, "€ 10 000", flagged=["<i>new"])
    ledger.correct("mended", "2026-Q1", reason="<script>")
    page = ledger.to_html()
    assert "<script>" not in page and "<i>" not in page
    text = text_of(page)
    for part in (
        "Earned EUR 30,000.00 Paid EUR 32,000.00 Still to pay EUR 1,000.00 To recover EUR 4,000.00",
        "a For 2026-Q1 1,000.00 – b For 2026-Q1 – 2,000.00 gone For 2026-Q1 – 2,000.00",
        "<i>new For 2026-Q1, flagged: shared rows 1,000.00",
        "gone Not in 2026-Q2 – 2,000.00 – 2,000.00 –",
        "2026-Q1 Corrected in entry 3 10,000.00 12,000.00",
        "Total 30,000.00 32,000.00 1,000.00 4,000.00 1,000.00",
        "Total 12,000.00 10,000.00 +1,000.00 −3,000.00",
        ledger.verify()["fingerprint"],
    ):
        assert part in text


def test_a_released_ledger_has_a_page_also_when_all_is_cancelled():
    ledger = flce.Ledger(shutil.copy(Path(__file__).parents[1] / "fixtures" / "ledger-1.jsonl", "old.jsonl"))
    assert "Earned EUR 160.00 Paid EUR 145.00 Withheld EUR 10.00" in text_of(ledger.to_html())
    for period in ("Q1", "Q2", "Q3"):
        ledger.cancel(period, reason="A trial.")
    assert "To recover EUR 145.00" in text_of(ledger.export("books")[4].read_text("utf-8"))
