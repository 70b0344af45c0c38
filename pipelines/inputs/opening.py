"""From what the user set to the thing to value."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.data.settings import DataSettings
from flce.games.utility import needs_test
from flce.pipelines.settings.shared import Tuned, Utilities
from flce.pipelines.settings.values import SOURCES, Values, take
from flce.recording.settings import RecordingSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import Settings

if TYPE_CHECKING:
    from flce.core.game import Game
    from flce.data.federation import Column, Federation
    from flce.training.history import History

log = logging.getLogger("flce")


@dataclass(frozen=True)
class Inputs:
    source: "Federation | Game | History"
    settings: Settings
    provenance: dict[str, Any] = field(default_factory=dict)
    """The settings that made the source, which a result keeps so that it can be verified."""
    columns: "Sequence[Column]" = ()
    """How each column was read, if the source is a table."""


@contextmanager
def open_inputs(values: Values, progress: Progress) -> Iterator[Inputs]:
    """Yield the thing to value. It may be used only until the block ends."""
    given = [f"--{name}" for name in SOURCES if values.get(name)]
    if len(given) != 1:
        raise InputError(
            f"Give only one of {' and '.join(given)}."
            if given
            else "Say what to value: --data, --utilities, --recording or a --dataset such as tictactoe."
        )
    if values.get("utilities"):
        yield _open_utilities(values)
    elif values.get("recording"):
        yield _open_recording(values, progress)
    else:
        yield _open_data(values, progress)


def _open_data(values: Values, progress: Progress) -> Inputs:
    from flce.data.load import load_federation

    settings, data = take(values, Settings), take(values, DataSettings)
    progress.start("Reading the data", None)
    federation = load_federation(data, settings.seed, needs_test=needs_test(settings))
    test = "no test set" if federation.test is None else f"{len(federation.test):,} test rows"
    sizes = f"{len(federation.clients)} clients, {federation.sizes.sum():,} rows, {test}"
    log.info("%s: %s, %s.", federation.name, federation.task, sizes)
    provenance = data.resolved().model_dump(mode="json", exclude_defaults=True)
    if take(values, Tuned).tuned:
        from flce.pipelines.tuning.lookup import best_settings

        best, provenance["tuned"] = best_settings(federation, provenance, settings)
        settings = settings.replace(**best)
    return Inputs(federation, settings, provenance, federation.columns)


def _open_utilities(values: Values) -> Inputs:
    from flce.games.table import read_utilities

    unused = {*DataSettings.model_fields, "tuned"} - {"encoding", "decimal"}
    _refuse(values, unused, "has no effect on --utilities")
    path, table = str(take(values, Utilities).utilities), take(values, DataSettings)
    game = read_utilities(Path(path), encoding=table.encoding, decimal=table.decimal)
    return Inputs(game, take(values, Settings), {"utilities": path})


def _open_recording(values: Values, progress: Progress) -> Inputs:
    from flce.recording.reader import load_recording

    own = RecordingSettings.model_fields.keys()
    unused = {*DataSettings.model_fields, *Training.model_fields, "tuned", "empty"} - own - {"seed"}
    _refuse(values, unused, "has no effect on a --recording")
    recording = take(values, RecordingSettings)
    settings = take({name: value for name, value in values.items() if name not in own}, Settings)
    history = load_recording(recording, Execution.part_of(settings), progress)
    return Inputs(history, settings, recording.model_dump(mode="json", exclude_defaults=True))


def _refuse(values: Values, names: set[str], reason: str) -> None:
    for name in sorted(names & values.keys())[:1]:
        raise InputError(f"--{name.replace('_', '-')} {reason}. Leave it out.")
