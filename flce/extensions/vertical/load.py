"""Loading a vertical federation from a table for each client."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flce.core.errors import InputError
from flce.core.features import require_settings
from flce.core.text import as_option
from flce.data.load.settings import DataSettings
from flce.data.read.files import TableSource, check_distinct, client_names, read_source
from flce.data.read.mending import check_recodes
from flce.data.recode import one_or_many
from flce.data.settings import FederationSettings, TableSettings
from flce.data.split.folds import in_every_fold
from flce.data.tables.federate import federate
from flce.data.tables.user_frame import column_types
from flce.extensions.vertical.clients import VerticalClients
from flce.extensions.vertical.federation import VerticalFederation
from flce.extensions.vertical.join import ClientTable, join_tables
from flce.extensions.vertical.keys import joint_key
from flce.extensions.vertical.user_frame import joined_intake
from flce.sources.open import clients_of

NOT_VERTICAL = {
    "dataset": "A built-in data set is split by rows. Give --data once for each client",
    "client_column": "Each file is a client. Leave it out",
    "client_test": "All clients hold the same test people. List their keys in one --test file",
    "time": "Survival times need clients that hold rows of their own. Leave it out",
    "image": "Embed the images first, and give the numbers as a client's columns",
    "encoding_from": "A client's encoding depends on its own columns alone. Leave it out",
}
"""Why each of these settings is refused, and the remedy."""
OPTIONS = {*TableSettings.model_fields, "max_rows", "folds"} - NOT_VERTICAL.keys()

clients_of.register(VerticalFederation, VerticalClients)


def load_vertical(
    data: Mapping[str, TableSource] | Sequence[str | Path],
    *,
    key: str | Sequence[str],
    target: str,
    test: TableSource | None = None,
    hold_out: bool = True,
    seed: int = 0,
    **options: Any,
) -> VerticalFederation:
    """Make a federation of clients that hold different columns of the same people.

    `data` is a DataFrame or file for each client by name, or files named after their clients. All have the
    column or columns `key`, and one has the `target`. `test` lists the keys of the people to hold out.
    Without it flce chooses them, unless `hold_out` is false. The options are `max_rows`, `task`, `positive`,
    `ignore`, `categorical`, `numeric`, `missing`, `recode`, `as_is`, `group`, `latest`, `folds`,
    `explain_by`, `text`, `encoder`, `encoding` and `decimal`, as on the command line.
    """
    if unknown := options.keys() - OPTIONS:
        raise InputError(f"load_vertical has no option {min(unknown)!r}. Its docstring lists them.")
    if isinstance(data, Mapping):
        check_distinct([str(name) for name in data])
        sources = {str(name): source for name, source in data.items()}
    elif isinstance(data, list | tuple) and all(isinstance(path, str | Path) for path in data):
        sources = _named([Path(path) for path in data])
    else:
        raise InputError("Give the tables as a mapping from each client's name to its table, or as files.")
    settings = FederationSettings.parse({**options, "target": target})
    settings.check_own_tables(names_clients=True)
    settings.check_hold_out(shared_test=test is not None)
    return _load(sources, [*map(str, one_or_many(key))], settings, test, seed, hold_out)


def load_vertical_federation(
    settings: DataSettings, keys: Sequence[str], seed: int, *, needs_test: bool
) -> VerticalFederation:
    """Return the federation that the command line's settings describe."""
    require_settings("vertical", dict(settings))
    for name, reason in NOT_VERTICAL.items():
        if getattr(settings, name):
            raise InputError(f"{as_option(name)} does not apply with --vertical. {reason}.")
    return _load(_named(settings.data), keys, settings, settings.test, seed, needs_test)


def _named(paths: Sequence[Path]) -> dict[str, TableSource]:
    return dict(zip(client_names(paths), paths, strict=True))


def _load(
    sources: Mapping[str, TableSource],
    keys: Sequence[str],
    settings: FederationSettings,
    test: TableSource | None,
    seed: int,
    hold_out: bool,
) -> VerticalFederation:
    if len(sources) < 2:
        raise InputError("A vertical federation needs two clients or more. Give --data once for each.")
    if settings.reads_folders:
        raise InputError("--encoder has nothing to embed. Name a column with --text, or leave it out.")
    settings.check_test_is_used(has_test=hold_out or test is not None)
    key = " + ".join(keys)

    def read(source: TableSource, role: str, name: str) -> ClientTable:
        where, cells = read_source(source, role, settings.at_site(name), keys, ids=keys)
        cells = cells.assign(**{key: joint_key(cells, keys)}) if keys[1:] else cells
        return ClientTable(where, cells, column_types([source]))

    clients = {name: read(source, f"client {name!r}", name) for name, source in sources.items()}
    check_recodes(settings, clients, {name for table in clients.values() for name in table.cells})
    parts = settings.model_copy(update={"ignore": (*settings.ignore, *(keys if keys[1:] else ()))})
    join = join_tables(clients, key, parts, None if test is None else read(test, "the test set", ""))
    joined = federate(join.table, settings, seed, hold_out=hold_out)
    intake = joined.intake and joined_intake(joined.intake, join.titles, settings)
    joined = in_every_fold(joined, partial(replace, name="vertical", intake=intake))
    return VerticalFederation(joined, join.owners, join.people, join.target_holder)
