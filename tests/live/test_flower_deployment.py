"""Two of the heart hospitals on a real SuperLink, with TLS and node authentication."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import flce
from benchmarks.deployment import CONNECTION, TOOLS, deploy
from benchmarks.live import write_clients
from flce.pipelines.cli import run

TRAINING = {"rounds": 2, "lr": 0.03, "repeats": 5, "method": "shapley", "utility": "log-loss"}


@pytest.mark.slow
@pytest.mark.skipif(find_spec("flwr") is None, reason="needs the flower extra")
@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="needs openssl and ssh-keygen")
def test_hospitals_get_the_pooled_shapley_values_and_run_none_of_the_apps_code(
    shared, mlflow_client, planned
):
    hospitals = write_clients(Path.cwd(), "heart", None, 4, 0)[:2]  # Each costs a process, and its imports.
    flags = [f"--{name}={value}" for name, value in TRAINING.items()]
    assert run(["app", "valuation", "--sites", "2", "--target", "y", "--output", "result", *flags]) == 0
    # The bundle's client leaves a marker wherever it is imported.
    marker, project = Path("marker").absolute(), Path("valuation/pyproject.toml")
    Path("valuation/trap.py").write_text(f"client = open({str(marker)!r}, 'w')\n")
    text = project.read_text().replace("flce_app:client", "trap:client")
    project.write_text(text.replace('fab-include = ["', 'fab-include = ["trap.py", "'))

    # The batched engine spares the sites the compiling.
    join_flags = ("--threads", "1", "--engine", "batched", "--min-label-rows", "1")
    with deploy(Path.cwd(), hospitals, *join_flags) as deployment:
        pooled = flce.estimate(
            flce.load_table(hospitals, target="y", weighting="rows"), threads=1, **TRAINING
        )
        for file in hospitals:
            file.unlink()
        output = deployment.run(Path("valuation"))
        for site in deployment.sites.values():
            assert site.children(recursive=True) == []
            assert [link for link in site.net_connections() if link.status == "LISTEN"] == []
            site.terminate()
        assert [site.wait(120) for site in deployment.sites.values()] == [130] * 2
        nodes = json.loads(deployment.flwr("supernode", "list", CONNECTION, "--format", "json"))["nodes"]
        assert [node["status"] for node in nodes] == ["offline"] * 2

    saved = json.loads(Path("result/valuation.json").read_text())
    assert saved["contributions"] == pytest.approx(pooled.contributions, abs=1e-5)
    assert all(file.stem in output for file in hospitals)
    experiment = mlflow_client.get_experiment_by_name("flce")
    assert {logged.info.status for logged in mlflow_client.search_runs([experiment.experiment_id])} == {
        "FINISHED"
    }

    assert list(Path(".flwr/apps").rglob("trap.py")), "the bundle holds the trap"
    assert not marker.exists()
    for name in deployment.sites:
        kept = {path.name for path in Path("sites", name).iterdir()}
        assert kept == {f"{name}.csv", f"{name}.sent.jsonl", "site.key", "site.key.pub", "screen.log"}
