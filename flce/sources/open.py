"""From what a user passes to its `Source`. A new kind of source registers itself here."""

from functools import singledispatch
from typing import Any

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.extensions.vertical.federation import VerticalFederation
from flce.rounds.history import History
from flce.sources.settings import Settings
from flce.sources.source import GivenGame, RecordedTraining, Source


@singledispatch
def open_source(subject: Any, settings: Settings, progress: Progress) -> Source:
    raise InputError(
        f"Cannot value a {type(subject).__name__}. Give a federation (see load_table and load_arrays), "
        "a recording, a game, or a function together with `clients`."
    )


@open_source.register
def _open_pooled(subject: Federation, settings: Settings, progress: Progress) -> Source:
    # Torch and Lightning take seconds to import, and a table of utilities has no use for them.
    from flce.valuing.fitted_sources import open_rows

    return open_rows(subject, settings, progress)


@open_source.register
def _open_vertical(subject: VerticalFederation, settings: Settings, progress: Progress) -> Source:
    from flce.extensions.vertical.clients import JoinedData

    return JoinedData(subject, settings, progress)


open_source.register(Game, GivenGame)
open_source.register(History, RecordedTraining)
