import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.estimators.semivalues import shapley
from flce.estimators.simple import individual, leave_one_out
from flce.estimators.subsets import all_coalitions
from flce.games.table import read_utilities

CLEAN = "coalition,utility\n,0.5\nA,0.75\nB,0.5\nA+B,1.5\n"
SHAPLEY = {"A": 0.625, "B": 0.375}


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "u.csv").write_bytes(text.encode(saved_as))
        return read_utilities(tmp_path / "u.csv", **options)

    return read


def by_name(game, scheme=shapley):
    return dict(zip(game.clients, scheme(game), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Results of March\n\n" + CLEAN + "\n,\n",
        ' Utility , COALITION \n1.5," B + A "\n0.5, \n\n0.5,B\n0.75,A\n',
        ",coalition,utility,note\n0,,0.5,\n1,A,0.75,good\n2,B,0.5,\n3,A+B,1.5,\n",
    ],
    ids=["clean", "bom-crlf", "semicolons", "tabs", "title", "padded-reordered", "index-and-notes"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    assert by_name(read(text)) == SHAPLEY


def test_another_encoding_is_named_by_the_user(read):
    text = CLEAN.replace("A", "Hôpital")
    with pytest.raises(InputError, match="--encoding"):
        read(text, "cp1252")
    assert read(text, "cp1252", encoding="cp1252").clients == ("Hôpital", "B")


def test_an_ambiguous_mark_is_named_by_the_user(read):
    text = "coalition;utility\nA;1,250\n"
    with pytest.raises(InputError, match="--decimal"):
        read(text)
    assert by_name(read(text, decimal=",")) == {"A": 1.25}


def test_parquet_with_a_null_for_the_empty_coalition(tmp_path):
    table = pd.DataFrame({"coalition": [None, "A", "B", "A+B"], "utility": [0.5, 0.75, 0.5, 1.5]})
    table.to_parquet(tmp_path / "u.parquet")
    assert by_name(read_utilities(tmp_path / "u.parquet")) == SHAPLEY


def test_the_empty_coalition_is_worth_zero_if_absent(read):
    assert by_name(read("coalition,utility\nA,1\nB,2\nA+B,5\n")) == {"A": 2, "B": 3}


def test_names_stay_text(read):
    names = ("007", "7", "NA", "None", "1.50", "Hôpital St-Jean (Paris)", "<b>x</b>")
    game = read("coalition,utility\n" + "".join(f"{name},{i}\n" for i, name in enumerate(names)))
    assert by_name(game, individual) == {name: i for i, name in enumerate(names)}


def test_a_mapping_takes_text_tuples_and_frozensets():
    assert by_name(read_utilities({(): 0.5, "A": 0.75, ("B",): 0.5, frozenset("AB"): 1.5})) == SHAPLEY
    assert read_utilities({("=1+1",): 1}).clients == ("=1+1",)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({}, "No client"), ({"A": "high"}, "'A'.* no finite number"), ({"A+B": 1, ("B", "A"): 2}, "earlier on")],
)
def test_a_bad_mapping_is_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        read_utilities(mapping)


def test_a_partial_table_serves_the_methods_that_need_only_its_rows(read):
    game = read("coalition,utility\nA+B+C,10\nA+B,9\nA+C,8\nB+C,7\n")
    assert by_name(game, leave_one_out) == {"A": 3, "B": 2, "C": 1}
    with pytest.raises(InputError, match=r"no utility .* for 'A', 'B', 'C', which"):
        shapley(game)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("B+A,2", r"'B\+A' in row 6 .* 2.0, but 1.5"),
        ("A+A,2", r"'A\+A' in row 6 .* twice"),
        ("A+,2", r"'A\+' in row 6 .* blank name"),
        ("C,", "'C' in row 6 .* no finite number"),
        ("C,NaN", "'C' in row 6 .* no finite number"),
        ("C,failed", "'failed' in row 6"),
        ("a,0.75", "'A' and 'a'"),
        ("Total,3.25", "lacks 'Total'"),
    ],
)
def test_a_bad_row_is_named(read, row, message):
    with pytest.raises(InputError, match=message):
        shapley(read(CLEAN + row + "\n"))


def test_a_repeat_that_agrees_is_named_and_ignored(read, caplog):
    assert by_name(read(CLEAN + "B+A,1.5\n")) == SHAPLEY
    assert "'B+A' in row 6" in caplog.text


def test_names_that_differ_by_case_are_two_clients_if_they_meet():
    assert by_name(read_utilities({"a": 1, "A": 2, "a+A": 3})) == {"a": 1, "A": 2}


def test_too_many_clients_are_refused():
    with pytest.raises(InputError, match="over 10,000 clients"):
        read_utilities({f"c{i}": 1 for i in range(10_001)})


def test_more_than_64_clients():
    game = read_utilities({f"c{i}": i for i in range(70)})
    np.testing.assert_array_equal(individual(game), np.arange(70))


def test_only_a_complete_table_affords_every_coalition():
    table = {tuple(np.flatnonzero(row)): 1 for row in all_coalitions(13)}
    assert read_utilities(table).affordable >= 2**13 - 1
    del table[0, 1]
    assert read_utilities(table).affordable < 2**13 - 1


def test_the_digest_follows_the_utilities(read):
    assert read(CLEAN).digest == read(CLEAN.replace(",", ";")).digest != read(CLEAN.replace("75", "8")).digest


@given(st.permutations(range(16)), st.randoms(use_true_random=False))
def test_the_order_of_rows_and_members_does_not_matter(masks, random):
    members = {mask: [name for i, name in enumerate("wxyz") if mask >> i & 1] for mask in masks}
    game = read_utilities({"+".join(random.sample(m, len(m))): mask for mask, m in members.items()})
    assert by_name(game) == pytest.approx({"w": 1, "x": 2, "y": 4, "z": 8})
