"""Reading users' files or DataFrames as one parsed table, and making a federation of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.data.columns.comparison import check_sites_agree, pooled_column
from flce.data.encode.fit import Table
from flce.data.encode.saved import read_encoding
from flce.data.encoding import SavedEncoding
from flce.data.federation import Federation, Weighting
from flce.data.read.files import TableSource, check_distinct, client_names, read_source
from flce.data.read.headers import header_key
from flce.data.read.image_folders import held_out_folder
from flce.data.read.mending import TEST_SET, check_recodes
from flce.data.read.tables import NoRowsError
from flce.data.settings import FederationSettings, TableSettings
from flce.data.split.hold_out import check_weighting_applies
from flce.data.tables.federate import federate
from flce.data.tables.parse import TestOwners, parse_tables
from flce.data.tables.table_warnings import warn_about_table
from flce.data.tables.user_frame import column_types


def load_table(
    data: TableSource | Sequence[str | Path] | Mapping[str, TableSource],
    *,
    target: str | None,
    client_column: str | None = None,
    test: TableSource | Mapping[str, TableSource] | None = None,
    weighting: Weighting | None = None,
    hold_out: bool = True,
    encoding_from: Federation | str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> Federation:
    """Make a federation of DataFrames or files.

    `data` is one table, a table per client by name, or files named after their clients. One table without
    `client_column` is split by `clients`, `partition` and `alpha`. Without `test`, some of the rows are
    held out, unless `hold_out` is false. The other options are `max_rows`, `task`, `positive`, `ignore`,
    `categorical`, `numeric`, `missing`, `recode`, `as_is`, `group`, `latest`, `folds`, `explain_by`, `text`,
    `image`, `encoder`, `time`, `encoding` and `decimal`, as on the command line. With an `encoder` and no
    `target`, folders of images serve as tables.
    `encoding_from` is an earlier result's folder, or an earlier federation, whose encoding is used again.

    Clients hold their own test rows if `test` maps their names to tables, or if there is a `weighting`:
    "rows" counts every test row alike, and "site" every client.
    """
    names: list[str] | None
    if isinstance(data, Mapping):
        if client_column is not None:
            raise InputError("The mapping's keys already name the clients. Leave out client_column.")
        sources, names = list(data.values()), [str(name) for name in data]
    else:
        sources = [data] if isinstance(data, pd.DataFrame | str | Path) else list(data)
        names = _file_clients(sources, client_column)
    if not sources:
        raise InputError("There is no table to load. Give at least one.")
    if unknown := options.keys() - FederationSettings.model_fields.keys():
        raise InputError(f"load_table has no option {min(unknown)!r}. Its docstring lists them.")
    names_clients = names is not None or client_column is not None
    if isinstance(test, Mapping):
        if not test or not names_clients:
            raise InputError("Test sets by client need named clients, and a table for at least one of them.")
        tests, weighting = list(test.values()), weighting or "rows"
        owners: TestOwners = [str(name) for name in test]
    else:
        tests, owners = [] if test is None else [test], "column" if weighting else None
    named = {"target": target, "client_column": client_column, "weighting": weighting}
    settings = FederationSettings.parse(options | named)
    settings.check_own_tables(names_clients=names_clients)
    by_client = isinstance(test, Mapping)
    settings.check_hold_out(shared_test=bool(tests) and not by_client, client_tests=by_client)
    check_weighting_applies(weighting, has_test=hold_out or bool(tests))
    settings.check_test_is_used(has_test=hold_out or bool(tests))
    table = _parse(sources, names, tests, owners, settings, _earlier_encoding(encoding_from))
    return federate(table, settings.with_partition(), seed, hold_out=hold_out)


def parse_files(paths: tuple[Path, ...], tests: tuple[Path, ...], settings: FederationSettings) -> Table:
    """Parse files once for all seeds, unless they have been edited."""
    content = tuple(map(_fingerprint, (*paths, *tests)))
    earlier = _earlier_encoding(settings.encoding_from)
    parse = _parse_files.__wrapped__ if settings.encoder else _parse_files  # Images may have changed too.
    by_client = settings.weighting is not None
    return parse(paths, tests, by_client, TableSettings.part_of(settings), earlier, content)


def _earlier_encoding(source: Federation | str | Path | None) -> SavedEncoding | None:
    if isinstance(source, str | Path):
        return read_encoding(Path(source))
    if source is not None and not isinstance(getattr(source, "encoding", None), SavedEncoding):
        raise InputError("Give encoding_from a result's folder, or a federation that load_table has made.")
    return None if source is None else source.encoding


@lru_cache(maxsize=2)
def _parse_files(
    paths: tuple[Path, ...],
    tests: tuple[Path, ...],
    by_client: bool,
    settings: TableSettings,
    earlier: SavedEncoding | None,
    content: tuple[str | None, ...],
) -> Table:
    """`content` is part of the cache's key, so an edited file is read again."""
    names = _file_clients(paths, settings.client_column)
    return _parse(paths, names, tests, (names or "column") if by_client else None, settings, earlier)


