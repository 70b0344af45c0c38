import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from flce.pipelines.cli import run


@pytest.fixture
def command(capsys):
    """Run a command line with --json, and return its status and what it printed."""

    def run_json(line):
        capsys.readouterr()
        status = run([*shlex.split(line), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run_json


@pytest.fixture
def problems(command):
    """Run flce verify, and return what it found wrong, by check."""

    def verify(arguments):
        status, result = command(f"verify {arguments} --threads 1")
        found = {
            check["name"]: " ".join(check["problems"]) for check in result["checks"] if check["problems"]
        }
        assert status == bool(found) == (not result["verified"])
        return found

    return verify


@pytest.fixture
def gloves(flce_json):
    """The folder `out`, with 120.00 divided by the glove game: 1/6, 1/6 and 2/3."""
    Path("gloves.csv").write_text("coalition,utility\na,0\nb,0\nc,0\na+b,0\na+c,1\nb+c,1\na+b+c,1\n")
    return flce_json("estimate --utilities gloves.csv --pot 120 --output out --no-tracking")


@pytest.fixture
def clinics():
    """Write a table of clients with these names, and return the command that values it."""

    def write(names):
        rows = [(name, (i * (k + 2)) % 11, i % 3) for k, name in enumerate(names) for i in range(30)]
        table = pd.DataFrame(rows, columns=["site", "dose", "age"])
        table.assign(cured=(table.dose + table.age > 6) * 1).to_csv("clinics.csv", index=False)
        return "estimate --data clinics.csv --target cured --client-column site --rounds 4 --lr 0.05"

    return write
