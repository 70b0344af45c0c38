"""Error cells, formulas, hidden sheets and impossible dates."""

import openpyxl
import pandas as pd
import pytest

from flce.core.errors import InputError
from flce.data.tables.load import load_table


def load(source, **options):
    return load_table(source, target="outcome", client_column="site", **options)


def workbook(table, **cells):
    table.to_excel("table.xlsx", index=False, engine="openpyxl")
    book = openpyxl.load_workbook("table.xlsx")
    for address, value in cells.items():
        book.active[address] = value
    book.save("table.xlsx")
    return book


@pytest.mark.parametrize(("letter", "column"), [("A", "site"), ("B", "age"), ("E", "city"), ("G", "outcome")])
@pytest.mark.parametrize("path", ["table.xlsx", "table.csv"])
def test_error_cells_are_named(patients, letter, column, path):
    workbook(patients, **{f"{letter}4": "#DIV/0!", f"{letter}9": "#REF!"})
    table = patients.astype({column: object})
    table.loc[[2, 7], column] = ["#DIV/0!", "#REF!"]
    table.to_csv("table.csv", index=False)
    with pytest.raises(InputError, match=f"'{column}' of {path} .* '#DIV/0!' in row 4, '#REF!' in row 9"):
        load(path)


def test_errors_can_be_declared_missing_or_left_out(patients):
    workbook(patients, B4="#DIV/0!", B5="#N/A")
    emptied = patients.assign(age=patients.age.mask(patients.index.isin([2, 3])))
    assert load("table.xlsx", missing="#DIV/0!").digest == load(emptied).digest
    assert load("table.xlsx", ignore="age").digest == load(patients, ignore="age").digest


def test_an_error_in_a_column_of_ids_does_not_matter(patients):
    workbook(patients.assign(code=[f"P-{i}" for i in patients.index]), H4="#REF!")
    assert load("table.xlsx").digest == load(patients).digest


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_without_a_stored_value_are_named(patients, engine):
    patients.assign(double=[f"=2*B{i + 2}" for i in patients.index]).to_excel("table.xlsx", engine=engine)
    with pytest.raises(InputError, match=r"'double' .* formulas with no stored value: .* row 2, .* 55 more"):
        load("table.xlsx")


def test_formulas_with_a_stored_value_are_read(patients):
    with pd.ExcelWriter("table.xlsx", engine="xlsxwriter") as writer:
        patients.to_excel(writer, index=False)
        writer.sheets["Sheet1"].write_formula("B2", "=40+2", None, 42)
    patients.loc[0, "age"] = 42
    assert load("table.xlsx").digest == load(patients).digest


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets_are_ignored(patients, state):
    book = workbook(patients)
    old = book.copy_worksheet(book.active)
    old["B2"], old.sheet_state = 1, state
    book.save("table.xlsx")
    assert load("table.xlsx").digest == load(patients).digest


@pytest.mark.parametrize("address", ["B3", "B58"])
def test_a_date_far_outside_the_calendar_is_refused(patients, address):
    book = workbook(patients, **{address: -1e15})
    book.active[address].number_format = "yyyy-mm-dd"
    book.save("table.xlsx")
    with pytest.raises(InputError, match=r"Sheet 'Sheet1' of table\.xlsx .* formatted as a date"):
        load("table.xlsx")
