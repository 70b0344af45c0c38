import gc
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("flce", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("flce")

gc.set_threshold(100_000)  # With the default, a tenth of the time goes to walking the libraries' objects.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput"):
        import skops.io  # noqa: F401 (it searches all loaded modules, which later takes ten times as long)


def pytest_collection_finish():
    gc.freeze()  # A full collection then passes over the libraries' objects, which would take it a second.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Give every test its own working folder, utility cache, data folder and MLflow store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLCE_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("FLCE_DATA_DIR", "MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def unplanned():
    """A plan trains dozens of times. In this process, only a `precision` or `planned` makes one."""
    from flce.settings import Settings

    really = Settings.is_planned
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "is_planned", property(lambda own: own.precision not in (None, "off")))
        yield really


@pytest.fixture(scope="session", autouse=True)
def unadvised():
    """Advice trains further coalitions. In this process it is given only if `advice` or `advised` asks."""
    from flce.settings import Settings

    really = Settings.gives_advice
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "gives_advice", False)
        yield really


@pytest.fixture
def advised(unadvised, monkeypatch):
    monkeypatch.setattr("flce.settings.Settings.gives_advice", unadvised)


@pytest.fixture
def planned(unplanned, monkeypatch):
    """Plan the work by default, as flce does for its users."""
    monkeypatch.setattr("flce.settings.Settings.is_planned", unplanned)


@pytest.fixture(scope="session", autouse=True)
def without_a_model():
    """The joint model is one more training. In this process, only `keep_model` or `keeping` asks for it."""
    from flce.pipelines.estimate.settings import Keeping

    really = Keeping.is_wanted
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Keeping, "is_wanted", Keeping.is_asked)
        yield really


@pytest.fixture
def keeping(without_a_model, monkeypatch):
    """Keep the joint model by default, as flce does for its users."""
    monkeypatch.setattr("flce.pipelines.estimate.settings.Keeping.is_wanted", without_a_model)


@pytest.fixture
def card():
    """A pretend GPU, on which nothing may mismatch."""
    from tests.pretend_cuda import pretend_cuda

    with pretend_cuda() as card:
        yield card
    assert card.mismatches == []


@pytest.fixture
def shared(isolated, monkeypatch):
    """The folder beside the checkout that holds the real data sets and the published federations."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared")
    monkeypatch.setenv("FLCE_DATA_DIR", str(SHARED / "data"))
    return SHARED


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from flce.tracking.store import Store

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path}")
        Store()
    return path


@pytest.fixture
def mlflow_client(isolated, empty_store, tmp_path):
    """A client of the test's own mlflow.db, which is copied because building one takes seconds."""
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{shutil.copy(empty_store, tmp_path)}")


@pytest.fixture(autouse=True)
def no_charts(request, monkeypatch):
    """Write empty files in place of charts, which take longer to render than most tests take to run."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: Path(path).touch())


@pytest.fixture
def flce_json(capsys):
    """Run a command line in this process with --json on one thread, and return what it printed."""
    from flce.pipelines.cli import run

    def run_json(line, *arguments):
        capsys.readouterr()
        assert run([*shlex.split(line), *map(str, arguments), "--threads", "1", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_json


@pytest.fixture
def flce_error(capsys):
    """Run a command line that must be refused, and return the message."""
    from flce.pipelines.cli import run

    def refused(line, *arguments):
        capsys.readouterr()
        assert run([*shlex.split(line), *map(str, arguments)]) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        return printed.err[printed.err.index("Error: ") :]

    return refused


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Write a module into the working folder, as if for a new process: earlier ones are forgotten."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        names.update([name.replace("/", "."), name.partition("/")[0]])
        forget()

    yield write
    forget()
