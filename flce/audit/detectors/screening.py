"""Looking for free riders, harmful clients and cheats in whatever was valued."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from flce.audit.detectors.catalogue import DETECTORS
from flce.audit.detectors.detector import Detector
from flce.audit.detectors.effects import RoundEffects
from flce.audit.detectors.findings import Screening, vote
from flce.audit.detectors.given_utilities import GivenUtilities
from flce.audit.detectors.measuring import Measurement
from flce.audit.detectors.wrong_labels import trains_alone
from flce.core.features import Need, offers
from flce.core.owners import Owners
from flce.core.progress import Progress, each_message_once
from flce.core.valuation import Valuation
from flce.settings import Settings
from flce.sources.open import clients_of, kind_of, open_source
from flce.sources.source import Source
from flce.valuing.plan import as_valued
from flce.valuing.runner import reads_rounds
from flce.valuing.value import value_repeats

LOOKS_AT_A_FOLD = 2
log = logging.getLogger("flce")


@each_message_once()
def screen(valuation: Valuation, subject: object, settings: Settings, progress: Progress) -> Screening:
    """Examine the clients of a finished valuation, under all its seeds and in all its folds.

    The folds take turns among the seeds. If those trainings disagree, every seed is examined in every fold.
    """
    if valuation.kind == "table":
        return screen_record(valuation)
    settings = as_valued(settings, valuation)
    first = open_source(subject, settings)
    n_seeds, effects = settings.repeats if first.engine else 1, valuation.record.by_round is None
    folds_a_seed = math.ceil(LOOKS_AT_A_FOLD * first.n_folds / n_seeds)

    def examine(repeat: int, in_turn: bool) -> list[Screening]:
        """Examine the folds whose turn it is under this seed, or else all the others."""
        source = open_source(subject, settings.for_repeat(repeat), None, first.scheduler) if repeat else first
        count = len(source.each_fold())
        due = {(repeat * folds_a_seed + step) % count for step in range(folds_a_seed)}
        folds = sorted(due if in_turn else set(range(count)) - due)
        found = _screen_folds(source, folds, effects=effects and in_turn and not repeat)
        progress.advance(1)
        return found

    def each_seed(in_turn: bool) -> list[Screening]:
        progress.start("Looking for flags", n_seeds)
        tasks = [partial(examine, repeat, in_turn) for repeat in range(n_seeds)]
        return [one for seed in first.scheduler.each_repeat(tasks, retrains=False) for one in seed]

    found = each_seed(in_turn=True)
    if (
        folds_a_seed < first.n_folds
        and len({tuple(flag.client for flag in each.flags) for each in found}) > 1
    ):
        found += each_seed(in_turn=False)
    return _of_owners(first.owners, found)


@each_message_once()
def value_and_screen(
    subject: object, settings: Settings, progress: Progress, also: Callable[[Source], None] | None = None
) -> tuple[Valuation, Screening]:
    """Value a subject and then examine its clients.

    Live sites do both in the same pass over the rounds, so that they cannot tell one from the other. A site
    could cheat in any one training, so all are examined. `also` is further work that shares those passes.
    """
    found: dict[int, list[Screening]] = {}

    def examine(valued: Source) -> None:
        repeat = settings.repeat_of(valued.settings.seed)
        if repeat not in found and not reads_rounds(valued, valued.settings.method):
            source = open_source(subject, valued.settings, None, valued.scheduler)
            found[repeat] = _screen_folds(source, range(len(source.learners)), effects=not repeat)

    def at_the_sites(valued: Source) -> None:
        valued.scheduler.alongside([partial(task, valued) for task in (examine, also) if task])

    valuation = value_repeats(
        subject, settings, progress, at_the_sites if offers(kind_of(subject), Need.SITES) else None
    )
    if not found:
        return valuation, screen(valuation, subject, settings, progress)
    owners = Owners(settings.owners, clients_of(subject).names)
    return valuation, _of_owners(owners, [one for repeat in sorted(found) for one in found[repeat]])


def _screen_folds(source: Source, chosen: Sequence[int], *, effects: bool) -> list[Screening]:
    """Each of an owner's names is examined by itself. Effects are measured in the first fold alone."""
    folds, effects = source.by_name().each_fold(), effects and not source.owners.are_declared
    tasks = [partial(screen_source, folds[fold], effects=effects and not fold) for fold in chosen]
    screenings = source.scheduler.alongside(tasks)
    source.unload()
    return screenings