def _parse(
    sources: Sequence[TableSource],
    names: Sequence[str] | None,
    tests: Sequence[TableSource],
    owners: TestOwners,
    settings: TableSettings,
    earlier: SavedEncoding | None,
) -> Table:
    check_distinct(names or ())
    expect = [name for name in (settings.target, settings.client_column) if name is not None]
    if len({header_key(name) for name in expect}) < len(expect):
        raise InputError(f"Column {expect[0]!r} cannot be both target and client. Name it once.")
    roles = [f"client {name!r}" for name in names] if names else ["the table"] * len(sources)
    own_settings = [settings.at_site(name) for name in names] if names else [settings] * len(sources)
    tables = dict(map(partial(read_source, expect=expect), sources, roles, own_settings))
    if len(tables) < len(sources):
        raise InputError("The same file is given twice. Name it once.")
    if settings.reads_folders and not tests:
        folders = [*filter(None, (held_out_folder(Path(str(source)).expanduser()) for source in sources))]
        tests, owners = (folders, names) if len(folders) == len(sources) else (tests, owners)
    held, owners = _read_tests(tests, owners, settings, expect)
    types = column_types(sources)
    table = parse_tables(
        tables, settings, names=names, tests=held, test_owners=owners, earlier=earlier, types=types
    )
    check_recodes(settings, table.clients or (), {name for cells in tables.values() for name in cells})
    warn_about_table(table, settings, tables, held)
    _compare_sites(table, settings)
    return table


def _compare_sites(table: Table, settings: TableSettings) -> None:
    """A test set that the user gave counts as a further site."""
    sites = dict(table.clients or {"the table": table.rows})
    sites |= {} if table.test is None else {TEST_SET: table.test}
    columns = (column for column in (table.target, *table.used) if column.kind != "embedded")
    check_sites_agree([pooled_column(c, sites, is_target=c is table.target) for c in columns], settings)


def _read_tests(
    tests: Sequence[TableSource], owners: TestOwners, settings: TableSettings, expect: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], TestOwners]:
    """Read the test sets. Clients' own may be empty, and are then left out, as are their owners."""
    if not tests or owners is None:
        own = settings if settings.client_column else settings.at_site(TEST_SET)
        return dict(read_source(test, TEST_SET, own, expect[:1]) for test in tests), None
    by_column = owners == "column"
    if not by_column:
        check_distinct(owners)
    held, holders = {}, []
    for i, test in enumerate(tests):
        role = "the test set" if by_column else f"the test set of client {owners[i]!r}"
        with suppress(NoRowsError):
            own = settings if by_column else settings.at_site(owners[i])
            where, table = read_source(test, role, own, expect if by_column else expect[:1])
            held[where] = table
            holders += [] if by_column else [owners[i]]
    if not held:
        raise InputError("No client's test set has a row. Add some, or give no test set to hold a tenth out.")
    return held, "column" if by_column else holders


def _file_clients(sources: Sequence[TableSource], client_column: str | None) -> list[str] | None:
    """Name clients after their files, unless a column names them or there is one table to split."""
    if len(sources) == 1:
        return None
    if not all(isinstance(source, str | Path) for source in sources):
        raise InputError("Give several tables as a mapping from each client's name to its table.")
    return client_names([Path(str(source)) for source in sources]) if client_column is None else None


def _fingerprint(path: Path) -> str | None:
    try:
        return file_digest(path)
    except OSError:
        return None  # The reader says what is wrong.
