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
from flce.extensions.vertical.federation import VerticalFederation
from flce.sources.settings import Settings
from flce.sources.source import Source
from flce.valuing.owned_source import OwnedSource, open_by_owner
from flce.valuing.runner import MethodRunner, value_repeats

log = logging.getLogger("flce")


def screen(valuation: Valuation, subject: object | None, settings: Settings, progress: Progress) -> Screening:
    """Examine the clients of a finished valuation. With repeats, the first seed's training is examined."""
    if subject is None or valuation.utility == "given":
        return screen_record(valuation)
    return _examine(open_by_owner(subject, settings, progress), effects=valuation.record.by_round is None)


def value_and_screen(subject: object, settings: Settings, progress: Progress) -> tuple[Valuation, Screening]:
    """Value a subject and examine its clients. Live clients do both in the same pass over the rounds."""
    runner, value = (
        MethodRunner(subject, settings, progress),
        partial(value_repeats, subject, settings, progress),
    )
    if not runner.source.trains or runner.reads_rounds(settings.method):
        valuation = value()
        return valuation, screen(valuation, subject, settings, progress)
    valuation, screening = runner.source.together([value, partial(_examine, runner.source, effects=True)])
    return runner.source.with_costs(valuation), screening


def _examine(source: Source, *, effects: bool) -> Screening:
    """Measure and judge the clients. An error becomes a note, so that the finished valuation is kept."""
    if isinstance(source, OwnedSource):
        return _examine(source.by_name, effects=False).by_owner(source.owners.owner_of)
    rows = Screening(notes=["Rows were not compared, since only the clients hold them."])
    try:
        if isinstance(federation := getattr(source, "federation", None), Federation):
            rows = screen_rows(federation)
        elif descriptions := getattr(federation, "descriptions", None):
            rows = screen_summaries(descriptions)
        if isinstance(federation, VerticalFederation):
            reason = ": the clients of a vertical federation have no rows, labels or updates of their own."
            return _without_updates(rows, reason)
        if source.utility.reads == "federation":
            return _without_updates(rows, f": the utility {source.utility.name} trains no model.")
        if not source.has_rounds:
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
    evidence, twins = source.together([measure, partial(check_twins, source)])
    return cast(Screening, twins).before(judge(evidence))


def _examine_fitted(source: Source, rows: Screening) -> Screening:
    """Examine the clients of models that are fitted in one piece."""
    from flce.audit.detectors.fitted import measure_solo_models  # These import torch too.
    from flce.valuing.fitted_sources import FittedRows

    assert isinstance(source, FittedRows)
    if not source.is_scored:
        return _without_updates(rows, ": no model was fitted.")
    clients, (alone, judged, error) = measure_solo_models(source)
    solo = SoloModels(clients, alone, judged, error, has_extreme_targets=source.has_extreme_targets)
    notes = ["A scikit-learn model has no updates to examine.", *labels_notes(solo)]
    return rows.before(Screening(flags=list(flag_wrong_labels(solo)), notes=notes))


def _without_updates(rows: Screening, reason: str) -> Screening:
    """Rows alone can raise a flag, but they do not clear a client."""
    if rows.flags:
        return rows.before(Screening(notes=[f"No updates were examined{reason}"]))
    return Screening(notes=[f"Nobody was examined{reason}"])
