"""Looking for free riders, harmful clients and cheats in whatever was valued."""

import logging
from functools import partial
from typing import cast

from flce.audit.detectors.flag import Screening
from flce.audit.detectors.labels import SoloModels, flag_wrong_labels, labels_notes
from flce.audit.detectors.rows import screen_rows
from flce.audit.detectors.rules import judge, screen_record
from flce.audit.detectors.summaries import screen_summaries
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.sources.features import Need
from flce.sources.open import open_source
from flce.sources.settings import Settings
from flce.sources.source import Source
from flce.valuing.runner import reads_rounds
from flce.valuing.value import value_repeats

log = logging.getLogger("flce")


def screen(valuation: Valuation, subject: object | None, settings: Settings, progress: Progress) -> Screening:
    """Examine the clients of a finished valuation. With repeats, the first seed's training is examined."""
    if subject is None or valuation.utility == "given":
        return screen_record(valuation)
    return _examine(open_source(subject, settings, progress), effects=valuation.record.by_round is None)


def value_and_screen(subject: object, settings: Settings, progress: Progress) -> tuple[Valuation, Screening]:
    """Value a subject and examine its clients. Live clients do both in the same pass over the rounds."""
    source, value = (
        open_source(subject, settings, progress),
        partial(value_repeats, subject, settings, progress),
    )
    if source.kind != "live" or reads_rounds(source, settings.method):
        source.unload()
        valuation = value()
        return valuation, screen(valuation, subject, settings, progress)
    valuation, screening = source.scheduler.together([value, partial(_examine, source, effects=True)])
    return source.scheduler.with_costs(valuation), screening


def _examine(source: Source, *, effects: bool) -> Screening:
    """Measure and judge the clients. An error becomes a note, so that the finished valuation is kept."""
    if source.owners.are_declared:
        return _examine(source.by_name(), effects=False).by_owner(source.owners.owner_of)
    rows = Screening(notes=["Rows were not compared, since only the clients hold them."])
    try:
        if isinstance(
            federation := getattr(source.clients, "data", None)
            or getattr(source.clients, "federation", None),
            Federation,
        ):
            rows = screen_rows(federation)
        elif descriptions := getattr(federation, "descriptions", None):
            rows = screen_summaries(descriptions)
        if source.offers(Need.OWN_COLUMNS):
            reason = ": the clients of a vertical federation have no rows, labels or updates of their own."
            return _without_updates(rows, reason)
        if source.utility.reads == "federation":
            return _without_updates(rows, f": the utility {source.utility.name} trains no model.")
        if not source.offers(Need.ROUNDS):
            return _examine_fitted(source, rows)
        return rows.before(_examine_rounds(source, effects=effects))
    except Exception as error:  # Users' own models and metrics can raise anything.
        log.warning("Clients could not be examined for flags (%s). The valuation stands.", error)
        return _without_updates(rows, f", because of an error: {error}")


def _examine_rounds(source: Source, *, effects: bool) -> Screening:
    from flce.audit.detectors.evidence import gather  # These import torch, which given utilities do without.
    from flce.audit.detectors.permuted_models import check_twins

    measure = partial(gather, source, effects=effects)
    if source.engine != "live":
        return judge(measure())
    evidence, twins = source.scheduler.together([measure, partial(check_twins, source)])
    return cast(Screening, twins).before(judge(evidence))


def _examine_fitted(source: Source, rows: Screening) -> Screening:
    """Examine the clients of models that are fitted in one piece."""
    from flce.audit.detectors.fitted import measure_solo_models  # These import torch too.

    if source.engine is None:
        return _without_updates(rows, ": no model was fitted.")
    clients, (alone, judged, error) = measure_solo_models(source)
    solo = SoloModels(clients, alone, judged, error, has_extreme_targets=source.clients.has_extreme_targets)
    notes = ["A scikit-learn model has no updates to examine.", *labels_notes(solo)]
    return rows.before(Screening(flags=list(flag_wrong_labels(solo)), notes=notes, examined=sorted(clients)))


def _without_updates(rows: Screening, reason: str) -> Screening:
    """Rows alone can raise a flag, but they do not clear a client."""
    if rows.flags:
        return rows.before(Screening(notes=[f"No updates were examined{reason}"]))
    return Screening(notes=[f"Nobody was examined{reason}"])
