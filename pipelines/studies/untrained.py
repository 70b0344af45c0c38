"""A study's cells on saved utility tables, which stand in place of its data, seeds and training."""

import itertools
import logging
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from flce.core.digests import digest
from flce.core.errors import InputError, choose
from flce.core.settings import take
from flce.core.text import as_option, listed
from flce.data.load.settings import DataSettings
from flce.estimators.method import Method
from flce.pipelines.settings.values import Values
from flce.pipelines.studies.cell import Cell, load_design
from flce.pipelines.studies.grid import checked_settings, plug_in_digests
from flce.pipelines.studies.saved_games import ON_ONE_GAME, SavedGame
from flce.pipelines.studies.settings import Selection
from flce.pipelines.studies.study import Study
from flce.settings import Settings
from flce.training.execution import Execution

log = logging.getLogger("flce")


def on_saved_games(
    study: Study, games: Sequence[SavedGame], selection: Selection, given: Values
) -> tuple[Study, list[Cell]]:
    """Return the study as it is then run, and its cells. `given` holds the user's settings."""
    design = load_design(study.design)
    if not hasattr(design, "tabulate"):
        raise InputError(
            f"{study.name} needs more than utility tables. Leave out --utilities, or run ground-truth."
        )
    for name in sorted(given.keys() - ON_ONE_GAME - Execution.model_fields.keys()):
        raise InputError(f"The utilities are given, so {as_option(name)} has no effect. Leave it out.")
    games = _selected(games, selection)
    shared = {name: value for name, value in study.settings.items() if name in ON_ONE_GAME}
    vary = {name: values for name, values in study.vary.items() if name in ON_ONE_GAME}
    points = [dict(zip(vary, point, strict=True)) for point in itertools.product(*vary.values())]
    variants = _runnable(study, [shared | point for point in points], is_chosen=bool(selection.variants))

    cells, data, version = [], DataSettings(), metadata.version("flce")
    for point, (variant, own) in itertools.product(points, variants.items()):
        settings = checked_settings(shared | point | own, None)
        varied = take(point, Settings).model_dump(include={*point})
        code = plug_in_digests(data, settings, {})
        for saved in games:
            entry, context = saved.entry, digest(saved.digest, version, design.VERSION, code)
            labels: Values = {"dataset": entry.dataset, "seed": entry.seed, **entry.varied}
            labels |= {**varied, "variant": variant or settings.method}
            seeded = settings.replace(seed=entry.seed)
            cells.append(Cell(study.design, data, seeded, {}, context, labels, saved=saved))
    entries = [saved.entry for saved in games]
    as_run = {
        "datasets": tuple(dict.fromkeys(entry.dataset for entry in entries)),
        "seeds": len({entry.seed for entry in entries}),
        "first_seed": min(entry.seed for entry in entries),
        "settings": shared,
        "vary": {k: (*dict.fromkeys(str(e.varied[k]) for e in entries),) for k in entries[0].varied} | vary,
        "variants": variants,
    }
    return study.model_copy(update=as_run), cells


def _selected(games: Sequence[SavedGame], selection: Selection) -> list[SavedGame]:
    datasets = dict.fromkeys(saved.entry.dataset for saved in games)
    for name in selection.dataset:
        choose("saved data set", name, datasets)
    games = [saved for saved in games if saved.entry.dataset in (selection.dataset or datasets)]
    seeds = sorted({saved.entry.seed for saved in games})
    if len(seeds) < (selection.seeds or 0):
        raise InputError(
            f"--seeds asks for {selection.seeds}, and the utility tables have {len(seeds)}. "
            "Lower it, or leave out --utilities to train more."
        )
    return [saved for saved in games if saved.entry.seed in seeds[: selection.seeds]]


def _runnable(study: Study, points: list[Values], *, is_chosen: bool) -> dict[str, dict[str, Any]]:
    """Return the variants that need only a table. To have chosen any other is a mistake."""
    variants = study.variants or {"": {}}
    others = [name for name, own in variants.items() if any(_needs_more(point | own) for point in points)]
    names = listed([name or study.name for name in others], 5)
    if others and (is_chosen or len(others) == len(variants)):
        raise InputError(
            f"Utility tables cannot serve {names}: they hold no rounds, no rows and no other game. "
            "Choose other --variants, or leave out --utilities."
        )
    if others:
        log.info("Left out, since they need more than utility tables: %s.", names)
    return {name: own for name, own in variants.items() if name not in others}


def _needs_more(values: Values) -> bool:
    if values.keys() - ON_ONE_GAME:
        return True
    if values.get("method", "auto") == "auto":
        return False
    method = Method(values["method"], values.get("method_options", {}))
    return method.reads_rounds or method.traits.cuts_shards
