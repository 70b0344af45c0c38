import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.core.digests import digest
from flce.pipelines.python.ledger import Ledger
from flce.pipelines.report.files import write_report
from tests.audit.results import additive, audit_of, save

FIXTURE = Path(__file__).parents[1] / "fixtures" / "ledger-1.jsonl"
PATH = Path("ledger.jsonl")
TOTALS = [
    ["a", "EUR", "10.00", "0.00", "0.00"],
    ["=b", "EUR", "80.00", "10.00", "5.00"],
    ["007", "EUR", "55.00", "0.00", "0.00"],
    ["a", "USD", "5.00", "0.00", "0.00"],
    ["007", "USD", "5.00", "0.00", "0.00"],
]


def keep_three_periods(folder):
    """One client leaves and comes back, one is flagged, and the currency changes. This wrote the fixture."""
    save(folder / "q1", {"a": 1, "=b": 2, "007": 3}, "€60", flagged=["=b"])
    save(folder / "q2", {"=b": 3, "007": 1}, "100 EUR")
    save(folder / "q3", {"a": 1, "007": 1}, "10 USD")
    ledger = Ledger(folder / PATH)
    ledger.add(folder / "q1", "Q1")
    ledger.add(folder / "q2", "Q2")
    ledger.release("=b", "Q1", amount=5, reason="A shared registry.")
    ledger.forfeit("=b", "Q1", amount="€5")
    ledger.add(folder / "q3", "Q3")


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    keep_three_periods(folder := tmp_path_factory.mktemp("ledger"))
    return folder


@pytest.fixture
def ledger(kept, isolated):
    shutil.copytree(kept, ".", dirs_exist_ok=True)
    return Ledger(PATH)


def totals(rows):
    return [
        [str(row[name]) for name in ("client", "currency", "paid", "withheld", "forfeited")] for row in rows
    ]


def failures(ledger, *arguments):
    checks = ledger.verify(*arguments)["checks"]
    return {check["name"]: " ".join(check["problems"]) for check in checks if check["problems"]}


def rewrite(change):
    """Change the entries and make the chain afresh, as anybody with the file could."""
    entries, previous = [json.loads(line) for line in PATH.read_text().splitlines()], None
    change([entry["event"] for entry in entries])
    for entry in entries:
        del entry["fingerprint"]
        entry["previous"] = previous
        entry["fingerprint"] = previous = digest(entry)
    PATH.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def test_totals_by_client_keep_currencies_apart(ledger, command):
    assert totals(ledger.totals().to_dict("records")) == TOTALS
    assert totals(command("ledger show")[1]["totals"]) == TOTALS
    last = command("ledger release =b --period Q1")[1]
    assert (last["totals"][1]["paid"], last["totals"][1]["withheld"]) == ("90.00", "0.00")
    status, found = command(f"ledger verify --fingerprint {last['fingerprint']} --result q1 --result q3")
    assert (status, {check["status"] for check in found["checks"]}) == (0, {"passed"})


def test_format_1_opens_also_as_windows_saves_it_and_a_newer_one_is_refused():
    PATH.write_bytes(b"\xef\xbb\xbf" + FIXTURE.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert totals(Ledger(PATH).totals().to_dict("records")) == TOTALS
    Ledger(PATH).forfeit("=b", "Q1")
    assert failures(Ledger(PATH)) == {}
    PATH.write_text(FIXTURE.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(flce.InputError, match="Upgrade flce"):
        Ledger(PATH).verify()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda lines: [lines[0].replace("10.00", "11.00"), *lines[1:]], "Entry 1 (Q1) has been edited"),
        (lambda lines: lines[1:], "Entry 1 (Q2) was not the first entry"),
        (lambda lines: lines[:2] + lines[3:], "Entry 3 (Q1) was not added after entry 2"),
        (lambda lines: [*lines[:2], lines[3], lines[2], lines[4]], "Entry 3 (Q1) was not added after"),
        (lambda lines: [*lines[:3], *lines[2:]], "Entry 4 (Q1) was not added after entry 3"),
        (lambda lines: [*lines[:4], lines[4][:50]], "Entry 5 of"),
    ],
)
def test_an_altered_ledger_fails_and_takes_no_more_entries(ledger, command, flce_error, change, named):
    PATH.write_text(altered := "\n".join(change(PATH.read_text().splitlines())))
    assert named in failures(ledger)["Chain"]
    assert command("ledger verify")[0] == 1
    assert named in flce_error("ledger release =b --period Q1")
    assert PATH.read_text() == altered


def test_only_a_known_fingerprint_shows_a_cut_tail(ledger):
    last = ledger.verify()["fingerprint"]
    PATH.write_text("\n".join(PATH.read_text().splitlines()[:-1]))
    assert failures(ledger) == {}
    assert list(failures(ledger, last)) == ["Known fingerprint"]


def test_a_chain_made_afresh_is_shown_by_its_sums_its_results_or_a_known_fingerprint(ledger):
    last = ledger.verify()["fingerprint"]
    rewrite(lambda events: events[0]["clients"]["a"].update(paid="30.00"))
    assert "add up to 80.00" in failures(ledger)["Sums"]
    rewrite(lambda events: events[0]["clients"]["007"].update(paid="10.00"))
    assert failures(ledger) == {}
    found = failures(ledger, last, ["q1"])
    assert list(found) == ["Known fingerprint", "Results"]
    assert "['a']['paid'] is '30.00', but should be '10.00'" in found["Results"]


