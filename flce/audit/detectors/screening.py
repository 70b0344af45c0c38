"""Looking for free riders, harmful clients and cheats in whatever was valued."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from flce.audit.detectors.catalogue import DETECTORS
from flce.audit.detectors.detector import Detector
from flce.audit.detectors.effects import RoundEffects
from flce.audit.detectors.findings import Screening
from flce.audit.detectors.given_utilities import GivenUtilities
from flce.audit.detectors.measuring import Measurement
from flce.audit.detectors.wrong_labels import trains_alone
from flce.core.features import Need, offers
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.settings import Settings
from flce.sources.open import kind_of, open_source
from flce.sources.source import Source
from flce.valuing.runner import reads_rounds
from flce.valuing.value import value_repeats

log = logging.getLogger("flce")


def screen(valuation: Valuation, subject: object, settings: Settings, progress: Progress) -> Screening:
    """Examine the clients of a finished valuation. With repeats, the first seed's training is examined."""
    if valuation.kind == "table":
        return screen_record(valuation)
    source = open_source(subject, settings, progress)
    screening = screen_source(source, effects=valuation.record.by_round is None)
    source.unload()
    return screening


def value_and_screen(subject: object, settings: Settings, progress: Progress) -> tuple[Valuation, Screening]:
    """Value a subject and then examine its clients. Live sites do both in the same pass over the rounds."""
    value = partial(value_repeats, subject, settings, progress)
    if offers(kind_of(subject), Need.SITES):
        source = open_source(subject, settings, progress)
        if not reads_rounds(source, settings.method):
            examine = partial(screen_source, source, effects=True)
            valuation, screening = source.scheduler.together([value, examine])
            return source.scheduler.with_costs(valuation), screening
        source.unload()
    valuation = value()
    return valuation, screen(valuation, subject, settings, progress)


def screen_record(valuation: Valuation) -> Screening:
    """With no source at hand, only a table's clients can be examined: by the coalitions that were asked."""
    if valuation.kind != "table":
        return Screening(notes=["Nobody was examined: that needs the updates, which `flce estimate` reads."])
    detector = GivenUtilities(valuation)
    return _add_verdicts(Screening(notes=[]), detector, detector.measure())


def screen_source(
    source: Source, kinds: Sequence[type[Detector[Any]]] = DETECTORS, *, effects: bool = False
) -> Screening:
    """Run the detectors that suit a source. An error becomes a note, so that the valuation is kept."""
    if source.owners.are_declared:
        return screen_source(source.by_name(), kinds).by_owner(source.owners.owner_of)
    measurement = Measurement(source, _suitable(source, [*kinds, RoundEffects] if effects else kinds))
    measurement.take()
    screening = Screening(notes=[])
    for detector in (each for each in measurement.detectors if each in measurement.found):
        try:
            screening = _add_verdicts(screening, detector, measurement.found[detector])
        except Exception as error:
            measurement.errors[detector] = error
    screening.notes += why_nobody_is_cleared(source)[:1] + _report(measurement.errors)
    if measurement.errors or not screening.examined:  # A check that failed might have flagged anybody.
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
    if source.kind == "scikit-learn" and not trains_alone(source):
        cause = "In a multi-class task, only updates show wrong labels, and a scikit-learn model has none."
        return [cause, "Use a torch model such as mlp."]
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
