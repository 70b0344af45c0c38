import subprocess
import sys
from pathlib import Path

import pytest

from flce.core.errors import InputError
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings

OWN = {"data": "a.csv", "target": "y"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "Name the data"),
        ({"dataset": "adlut"}, "Did you mean 'adult'"),
        ({"dataset": "adult", **OWN}, "Give one of them"),
        ({"dataset": "adult", "target": "age"}, "--target applies to your own --data"),
        ({"dataset": "adult", "alpha": 0.5}, "Add --partition"),
        ({"dataset": "adult", "partition": "label", "alpha": 0}, "Bad alpha"),
        ({"dataset": "adult", "clients": 10**9}, "Bad clients"),
        ({"dataset": "heart", "clients": 8}, "its own clients"),
        ({"clients": 3}, "Add --dataset or --data"),
        ({"data": "a.csv"}, "--target"),
        ({**OWN, "client_column": "site", "partition": "iid"}, "--partition does not apply"),
        ({**OWN, "data": ["a.csv", "b.csv"], "clients": 2}, "--clients does not apply"),
        ({**OWN, "attackers": 2}, "without --attack"),
        ({**OWN, "attack": "flip-label"}, "Did you mean 'flip-labels'"),
        ({**OWN, "attack": "flip-labels", "attack_ratio": 2}, "between 0 and 1"),
        ({**OWN, "attack": "free-ride", "attack_ratio": 0.5}, "no effect on a free rider"),
        ({**OWN, "attack": "replicate", "attackers": 1, "attacker": ["a"]}, "Give one of them"),
    ],
)
def test_contradictory_or_useless_settings_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        load_federation(DataSettings.parse(values), seed=0)


@pytest.mark.parametrize(
    ("values", "filled"),
    [
        ({"dataset": "adult", "partition": "quantity"}, {"clients": 8, "alpha": 0.365}),
        ({"dataset": "heart", "attack": "free-ride"}, {"attackers": 1}),
        ({"dataset": "heart", "attack": "replicate", "attacker": ("hungary",)}, {"attack_ratio": 0.3}),
        ({"data": (Path("a.csv"),), "target": "y"}, {"clients": 8, "partition": "iid"}),
    ],
)
def test_resolved_settings_hold_the_defaults_and_can_be_read_back(values, filled):
    resolved = DataSettings.parse(values).resolved()
    assert resolved.model_dump(exclude_defaults=True) == values | filled
    assert DataSettings.parse(resolved.model_dump(mode="json")).model_dump() == resolved.model_dump()


def test_the_settings_import_nothing_heavy():
    code = (
        "import sys, flce.data.load.settings; print({'pandas', 'pyarrow', 'scipy', 'torch'} & {*sys.modules})"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "set()"


@pytest.mark.slow
def test_a_plain_table_loads_no_extension():
    code = (
        "import sys, flce, pandas; flce.load_table(pandas.DataFrame({'x': [0.5, 2] * 20, 'y': [0, 1] * 20}), "
        "target='y'); print([name for name in sys.modules if name.startswith('flce.extensions')])"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "[]"
