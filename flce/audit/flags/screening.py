"""Looking for free riders, harmful clients and cheats in whatever was valued."""

import logging
from functools import partial, singledispatch

from flce.audit.flags.flag import Screening
from flce.audit.flags.rows import screen_rows
from flce.audit.flags.rules import judge, screen_record
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.valuing.opening import open_source
from flce.valuing.runner import MethodRunner, value_repeats
from flce.valuing.settings import Settings
from flce.valuing.sources import Source

log = logging.getLogger("flce")


def screen(valuation: Valuation, subject: object | None, settings: Settings, progress: Progress) -> Screening:
    """Examine the clients of a finished valuation. With repeats, the first seed's training is examined."""
    if subject is None or valuation.utility == "given":
        return screen_record(valuation)
    source = open_source(subject, settings, progress)
    screening = _examine(source, effects=valuation.record.by_round is None)
    return own_checks(source, valuation).before(screening)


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
    screening = own_checks(runner.source, valuation).before(screening)
    return runner.source.with_costs(valuation), screening


@singledispatch
def own_checks(source: Source, valuation: Valuation) -> Screening:
    """Return what only this kind of source can find, once its valuation is over."""
    return Screening(notes=[])


def _examine(source: Source, *, effects: bool) -> Screening:
    """Measure and judge the clients. An error becomes a note, so that the finished valuation is kept."""
    rows = Screening(notes=["Rows were not compared, since only the clients hold them."])
    try:
        if isinstance(federation := getattr(source, "federation", None), Federation):
            rows = screen_rows(federation)
        if source.utility.reads == "federation":
            return _without_updates(rows, f": the utility {source.utility.name} trains no model.")
        from flce.audit.flags.evidence import gather  # It imports torch, which a table of utilities lacks.

        return rows.before(judge(gather(source, effects=effects)))
    except Exception as error:  # Users' own models and metrics can raise anything.
        log.warning("Clients could not be examined for flags (%s). The valuation stands.", error)
        return _without_updates(rows, f", because of an error: {error}")


def _without_updates(rows: Screening, reason: str) -> Screening:
    """Rows alone can raise a flag, but they do not clear a client."""
    if rows.flags:
        return rows.before(Screening(notes=[f"No updates were examined{reason}"]))
    return Screening(notes=[f"Nobody was examined{reason}"])
