"""The bundled studies, and the designs that a study can have.

A design is a module with:

- `measure(cell, *, option=default)`, which returns a cell's rows as plain values and writes nothing;
- `report(rows, study)`, which returns its `Findings`: the headline results, tables and figures;
- `VERSION`, to be raised whenever `measure` would return something else;
- `tabulate(study, done)`, if it can return its cells' games, and `measure` then takes cells with those;
- `TIMED = True` if its rows are timings, and so depend on the machine.
"""

from importlib.resources import files
from pathlib import Path

DESIGNS = {
    "removal": "flce.pipelines.studies.removal",
    "attack": "flce.pipelines.studies.attack",
    "timing": "flce.pipelines.studies.timing",
    "volatility": "flce.pipelines.studies.volatility",
    "ground-truth": "flce.pipelines.studies.ground_truth",
    "fedrandom": "flce.pipelines.studies.fedrandom",
    "causes": "flce.pipelines.studies.causes",
}
_FILES = Path(str(files("flce.configs") / "studies")).glob("*.yaml")
STUDIES = dict(sorted((path.stem, path) for path in _FILES))
CONVENTIONS = Path(str(files("flce.configs") / "conventions.yaml"))
