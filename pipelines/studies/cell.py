"""A cell: the unit of a study that is run, stored and retried on its own."""

import importlib
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

from flce.core.digests import digest
from flce.core.valuation import Valuation
from flce.data.attacks.settings import attack_as_set
from flce.data.federation import Federation
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.pipelines.studies.catalogue import DESIGNS
from flce.pipelines.studies.saved_games import SavedGame
from flce.pipelines.studies.study import ATTACKING
from flce.pipelines.studies.suite import plant
from flce.settings import Settings
from flce.training.execution import Execution
from flce.valuing.runner import MethodRunner

FILES = ("data", "test", "client_test")
"""The settings that name files. A cell's key holds their content, and not their paths."""
CellRows = list[dict[str, Any]]


@dataclass(frozen=True)
class Cell:
    """Plain data that can be sent to another process."""

    design: str
    data: DataSettings
    settings: Settings
    options: dict[str, Any]
    context: str
    """A digest of what else the result depends on: the data's content, the version of flce, and so on."""
    labels: dict[str, Any] = field(compare=False)
    """Its place in a study: `dataset`, `seed`, each varied setting, and `variant`."""
    unreadable: str = ""
    """Why its data set cannot be loaded, so that a dead download is not tried again for every cell."""
    own_code: str = ""
    """A digest that covers the user's own model, metric and plug-ins. It is empty if the cell has none."""
    planted: str = ""
    """The name of a federation of the suite, which then stands in place of `data`."""
    conventions: dict[str, Any] = field(default_factory=dict)
    """Defaults that the study adds to those of the data."""
    saved: SavedGame | None = field(default=None, compare=False)
    """A utility table, which then stands in place of the data and the training. `context` covers it."""
    resume: bool = field(default=True, compare=False)
    """Whether it may read parts of its result that were stored before."""

    @cached_property
    def key(self) -> str:
        """Digest all that the result depends on. Studies that hold the same cell share it."""
        data = self.data.resolved().model_dump(mode="json", exclude_defaults=True, exclude={*FILES})
        # A value equal to the general default still overrides a data set's own, so `unset` is what counts.
        settings = self.settings.model_dump(
            mode="json", exclude_unset=True, exclude={*Execution.model_fields}
        )
        own_code = [self.own_code] if self.own_code else []
        # Stored cells of this option may come from weights that left the last round out.
        linear = ["last round counts"] if self.settings.method_options.get("combine") == "linear" else []
        return digest(self.design, data, settings, self.options, self.context, *own_code, *linear)

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.labels.items())

    @property
    def honest(self) -> DataSettings:
        """The same data without the attack."""
        return DataSettings.parse({k: v for k, v in self.data.given().items() if k not in ATTACKING})

    def federation(self) -> Federation:
        if self.planted:
            return with_conventions(plant(self.planted, self.settings.seed)[0], self.conventions)
        own_code = "" if self.data.attack is None else self.own_code  # Only an attack can change the data.
        loaded = _federation(self.data.resolved(), self.honest, self.settings.seed, self.context + own_code)
        return with_conventions(loaded, self.conventions)

    def runner(self, **changes: Any) -> MethodRunner:
        """Open the cell's game under changed settings. Another seed leaves the clients' data as it is."""
        return MethodRunner(
            self.saved.game if self.saved else self.federation(), self.settings.replace(**changes)
        )

    def value(self, **changes: Any) -> Valuation:
        return run_method(self.runner(**changes))


def with_conventions(federation: Federation, conventions: dict[str, Any]) -> Federation:
    return replace(federation, defaults={**federation.defaults, **conventions})


def run_method(runner: MethodRunner, *, in_detail: bool = False) -> Valuation:
    settings = runner.settings
    method, options = settings.method, settings.method_options
    return runner.value(method, budget=settings.budget, options=options, in_detail=in_detail)


def load_design(name: str) -> ModuleType:
    return importlib.import_module(DESIGNS[name])


def is_timed(design: str) -> bool:
    return getattr(load_design(design), "TIMED", False)


@lru_cache(maxsize=2)
def _federation(data: DataSettings, honest: DataSettings, seed: int, context: str) -> Federation:
    """Neighbouring cells share a federation. `context` is in the key, so that an edit is noticed."""
    if data.attack is None:
        return load_federation(data, seed)
    return attack_as_set(_federation(honest.resolved(), honest, seed, context), data, seed)
