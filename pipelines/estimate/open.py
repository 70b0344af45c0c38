"""From what the user set to the thing to value."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from flce.core.errors import InputError
from flce.core.features import SourceKind, require, require_settings
from flce.core.progress import Progress
from flce.core.scikit import has_scikit_interface
from flce.core.settings import take
from flce.core.text import as_option
from flce.core.user_code import resolve
from flce.data.federation import UNNAMED
from flce.data.load.settings import DataSettings
from flce.data.settings import TableSettings
from flce.extensions.vertical.settings import VerticalSettings
from flce.live.protocol.settings import LiveSettings
from flce.models.stepwise.catalogue import step_model_named
from flce.pipelines.settings.shared import Tuned, UtilitiesFile
from flce.pipelines.settings.values import SOURCES, Values
from flce.recording.settings import RecordingSettings
from flce.settings import MethodSettings, Settings
from flce.summaries.settings import FOR_THE_SERVER, SummaryFiles
from flce.training.execution import Execution, encoding_on
from flce.training.settings import Training
from flce.utilities.choice import needs_hold_out

if TYPE_CHECKING:
    from flce.clients.clients import Clients
    from flce.core.game import Game
    from flce.data.encoding import Encoding
    from flce.data.federation import Federation
    from flce.data.schema import Column
    from flce.extensions.vertical.federation import VerticalFederation
    from flce.live.server.federation import LiveFederation
    from flce.rounds.history import History

log = logging.getLogger("flce")


@dataclass(frozen=True)
class Inputs:
    """What is to be valued and how, from which `open_source` makes a source."""

    subject: "Federation | VerticalFederation | LiveFederation | Clients | Game | History"
    settings: Settings
    provenance: dict[str, Any] = field(default_factory=dict)
    """The settings that loaded the subject, which a result keeps so that it can be verified."""
    columns: "Sequence[Column]" = ()
    """How each column was read, if the subject came from tables."""
    encoding: "Encoding | None" = None
    """How the rows of users' tables were encoded."""


@contextmanager
def open_inputs(values: Values, progress: Progress) -> Iterator[Inputs]:
    """Yield the thing to value. It may be used only until the block ends."""
    with encoding_on(take(values, Execution).device), _open(with_task_of_model(values), progress) as inputs:
        yield inputs


@contextmanager
def _open(values: Values, progress: Progress) -> Iterator[Inputs]:
    if take(values, VerticalSettings).vertical:
        others = {"live", "summary", "utilities", "recording"}
        _refuse(values, others, "cannot serve --vertical, which joins --data files")
    if take(values, LiveSettings).live:
        with _open_live(values, progress) as inputs:
            yield inputs
        return
    _refuse(values, {*LiveSettings.model_fields}, "has no effect without --live")
    given = [f"--{name}" for name in SOURCES if values.get(name)]
    if not given:
        raise InputError(
            "Say what to value: --data, --summary, --utilities, --recording or a --dataset such as tictactoe."
        )
    if len(given) > 1:
        raise InputError(f"Give only one of {' and '.join(given)}.")
    if values.get("utilities"):
        yield _open_utilities(values)
    elif values.get("recording"):
        yield _open_recording(values, progress)
    elif values.get("summary"):
        yield _open_summaries(values, progress)
    else:
        yield _open_data(values, progress)


def with_task_of_model(values: Values) -> Values:
    """A few distinct counts would be taken for classes, but a model of amounts says what they are."""
    stepwise = step_model_named(values.get("model"))
    is_for_amounts = (
        stepwise and stepwise.tasks == ("regression",) and (values.get("data") or values.get("live"))
    )
    return {"task": "regression", **values} if is_for_amounts else values


def _open_data(values: Values, progress: Progress) -> Inputs:
    from flce.data.load.federation import load_federation

    settings, data = take(values, Settings), take(values, DataSettings)
    seed, needs_test = settings.seed, needs_hold_out(settings)
    progress.start("Reading the data", None)
    federation: Federation | VerticalFederation
    if key := take(values, VerticalSettings).key:
        from flce.extensions.vertical.load import load_vertical_federation

        federation = load_vertical_federation(data, key, seed, needs_test=needs_test)
        log.info("%s.", federation.summary)
        provenance = data.model_dump(mode="json", exclude_defaults=True)
        provenance |= {"vertical": True, "key": [*key] if key[1:] else key[0]}
    else:
        federation = load_federation(data, seed, needs_test=needs_test)
        rows = _rows(int(federation.sizes.sum()), len(federation.test or ()), federation.dealer is not None)
        name = "Your data" if federation.name == UNNAMED else federation.name
        log.info("%s: %s, %d clients, %s.", name, federation.task, len(federation.clients), rows)
        provenance = data.resolved().model_dump(mode="json", exclude_defaults=True)
    if take(values, Tuned).tuned:
        from flce.pipelines.tuning.lookup import best_settings

        best, origin = best_settings(federation, provenance, settings)
        settings, provenance = settings.replace(**best), provenance | origin
    return Inputs(federation, settings, provenance, federation.columns, getattr(federation, "encoding", None))


