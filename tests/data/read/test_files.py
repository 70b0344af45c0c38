"""Files as people save them give the clean file's federation, or a message that names the cause."""

import gzip
import re
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.data import limits
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.data.read.tables import read_table
from flce.data.tables.load import load_table


def load(source, **options):
    return load_table(source, target="outcome", client_column="site", **options)


def saved(content, name="table.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **options})


def with_cell(table, column, row, value):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


def every_other(cells, change):
    return cells.where(cells.index % 2 == 0, cells.map(change, na_action="ignore"))


SAME = {
    "clean": csv,
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "thousands marks": lambda t: csv(t.assign(income=t.income.map("${:,.2f}".format))),
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "byte-order mark": lambda t: "\ufeff" + csv(t, quoting=1),
    "CRLF": lambda t: csv(t, lineterminator="\r\n"),
    "CR": lambda t: csv(t, lineterminator="\r"),
    "cased headers": lambda t: csv(t.rename(columns=lambda name: f" {name.upper().replace(' ', '_')} ")),
    "cased labels": lambda t: csv(t.assign(city=every_other(t.city, str.upper))),
    "padded labels": lambda t: csv(t.assign(site=every_other(t.site, " {} ".format))),
    "spaces before quotes": lambda t: csv(t, sep=";", quoting=1).replace(";", "; "),
    "blank rows": lambda t: "\n" + csv(t).replace("\n", "\n\n,,,,,,\n  \n", 3) + "\n\n",
    "title": lambda t: "Patients, 2024\nTarget:,outcome\n\n" + csv(t),
    "padded title": lambda t: "Patients;;;;;;\n;;;;;;\n" + csv(t, sep=";"),
    "title of two lines": lambda t: '"Patients\nof 2024"\n' + csv(t),
    "sep line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "trailing separators": lambda t: csv(t, lineterminator=",\n"),
    "joined files": lambda t: csv(t[:30]) + csv(t[30:]),
    "index": lambda t: csv(t.set_axis(t.index * 7 % 61), index=True),
    "index saved twice": lambda t: csv(t.assign(**{"Unnamed: 0": t.index * 7 % 61}), index=True),
    "columns reversed": lambda t: csv(t[t.columns[::-1]]),
    "clients reversed": lambda t: csv(t.sort_values("site", ascending=False, kind="stable")),
    **{f"missing as {word}": lambda t, word=word: csv(t, na_rep=word) for word in ("?", "N/A", "null", "-")},
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_result(patients, variant):
    assert load(saved(SAME[variant](patients))).digest == load(patients).digest


EXTRA = {
    "row": lambda n: np.arange(1, n + 1),
    "PatientID": lambda n: np.arange(n) * 7919 % 10007,
    "code": lambda n: [f"P-{i:04}" for i in range(n)],
    "notes": lambda n: [f'Said "fine", left\nat {i}' if i % 3 else "" for i in range(n)],
    "seen": lambda n: pd.date_range("2024-01-01", periods=n, freq="7h"),
    "born": lambda n: [f"0{1 + i % 3}/02/1990" for i in range(n)],
    "unused": lambda n: [""] * n,
}


@pytest.mark.parametrize("name", EXTRA)
def test_ids_dates_and_free_text_are_left_out_with_a_warning(patients, name, caplog):
    federation = load(saved(csv(patients.assign(**{name: EXTRA[name](len(patients))}))))
    assert federation.digest == load(patients).digest
    assert (federation.columns[-1].name, federation.columns[-1].kind) == (name, "ignored")
    assert f"Column {name!r} is left out" in caplog.text


def test_other_formats_give_the_clean_result(patients):
    patients.set_axis(patients.index * 3 % 61).astype({"city": "category"}).to_parquet("table.parquet")
    patients.set_index("site").to_parquet("indexed.parquet")
    with pd.ExcelWriter("table.xlsx", engine="openpyxl") as workbook:
        pd.DataFrame({"About": ["Exported on Monday"]}).to_excel(workbook, sheet_name="Notes")
        patients.to_excel(workbook, sheet_name="Data", startrow=2)
        workbook.sheets["Data"]["A1"] = "Patients"
    zipped = saved(gzip.compress(csv(patients).encode()), "table.csv.gz")
    digests = {load(path).digest for path in ("table.parquet", "indexed.parquet", "table.xlsx", zipped)}
    assert digests == {load(patients).digest}


def test_a_workbook_of_several_tables_is_refused(patients):
    with pd.ExcelWriter("table.xlsx", engine="openpyxl") as workbook:
        for year in "2023", "2024":
            patients.to_excel(workbook, sheet_name=year)
    with pytest.raises(InputError, match="sheets: 2023, 2024"):
        load("table.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(patients, encoding):
    path = saved(csv(patients).encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        load(path)
    assert load(path, encoding=encoding).digest == load(patients).digest


def test_a_bad_byte_far_into_a_file_also_points_to_the_encoding():
    path = saved(b"a,b\n" + (b"x" * 500 + b",1\n") * 5000 + "é,1\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)


def test_a_file_per_client_in_its_own_dialect_equals_the_client_column(patients):
    north, south, zurich = (rows.drop(columns="site") for _, rows in patients.groupby("site"))
    paths = [
        saved(csv(south[south.columns[::-1]], sep=";", decimal=","), "South.csv"),
        saved(gzip.compress(csv(north, index=True).encode()), "North.csv.gz"),
        saved(csv(zurich.rename(columns=str.title), sep="\t"), "Zürich.tsv"),
    ]
    federation = load_federation(DataSettings(data=paths, target="outcome"), seed=0)
    assert federation.names == ("South", "North", "Zürich")
    assert federation.digest == load(patients).digest


REFUSED = {
    "'age' of table.csv holds 'forty' in row 7": lambda t: csv(with_cell(t, "age", 5, "forty")),
    "holds 'forty' in row 10": lambda t: (
        "Title\n" + csv(with_cell(t, "age", 5, "forty")).replace("\n", "\n \n\n", 1)
    ),
    "holds 'inf' in row 2": lambda t: csv(with_cell(t, "income", 0, np.inf)),
    "'income' holds a number beyond": lambda t: csv(t.assign(income=t.income * 1e200)),
    "'age' holds numbers with a unit": lambda t: csv(t.assign(age=t.age.map("{} years".format))),
    "no column 'outcome'. Did you mean 'outcomes'?": lambda t: csv(t.rename(columns={"outcome": "outcomes"})),
    "no column 'site'. Choose from: age, income": lambda t: csv(t.drop(columns="site"), sep=";"),
    "two columns named 'Age'": lambda t: csv(t.assign(Age=1)),
    "Row 62 of table.csv has 2 cells, but the header has 7": lambda t: csv(t) + "North,4",
    "quote in row 2 of table.csv is never closed": lambda t: re.sub(",(yes|no)\n", ',"no\n', csv(t), count=1),
    "quote in row 2 of": lambda t: 'site,x,outcome\na,1,"no\na,2,yes\nb,3,no\n',
    "quote in row 3 of": lambda t: 'site,x,outcome\na,1,no\na,"2,yes\nb,3,no\n',
    "Row 5 of table.csv names no client": lambda t: csv(with_cell(t, "site", 3, None)),
    "both 'North' and 'north'": lambda t: csv(with_cell(t, "site", 3, "north")),
    "Client 'Total' has no row with a target": lambda t: csv(t) + "Total,3000,,,,,\n",
    "only one class, 'yes'": lambda t: csv(t.assign(outcome="yes")),
    "2 classes in 3 ways": lambda t: csv(with_cell(t, "outcome", 3, "Y")),
    "'outcome' of table.csv holds 'high' in row 5": lambda t: csv(
        with_cell(t.assign(outcome=t.income), "outcome", 3, "high")
    ),
    "has 60 classes": lambda t: csv(t.assign(outcome=[f"case {i}" for i in t.index])),
    "No column is left": lambda t: csv(t[["site", "outcome"]]),
    "Say which the file uses with --decimal": lambda t: "site;pay;outcome\na;950;yes\na;1.200;no\n",
    "has no rows of data": lambda t: csv(t[:0]),
    "is empty": lambda t: "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(patients, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(saved(REFUSED[message](patients)))


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx", "table.csv.gz"])
def test_a_truncated_file_is_refused(patients, name):
    {"parquet": patients.to_parquet, "xlsx": patients.to_excel, "gz": patients.to_csv}[name.split(".")[-1]](
        name
    )
    with pytest.raises(InputError, match=f"Cannot read {name}"):
        load(saved(Path(name).read_bytes()[:-100], name))


@hypothesis.settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=st.lists(st.tuples(st.integers(0, 400), st.text(',;"\n\r\t .-1eé', max_size=3)), max_size=4))
def test_a_damaged_file_gives_finite_rows_or_an_input_error(patients, edits):
    text = csv(patients[:12])
    for position, insert in edits:
        text = text[:position] + insert + text[position + 1 :]
    try:
        federation = load(saved(text))
    except InputError:
        return
    assert all(np.isfinite(samples.features).all() for samples in federation.clients.values())


def test_a_wrong_path_or_encoding_is_refused(patients):
    for path, options, message in [
        ("nothing.csv", {}, "does not exist"),
        (".", {}, "is a folder"),
        (saved(csv(patients)), {"encoding": "klingon"}, "Unknown encoding"),
    ]:
        with pytest.raises(InputError, match=message):
            load_federation(DataSettings(data=[path], target="outcome", **options), seed=0)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_client_names_stay_text(patients, suffix):
    names = ["Hôpital St-Jean (Paris)", "=1+1", "<b>x</b>", "007", "7", "NA"]
    table = patients.assign(site=np.repeat(names, 10))
    if suffix == "xlsx":
        with pd.ExcelWriter("table.xlsx", engine="openpyxl") as workbook:
            table.to_excel(workbook, index=False)
            for cell in workbook.sheets["Sheet1"]["A"]:
                cell.data_type = "s"  # Text, as if typed after an apostrophe.
    else:
        getattr(table, f"to_{suffix}")(f"table.{suffix}")
    assert sorted(load(f"table.{suffix}").names) == sorted(names)


def test_an_edited_file_is_read_again(patients):
    settings = DataSettings(data=[saved(csv(patients))], target="outcome", client_column="site")
    before = load_federation(settings, seed=0)
    saved(csv(patients).replace("North", "Norde"))
    assert (before.names[0], load_federation(settings, seed=0).names[0]) == ("North", "Norde")


def test_rows_longer_than_the_csv_modules_limit_are_read():
    cell = "x" * 50_000
    assert read_table(saved(f"a,b,c\n{cell},{cell},{cell}\n")).shape == (1, 3)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="20,001 columns; the limit is 20,000"):
        read_table(saved(",".join(f"x{i}" for i in range(20_001)) + "\n"))


def test_a_table_past_the_limit_is_refused_before_its_end_is_read(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    with pytest.raises(InputError, match="more than 1,000 cells"):
        read_table(saved("a,b\n" + "1,2\n" * 1_000_000 + "a ragged row\n"))
