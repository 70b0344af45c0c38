"""A study as its YAML file declares it, and as options change it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from flce.core.errors import InputError, choose
from flce.core.plugins import ENTRY_POINT_GROUPS
from flce.core.settings import Validated
from flce.core.text import as_option
from flce.data.builtin.catalogue import DATASETS
from flce.data.settings import SPLITTING
from flce.estimators.catalogue import method_names
from flce.pipelines.settings.config import read_config, typed
from flce.pipelines.studies.catalogue import CONVENTIONS, DESIGNS, STUDIES
from flce.pipelines.studies.settings import MOST_CELLS, Entries, Selection, split_entries
from flce.settings import Settings
from flce.training.execution import Execution

ATTACKING = ("attack", "attackers", "attacker", "attack_ratio")
DECLARABLE = dict.fromkeys(
    name
    for name in (*SPLITTING, "max_rows", "weighting", *ATTACKING, *Settings.model_fields)
    if name not in ("seed", "repeats", "dealt_folds", "model_options", "metric", *Execution.model_fields)
)
"""The settings that a study may set."""


def _read_settings(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError("write a mapping, such as {clients: 8}")
    settings = {}
    for key, value in given.items():
        name = key.lower().replace("-", "_")
        choose("study setting", name, DECLARABLE)
        settings[name] = _read_options(value) if name.endswith("_options") else value
    return settings


def _read_options(given: Any) -> Any:
    return {key: typed(value) for key, value in given.items()} if isinstance(given, dict) else given


def _read_varied(given: Any) -> dict[str, Any]:
    grid = {name: split_entries(values) for name, values in _read_settings(given).items()}
    if not all(grid.values()):
        raise ValueError("give each setting at least one value")
    return grid


def _read_variants(given: Any) -> dict[str, Any]:
    variants: dict[str, Any] = {}
    for entry in split_entries(given) if isinstance(given, str | list) else [None]:
        entry = {"method": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or not entry:
            raise ValueError("write a list of methods, or of mappings such as {name: mine, lr: 0.1}")
        settings = _read_settings({key: item for key, item in entry.items() if key != "name"})
        name = str(entry.get("name") or " ".join(map(str, settings.values())))
        if name in variants:
            raise ValueError(f"two are called {name!r}; give each its own `name`")
        variants[name] = settings
    return variants


class Study(Validated):
    """Its cells are every combination of a seed, a data set, a value of each varied setting and a variant."""

    name: str
    design: str
    description: str = ""
    paper: str = ""
    """The figure or table of Chen et al. (2024) that it is the counterpart of."""
    datasets: Entries = ()
    conventions: str | None = None
    """The name of the defaults by data set that it takes from `configs/conventions.yaml`."""
    seeds: int = Field(10, ge=1, le=MOST_CELLS)
    first_seed: int = Field(0, ge=0, le=2**31)
    settings: Annotated[dict[str, Any], BeforeValidator(_read_settings)] = Field({})
    vary: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_read_varied)] = Field({})
    variants: Annotated[dict[str, dict[str, Any]], BeforeValidator(_read_variants)] = Field({})
    """What is compared, by name: the settings that make each differ."""
    options: Annotated[dict[str, Any], BeforeValidator(_read_options)] = Field({})
    """Keyword arguments of the design's `measure`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        choose("design", self.design, DESIGNS)
        self.defaults_for("")
        for dataset in self.datasets:
            _check_dataset(dataset)
        if both := self.vary.keys() & {*self.settings, *self.compared}:
            raise ValueError(f"{min(both)} is both varied and set. Keep one.")
        return self

    def defaults_for(self, dataset: str) -> dict[str, Any]:
        """Return what its conventions set for a built-in data set, or a federation planted in one."""
        by_data = (
            choose("conventions", self.conventions, read_config(CONVENTIONS)) if self.conventions else {}
        )
        return dict(by_data.get(dataset.partition("+")[0], {}))

    @property
    def compared(self) -> set[str]:
        """The settings that some variant sets."""
        return {name for settings in self.variants.values() for name in settings}

    @property
    def seed_count(self) -> str:
        return "1 seed" if self.seeds == 1 else f"{self.seeds} seeds"

    def narrowed(
        self, selection: Selection, settings: Mapping[str, Any], functions: Mapping[str, Any] | None = None
    ) -> Self:
        """Apply the user's options. One that names a varied setting fixes it.

        `functions` holds the methods, by name, that the selected variants stand for if they come from Python.
        """
        for dataset in selection.dataset:
            _check_dataset(dataset)
        methods = [*method_names(), *(name for name in selection.variants if ":" in name)]
        known = {name: {"method": name} for name in methods} | self.variants
        known |= {name: {"method": function} for name, function in (functions or {}).items()}
        variants = {name: choose("variant", name, known) for name in selection.variants}
        changes = {
            "datasets": selection.dataset or self.datasets,
            "seeds": selection.seeds or self.seeds,
            "settings": self.settings | {k: v for k, v in settings.items() if k not in self.vary},
            "vary": {k: (settings[k],) if k in settings else values for k, values in self.vary.items()},
            "variants": variants or self.variants,
        }
        study = self.model_copy(update=changes)
        if name := min(settings.keys() & study.compared, default=None):
            raise InputError(
                f"The variants of {self.name} differ in {name}, so {as_option(name)} cannot set it. "
                f"Choose among them with --variants: {', '.join(self.variants)}."
            )
        typed_by_user = [*selection.variants, *settings.values()]
        for kind, code in study._named_code():
            if code not in typed_by_user and (module := code.partition(":")[0]) not in selection.trust:
                raise InputError(
                    f"The study {self.name} names the {kind} {code!r}, and a study's file runs no code "
                    f"unless you allow it. If you trust that code, add --trust {module}."
                )
        return study

    def _named_code(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and name of each plug-in that is given as `module:function`."""
        others = {"strategy": self.options.get("others")}  # An option of the design fedrandom.
        for settings in (self.settings, self.vary, others, *self.variants.values()):
            for kind in ENTRY_POINT_GROUPS:
                value = settings.get(kind)
                names = value if isinstance(value, list | tuple | dict) else [value]
                yield from ((kind, name) for name in names if isinstance(name, str) and ":" in name)


def find_studies(names: tuple[str, ...]) -> list[Study]:
    """Read bundled studies and files. `paper` stands for every counterpart of Chen et al.'s experiments."""
    paths: list[Path] = []
    for name in names:
        if name == "paper":
            paths += [path for path in STUDIES.values() if read_study(path).paper]
        elif name not in STUDIES and (Path(name).suffix or Path(name).is_file()):
            paths.append(Path(name).expanduser())
        else:
            paths.append(choose("study", name, {**STUDIES, "paper": Path()}))
    studies = [read_study(path) for path in dict.fromkeys(paths)]
    stems = [study.name.casefold() for study in studies]
    for study in studies:
        if stems.count(study.name.casefold()) > 1:
            raise InputError(f"Two studies are called {study.name}, and would share a folder. Rename one.")
    return studies


def read_study(path: Path) -> Study:
    content = read_config(path)
    if "name" in content:
        raise InputError(f"{path}: a study is named after its file. Leave out `name`.")
    if "design" not in content:
        raise InputError(f"{path} is not a study: it needs a `design`, one of {', '.join(DESIGNS)}.")
    try:
        return Study.parse({**content, "name": path.stem.strip(". ") or "study"})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check_dataset(name: str) -> None:
    if "+" in name:
        from flce.pipelines.studies.suite import check_name  # It imports pandas, which `--help` does without.

        check_name(name)
    else:
        choose("data set", name, DATASETS)