def _rows(n_training: int, n_test: int, can_deal: bool) -> str:
    """Rows that flce held out may yet be dealt into folds, so they are not called test rows."""
    if can_deal:
        return f"{n_training + n_test:,} rows"
    return f"{n_training:,} rows, " + (f"{n_test:,} test rows" if n_test else "no test set")


@contextmanager
def _open_live(values: Values, progress: Progress) -> Iterator[Inputs]:
    from flce.live.connect import open_live
    from flce.sources.open import clients_of

    _refuse(values, {"summary", "utilities", "recording"}, "has no effect on live clients")
    _require("live", values)
    settings = take(values, Settings)
    progress.start("Meeting the clients", None)
    own_model = [str(settings.model)] if ":" in str(settings.model) else []
    hold_out = needs_hold_out(settings)
    with open_live(values, seed=settings.seed, hold_out=hold_out, allow_model=own_model) as live:
        n_rows = sum(held.n_rows for held in live.holdings.values())
        rows = _rows(n_rows, live.n_test_rows, clients_of(live).can_deal)
        log.info("live: %s, %d clients, %s.", live.schema.task, len(live.names), rows)
        provenance = take(values, TableSettings).model_dump(mode="json", exclude_defaults=True)
        sites = ("live", "data", "test", "client_test", "weighting", "site_options", "separate_groups")
        named = (*sites, "folds", "encoding_from", "attack", "attackers", "attacker", "attack_ratio")
        provenance |= to_jsonable_python({name: values[name] for name in named if values.get(name)})
        yield Inputs(live, settings, provenance, live.encoding.columns, live.saved_encoding)


def _open_summaries(values: Values, progress: Progress) -> Inputs:
    from flce.data.encoding import SavedEncoding
    from flce.summaries.server.load import load_summaries

    _require("summaries", values)
    unused = DataSettings.model_fields.keys() - {*FOR_THE_SERVER}
    _refuse(values, unused, "has no effect on a --summary, whose rows the client has already summed")
    progress.start("Reading the summaries", None)
    files, table = take(values, SummaryFiles), take(values, TableSettings)
    clients = load_summaries(files.summary, **table.given())
    n_rows, encoding = sum(clients.describe()["rows"].values()), clients.joint.encoding
    log.info("The summaries: %s, %d clients, %s rows.", encoding.task, len(clients.names), f"{n_rows:,}")
    provenance = files.model_dump(mode="json") | table.model_dump(mode="json", exclude_defaults=True)
    saved = SavedEncoding.of(encoding) if clients.joint.are_encoded_rows else None
    return Inputs(clients, take(values, Settings), provenance, encoding.columns, saved)


def _open_utilities(values: Values) -> Inputs:
    from flce.games.table import read_utilities

    _require("table", values)
    unused = DataSettings.model_fields.keys() - {"encoding", "decimal"}
    _refuse(values, unused, "has no effect on --utilities")
    path, table = str(take(values, UtilitiesFile).utilities), take(values, DataSettings)
    game = read_utilities(Path(path), encoding=table.encoding, decimal=table.decimal)
    return Inputs(game, take(values, Settings), {"utilities": path})


def _open_recording(values: Values, progress: Progress) -> Inputs:
    from flce.recording.reader import load_recording

    _require("recording", values)
    own = RecordingSettings.model_fields.keys()
    unused = {*DataSettings.model_fields, *Training.model_fields, "empty"} - own - {"seed"}
    _refuse(values, unused, "has no effect on a --recording")
    recording = take(values, RecordingSettings)
    settings = take({name: value for name, value in values.items() if name not in own}, Settings)
    history = load_recording(recording, Execution.part_of(settings), progress)
    return Inputs(history, settings, recording.model_dump(mode="json", exclude_defaults=True))


def _require(kind: SourceKind, values: Values) -> None:
    """Refuse what a kind of source cannot serve, before any file is read or any client is asked."""
    switches = [*take(values, Tuned), *take(values, MethodSettings)]  # In a config file, "false" is text.
    # Summaries have a linear model of their own.
    if step_model_named(values.get("model")) and kind != "summaries":
        require(kind, "stepwise models")
        kind = "live stepwise" if kind == "live" else kind
    require_settings(kind, values | dict(switches))
    if ":" in (model := str(values.get("model"))) and has_scikit_interface(resolve("model", model)):
        require(kind, "scikit-learn models")


def _refuse(values: Values, names: set[str], reason: str) -> None:
    for name in sorted(names & values.keys())[:1]:
        raise InputError(f"{as_option(name)} {reason}. Leave it out.")
