"""From what a user passes to its `Source`."""

import logging
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from flce.clients.clients import Clients
from flce.clients.scheduler import Scheduler
from flce.core.errors import InputError
from flce.core.features import Need, SourceKind, offers, require, require_settings
from flce.core.game import Game
from flce.core.owners import Owners
from flce.core.progress import Progress
from flce.data.federation import Deal, Federation
from flce.learners.learner import Learner
from flce.rounds.history import History
from flce.settings import MethodSettings, Settings
from flce.sources.source import Source
from flce.training.settings import Training
from flce.utilities.choice import Utility, choose_utility, default_for_classes, extra_metric, needs_test

ALWAYS_APPLY = {*MethodSettings.model_fields, "seed"}
UTILITY_SETTINGS = {"utility", "utility_options"}
NAMES = {"model", "strategy", "strategy_options", "engine"}
"""The training settings that name something, and so can be mistyped."""
FEATURE_OF_UTILITY = {
    "history": "update utilities",
    "federation": "row utilities",
    "columns": "column utilities",
}
"""By what a utility reads."""

log = logging.getLogger("flce")


def open_source(
    subject: object,
    settings: Settings,
    progress: Progress | None = None,
    scheduler: Scheduler | None = None,
    *,
    keeps_utility: bool = False,
) -> Source:
    """Return the source for a game, a recording, or anything that `clients_of` takes.

    It may share the `scheduler` of another source of the same clients. Clients that were made from that
    source's need `keeps_utility`, or their other mix of classes could choose another default.
    """
    if isinstance(subject, Game):
        return _open_table(subject, settings)
    if isinstance(subject, History):
        return _open_recording(subject, settings)
    return _open_clients(clients_of(subject), settings, progress or Progress(), scheduler, keeps_utility)


def open_beside(source: Source, clients: Clients, **changes: Any) -> Source:
    """Return the source of clients that were made from a source's own, with its seed and utility."""
    settings = source.settings.replace(dealt_folds=None, absent=None, **changes)
    return open_source(clients, settings, source.scheduler.progress, source.scheduler, keeps_utility=True)


def kind_of(subject: object) -> SourceKind:
    """Return the kind of source that a subject makes, whatever the model."""
    if isinstance(subject, Game):
        return "table"
    return "recording" if isinstance(subject, History) else clients_of(subject).kind


@singledispatch
def clients_of(subject: object) -> Clients:
    """Return a federation's clients. Each kind of federation registers itself where it is loaded."""
    if isinstance(subject, Clients):
        return subject
    raise InputError(
        f"Cannot value a {type(subject).__name__}. Give a federation (see load_table and load_arrays), "
        "a recording, a game, or a function together with `clients`."
    )


@clients_of.register
def _pooled_clients(subject: Federation) -> Clients:
    from flce.clients.pooled import PooledClients  # It imports torch, which a table does without.

    return PooledClients(subject)


@singledispatch
def learner_of(clients: Clients, settings: Settings, progress: Progress) -> Learner:
    """Return the learner of the model that the settings name, unless a kind of clients registers its own."""
    from flce.learners.catalogue import choose_learner  # It imports torch too.

    return choose_learner(clients, settings, progress)


def with_default_utility(
    settings: Settings, classes: Sequence[str], counts: np.ndarray | None
) -> tuple[Settings, str | None]:
    """If the classes are uneven and no utility is named, name one. Return the settings, and the reason."""
    if settings.utility or settings.utility_options or settings.metric or counts is None:
        return settings, None
    found = default_for_classes(classes, counts)
    return (settings.replace(**found[0]), found[1]) if found else (settings, None)


