"""From a study to its cells. Everything that can be checked before the work is checked here."""

import itertools
import logging
import math
import os
import platform
from collections.abc import Container
from dataclasses import replace
from importlib import metadata
from typing import Any

from flce.core import plugins
from flce.core.digests import digest, file_digest
from flce.core.errors import InputError, choose
from flce.core.options import resolve_options
from flce.core.settings import take
from flce.core.tasks import TEST_METRICS
from flce.data.attacks.catalogue import ATTACKS
from flce.data.federation import Federation
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.data.settings import SPLITTING, TableSettings
from flce.engines.catalogue import ENGINES
from flce.estimators.catalogue import built_in_methods
from flce.estimators.method import Method
from flce.models.catalogue import MODELS, is_built_in
from flce.models.fingerprint import code_digest
from flce.pipelines.studies.cell import FILES, Cell, is_timed, load_design, with_conventions
from flce.pipelines.studies.settings import MOST_CELLS
from flce.pipelines.studies.study import Study
from flce.pipelines.studies.suite import identity, plant
from flce.settings import Settings
from flce.sources.open import clients_of, with_default_utility
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training
from flce.training.strategies import STRATEGIES, build_strategy
from flce.utilities.catalogue import UTILITIES
from flce.utilities.choice import choose_utility, needs_test

NOT_SPLIT = "given"
"""The label of a varied `partition`, `clients` or `alpha` where the data come with their own clients."""
log = logging.getLogger("flce")


def expand(study: Study, allowed_model: str | None = None) -> list[Cell]:
    """Return the cells seed by seed, so that an interrupted study has covered every data set.

    Variants come last and in their order. Within a game, an exact method that stands first trains all
    coalitions in large batches, and the others find them cached.

    `allowed_model` is the one that the user gave with --model. Any other must be built in.
    """
    sources = [{"dataset": name} for name in study.datasets] if "data" not in study.settings else [{}]
    if not sources:
        raise InputError(f"The study {study.name} lists no `datasets`. Give --dataset or --data.")
    sizes = [study.seeds, len(sources), max(1, len(study.variants)), *map(len, study.vary.values())]
    if (n_cells := math.prod(sizes)) > MOST_CELLS:
        raise InputError(
            f"The study {study.name} has {n_cells:,} cells, and may have {MOST_CELLS:,}. "
            "Use fewer seeds, or split it."
        )
    try:
        first = [cell for source in sources for cell in _first_seed(study, source, allowed_model)]
    except InputError as error:
        raise InputError(f"In the study {study.name}: {error}") from None
    return [
        replace(cell, settings=cell.settings.replace(seed=seed), labels=cell.labels | {"seed": seed})
        for seed in range(study.first_seed, study.first_seed + study.seeds)
        for cell in first
    ]


def _first_seed(study: Study, source: dict[str, Any], allowed_model: str | None) -> list[Cell]:
    design = load_design(study.design)
    options = resolve_options(f"The design {study.design}", design.measure, study.options)
    reading = {k: v for k, v in study.settings.items() if k in (*FILES, *TableSettings.model_fields)}
    planted = source["dataset"] if "+" in source.get("dataset", "") else ""
    conventions = study.defaults_for(source.get("dataset", ""))
    if "metric" in study.settings:  # A user's own metric is the default utility.
        conventions.pop("utility", None)
    source = {} if planted else source
    whole = DataSettings.parse(source | reading)
    try:
        federation = plant(planted, 0)[0] if planted else load_federation(whole, 0)
        federation = with_conventions(federation, conventions)
        name, content, unreadable = federation.name, _content(federation, whole), ""
        drawn_from = identity(planted) if planted else []
    except InputError as error:
        if not (whole.dataset or planted):
            raise
        # The other data sets go on.
        federation, name, content, unreadable = None, whole.dataset or planted, None, str(error)
        drawn_from = [name]
    machine = is_timed(study.design) and _machine(take(study.settings, Execution))
    context = digest(content, metadata.version("flce"), design.VERSION, machine, *drawn_from)
    unused = SPLITTING if whole.resolved().clients is None else ()
    if any(key in unused for key in (*study.settings, *study.vary)):
        log.info("%s comes with its own clients, so it is not split as the study says.", name)

    cells = {}
    for point in itertools.product(*study.vary.values()):
        for variant, own in (study.variants or {"": {}}).items():
            values = source | study.settings | dict(zip(study.vary, point, strict=True)) | own
            values = {key: value for key, value in values.items() if key not in unused}
            data, settings = take(values, DataSettings), checked_settings(values, allowed_model)
            own_code = _check_own_code(settings, federation) if federation else ""
            if plug_ins := plug_in_digests(data, settings, options):
                own_code = digest(own_code, plug_ins)
            if study.design == "attack" and data.attack is None:
                raise InputError("The design `attack` needs an attack. Set or vary `attack`.")
            parsed = data.given() | take(values, Settings).given()
            labels = {"dataset": name, "seed": 0, **{key: parsed.get(key, NOT_SPLIT) for key in study.vary}}
            labels["variant"] = variant or settings.method
            cells[tuple(labels.values())] = Cell(
                study.design,
                data,
                settings,
                options,
                context,
                labels,
                unreadable,
                own_code,
                planted,
                conventions,
            )
    return list(cells.values())


