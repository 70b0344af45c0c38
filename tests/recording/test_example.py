"""The heart-disease example, with a real SuperLink and SuperNodes on loopback."""

import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.recording import open_recording
from tests.recordings import TEST, draw

EXAMPLE = Path(__file__).parents[2] / "examples/flower-heart"


@pytest.mark.slow
@pytest.mark.skipif(find_spec("flwr") is None, reason="needs the flower extra")
def test_a_real_flower_run_is_recorded_and_valued():
    Path("data").mkdir()
    for name, (features, targets) in {
        "honest": draw(200, 1),
        "liar": draw(40, 2, True),
        "test": TEST,
    }.items():
        np.savez(f"data/{name}.npz", features=features, targets=targets)
    with subprocess.Popen([sys.executable, EXAMPLE / "run.py", "--rounds", "1"]) as run:
        try:
            assert run.wait(timeout=400) == 0
        finally:
            run.terminate()  # It stops its servers then, which it could not if it were killed.

    rounds = json.loads(Path("recording/recording.json").read_text())["rounds"]
    assert [entry["weights"] for entry in rounds] == [{"honest": 200, "liar": 40}]
    model = runpy.run_path(str(EXAMPLE / "heart/task.py"))["Net"]
    valuation = flce.estimate(open_recording("recording", model=model), utility="log-loss")
    assert valuation.contributions["liar"] < 0 < valuation.contributions["honest"]
    assert valuation.diagnostics["rounds_not_replayed"] == 0


def test_the_example_prepares_the_four_hospitals(shared):
    runpy.run_path(str(EXAMPLE / "prepare.py"))
    rows = {path.stem: len(np.load(path)["targets"]) for path in Path("data").iterdir()}
    assert rows.keys() == {"cleveland", "hungary", "switzerland", "long-beach", "test"}
    assert sum(rows.values()) == 303 + 294 + 123 + 200
