import json

import numpy as np
import pandas as pd
import pytest

from flce.pipelines.cli import run


@pytest.fixture
def benchmark(capsys):
    """Run `flce benchmark`, and return its status, its JSON and what it said on standard error."""

    def benchmark(*arguments, tracking=False):
        options = ["--json", "--threads", "1", "--tracking" if tracking else "--no-tracking"]
        status = run(["benchmark", *map(str, arguments), *options])
        output, notes = capsys.readouterr()
        return status, json.loads(output) if output else None, notes

    return benchmark


@pytest.fixture
def declare(tmp_path):
    def declare(text, name="mine"):
        path = tmp_path / f"{name}.yaml"
        path.write_text(text, "utf-8")
        return path

    return declare


@pytest.fixture
def own_data(tmp_path):
    """The options for three sites of 20, 40 and 60 rows, with a test set of its own."""
    x = np.random.default_rng(0).normal(size=(160, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.where(x.sum(axis=1) > 0, "yes", "no")})
    table[120:].to_csv(tmp_path / "test.csv", index=False)
    sites = np.repeat(["=1+1", "007", "Hôpital"], [20, 40, 60])
    table[:120].assign(site=sites).to_csv(tmp_path / "sites.csv", index=False)
    return ["--data", "sites.csv", "--test", "test.csv", "--target", "y", "--client-column", "site"]
