"""From YAML and options to cells."""

import pickle
from pathlib import Path

import pytest

from flce.pipelines.studies.catalogue import STUDIES
from flce.pipelines.studies.grid import expand
from flce.pipelines.studies.settings import Selection
from flce.pipelines.studies.study import find_studies, read_study

BASE = "design: removal\ndatasets: [tictactoe]\n"


def cells(path, selection=None, **options):
    return expand(read_study(path).narrowed(Selection.parse(selection or {}), options))


def keys(*arguments, **options):
    return {cell.key for cell in cells(*arguments, **options)}


def test_cells_are_every_combination_seed_by_seed(declare):
    study = declare(
        f"{BASE}seeds: 2\nvary: {{clients: [3, 4]}}\nvariants: [shapley, {{name: slow, lr: 1e-4}}]"
    )
    grid = cells(study)
    expected = [("tictactoe", s, n, v) for s in (0, 1) for n in (3, 4) for v in ("shapley", "slow")]
    assert [tuple(cell.labels.values()) for cell in grid] == expected
    last = pickle.loads(pickle.dumps(grid[-1]))
    assert (last.settings.seed, last.settings.lr, len(last.federation().clients)) == (1, 1e-4, 4)
    assert len({cell.key for cell in grid}) == 8


def test_a_file_as_people_type_it_gives_the_same_cells(declare):
    clean = declare(
        f"{BASE}settings: {{local_epochs: 2}}\nvary: {{lr: [0.1, 0.5]}}\nvariants: [shapley, random]"
    )
    typed = declare(
        "\ufeffDesign: removal\r\ndatasets: tictactoe\r\nsettings:\r\n  local-epochs: '2'\r\n"
        "vary:\r\n  LR: 1e-1, .5\r\nvariants: shapley, random\r\n",
        "typed",
    )
    assert keys(typed) == keys(clean)


@pytest.mark.parametrize(
    "change",
    [
        {"rounds": 20},  # The general default, which still overrides this data set's 80.
        {"clients": 4},
        {"partition": "label"},
        {"max_rows": 500},
        {"attack": "replicate"},
        {"utility": "f1"},
        {"empty": "constant"},
        {"strategy": "fedadam"},
        {"budget": 50},
    ],
)
def test_a_setting_that_changes_the_result_changes_the_key(declare, change):
    study = declare(f"{BASE}seeds: 1\nvariants: [tmc-shapley]")
    assert keys(study, **change).isdisjoint(keys(study))


def test_execution_changes_the_key_of_a_timing_alone(declare):
    assert keys(declare(BASE), threads=2) == keys(declare(BASE), threads=1)
    timing = declare(BASE.replace("removal", "timing"))
    assert keys(timing, threads=2).isdisjoint(keys(timing, threads=1))


def test_a_new_version_of_a_design_changes_the_key(declare, monkeypatch):
    before = keys(declare(BASE))
    monkeypatch.setattr("flce.pipelines.studies.removal.VERSION", 1000)
    assert keys(declare(BASE)).isdisjoint(before)


def test_studies_share_the_cells_that_they_have_in_common():
    one, other = (
        keys(STUDIES[name], {"dataset": "tictactoe"}) for name in ("robustness", "robustness-ratio")
    )
    assert len(one & other) >= 10 * 4 * 6  # Seeds, attacks and methods, at label skew and a ratio of 0.3.


def test_a_budget_binds_only_the_samplers(declare):
    grid = cells(declare(f"{BASE}seeds: 1\nvary: {{budget: [30, 60]}}\nvariants: [shapley, tmc-shapley]"))
    assert [(cell.labels["budget"], cell.settings.budget) for cell in grid] == [
        (30, None),
        (30, 30),
        (60, None),
        (60, 60),
    ]


def test_options_narrow_a_study():
    selection = {"dataset": ["digits, tictactoe"], "seeds": 1, "variants": "random,banzhaf"}
    grid = cells(STUDIES["effectiveness"], selection, partition="label")
    assert [tuple(cell.labels.values()) for cell in grid] == [
        (dataset, 0, "label", method)
        for dataset in ("digits", "tictactoe")
        for method in ("random", "banzhaf")
    ]


