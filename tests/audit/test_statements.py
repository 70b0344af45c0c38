import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import flce
from flce.audit.stored import Audit
from flce.pipelines.report.page import render_page
from flce.pipelines.report.statement_names import name_to_save, statement_names
from flce.pipelines.report.statements import Statements
from tests.audit.results import additive, audit_of, explained, save, statement_file, text_of

WORTH = {"Aarau": 0.82, "Basel": 0.54, "Chur": 0.38, "Davos": 0.26}


def statement(valuation, client, flagged=()):
    return Statements(valuation, audit_of(valuation, "€ 1000", flagged)).page(client)


def test_a_statement_has_its_clients_figures_and_names_nobody_else():
    more = {client: {"score": [0.02, 0.01, 0.03], "share": [0.04, 0.02, 0.06]} for client in WORTH}
    page = statement(replace(explained(WORTH), more_data=more), "Basel", flagged=["Basel", "Chur"])
    assert not re.search("Aarau|Chur|Davos", page)
    for text in (
        "Withheld € 270.00",
        "27.0%",
        "ill 0.8100",
        "Basel 0.1350",
        "All other values 0.4050",
        "share of the pot by about +4.0 points (+2.0 to +6.0)",
    ):
        assert text in text_of(page)
    assert "cannot be told from zero" in page
    assert "holds the same rows as another client" in page


def test_a_statement_is_the_same_however_the_others_divide_the_rest():
    """Names, ranks, ties, rows, flags and even the count of the others all change."""
    others = {"Aarau": 0.125, "Zug": 0.125, "Basel": 0.25, "Sion": 0.25, "Thun": 0.25}
    first, second = explained({"Aarau": 0.625, "Basel": 0.25, "Chur": 0.125}), explained(others)
    shared = {"slices": None, "data": {"name": "hospitals", "digest": None}}
    second.by_site["Basel"]["Basel"] = first.by_site["Basel"]["Basel"]
    assert statement(replace(first, **shared), "Basel", ["Chur"]) == statement(
        replace(second, **shared), "Basel"
    )


@pytest.mark.parametrize("worth", [{"me": 0.6, "you": 0.15}, {"me": 0.6, "you": 0.0, "they": 0.0}])
def test_no_total_is_shown_that_would_give_anothers_amount_away(worth):
    text = text_of(statement(explained(worth), "me")).partition("Terms")[0]
    assert "Your payout" in text
    assert not re.search(r"Your share|and your share \d|\d\.\d%|913", text)
    assert re.findall(r"Range: \S+ to \S+", text) == ["Range: 0.5400 to 0.6600"]  # None ends at the pot.


@pytest.mark.parametrize("worth", [{"me": 0.7, "you": 0.3}, {"me": 0.7, "you": 0.5, "they": -0.2}])
def test_a_contribution_is_not_shown_where_all_add_up_to_a_constant(worth):
    """The rest of 1 is the other's. With the share, it would also give the negative one of three."""
    text = text_of(statement(explained(worth), "me"))
    assert f"Your payout € {700 if len(worth) == 2 else 583}." in text
    assert not re.search(r"\b\d\.\d{4}", text)


@pytest.mark.parametrize(
    ("labels", "client_column"),
    [(["b", "Site_7", "c", "d"], None), (["b", "SITE 007 (old)", "c", "d"], None), ([*"bxyz"], "site")],
)
def test_slices_name_no_site_of_another_owner(labels, client_column):
    valuation = explained({"acme": 4.0, "rival": 8.0, "d": 1.0})
    owners = {"acme": ["b"], "rival": ["Site_7", "c"]}
    valuation = replace(
        valuation,
        settings=valuation.settings | {"owners": owners, "client_column": client_column},
        slices={label: {c: value / 4 for c, value in valuation.contributions.items()} for label in labels},
    )
    assert "By site b 1.0000 All other values 3.0000 On your own" in text_of(statement(valuation, "acme"))


def test_a_flagged_client_reads_its_own_evidence_and_no_figure_of_another():
    valuation = explained(WORTH)
    audit = audit_of(valuation, "€ 1000", ["Basel"])
    audit.screening.flags[0].numbers = {"judged": 0.57, "alone": 0.62, "best": 0.86}
    text = text_of(Statements(valuation, audit).page("Basel"))
    assert "only 57% of pairs" in text and "your data alone puts 62%" in text
    assert not re.search("86%|Aarau", text)


def test_the_total_is_the_one_that_the_shares_divide():
    valuation = additive({"a": 3, "b": 1, "flipper": -2})
    assert "Total 100.00 100.0% 4.0000" in text_of(render_page(valuation, audit_of(valuation, 100)))