def test_what_would_pay_twice_or_too_much_is_refused(ledger, command, flce_error):
    before = PATH.read_bytes()
    command("report q2 --pot 7 --output again")
    save("q4", {"a": 1, "d": 2}, 3)
    save("renamed", {"A": 1, "d": 2}, 3)
    flce.save_valuation(additive({"a": 5}), "unpaid")
    Path("q3/audit.json").write_text(Path("q3/audit.json").read_text().replace('"5.00"', '"6.00"'))
    for line, message in {
        "add q1 --period Q4": "This result is already in the ledger as 'Q1'",
        "add again --period Q4": "This valuation, in another report, is already",
        "add q4 --period ' q1'": "already has the period 'Q1'",
        "add renamed --period Q4": "'A' would count as a new client",
        "add q4": "Name the period",
        "add unpaid --period Q4": "divides no pot",
        "add q3 --period Q4": "does not verify",
        "add q4 --period Q4 --ledger q4/payouts.csv": "is no ledger",
        "release =b --period Q1 --amount 10.01": "Only 10.00 is withheld",
        "release =b --period Q1 --amount '1 USD'": "is in EUR",
        "forfeit a --period Q1": "Nothing is withheld",
        "forfeit a --period Q2": "has no client 'a'",
        "forfeit a --period Q9": "no period 'Q9'",
        "verify --fingerprint 12ab": "Bad fingerprint",
        "show absent.jsonl": "There is no ledger",
    }.items():
        assert message in flce_error(f"ledger {line}")
    assert PATH.read_bytes() == before


def test_writers_at_once_take_turns_and_cannot_overdraw(ledger):
    def release(_):
        try:
            return Ledger(PATH).release("=b", "Q1", amount=2)
        except flce.InputError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert sum(map(bool, pool.map(release, range(8)))) == 5
    assert (failures(ledger), ledger.totals().paid[1]) == ({}, Decimal(90))


def test_a_write_that_fails_leaves_the_ledger_as_it_was(ledger, monkeypatch):
    def full_disk(_):
        raise OSError("No space left")

    before = PATH.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ledger.release("=b", "Q1")
    assert PATH.read_bytes() == before


def test_the_export_adds_up_and_the_chart_leaves_a_gap_for_the_absent(ledger, command):
    command("ledger export --output books")
    sheets = pd.read_excel("books/ledger.xlsx", None, dtype={"client": object}, engine="openpyxl")
    assert sheets.pop("Differences").empty
    for table in sheets.values():
        paid = table.groupby(["currency", "client"]).paid.sum().to_dict()
        assert paid == {(currency, client): float(amount) for client, currency, amount, _, _ in TOTALS}
    assert '"\'=b"' in Path("books/ledger-totals.csv").read_text("utf-8")
    shares, euros, dollars = ledger.plot().axes
    np.testing.assert_allclose(shares.lines[-1].get_ydata(), [1 / 6, np.nan, 1 / 2])
    assert [sum(bar.get_height() for bar in axes.patches) for axes in (euros, dollars)] == [160, 10]


@pytest.mark.slow
def test_nothing_replaces_a_booked_result(command, flce_error):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    estimate = "estimate --utilities game.csv --pot 10 --no-tracking --output q1"
    command(estimate)
    (ledger := Ledger("elsewhere/books.jsonl")).add("q1", "Q1")
    command("report q1 --pot 7 --output copy")
    for line in (estimate, "report q1 --pot 7", "report copy --output q1"):
        assert "is booked" in flce_error(line)
    for call in (flce.save_valuation, lambda valuation, output: flce.report(valuation, output=output)):
        with pytest.raises(flce.InputError, match="is booked"):
            call(additive({"a": 1}), "q1")
    assert command("report q1 --statements")[0] == 0  # The fingerprint stays.
    assert ledger.verify(results="q1")["verified"]
    assert not list(Path().glob("flce-*"))


def test_a_result_that_an_earlier_release_may_have_booked_is_kept():
    flce.save_valuation(valuation := additive({"a": 1, "b": 2}), "q1")
    earlier = audit_of(valuation, 9).model_copy(update={"marked_if_booked": False})
    kept = Path("q1/replaced", write_report(valuation, earlier, Path("q1")).fingerprint[:12])
    (ledger := Ledger(PATH)).add("q1", "Q1")
    Path("q1/booked.txt").unlink()
    for pot in (10, 11):
        flce.report(additive({"a": 5, "b": 2}), pot=pot, output="q1")
    assert list(kept.parent.iterdir()) == [kept]
    assert f"is kept in {kept}" in failures(ledger, None, "q1")["Results"]
    assert ledger.verify(results=kept)["verified"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_an_export_on_a_full_disk_names_the_file_and_leaves_nothing(ledger, flce_error, monkeypatch):
    opening = Path.open

    def on_a_full_disk(path, *arguments, **options):
        return opening(Path("/dev/full") if path.suffix == ".xlsx" else path, *arguments, **options)

    monkeypatch.setattr(Path, "open", on_a_full_disk)
    message = f"Error: [Errno {errno.ENOSPC}] No space left on device: 'books/ledger.xlsx'\n"
    assert flce_error("ledger export --output books") == message
    assert list(Path("books").iterdir()) == []


@pytest.mark.filterwarnings("error:Glyph")
def test_the_chart_draws_no_name_as_boxes():
    """Matplotlib's own STIX font has the circled letter, and its default font has not."""
    save("q1", {"北京医院": 3, "Ⓐ": 2, "Zürich": 1}, 60)
    (ledger := Ledger(PATH)).add("q1", "一季度")
    (drawing := ledger.plot()).draw_without_rendering()
    chinese, *others = (text.get_text() for text in drawing.axes[0].get_legend().get_texts())
    assert chinese in ("北京医院", "BeiJingYiYuan")
    assert others == ["Ⓐ", "Zürich"]