def _open_clients(
    loaded: Clients,
    settings: Settings,
    progress: Progress,
    scheduler: Scheduler | None,
    keeps_utility: bool,
) -> Source:
    require_settings(loaded.kind, dict(settings))
    settings = settings.with_defaults(loaded.schema.defaults)
    is_scored = needs_test(settings) and loaded.has_test
    utility = None if is_scored else choose_utility(settings, ())
    counts = None if keeps_utility else loaded.class_counts()
    settings, why_utility = with_default_utility(settings, loaded.schema.classes, counts)

    if settings.dealt_folds and not loaded.can_deal:
        raise InputError("Only rows that flce held out at random can be dealt into folds. Give no test set.")
    clients = loaded.dealt(Deal(settings.dealt_folds, settings.seed)) if settings.dealt_folds else loaded
    scheduler, (first_fold, *other_folds) = (
        scheduler or clients.scheduler(settings, progress),
        clients.folds(),
    )
    first = learner_of(first_fold, settings, scheduler.progress)
    require_settings(first.kind, dict(settings))
    learners = [first, *(type(first)(fold, settings, scheduler.progress) for fold in other_folds)]
    if utility:
        require(first.kind, FEATURE_OF_UTILITY[utility.reads])
    else:
        evaluator = first.evaluator
        utility = choose_utility(settings, evaluator.metrics, evaluator.scored_on.own_metric)
        learners = _with_varied_targets(learners)

    applies, engine = ALWAYS_APPLY | UTILITY_SETTINGS, None
    if utility.reads in ("test", "history"):
        applies |= (Settings.model_fields.keys() - Training.model_fields.keys()) | first.training_settings
        applies -= {"absent"} if is_scored else {"absent", "empty", "checkpoint"}
        engine = first.engine
    elif offers(first.kind, Need.ROUNDS) and settings.model_fields_set & NAMES:
        _ = first.engine  # Nothing is trained, but a mistyped name is an error.
    return Source(
        kind=first.kind,
        settings=settings,
        utility=utility,
        applies=applies,
        owners=Owners(settings.owners, clients.names, settings.absent),
        scheduler=scheduler,
        clients=clients,
        loaded=loaded,
        learners=learners,
        engine=engine,
        why_utility=why_utility,
    )


def _with_varied_targets(learners: list[Learner]) -> list[Learner]:
    """Leave out the folds whose test rows all have one target, as can happen if a class is rare."""
    kept = [each for each in learners if each.evaluator.scored_on.targets.varies(each.clients.schema)]
    if not kept:
        n_rows = learners[0].evaluator.scored_on.targets.n_rows
        raise InputError(
            f"The target has a single value in all {n_rows} test rows, which cannot tell good models from "
            "bad. Give a larger test set with --test."
        )
    if len(kept) < len(learners):
        log.warning(
            "Left out %d of %d folds, whose test rows all have one target and so cannot tell good models "
            "from bad. Use fewer --folds to have every row tested.",
            *(len(learners) - len(kept), len(learners)),
        )
    return kept


def _open_recording(history: History, settings: Settings) -> Source:
    applies = ALWAYS_APPLY | UTILITY_SETTINGS
    require_settings("recording", dict(settings))
    for name in settings.unused(applies):
        raise InputError(
            f"The training is recorded, so {name} has no effect here. Leave it out; open_recording takes "
            "the rounds, the strategy, the model and the metric."
        )
    if settings.utility is None and not history.metrics:
        settings = settings.replace(utility="levelled-cosine")
    why_utility = None
    if test_set := history.scorer.test_set:
        if test_set.class_counts and not test_set.own_metric:
            settings, why_utility = with_default_utility(
                settings, test_set.schema.classes, test_set.targets.sums
            )
        if extra := extra_metric(settings, test_set.schema):
            history = history.with_changes(scorer=history.scorer.with_metric(extra))
    if needs_test(settings) and not history.metrics:
        raise InputError(history.scorer.why_unscored)
    utility = choose_utility(settings, history.metrics, history.scorer.own_metric)
    if utility.reads != "test":
        require("recording", FEATURE_OF_UTILITY[utility.reads])
    return Source(
        kind="recording",
        settings=settings,
        utility=utility,
        applies=applies,
        owners=Owners(settings.owners, history.clients),
        scheduler=Scheduler(None, Progress()),
        recording=history,
        why_utility=why_utility,
    )


def _open_table(game: Game, settings: Settings) -> Source:
    require_settings("table", dict(settings))
    if not needs_test(settings):
        require("table", FEATURE_OF_UTILITY[choose_utility(settings, ()).reads])
    for name in settings.unused(ALWAYS_APPLY | {"absent"}):
        raise InputError(f"The utilities are given, so {name} has no effect. Leave it out.")
    return Source(
        kind="table",
        settings=settings,
        utility=Utility("given", "game"),
        applies=ALWAYS_APPLY,
        owners=Owners(settings.owners, game.clients, settings.absent),
        scheduler=Scheduler(None, Progress()),
        table=game,
    )