def _of_owners(owners: Owners, screenings: Sequence[Screening]) -> Screening:
    return vote(screenings).by_owner(owners.owner_of) if owners.are_declared else vote(screenings)


def screen_record(valuation: Valuation) -> Screening:
    """With no source at hand, only a table's clients can be examined: by the coalitions that were asked."""
    if valuation.kind != "table":
        return Screening(notes=["Nobody was examined: that needs the updates, which `flce estimate` reads."])
    detector = GivenUtilities(valuation)
    return _add_verdicts(Screening(notes=[]), detector, detector.measure())


def screen_source(
    source: Source, kinds: Sequence[type[Detector[Any]]] = DETECTORS, *, effects: bool = False
) -> Screening:
    """Run the detectors that suit one fold. An error becomes a note, so that the valuation is kept."""
    measurement = Measurement(source, _suitable(source, [*kinds, RoundEffects] if effects else kinds))
    measurement.take()
    screening = Screening(notes=[])
    for detector in (each for each in measurement.detectors if each in measurement.found):
        try:
            screening = _add_verdicts(screening, detector, measurement.found[detector])
        except Exception as error:
            measurement.errors[detector] = error
    screening.notes += why_nobody_is_cleared(source)[:1] + _report(measurement.errors)
    screening.failed = bool(measurement.errors)
    if screening.failed or not screening.examined:
        screening.examined = []
        screening.notes.append("Nobody was examined enough to be cleared for payment.")
    return screening


def why_nobody_is_cleared(source: Source) -> list[str]:
    """Return the cause and any remedy, if it is known before any work that no client can be cleared."""
    if source.offers(Need.OWN_COLUMNS):
        return ["With --vertical, clients have no rows, labels or updates of their own."]
    if source.offers(Need.TRAINING) and not _has_models(source):
        cause = f"The utility {source.utility.name} trains no model, so there are no updates to examine."
        return [cause, "Use a test metric such as accuracy."]
    if source.offers(Need.OWN_ROWS) and not (source.offers(Need.ROUNDS) or trains_alone(source)):
        cause = "In this task, only a network’s updates show wrong labels, and this model has none."
        return [cause, *["Use a torch model such as mlp."] * source.offers(Need.SINGLE_ROWS)]
    return []


def _has_models(source: Source) -> bool:
    """A utility that reads only the clients' data trains nothing, so no detector does either."""
    return source.utility.reads in ("test", "history")


def _suitable(source: Source, kinds: Sequence[type[Detector[Any]]]) -> list[Detector[Any]]:
    unmet = set() if _has_models(source) else {Need.TRAINING, Need.ROUNDS}
    offered = [kind(source) for kind in kinds if source.offers(*kind.needs) and unmet.isdisjoint(kind.needs)]
    return [detector for detector in offered if detector.applies()]


def _add_verdicts(screening: Screening, detector: Detector[Any], found: Any) -> Screening:
    """Add what one detector makes of its measures. A client keeps the first flag that it gets."""
    flags = {flag.client: flag for flag in screening.flags}
    for flag in detector.judge(found):
        flags.setdefault(flag.client, flag)
    changes: dict[str, Any] = {
        "flags": [flags[client] for client in sorted(flags)],
        "notes": [*screening.notes, *detector.note(found)],
        "examined": sorted({*screening.examined, *detector.examined(found)}),
    }
    if isinstance(detector, RoundEffects):
        changes |= {"effects": detector.by_round(found), "effects_metric": detector.metric}
    return screening.model_copy(update=changes)


def _report(errors: Mapping[Detector[Any], Exception]) -> list[str]:
    """Warn once of each distinct error, and return a note for each."""
    checks: dict[str, list[str]] = {}
    for detector, error in errors.items():
        checks.setdefault(str(error), []).append(detector.name)
    for cause in checks:
        log.warning("Clients could not be fully examined for flags (%s). The valuation stands.", cause)
    return [f"An error stopped the check of {'; '.join(names)}: {cause}" for cause, names in checks.items()]
