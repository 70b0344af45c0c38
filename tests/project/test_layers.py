import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imports(path):
    """Every module that a file imports, at any depth or through a catalogue's "module:name"."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this check cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("flce.") and ":" in node.value:
            yield node.value.partition(":")[0]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        (
            "flce",
            ["flce.pipelines", "flce.tracking", "pipelines", "tracking", "mlflow", "optuna", "click", "rich"],
        ),
        ("tracking", ["flce.pipelines", "pipelines", "optuna"]),
        ("pipelines", ["mlflow"]),
    ],
)
def test_a_layer_imports_nothing_above_it(folder, forbidden):
    found = {(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path)}
    assert len(found) > 20
    assert [
        (path, name) for path, name in found if f"{name}.".startswith(tuple(f"{f}." for f in forbidden))
    ] == []


def test_configs_hold_only_data():
    files = [path for path in (ROOT / "configs").rglob("*.*") if "__pycache__" not in path.parts]
    assert [path.name for path in files if path.suffix != ".yaml"] == ["__init__.py"]
