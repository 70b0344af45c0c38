"""From what the user set to the thing to value."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.settings import Validated
from flce.data.federation import Federation
from flce.data.settings import DataSettings
from flce.games.settings import GameSettings
from flce.games.utility import needs_test
from flce.pipelines.parsing import SOURCES, Values, take
from flce.recording.settings import RecordingSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import Settings

if TYPE_CHECKING:
    from flce.core.game import Game
    from flce.training.history import History

log = logging.getLogger("flce")


class Utilities(Validated):
    utilities: Path | None = Field(None, description="Your own game: a table of `coalition,utility`.")


class Tuned(Validated):
    tuned: bool = Field(False, description="Use the best settings that `flce tune` found for this data.")


class Output(Validated):
    tracking: bool = Field(True, description="Log to MLflow.")
    experiment: str | None = Field(None, description="The MLflow experiment; by default flce.")
    output: Path | None = Field(None, description="Also save the results in this folder.")
    json_: bool = Field(False, description="Print one JSON object in place of the table.")


SECTIONS: dict[str, list[type[Validated]]] = {
    "Data": [DataSettings],
    "Training": [Training, Tuned],
    "In place of data": [Utilities, RecordingSettings],
    "Game": [GameSettings],
}
"""The flags that say what to value, which `estimate` and `compare` share."""


@dataclass(frozen=True)
class Inputs:
    source: "Federation | Game | History"
    settings: Settings
    provenance: dict[str, Any] = field(default_factory=dict)
    """The settings that made the source, for the record."""


def open_inputs(values: Values, progress: Progress) -> Inputs:
    given = [f"--{name}" for name in SOURCES if values.get(name)]
    if len(given) != 1:
        raise InputError(
            f"Give only one of {' and '.join(given)}."
            if given
            else "Say what to value: --data, --utilities, --recording or a --dataset such as tictactoe."
        )
    if values.get("utilities"):
        return _open_utilities(values)
    return _open_recording(values, progress) if values.get("recording") else _open_data(values, progress)


def open_federation(values: Values, progress: Progress, *, test: bool = True) -> tuple[Federation, Values]:
    """Load the data, and return it with its resolved settings."""
    from flce.data.load import load_federation
    from flce.pipelines.summary import show_data

    data = take(values, DataSettings)
    progress.start("Reading the data", None)
    federation = load_federation(data, take(values, Training).seed, needs_test=test)
    show_data(federation, columns=bool(data.data))
    resolved = data.resolved().model_dump(mode="json", exclude_defaults=True)
    return federation, resolved


def _open_data(values: Values, progress: Progress) -> Inputs:
    settings = take(values, Settings)
    federation, provenance = open_federation(values, progress, test=needs_test(settings))
    if take(values, Tuned).tuned:
        from flce.pipelines.tuning.studies import best_settings

        best, provenance["tuned"] = best_settings(federation, provenance, settings)
        settings = settings.replace(**best)
    return Inputs(federation, settings, provenance)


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
