"""What a result was computed from, opened again for verification.

A result is somebody else's text. It supplies plain settings, but never a file to read, code to import or an
address to connect to: those come from the verifier's own command line.
"""

import logging

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.settings import DataSettings
from flce.games.settings import GameSettings
from flce.pipelines.inputs import Inputs, open_inputs
from flce.pipelines.parsing import PATHS, SOURCES, Values, take
from flce.recording.settings import RecordingSettings
from flce.training.execution import Execution
from flce.training.settings import Training

log = logging.getLogger("flce")


def reopen(valuation: Valuation, values: Values, progress: Progress) -> Inputs:
    logged = {name: value for name, value in valuation.settings.items() if value is not None}
    for name in SOURCES:
        if logged.get(name) and not values.get(name):
            raise InputError(f"This result was computed from --{name} {logged[name]}. Give --{name}.")
    if not any(logged.get(name) for name in SOURCES):
        log.info("This result was saved from Python, so its data is loaded as your flags alone say.")
    for name in ("model", "metric"):
        if name in logged and name not in values and (name == "metric" or logged[name] not in ("mlp", "cnn")):
            raise InputError(
                f"This result used the {name} {logged[name]!r}, and verify runs no code that a result names. "
                f"If you trust that code, name it yourself with --{name}."
            )
    if "test" in logged and "test" not in values:
        raise InputError(f"This result was scored on the test set {logged['test']}. Give yours with --test.")
    plain = {
        name
        for kind in (DataSettings, Training, GameSettings, RecordingSettings)
        for name in kind.model_fields
    }
    plain -= {*PATHS, "encoding", "decimal"}  # The verifier's copy may be saved in another way.
    settings = {name: value for name, value in logged.items() if name in plain}
    if valuation.engine and take(values, Execution).device in ("auto", "cpu"):
        settings["engine"] = valuation.engine
    return open_inputs({**settings, **values}, progress)