@given(st.sets(st.text(), max_size=6))
@example(
    {"North", "north", "../north", "a/b", "a:b", "", "..", "é", "e\u0301", "病" * 200, "病" * 201, "CON"}
)
def test_file_names_are_safe_and_distinct(clients):
    names = statement_names(clients, Audit(period="../" + "期" * 97, fingerprint="ab" * 32)).values()
    assert len({name.casefold() for name in names}) == len(clients)
    for name in names:
        assert not re.search(r'[<>:"/\\|?*\s\x00-\x1f]', name) and len(name.encode()) < 255
        assert name_to_save(f'<code id="file">{name}</code>', "site", "") == name


def test_a_person_can_tell_whose_file_it_is_and_for_which_period():
    campus = "Universitätsklinikum Schleswig-Holstein, Campus "
    stems = {
        f"{campus}Kiel": "Universitätsklinikum-Schleswig-Holstein-Campus-Kiel",
        f"{campus}Lübeck": "Universitätsklinikum-Schleswig-Holstein-Campus-Lübeck",
        "Lab A+": "Lab-A-plus-sign",
        "Lab A": "Lab-A",
        "दिल्ली": "दिल्ली",
        "x" * 200 + " east": f"{'x' * 70}…{'x' * 65}-east",
    }
    names = statement_names(stems, Audit(period="2026/Q1", fingerprint="12345678ff"))
    assert names == {client: f"statement-{stem}--2026-Q1--12345678.html" for client, stem in stems.items()}
    assert statement_names(["a"], Audit(issued="2026-04-03", fingerprint="f")) == {
        "a": "statement-a--2026-04-03--f.html"
    }


def test_a_site_saves_under_no_path_that_a_page_names():
    page = '<code id="file">statement-/../rows.html</code>'
    assert name_to_save(page, "north", "../ab") == "statement-north--undated--ab.html"


def test_the_period_and_date_are_shown_and_sealed_and_only_new_amounts_get_a_new_date(
    command, problems, monkeypatch
):
    def on(day, line):
        class Then(datetime):
            now = staticmethod(lambda _: datetime(2026, 4, day, tzinfo=UTC))

        monkeypatch.setattr("flce.pipelines.estimate.pay.datetime", Then)
        return command(line)[1]

    save("out", WORTH, 100)
    first = on(3, "report out --period ' 2026-Q1'")
    assert on(9, "report out --statements")["fingerprint"] == first["fingerprint"]
    assert statement_file("Chur").name == f"statement-Chur--2026-Q1--{first['fingerprint'][:8]}.html"
    for path in (Path("out/report.html"), statement_file("Chur")):
        assert "Period 2026-Q1 · Issued 3 April 2026" in text_of(path.read_text("utf-8"))
    later = on(9, "report out --pot 50")
    assert (later["period"], later["issued"], problems("out")) == ("2026-Q1", "2026-04-09", {})
    assert statement_file("Chur").stem.endswith(later["fingerprint"][:8])
    Path("out/audit.json").write_text(Path("out/audit.json").read_text().replace('"2026-Q1"', '"2026-Q2"'))
    assert "period has changed" in problems("out")["Seals"]


def test_statements_follow_the_pot_and_are_verified(command, problems):
    save("out", WORTH, 100, statements=True)
    command("report out --pot 200")
    path = statement_file("Chur")
    page = path.read_text("utf-8")
    assert "Your payout 38.00" in text_of(page)
    statement_file("Basel").rename("sent.html")
    assert problems("out") == {}
    path.write_text(page.replace("38.00", "83.00"), "utf-8")
    assert "the figures that the record gives for Chur" in problems("out")["Statements"]
    command("report out --no-statements")
    assert not path.parent.exists()


def test_from_python_and_a_new_result_takes_the_old_statements_away():
    report = flce.report(
        additive({"<b>": 1, "b": 2, "c": 1}),
        pot=8,
        currency="EUR",
        period="Q1",
        statements=True,
        output="out",
    )
    assert report.statement("<b>") in [path.read_text("utf-8") for path in Path("out/statements").iterdir()]
    assert re.search(
        r"for <b> Period Q1 · Issued \d+ \w+ \d+ Your payout EUR 2.00", text_of(report.statement("<b>"))
    )
    with pytest.raises(flce.InputError, match="Unknown client"):
        report.statement("nobody")
    flce.report(additive(WORTH), output="out")
    assert not Path("out/statements").exists()


def test_folds_and_a_negative_contribution_are_explained_and_unnamed_data_has_no_title():
    plain = explained({"north": 3.0, "south": 2.0, "east": 1.0, "west": -1.0})
    folded = replace(plain, test_set=plain.test_set | {"folds": 3}, data=plain.data | {"name": "own"})
    pages = [render_page(folded, audit_of(folded, "€ 1000")), statement(folded, "west")]
    assert all("dealt into 3 folds" in page for page in pages)
    assert "<h1>Contribution report</h1>" in pages[0] and "<bdi>own</bdi>" not in pages[1]
    assert "contribution is negative" in pages[1]
    assert not re.search("dealt into|contribution is negative", statement(plain, "north"))
