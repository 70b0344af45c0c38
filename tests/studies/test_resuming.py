"""What a study keeps, with a design that trains nothing."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from flce.core.errors import InputError
from flce.pipelines.studies.catalogue import DESIGNS
from flce.pipelines.studies.panels import Findings
from flce.pipelines.studies.store import CellStore

STUDY = "design: rows\ndatasets: [tictactoe]\nseeds: 2\nvariants: [shapley, random]"


@pytest.fixture
def design(monkeypatch):
    """It counts a federation's rows, and raises `faults[seed, variant]`."""
    design = SimpleNamespace(VERSION=1, calls=[], faults={})

    def measure(cell, *, scale: int = 1):
        place = cell.labels["seed"], cell.labels["variant"]
        design.calls.append(place)
        if place in design.faults:
            raise design.faults[place]
        return [{"rows": cell.federation().sizes.sum() * scale}]

    design.measure = measure
    design.report = lambda rows, study: Findings(rows.groupby(["dataset", "variant"]).rows.mean(), {}, {})
    monkeypatch.setitem(sys.modules, "counting_design", design)
    monkeypatch.setitem(DESIGNS, "rows", "counting_design")
    return design


def counts(result):
    return tuple(result[1]["studies"][0]["cells"][status] for status in ("run", "resumed", "failed"))


def test_only_new_seeds_and_variants_are_run(benchmark, declare, design):
    study = declare(STUDY)
    assert counts(benchmark(study)) == (4, 0, 0)
    first = Path("results/mine/rows.csv").read_bytes()
    assert counts(benchmark(study)) == (0, 4, 0)
    assert Path("results/mine/rows.csv").read_bytes() == first

    design.calls.clear()
    benchmark(study, "--seeds", 3, "--variants", "random,banzhaf", "--output", "elsewhere")
    assert design.calls == [(0, "banzhaf"), (1, "banzhaf"), (2, "random"), (2, "banzhaf")]
    assert counts(benchmark(study, "--no-resume")) == (4, 0, 0)
    assert counts(benchmark(declare(f"{STUDY}\noptions: {{scale: 2}}"))) == (4, 0, 0)


def test_no_cache_neither_reads_nor_keeps_cells(benchmark, declare, design):
    assert counts(benchmark(declare(STUDY), "--no-cache")) == (4, 0, 0)
    assert counts(benchmark(declare(STUDY))) == (4, 0, 0)
    assert counts(benchmark(declare(STUDY), "--no-cache")) == (4, 0, 0)


def test_an_interrupted_study_goes_on_where_it_was(benchmark, declare, design):
    design.faults[1, "shapley"] = KeyboardInterrupt()
    assert benchmark(declare(STUDY))[0] == 130
    design.faults.clear()
    assert counts(benchmark(declare(STUDY))) == (2, 2, 0)


def test_a_failed_cell_is_reported_stops_nothing_and_is_tried_again(benchmark, declare, design):
    design.faults[0, "shapley"] = ZeroDivisionError("no rows")
    result = benchmark(declare(STUDY))
    assert (result[0], counts(result)) == (1, (3, 0, 1))
    assert "(dataset tictactoe, seed 0, variant shapley) failed: ZeroDivisionError: no rows" in result[2]
    assert pd.read_csv("results/mine/cells.csv").status.tolist() == ["failed", "run", "run", "run"]

    design.faults.clear()
    result = benchmark(declare(STUDY))
    assert (result[0], counts(result)) == (0, (1, 3, 0))


def test_a_missing_data_set_fails_its_own_cells_alone(benchmark, declare, design):
    result = benchmark(declare(STUDY), "--dataset", "creditcard,tictactoe")  # Users download it themselves.
    assert (result[0], counts(result), len(design.calls)) == (1, (4, 0, 4), 4)
    assert benchmark(declare(STUDY), "--dataset", "creditcard")[1]["studies"][0]["results"] == []


def test_edited_data_is_run_again(benchmark, declare, design, own_data):
    study = declare(f"{STUDY}\nsettings: {{clients: 5}}\nvary: {{partition: [quantity, label]}}")
    result = benchmark(study, *own_data)
    assert counts(result) == (4, 0, 0)  # The sites are given, so there is no partition to vary.
    assert {row["value"] for row in result[1]["studies"][0]["results"]} == {120}
    pd.read_csv("sites.csv", dtype=str)[:-1].to_csv("sites.csv", index=False)
    assert {row["value"] for row in benchmark(study, *own_data)[1]["studies"][0]["results"]} == {119}


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "ro', b"[]", b"\xff\xfe\x00"])
def test_a_damaged_cell_is_run_again(benchmark, declare, design, damage):
    benchmark(declare(STUDY))
    next(Path("cache/studies").glob("*/*.json")).write_bytes(damage)
    assert counts(benchmark(declare(STUDY))) == (1, 3, 0)


def test_a_study_finishes_though_its_cells_cannot_be_kept(benchmark, declare, design):
    Path("cache").mkdir(exist_ok=True)
    Path("cache/studies").touch()
    result = benchmark(declare(STUDY))
    assert (result[0], counts(result)) == (0, (4, 0, 0))
    assert "will not resume" in result[2]


def test_format_1_is_read_and_a_newer_one_refused(tmp_path):
    store = CellStore(Path(__file__).parents[1] / "fixtures" / "cells-v1")
    assert store.get("ab12") == [{"client": "c0", "honest": 0.25, "attacked": 0.125}]
    (tmp_path / "ab").mkdir()
    (tmp_path / "ab" / "ab12.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="newer flce"):
        CellStore(tmp_path).get("ab12")


def test_several_studies_are_child_runs_with_their_tables(benchmark, declare, design, mlflow_client):
    status, result, _ = benchmark(declare(STUDY, "one"), declare(STUDY, "two"), tracking=True)
    run = mlflow_client.get_run(result["studies"][1]["run_id"])
    assert (status, run.info.run_name, run.info.status) == (0, "two", "FINISHED")
    assert run.data.tags["mlflow.parentRunId"] == result["run_id"]
    assert run.data.metrics["cells/resumed"] == 4
    assert run.data.metrics["result/tictactoe random"] == 958 - 96
    assert {file.path for file in mlflow_client.list_artifacts(run.info.run_id)} == {"cells.csv", "rows.csv"}
