"""The versions of libraries that the project lets pip install."""

import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(("name", "version"), [("numpy", "2.0.0"), ("peft", "0.17.1"), ("lightgbm", "4.5.0")])
def test_a_version_that_flce_crashes_with_is_not_allowed(name, version):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    listed = map(Requirement, chain(project["dependencies"], *project["optional-dependencies"].values()))
    ranges = [each.specifier for each in listed if each.name == name]
    assert ranges and not any(version in allowed for allowed in ranges)
