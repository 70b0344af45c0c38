import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("flce", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("flce")

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Give every test its own working folder, utility cache, data folder and MLflow store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLCE_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("FLCE_DATA_DIR", "MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def shared(isolated, monkeypatch):
    """The folder beside the checkout that holds the real data sets and the published federations."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared")
    monkeypatch.setenv("FLCE_DATA_DIR", str(SHARED / "data"))
    return SHARED
