import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.data.read.cells import read_numbers, to_numbers, to_text


def numbers(cells, decimal=None):
    return to_numbers(pd.Series(cells, name="x", dtype="str"), where="a.csv", decimal=decimal)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2.5 ", "-1e3", "+.5"], [1, 2.5, -1000, 0.5]),
        (["1,5", "-2", "1,5E-3"], [1.5, -2, 0.0015]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234", "1,234"], [1234.5, 1234, 1.234]),
        (["1,234,567", "12,345"], [1234567, 12345]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1 234,5", "1\u00a0000", "2'000"], [1234.5, 1000, 2000]),
        (["$5", "5,5 €", "−3", "(4)"], [5, 5.5, -3, -4]),
        (["12%", "0", "2.5 %"], [0.12, 0, 0.025]),
        (["1", "", "NA", "n/a", "?", "NULL", "None", "#N/A", "-", "NaN"], [1] + [np.nan] * 9),
        (["1,5", "", "Na", "?"], [1.5] + [np.nan] * 3),
    ],
)
def test_spellings_of_numbers(cells, expected):
    np.testing.assert_array_equal(numbers(cells), expected)


@pytest.mark.parametrize("stray", ["twelve", "inf", "1e999", "#DIV/0!", "1.2.3", "1 2", "12%", "0x1F", "1_0"])
def test_a_stray_cell_is_named(stray):
    with pytest.raises(InputError) as error:
        numbers(["1"] * 200 + [stray])
    assert f"Column 'x' of a.csv holds {stray!r} in row 200" in str(error.value)


SPELLINGS = ["", "NA", "12", "-1.5", "1,5", "1.234", "1,234", "0,125", "1,234,567", "1.234,5"]


@pytest.mark.parametrize("decimal", [None, ".", ",", "either"])
@given(cells=st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=3))
def test_the_fast_path_agrees_with_the_general_one(cells, decimal):
    # A currency sign sends the column down the general path, and says nothing about the decimal mark.
    fast, general = (read_numbers(pd.Series([*cells, last], dtype="str"), decimal) for last in ("1", "$1"))
    np.testing.assert_array_equal(fast.values, general.values)
    np.testing.assert_array_equal(fast.ambiguous, general.ambiguous)


def test_an_ambiguous_comma_is_refused_until_the_mark_is_given():
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        numbers(["950", "1,234"])
    assert numbers(["950", "1,234"], ".").tolist() == [950, 1234]
    assert numbers(["950", "1,234"], ",").tolist() == [950, 1.234]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_any_float_survives_either_mark_to_the_last_bit(values):
    assert numbers([repr(value) for value in values]).tolist() == values
    assert numbers([repr(value).replace(".", ",") for value in values], ",").tolist() == values


@given(st.lists(st.text("0123456789.,e+- %$()'x", max_size=7), min_size=1, max_size=5))
def test_any_text_is_finite_numbers_or_an_input_error(cells):
    try:
        assert not np.isinf(numbers(cells)).any()
    except InputError as error:
        assert "in row" in str(error)


def test_typed_cells_are_spelled_as_a_csv_would():
    assert to_text(pd.Series([1.0, None, 2.5])).tolist() == ["1", "", "2.5"]
    assert to_text(pd.Series([" 007", 7, True, None])).tolist() == ["007", "7", "True", ""]
