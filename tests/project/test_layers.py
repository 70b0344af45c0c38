"""Imports run one way. Those inside functions, under TYPE_CHECKING and in "module:name" strings count too.

The one way upwards is such a string that names an extension, which is then imported on request.
"""

import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from tests.processes import finish, start

ROOT = Path(__file__).parents[2]
FOLDERS = {"flce": "flce", "pipelines": "flce.pipelines", "tracking": "flce.tracking"}
FACADE = "flce"
"""`flce/__init__.py` belongs to no layer: it imports a name only when that is used."""

# From the lowest layer to the highest. A part of flce imports only from lower layers.
LAYERS = [
    "core configs",
    "data",
    "models",
    "scoring joint",
    "training",
    "engines",
    "federated",
    "rounds",
    "recording evaluators",
    "games",
    "utilities",
    "estimators",
    "settings",
    "clients",
    "learners",
    "sources",
    "valuing",
    "audit",
    "live summaries testing",
    "extensions",
    "flower api",
    "tracking",
    "pipelines",
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}
ON_REQUEST = ("flce.extensions", "flce.recording.flare")
"""Rare features. The core, which is every layer below the extensions, has no import statement for them."""


@cache
def nodes(source):
    return list(ast.walk(ast.parse(source)))


def imported_names(source):
    for node in nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "This check cannot follow a relative import."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def named_modules(source):
    for node in nodes(source):
        if isinstance(node, ast.Constant) and str(node.value).startswith("flce.") and ":" in node.value:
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
def imports(find):
    """Return every pair (importer, imported) that `imported_names` or `named_modules` finds."""
    return {
        (module, module_of(name))
        for module, path in files().items()
        for name in find(path.read_text(encoding="utf-8"))
        if not name.startswith("flce.configs")
    }


def own_imports():
    strings = {pair for pair in imports(named_modules) if not pair[1].startswith(ON_REQUEST)}
    return sorted(pair for pair in imports(imported_names) | strings if pair[1] in files())


def defined_types(source):
    """Yield the top-level classes, and the names in CamelCase that are given a type."""
    for node in nodes(source)[0].body:
        match node:
            case ast.ClassDef(name=name):
                yield name
            case ast.Assign(value=ast.Call(func=ast.Name("TypeVar" | "ParamSpec"))):
                pass
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                if name.lstrip("_")[:1].isupper() and not name.isupper():
                    yield name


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


def run_alone(script):
    """Run a script in a new process, where no other test has imported anything."""
    start = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import flce"
    subprocess.run([sys.executable, "-c", start + script], check=True)


def test_the_checks_see_every_kind_of_import_and_a_circle():
    source = "if TYPE_CHECKING:\n import a\ndef f():\n from b import c\nTABLE = ['flce.d:e']"
    assert (sorted(imported_names(source)), list(named_modules(source))) == (["a", "b.c"], ["flce.d"])
    assert {
        ("flce.engines.catalogue", "flce.engines.reference"),
        ("flce.pipelines.__main__", "flce.pipelines.cli"),
    } <= set(own_imports())
    assert ("flce.tracking.store", "mlflow") in imports(imported_names)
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


def test_the_core_has_no_import_statement_for_a_rare_feature():
    assert [
        (importer, imported)
        for importer, imported in sorted(imports(imported_names))
        if imported.startswith(ON_REQUEST)
        and (importer == FACADE or LEVELS[part_of(importer)] < LEVELS["extensions"])
    ] == []


def test_a_plain_valuation_loads_no_rare_feature():
    Path("sites.csv").write_text(
        "site,dose,cured\n" + "".join(f"s{i % 2},{i % 9},{i % 9 > 4}\n" for i in range(90))
    )
    script = f"""
import sys, flce
for name in [name for name in sys.modules if name.startswith({ON_REQUEST})]:
    del sys.modules[name]  # A command has loaded it. The test above covers import statements.
federation = flce.load_table("sites.csv", target="cured", client_column="site")
for method in ("auto", "multi-round"):
    flce.estimate(federation, method=method, rounds=1, engine="batched", threads=1)
loaded = [name for name in sys.modules if name.startswith({ON_REQUEST})]
assert not loaded, loaded
"""
    assert finish(start(exec, script, {})) == 0


def test_no_class_or_type_alias_name_is_defined_twice():
    sample = "class A: ...\nPair = tuple[int, int]\n_Row: TypeAlias = int\nMOST = 1\nKind = TypeVar('Kind')"
    assert list(defined_types(sample)) == ["A", "Pair", "_Row"]
    homes = defaultdict(list)
    for module, path in files().items():
        for name in defined_types(path.read_text(encoding="utf-8")):
            homes[name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_the_project_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert listed == sorted({"flce.configs", *map(package_of, files())})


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
    importers = [importer for importer, imported in imports(imported_names) if imported == library]
    assert [module for module in importers if module == FACADE or part_of(module) not in allowed] == []


def test_tables_of_utilities_reports_and_verification_need_no_torch(flce_json):
    for method in ("shapley", "multi-round", "one-round", "levelled-blend"):
        named = ["--method", method, "--output", method]
        flce_json("estimate --dataset tictactoe --clients 3 --rounds 3 --no-tracking", *named)
    Path("table.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    run_alone("""
from flce.pipelines.cli import run

assert flce.estimate(flce.read_utilities("table.csv")).contributions == {"a": 2, "b": 3}
assert run(["estimate", "--utilities", "table.csv", "--no-tracking", "--output", "result"]) == 0
for folder in ("result", "shapley", "multi-round", "one-round", "levelled-blend"):
    assert run(["report", folder, "--pot", "10", "--output", folder]) == run(["verify", folder]) == 0
assert not {"torch", "pytorch_lightning", "numba"} & sys.modules.keys()
""")


def test_configs_hold_only_data():
    found = [path for path in (ROOT / "configs").rglob("*.*") if "__pycache__" not in path.parts]
    assert [path.name for path in found if path.suffix != ".yaml"] == ["__init__.py"]
