"""A SQLite store whose folder is renamed, copied or oddly named."""

import shutil
import sys
from pathlib import Path

import mlflow
import pytest
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from mlflow.utils.file_utils import local_file_uri_to_path, path_to_local_sqlite_uri

from flce.core.errors import InputError
from flce.tracking.runs import start_run
from flce.tracking.store import Store
from flce.tracking.valuations import downloaded

ODD_NAMES = ["résumé", "a b", "100%25", "why?", "#1"]


@pytest.fixture
def enter(tmp_path, empty_store, monkeypatch):
    """Work in a folder that has a store, as a new process would."""

    def enter(name):
        if not (folder := tmp_path / name).exists():
            folder.mkdir()
            shutil.copy(empty_store, folder)
        monkeypatch.chdir(folder)
        _artifact_repos_cache.clear()
        return folder

    return enter


def log_text(text):
    Path("out").mkdir(exist_ok=True)
    Path("out/result.txt").write_text(text)
    with start_run("run", "test") as run:
        run.artifacts(Path("out"))
    return run.id


def read_text(run_id):
    with downloaded(run_id) as folder:
        return (folder / "result.txt").read_text()


def files_of(run_id):
    """The folder that the UI reads."""
    return Path(local_file_uri_to_path(Store().client.get_run(run_id).info.artifact_uri))


def launch(monkeypatch):
    """Start a run and set the environment as `mlflow run` does, which records a plain path."""
    uri = path_to_local_sqlite_uri("mlflow.db")
    client = mlflow.MlflowClient(uri)
    if client.get_experiment_by_name("launched") is None:
        client.create_experiment("launched", str(Path("mlruns/1").absolute()))
    run = client.create_run(client.get_experiment_by_name("launched").experiment_id)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_RUN_ID", run.info.run_id)
    return run.info.run_id


@pytest.mark.parametrize("launched", [False, True])
@pytest.mark.parametrize(("old", "new"), [("old", "new"), ("é 1%41?#", "è 2%42?#")])
def test_a_renamed_folder_keeps_its_runs_files(old, new, launched, enter, tmp_path, monkeypatch):
    ids = {}
    for name in (old, new):
        if name == new:
            (tmp_path / old).rename(tmp_path / new)
        enter(name)
        if launched:
            launch(monkeypatch)
        ids[name] = log_text(name.encode().hex())
    for name, run_id in ids.items():
        assert read_text(run_id) == name.encode().hex()
        assert files_of(run_id).is_relative_to(tmp_path / new)
    assert [path.name for path in tmp_path.iterdir()] == [new]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_mlflow_run_in_an_oddly_named_folder_uses_its_store(name, enter, tmp_path, monkeypatch):
    folder = enter(name)
    run_id = launch(monkeypatch)
    assert log_text("mine") == run_id
    assert [path.read_text() for path in folder.glob("mlruns/**/result.txt")] == ["mine"]
    assert list(tmp_path.iterdir()) == [folder]


def test_a_copy_of_the_folder_leaves_the_original_alone(enter, tmp_path):
    original = enter("original")
    first = log_text("first")
    shutil.copytree(original, tmp_path / "copy")
    copy = enter("copy")
    assert all(files_of(run_id).is_relative_to(copy) for run_id in (first, log_text("second")))
    assert [path.read_text() for path in original.glob("mlruns/**/result.txt")] == ["first"]


def test_files_that_did_not_move_with_the_database_are_still_found(enter, tmp_path):
    original = enter("original")
    first = log_text("first")
    (tmp_path / "other").mkdir()
    shutil.copy(original / "mlflow.db", tmp_path / "other")
    enter("other")
    away = original.rename(tmp_path / "unmounted")
    Store()
    away.rename(original)
    assert read_text(first) == "first"


def test_a_missing_database_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mysql+pymysql://flce:secret@127.0.0.1:1/runs")
    with pytest.raises(InputError, match=r"driver is missing.*pymysql.*Install") as refusal:
        Store()
    assert "secret" not in str(refusal.value)
