"""The settings that several commands share."""

from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated
from flce.data.load.settings import DataSettings
from flce.extensions.vertical.settings import VerticalSettings
from flce.live.protocol.settings import LiveSettings
from flce.recording.settings import RecordingSettings
from flce.summaries.settings import SummaryFiles
from flce.training.settings import Training
from flce.utilities.settings import GameSettings


class UtilitiesFile(Validated):
    utilities: Path | None = Field(None, description="Your own game: a table of `coalition,utility`.")


class Tuned(Validated):
    tuned: bool = Field(False, description="Use the best settings that `flce tune` found for this data.")


class Stored(Validated):
    result: str | None = Field(None, description="A run's id, or a folder that --output wrote.")


class Output(Validated):
    tracking: bool = Field(True, description="Log to MLflow.")
    experiment: str | None = Field(None, description="The MLflow experiment; by default flce.")
    output: Path | None = Field(None, description="Also save the results in this folder.")
    json_: bool = Field(False, description="Print one JSON object in place of the table.")


SECTIONS: dict[str, list[type[Validated]]] = {
    "Data": [DataSettings, VerticalSettings],
    "Without pooling the rows": [LiveSettings, SummaryFiles],
    "Training": [Training, Tuned],
    "In place of data": [UtilitiesFile, RecordingSettings],
    "Game": [GameSettings],
}
"""The options that say what to value, which `estimate` and `compare` share."""
