"""Imports run one way. Those inside functions, under TYPE_CHECKING and in catalogues' strings count too."""

import ast
import graphlib
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"flce": "flce", "pipelines": "flce.pipelines", "tracking": "flce.tracking"}
FACADE = "flce"
"""`flce/__init__.py` may import from any layer, since it does so only when a name is used."""

# From the lowest layer to the highest. A part of flce imports only from lower layers.
LAYERS = [
    "core configs",
    "data",
    "models",
    "training",
    "engines",
    "federated",
    "recording evaluators",
    "cluster",
    "games",
    "estimators",
    "valuing",
    "audit flower",
    "live testing",
    "api",
    "tracking",
    "pipelines",
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "This check cannot follow a relative import."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("flce.") and ":" in node.value:
            yield node.value.partition(":")[0]


@cache
def files():
    """Return each module's file by its name."""
    found = {}
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            found[".".join([package, *parts]).removesuffix(".__init__")] = path
    return found


def module_of(name):
    """Return the module that holds an imported name. For another project's, return its top package."""
    return name if name in files() or "." not in name else module_of(name.rpartition(".")[0])


@cache
def imports():
    """Return every pair (importer, imported)."""
    return sorted(
        {
            (module, module_of(name))
            for module, path in files().items()
            for name in imported_names(path.read_text(encoding="utf-8"))
            if not name.startswith("flce.configs")
        }
    )


def own_imports():
    return [(importer, imported) for importer, imported in imports() if imported in files()]


def part_of(module):
    return module.split(".")[1]


def package_of(module):
    return module if files()[module].stem == "__init__" else module.rpartition(".")[0]


def circle(pairs):
    """Return a circle among pairs (importer, imported), or [] if there is none."""
    sorter = graphlib.TopologicalSorter()
    for importer, imported in pairs:
        if importer != imported:
            sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_the_checks_see_every_kind_of_import_and_a_circle():
    source = "if TYPE_CHECKING:\n import a\ndef f():\n from b import c\nTABLE = ['flce.d:e']"
    assert sorted(imported_names(source)) == ["a", "b.c", "flce.d"]
    assert {
        ("flce.sources.open", "flce.valuing.fitted_sources"),
        ("flce.engines.catalogue", "flce.engines.reference"),
        ("flce.pipelines.__main__", "flce.pipelines.cli"),
        ("flce.tracking.store", "mlflow"),
    } <= set(imports())
    assert set(circle(["ab", "bc", "ca", "cd"])) == set("abc")


def test_a_layer_imports_only_from_those_below():
    assert {part_of(module) for module in files() if module != FACADE} <= LEVELS.keys()
    upwards = [
        (importer, imported)
        for importer, imported in own_imports()
        if FACADE not in (importer, imported)
        and part_of(importer) != part_of(imported)
        and LEVELS[part_of(imported)] >= LEVELS[part_of(importer)]
    ]
    assert upwards == []


def test_nothing_imports_the_facade():
    assert [importer for importer, imported in own_imports() if imported == FACADE] == []


def test_no_files_import_each_other_in_a_circle():
    assert circle(own_imports()) == []


def test_no_packages_import_each_other_in_a_circle():
    """A package and its subpackage count as two. The layers already rule out circles between two parts.

    The table of engines is left out: it has no import of a subpackage, only the names to find engines by.
    """
    pairs = [pair for pair in own_imports() if FACADE not in pair and pair[0] != "flce.engines.catalogue"]
    circles = {}
    for part in LEVELS:
        within = [pair for pair in pairs if {*map(part_of, pair)} == {part}]
        circles[part] = circle((package_of(importer), package_of(imported)) for importer, imported in within)
    assert {part: found for part, found in circles.items() if found} == {}


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("mlflow", {"tracking"}),
        ("optuna", {"pipelines"}),
        ("click", {"pipelines", "tracking"}),
        ("rich", {"pipelines", "tracking"}),
        ("pipelines", set()),
        ("tracking", set()),
    ],
)
def test_only_the_top_layers_import_these(library, allowed):
    importers = [importer for importer, imported in imports() if imported == library]
    assert [module for module in importers if module == FACADE or part_of(module) not in allowed] == []


def test_tables_of_utilities_reports_and_verification_need_no_torch(flce_json):
    for method in ("shapley", "multi-round", "one-round", "levelled-blend"):
        named = ["--method", method, "--output", method]
        flce_json("estimate --dataset tictactoe --clients 3 --rounds 3 --no-tracking", *named)
    Path("table.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    script = """
import sys, flce
from flce.pipelines.cli import run

assert flce.estimate(flce.read_utilities("table.csv")).contributions == {"a": 2, "b": 3}
assert run(["estimate", "--utilities", "table.csv", "--no-tracking", "--output", "result"]) == 0
for folder in ("result", "shapley", "multi-round", "one-round", "levelled-blend"):
    assert run(["report", folder, "--pot", "10", "--output", folder]) == run(["verify", folder]) == 0
assert not {"torch", "pytorch_lightning", "numba"} & sys.modules.keys()
"""
    path = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    subprocess.run([sys.executable, "-c", path + script], check=True)


def test_configs_hold_only_data():
    found = [path for path in (ROOT / "configs").rglob("*.*") if "__pycache__" not in path.parts]
    assert [path.name for path in found if path.suffix != ".yaml"] == ["__init__.py"]
