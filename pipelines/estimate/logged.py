"""The settings that a result logged, made safe to use again.

A result is somebody else's text. It supplies plain settings, but never a file to read, code to import or an
address to connect to: those come from whoever checks it.
"""

import logging
from pathlib import Path

from flce.core import plugins
from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.scikit import ENGINE
from flce.core.settings import take
from flce.core.tasks import ALL_METRICS
from flce.core.valuation import Valuation
from flce.data.attacks.catalogue import ATTACKS
from flce.data.load.settings import DataSettings
from flce.extensions.vertical.settings import VerticalSettings
from flce.models.stepwise.catalogue import STEP_MODELS
from flce.pipelines.settings.values import PATHS, SOURCES, Values
from flce.recording.settings import RecordingSettings
from flce.scoring.metrics.catalogue import extra_metrics
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.catalogue import UTILITIES
from flce.utilities.settings import GameSettings

log = logging.getLogger("flce")


def own_code(valuation: Valuation) -> Values:
    """Return the logged settings, other than the method, that name code which is not part of flce."""
    logged, utility = _logged(valuation), str(valuation.settings.get("utility"))
    built_in = {"model": ["mlp", "cnn", *STEP_MODELS], "metric": [], "utility": [], "attack": list(ATTACKS)}
    if "utility_source" not in logged:  # Otherwise it was a function, which may have a built-in's name.
        built_in["utility"] += [*ALL_METRICS, *extra_metrics(), *UTILITIES]
        if "metric" in logged and ":" not in utility and utility not in plugins.installed("utility"):
            built_in["utility"].append(utility)  # It is the name of the user's metric.
    if "strategy" in logged:
        from flce.training.strategies import STRATEGIES  # It imports torch, which a table does without.

        built_in["strategy"] = list(STRATEGIES)
    return {name: logged[name] for name in built_in if name in logged and logged[name] not in built_in[name]}


def plain_settings(valuation: Valuation) -> Values:
    """Return the logged settings for the data, training and game, without those that name files or code."""
    kinds = (DataSettings, VerticalSettings, Training, GameSettings, RecordingSettings)
    names = {name for kind in kinds for name in kind.model_fields} | {"owners", "dealt_folds"}
    # Another copy of the data may be saved with another encoding or decimal mark.
    names -= {*PATHS, "encoding", "decimal", "encoder", *own_code(valuation)}
    return {name: value for name, value in _logged(valuation).items() if name in names}


def settings_to_reopen(valuation: Valuation, values: Values) -> Values:
    """Return the settings that open the result's source again, from the verifier's options and the result."""
    logged = _logged(valuation)
    is_live = all(offers(valuation.kind, need) for need in (Need.SITES, Need.SINGLE_ROWS))  # Not summaries.
    if is_live and not values.get("live"):
        raise InputError("This result was computed by live clients. Reach them again with --live.")
    for name in () if is_live else SOURCES:
        if logged.get(name) and not values.get(name):
            raise InputError(f"This result was computed from --{name} {logged[name]}. Give --{name}.")
    if not any(logged.get(name) for name in (*SOURCES, "live")):
        log.info("This result was saved from Python, so its data is loaded as your options alone say.")
    for name, code in own_code(valuation).items():
        if name in ("model", "metric") and name not in values:
            raise InputError(
                f"This result used the {name} {code!r}, and verify runs no code that a result names. "
                f"If you trust that code, name it yourself with --{name}."
            )
    if "test" in logged and "test" not in values:
        raise InputError(f"This result was scored on the test set {logged['test']}. Give yours with --test.")
    if "client_test" in logged and "client_test" not in values and values.get("data"):
        raise InputError(
            "This result was scored on the clients' own test files. Give them with --client-test."
        )
    if "encoder" in logged and "encoder" not in values:
        raise InputError(
            f"This result embedded its rows with {logged['encoder']!r}. Name that encoder yourself with "
            "--encoder."
        )
    settings = plain_settings(valuation)
    # The data are only compared with the result, whatever they hold.
    if values.get("data") or values.get("summary") or is_live:
        settings["as_is"] = ["all"]
    if "encoding_from" in logged and "encoding_from" not in values:
        if not Path(values.get("result") or "", "encoding.json").is_file():
            raise InputError(
                "This result reused an encoding. Name a folder that has it with --encoding-from."
            )
        settings["encoding_from"] = values["result"]  # A result keeps the encoding that it used.
    if valuation.engine and not is_live and take(values, Execution).device in ("auto", "cpu"):
        settings["engine"] = valuation.engine
    return settings | {name: value for name, value in values.items() if name != "method"}


def _logged(valuation: Valuation) -> Values:
    earlier = {"model_input": "encoded"} if valuation.engine == ENGINE else {}  # For a result that lacks it.
    return {name: value for name, value in (earlier | valuation.settings).items() if value is not None}