def _content(federation: Federation, whole: DataSettings) -> list[Any]:
    """Return what stands for the data's content and their own default settings."""
    files = (*whole.data, whole.test, *whole.client_test)  # An encoding may miss an edit.
    defaults, clients = dict(federation.defaults), clients_of(federation)
    by_classes = with_default_utility(Settings(), federation.classes, clients.class_counts())[0]
    # The keys of stored cells name no utility, and those cells were never scored by AUC unasked.
    is_auc = defaults.pop("utility", by_classes.utility) == "auc"
    return [federation.digest, defaults, *map(file_digest, filter(None, files)), *["auc"] * is_auc]


def _check_own_code(settings: Settings, federation: Federation) -> str:
    """Build the user's model and metric, so that a mistake shows before the work, and return their digest."""
    if is_built_in(settings) and not settings.model_options and settings.metric is None:
        return ""
    training = Training.part_of(settings.with_defaults(federation.defaults))
    job = make_job(federation.schema, training, Execution.parse({"device": "cpu"}))
    if job.own_metric:
        choose_utility(settings, [*TEST_METRICS, job.own_metric.name])
    return job.fingerprint(federation.test and federation.test.digest)


def plug_in_digests(data: DataSettings, settings: Settings, options: dict[str, Any]) -> list[str]:
    """Digest the code of each plug-in that a cell runs, so that an edited one is not resumed."""
    strategies = [settings.strategy, *options.get("others", ())]  # The design fedrandom runs more of them.
    chosen: list[tuple[plugins.PluginKind, Any, Container[Any]]] = [
        ("method", settings.method, ["auto", *built_in_methods()]),
        ("utility", None if needs_test(settings) else settings.utility, list(UTILITIES)),
        ("attack", data.attack, ATTACKS),
        *(("strategy", strategy, list(STRATEGIES)) for strategy in strategies),
    ]
    return [
        code_digest(plugins.find(kind, choice, {}))
        for kind, choice, built_in in chosen
        if choice is not None and choice not in built_in
    ]


def _machine(execution: Execution) -> list[Any]:
    # There is no setting `refresh_cache`, but the keys of stored cells hold it.
    settings = execution.model_dump(exclude={"cache"}) | {"refresh_cache": False}
    return [platform.node(), platform.machine(), os.cpu_count(), settings]


def checked_settings(values: dict[str, Any], allowed_model: str | None) -> Settings:
    settings = take(values, Settings)
    if settings.model != allowed_model and ":" in str(settings.model):
        raise InputError(
            f"A study's file may not name the model {settings.model!r}, since that would run its code. "
            f"If you trust it, give --model {settings.model}."
        )
    if isinstance(settings.model, str) and ":" not in settings.model:
        choose("built-in model", str(settings.model), MODELS)
    choose("engine", settings.engine, {"auto": "", **ENGINES})
    if settings.metric is None:
        choose_utility(settings, TEST_METRICS)
    build_strategy(settings)
    if settings.method == "auto" or Method(settings.method, settings.method_options).samples:
        return settings
    # A budget limits only the methods that sample, so that they can be compared with an exact method.
    return Settings.parse({name: value for name, value in settings.given().items() if name != "budget"})
