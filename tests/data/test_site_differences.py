"""Sites that write the same facts in different ways stop the run, and can be mended or declared."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import flce
from flce.data.columns.groups import read_groups
from flce.data.read.image_folders import held_out_folder, list_images
from flce.pipelines.cli import run
from tests.live.sites import meet


def clinics(n_rows=200):
    rng, tables = np.random.default_rng(0), {}
    for name in ("north", "south", "east"):
        age, marker = rng.integers(18, 90, n_rows), rng.normal(size=n_rows).round(1)
        tables[name] = pd.DataFrame(
            {
                "age": age,
                "glucose": rng.normal(120, 30, n_rows).round(),
                "marker": marker,
                "sex": rng.integers(0, 2, n_rows),
                "smoker": rng.choice(["no", "yes"], n_rows),
                "outcome": (marker + rng.normal(size=n_rows) > 0).astype(int),
            }
        )
    return tables


def with_east(**changes):
    tables = clinics()
    return tables | {"east": tables["east"].assign(**changes)}


def saved(tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    return [Path(f"{name}.csv") for name in tables]


def pooled(tables, **options):
    return flce.load_table(saved(tables), target="outcome", **options)


def in_one_file(tables, **options):
    table = pd.concat(table.assign(site=name) for name, table in tables.items())
    return flce.load_table(table, target="outcome", client_column="site", **options)


def live(tables, **options):
    return meet(saved(tables), {name: {"share_errors": True} for name in tables}, target="outcome", **options)


def digests(federation):
    if hasattr(federation, "holdings"):
        return {name: held.rows_digest for name, held in federation.holdings.items()}
    return {name: rows.digest for name, rows in federation.clients.items()}


LIVE = pytest.param(live, marks=pytest.mark.slow)
each_way = pytest.mark.parametrize("load", [in_one_file, LIVE])
DIFFERENCES = {
    "outcome 1/2": ("outcome", lambda t: t.outcome + 1, {"labels": {1: 0, 2: 1}}),
    "months": ("age", lambda t: 12 * t.age, {"divide_by": 12}),
    "mmol": ("glucose", lambda t: t.glucose / 16, {"divide_by": 1 / 16}),
    "sex 1/2": ("sex", lambda t: t.sex + 1, {"labels": {2: 1, 1: 0}}),
    "Y/N": ("smoker", lambda t: t.smoker.str[0].str.upper(), {"labels": {"y": "yes", "n": "no"}}),
    "yes/n": ("smoker", lambda t: t.smoker.replace("no", "n"), {"labels": {"n": "no"}}),
    "dead": ("marker", 0, None),
    "zero for missing": ("glucose", 0, None),
    "some zeros for missing": ("glucose", lambda t: t.glucose.mask(t.index % 6 == 0, 0), None),
    "99 among ages": ("age", lambda t: t.age.mask(t.index % 6 == 0, 99), None),
    "-1 among counts": ("age", lambda t: t.age.mask(t.index % 6 == 0, -1), None),
    "swapped": ("age", lambda t: t.marker, None),
}


@pytest.mark.slow
@pytest.mark.parametrize("load", [pooled, live])
@pytest.mark.parametrize("case", DIFFERENCES)
def test_a_difference_stops_the_run_until_it_is_mended_or_declared(load, case):
    column, values, mend = DIFFERENCES[case]
    tables = with_east(**{column: values})
    with pytest.raises(flce.InputError, match=rf"(?s)'{column}'.*\n  east  .*--as-is '{column}'"):
        load(tables)
    assert digests(load(tables, as_is=column)) != digests(load(clinics()))
    if mend:
        recode = {"site": "east", "column": column, **mend}
        assert digests(load(tables, recode=recode)) == digests(load(clinics()))


@each_way
def test_an_outcome_in_other_words_is_no_further_class(load):
    words = {name: t.assign(outcome=t.outcome.map({0: "no", 1: "yes"})) for name, t in clinics().items()}
    east = words["east"].replace({"outcome": {"no": "negative", "yes": "positive"}})
    with pytest.raises(flce.InputError, match=r"(?s)coded in more than one way.*east +negative, positive"):
        load(words | {"east": east})
    assert len(load(words | {"east": east}, task="multiclass").schema.classes) == 4


@each_way
@pytest.mark.parametrize("code", ["UNK", ".a", "99", "-1"])
@pytest.mark.parametrize("every", [5, 100])
def test_a_code_for_not_known_is_no_class(load, code, every):
    tables = with_east(outcome=lambda t: t.outcome.astype(str).mask(t.index % every == 0, code))
    with pytest.raises(flce.InputError, match="--missing"):
        load(tables)
    assert load(tables, missing=f"outcome={code}").schema.classes == ("0", "1")


@each_way
def test_a_code_can_be_given_for_one_column_or_one_site(load):
    tables, emptied = with_east(glucose=0), digests(load(with_east(glucose=np.nan)))
    assert digests(load(tables, missing="glucose=0")) == emptied
    assert digests(load(tables, recode={"site": "east", "column": "glucose", "missing": 0})) == emptied


@each_way
def test_a_usual_code_among_numbers_stops_the_run(load):
    with pytest.raises(flce.InputError, match=r"holds -999 in row .* --missing 'age=-999'"):
        load(with_east(age=lambda t: t.age.mask(t.index == 7, -999)))


@each_way
@pytest.mark.parametrize("key", ["site", "column"])
def test_a_mistyped_recoding_is_refused(load, key):
    with pytest.raises(flce.InputError, match="recode names 'eest'"):
        load(clinics(), recode={"site": "east", "column": "age", "missing": 0} | {key: "eest"})


def test_a_live_site_hears_nothing_of_anothers_recoding(monkeypatch):
    from flce.live.site.site import Site

    heard, answer = {}, Site.answer
    monkeypatch.setattr(Site, "answer", lambda s, m: heard.setdefault(s, []).append(m) or answer(s, m))
    live(with_east(age=lambda t: 12 * t.age), recode={"site": "east", "column": "age", "divide_by": 12})
    assert [site.file.path.stem for site, sent in heard.items() if b"divide_by" in b"".join(sent)] == ["east"]
    assert not any(b"east" in message for messages in heard.values() for message in messages)


@each_way
def test_natural_differences_pass(load):
    rng = np.random.default_rng(1)
    tables = with_east(sex=0, age=lambda t: 60 + t.age // 4, outcome=1, smoker="no")
    for name, table in tables.items():
        table["gain"] = 0 if name == "east" else rng.lognormal(8, 1, 200) * (rng.random(200) < 0.1)
        table["ward"] = rng.choice([f"{name} {number}" for number in range(len(name))], 200)
        table["week_number"], table["household"] = rng.integers(1, 53, 200), rng.integers(1, 8, 200)
        table["days since a call"] = np.where(rng.random(200) < 0.3, -1, rng.integers(0, 90, 200))
        table["beds"] = len(name) ** 3
    assert len(load(tables).names) == 3


@pytest.mark.parametrize("seed", range(20))
def test_label_skew_passes(seed):
    rng, n_classes = np.random.default_rng(seed), 3 + seed % 8
    tables = {
        f"c{site}": pd.DataFrame({"x": rng.normal(size=300), "y": rng.choice(n_classes, 300, p=shares)})
        for site, shares in enumerate(rng.dirichlet(np.full(n_classes, 0.5), 5))
    }
    assert len(flce.load_table(tables, target="y").names) == 5


def test_impacts_studies_pass(shared):
    from flce.pipelines.studies.natural import impact

    assert len(flce.load_table(impact(), target="y", client_column="site").names) == 15


def test_a_class_in_full_width_letters_is_no_third_class():
    table = pd.DataFrame({"x": np.arange(30) % 7, "y": ["ill", "well"] * 14 + ["ill", "\uff49\uff4c\uff4c"]})
    with pytest.raises(flce.InputError, match="2 classes in 3 ways"):
        flce.load_table(table, target="y")
    with pytest.raises(flce.InputError, match="3 classes in 4 ways"):
        flce.load_table(table.assign(y=table.y.mask(table.index < 6, "dead")), target="y")


def test_a_test_set_is_compared_too():
    tables = with_east(age=lambda t: 12 * t.age)
    with pytest.raises(flce.InputError, match="the test set  mean 6"):
        flce.load_table({"north": tables["north"]}, test=tables["east"], target="outcome")
    mend = {"site": "the test set", "column": "age", "divide_by": 12}
    assert flce.load_table(
        {"north": tables["north"]}, test=tables["east"], target="outcome", recode=mend
    ).test


@pytest.mark.slow
def test_so_is_a_live_servers_test_set():
    tables = clinics()
    for age, cause in (12 * tables["east"].age, "the test set  mean 6"), ([-999] + [40] * 199, "holds -999"):
        (test,) = saved({"test": tables["east"].assign(age=age)})
        with pytest.raises(flce.InputError, match=cause):
            live(tables, test=test)


def test_a_config_file_mends_a_site(flce_json):
    def contributions(options):
        line = (
            "estimate --data north.csv --data east.csv --target outcome --rounds 2 --no-flags --no-tracking"
        )
        return flce_json(f"{line} {options}")["contributions"]

    saved(clinics())
    clean = contributions("")
    saved(with_east(smoker=lambda t: t.smoker.str[0]))
    Path("mend.yaml").write_text("recode:\n  - {site: east, column: smoker, labels: {y: yes, n: no}}\n")
    assert contributions("--config mend.yaml") == clean
    assert contributions("--recode '{column: smoker, labels: {y: yes, n: no}}'") == clean


@pytest.mark.parametrize("way", ["", "--live local"])
def test_test_files_in_another_order_are_refused(way, capsys):
    tables = clinics()
    saved(tables | {f"{name}-test": table for name, table in tables.items()})
    files = "--data north.csv --data east.csv --client-test east-test.csv --client-test north-test.csv"
    assert run(f"estimate {files} --target outcome --no-tracking {way}".split()) == 2
    assert "named after 'east'" in " ".join(capsys.readouterr().err.split())


def test_arrays_are_compared_as_tables_are():
    rng = np.random.default_rng(0)
    images, labels = rng.random((60, 1, 4, 4)), rng.integers(0, 2, 60)
    for odd, cause in ((255 * images, labels), "hardly overlap"), ((images, labels + 1), "coded in more"):
        with pytest.raises(flce.InputError, match=f"(?s){cause}.*as_is=True"):
            flce.load_arrays({"a": (images, labels), "b": odd})
        assert len(flce.load_arrays({"a": (images, labels), "b": odd}, as_is=True).names) == 2


def test_arrays_of_integers_are_a_table_unless_they_are_token_ids():
    rng = np.random.default_rng(0)
    table, labels = rng.integers([18, 0, 60], [90, 2, 200], (60, 3)), rng.integers(0, 2, 60)
    coded = np.vstack([[-999, 0, 100], table[1:]])
    for odd, cause in (table * [12, 1, 1], "hardly overlap"), (coded, "'feature 0' holds -999"):
        with pytest.raises(flce.InputError, match=cause):
            flce.load_arrays({"a": (table, labels), "b": (odd, labels)})
    long = rng.integers(1, 30_000, (60, 16))
    assert flce.load_arrays({"a": (long, labels), "b": (long * (np.arange(16) < 5), labels)}).names


def test_black_and_white_masks_are_those_of_0_and_1():
    rng = np.random.default_rng(0)
    images, masks = rng.random((20, 1, 4, 4)), rng.integers(0, 2, (20, 4, 4))

    def load(ours, theirs):
        return flce.load_arrays({"a": (images, ours), "b": (images, theirs)}, hold_out=False)

    assert (load(masks, 255 * masks).clients["b"].targets == masks).all()
    with pytest.raises(flce.InputError, match="client 'b' hold only 0 and 255"):
        load(2 * masks, 255 * masks)


@each_way
@pytest.mark.parametrize(
    ("column", "ignore"), [("patient_id", ()), ("patient_id", "patient_id"), ("patnum", ())]
)
def test_a_repeating_id_is_never_split_unasked(load, column, ignore):
    tables = {name: t.assign(**{column: t.index // 20 + 100 * len(name)}) for name, t in clinics().items()}
    with pytest.raises(flce.InputError, match=rf"share their '{column}'.*--group"):
        load(tables, ignore=ignore)
    assert load(tables, group=column).names


def test_relatives_of_those_differences_stop_the_run_too():
    rng, tables = np.random.default_rng(2), clinics()
    amounts = {name: rng.exponential(5, 200) * (rng.random(200) > 0.3) for name in tables}
    codings = dict(zip(tables, (["M", "F"], ["male", "female"], ["a", "b"]), strict=True))
    animals = {name: ["cat", "dog", "bird", "fishes" if name == "east" else "fish"] for name in tables}
    for column, values in (
        ("cost", amounts | {"east": 1000 * amounts["east"]}),
        ("sex", {name: rng.choice(own, 200) for name, own in codings.items()}),
        ("outcome", {name: rng.choice(own, 200) for name, own in animals.items()}),
    ):
        with pytest.raises(flce.InputError, match=f"--as-is '{column}'"):
            in_one_file({name: table.assign(**{column: values[name]}) for name, table in tables.items()})
    with pytest.raises(flce.InputError, match="names 'glucos', which is no column"):
        in_one_file(tables, missing="glucos=0")


def test_groups_are_read_as_keys_are_and_empty_cells_belong_with_nobody():
    assert len({*read_groups([pd.Series(["7", "'7", "7,0", "007", "7.0"])])}) == 1
    assert len({*read_groups([pd.Series(["", "", "a"])] * 3)}) == 7


@pytest.mark.parametrize("kind", ["dta", "sav", "xport"])
def test_the_files_of_statistics_programs_give_what_csv_gives(kind):
    tables = {name: t.assign(age=t.age.mask(t.index == 3)) for name, t in clinics().items()}
    files = [f"{name}.{kind.replace('xport', 'xpt')}" for name in tables]
    for file, table in zip(files, tables.values(), strict=True):
        labelled = {} if kind == "xport" else {"variable_value_labels": {"smoker": {1: "no", 2: "yes"}}}
        coded = table.assign(smoker=1 + table.smoker.eq("yes")) if labelled else table
        getattr(pyreadstat, f"write_{kind}")(coded, file, **labelled)
    assert flce.load_table(files, target="outcome").digest == pooled(tables).digest
    Path(files[0]).write_text("age,outcome\n")
    with pytest.raises(flce.InputError, match="Cannot read"):
        flce.load_table(files, target="outcome")


def test_folders_named_train_and_val_are_no_classes():
    for path in ("train/cat/1.png", "train/dog/2.png", "val/cat/3.png"):
        Path("site", path).parent.mkdir(parents=True)
        Path("site", path).touch()
    assert [*list_images(Path("site"), "image", "label").label] == ["cat", "dog"]
    assert held_out_folder(Path("site")) == Path("site/val")
    Path("site/bus").mkdir()  # Beside other vehicles, a train is a class.
    assert held_out_folder(Path("site")) is None


def test_a_vertical_party_cannot_sell_the_target_back():
    table = clinics()["north"].assign(person=lambda t: t.index // 2, visit=lambda t: t.index % 2)
    keys = ["person", "visit"]
    holdings = {"a": table[[*keys, "age", "outcome"]], "b": table[[*keys, "marker"]][::-1]}
    joined = flce.load_vertical(holdings, key=keys, target="outcome", hold_out=False)
    markers, outcomes = joined.rows.features[:, 1], joined.rows.targets
    assert np.corrcoef(markers, outcomes)[0, 1] == pytest.approx(table.marker.corr(table.outcome))
    holdings["b"] = holdings["b"].assign(status=table.outcome.map({0: "well", 1: "ill"}))
    with pytest.raises(flce.InputError, match=r"'status' of client 'b' gives the target"):
        flce.load_vertical(holdings, key=keys, target="outcome")