def test_paper_covers_every_figure_and_table_3():
    studies = find_studies(("paper", "sampling"))
    assert {study.paper for study in studies} >= {"Table 3", *(f"Figure {n}" for n in range(1, 10))}
    assert len({study.name for study in studies}) == len(studies)


@pytest.mark.parametrize("name", STUDIES)
def test_every_bundled_study_expands(name):
    assert cells(STUDIES[name], {"dataset": "tictactoe", "seeds": 1})


def test_no_name_lists_the_studies(benchmark):
    status, listed, _ = benchmark()
    assert status == 0
    assert [study["name"] for study in listed["studies"]] == list(STUDIES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds: 3", "needs a `design`"),
        ("design: remove", "Did you mean 'removal'"),
        ("design: removal", "lists no `datasets`"),
        ("design: removal\ndatasets: [adults]", "Did you mean 'adult'"),
        (f"{BASE}seed: 3", "Did you mean 'seeds'"),
        (f"{BASE}seeds: 0", "Bad seeds"),
        (f"{BASE}name: other", "named after its file"),
        (f"{BASE}settings: [3]", "write a mapping"),
        (f"{BASE}settings: {{round: 3}}", "Did you mean 'rounds'"),
        (f"{BASE}settings: {{rounds: many}}", "Bad rounds"),
        (f"{BASE}settings: {{strategy: fedadan}}", "Did you mean 'fedadam'"),
        (f"{BASE}settings: {{utility: acuracy}}", "Did you mean 'accuracy'"),
        (f"{BASE}settings: {{lr: 1}}\nvary: {{lr: [2]}}", "both varied and set"),
        (f"{BASE}vary: {{lr: []}}", "at least one value"),
        (f"{BASE}vary: {{lr: [[1]]}}", "Bad vary"),
        (f"{BASE}variants: [shaply]", "Did you mean 'shapley'"),
        (f"{BASE}variants: {{a: b}}", "write a list"),
        (f"{BASE}variants: [{{name: a, lr: 1}}, {{name: a, lr: 2}}]", "two are called"),
        (f"{BASE}variants: [{{method: shapley, method_options: {{a: 1}}}}]", "has no option 'a'"),
        (f"{BASE}options: {{a: 1}}", "has no option 'a'"),
        (f"{BASE}seeds: 100000\nvary: {{lr: [1, 2]}}", "200,000 cells"),
        ("design: attack\ndatasets: [tictactoe]", "needs an attack"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(benchmark, declare, text, message):
    status, _, notes = benchmark(declare(text))
    assert status == 2
    assert message in notes
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["efectiveness"], "Did you mean 'effectiveness'"),
        (["absent.yaml"], "Cannot read"),
        (["sampling", "--dataset", "tictactoe", "--data", "a.csv"], "only one of"),
        (["sampling", "--data", "absent.csv", "--target", "y"], "absent.csv"),
        (["sampling", "--dataset", "tictactoe", "--engine", "compile"], "Did you mean 'compiled'"),
        (["sampling", "--variants", "shaply"], "Did you mean 'shapley'"),
        (["utilities", "--utility", "f1"], "Choose among them with --variants"),
    ],
)
def test_bad_options_are_refused(benchmark, arguments, message):
    status, _, notes = benchmark(*arguments)
    assert status == 2
    assert message in notes


@pytest.mark.parametrize("setting", ["model", "metric", "utility", "method", "strategy"])
def test_a_study_never_runs_code(benchmark, declare, tmp_path, monkeypatch, setting):
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()\nthing = None")
    monkeypatch.syspath_prepend(tmp_path)
    status, _, _ = benchmark(declare(f"{BASE}seeds: 1\nsettings: {{{setting}: 'mine:thing'}}"))
    assert status == 2
    assert not Path("ran").exists()
