"""From a study to its cells. Everything that can be checked before the work is checked here."""

import itertools
import logging
import math
import os
import platform
from importlib import metadata
from typing import Any

from flce.data.federation import digest
from flce.data.load import load_federation
from flce.data.settings import DataSettings, TableSettings
from flce.engines.settings import Execution
from flce.errors import InputError, choose
from flce.estimators.method import Method
from flce.models.catalogue import MODELS
from flce.pipelines.flags import take
from flce.pipelines.studies.cell import Cell, load_design
from flce.pipelines.studies.settings import MOST_CELLS
from flce.pipelines.studies.study import SPLITTING, Study
from flce.settings import Settings
from flce.training.metric_names import METRICS
from flce.training.strategies import build_strategy
from flce.utility import choose_utility
from flce.validation import resolve_options

NOT_SPLIT = "given"
"""The label of a varied `partition`, `clients` or `alpha` where the data come with their own clients."""
log = logging.getLogger("flce")


def expand(study: Study) -> list[Cell]:
    """Return the cells seed by seed, so that an interrupted study has covered every data set.

    Variants come last and in their order. Within a game, an exact method that stands first trains all
    coalitions in large batches, and the others find them cached.
    """
    sources = [{"dataset": name} for name in study.datasets] if "data" not in study.settings else [{}]
    if not sources:
        raise InputError(f"The study {study.name} lists no `datasets`. Give --dataset or --data.")
    sizes = [study.seeds, len(sources), max(1, len(study.variants)), *map(len, study.vary.values())]
    if math.prod(sizes) > MOST_CELLS:
        raise InputError(
            f"The study {study.name} has {math.prod(sizes):,} cells, and may have {MOST_CELLS:,}. "
            "Use fewer seeds, or split it."
        )
    try:
        first = [cell for source in sources for cell in _first_seed(study, source)]
    except InputError as error:
        raise InputError(f"In the study {study.name}: {error}") from None
    return [
        Cell(c.design, c.data, c.settings.replace(seed=seed), c.options, c.context, c.labels | {"seed": seed})
        for seed in range(study.seeds)
        for c in first
    ]


def _first_seed(study: Study, source: dict[str, Any]) -> list[Cell]:
    design = load_design(study.design)
    options = resolve_options(f"The design {study.design}", design.measure, study.options)
    reading = {k: v for k, v in study.settings.items() if k in ("data", "test", *TableSettings.model_fields)}
    whole = DataSettings.parse(source | reading)
    name, content = _identify(whole)
    machine = getattr(design, "TIMED", False) and _machine(take(study.settings, Execution))
    context = digest(content, metadata.version("flce"), design.VERSION, machine)
    unused = SPLITTING if whole.resolved().clients is None else ()
    if any(key in unused for key in (*study.settings, *study.vary)):
        log.info("%s comes with its own clients, so it is not split as the study says.", name)

    cells = {}
    for point in itertools.product(*study.vary.values()):
        for variant, own in (study.variants or {"": {}}).items():
            values = source | study.settings | dict(zip(study.vary, point, strict=True)) | own
            values = {key: value for key, value in values.items() if key not in unused}
            data, settings = take(values, DataSettings), take(values, Settings)
            _check(settings)
            parsed = data.given() | settings.given()
            labels = {"dataset": name, "seed": 0, **{key: parsed.get(key, NOT_SPLIT) for key in study.vary}}
            labels["variant"] = variant or settings.method
            cells[tuple(labels.values())] = Cell(study.design, data, settings, options, context, labels)
    return list(cells.values())


def _identify(whole: DataSettings) -> tuple[str, Any]:
    """Return the data's name, and what stands for their content and their own default settings."""
    try:
        federation = load_federation(whole, 0)
    except InputError:
        if whole.dataset is None:
            raise
        return whole.dataset, None  # Its cells will fail with this message, and the other data sets go on.
    return federation.name, [federation.digest, dict(federation.defaults)]


def _machine(execution: Execution) -> list[Any]:
    return [platform.node(), platform.machine(), os.cpu_count(), execution.model_dump(exclude={"cache"})]


def _check(settings: Settings) -> None:
    choose("built-in model", str(settings.model), MODELS)  # Naming any other would import and run its code.
    if settings.method != "auto":
        Method(settings.method, settings.method_options)
    choose_utility(settings, [metric for metrics in METRICS.values() for metric in metrics])
    build_strategy(settings)
