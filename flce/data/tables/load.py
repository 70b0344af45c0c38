"""Loading a federation: table, then sample, hold-out, partition, encoding and attack."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.data.attacks.catalogue import attack
from flce.data.builtin.catalogue import IMAGE_DATASETS, dataset_config
from flce.data.builtin.tables import builtin_table
from flce.data.encode.fit import Table
from flce.data.encode.format import SavedEncoding
from flce.data.encode.saved import read_encoding
from flce.data.federation import UNNAMED, Federation, Weighting
from flce.data.read.files import Source, check_distinct, client_names, file_stem, read_source
from flce.data.read.headers import header_key
from flce.data.read.tables import NoRowsError
from flce.data.settings import SPLITTING, DataSettings, Partition, TableSettings
from flce.data.split import hold_out as splits
from flce.data.tables.federate import check_test_is_used, federate, partition
from flce.data.tables.parse import TestOwners, parse_tables
from flce.data.tables.table_warnings import warn_of_slips

MIN_TEST_IMAGES = 1_000

log = logging.getLogger("flce")


def load_federation(settings: DataSettings, seed: int, *, needs_test: bool = True) -> Federation:
    """Return the federation that the settings describe.

    Without `needs_test`, users' own clients keep all their rows. Built-in data keep their hold-out, so
    that their clients are the same under every utility.
    """
    settings = settings.resolved()
    check_test_is_used(settings, has_test=needs_test)
    if settings.dataset is not None:
        if settings.dataset in IMAGE_DATASETS:
            federation = _image_federation(settings.dataset, settings, seed)
        else:
            table = builtin_table(settings.dataset, explain_by=settings.explain_by)
            federation = replace(federate(table, settings, seed, hold_out=True), encoding=None)
        name, defaults = settings.dataset, dataset_config(settings.dataset).defaults
    elif settings.data:
        reading = TableSettings.part_of(settings)
        tests = settings.client_test or ((settings.test,) if settings.test else ())
        content = tuple(map(_fingerprint, (*settings.data, *tests)))
        earlier = read_encoding(settings.encoding_from) if settings.encoding_from else None
        parse = (
            _parse_files.__wrapped__ if settings.encoder else _parse_files
        )  # Its files may have changed too.
        table = parse(settings.data, tests, settings.weighting is not None, reading, earlier, content)
        federation = federate(table, settings, seed, hold_out=needs_test)
        name, defaults = file_stem(settings.data[0]) if len(settings.data) == 1 else UNNAMED, {}
    else:
        raise InputError("Name the data: --dataset NAME, or --data FILE --target COLUMN.")
    federation = splits.in_every_fold(
        federation, lambda fold: replace(fold, name=name, defaults={**fold.defaults, **defaults})
    )
    return attack_as_set(federation, settings, seed)


def attack_as_set(federation: Federation, settings: DataSettings, seed: int) -> Federation:
    """Apply the attack that resolved settings name, if any."""
    if settings.attack is None:
        return federation
    attackers = settings.attackers or settings.attacker
    return attack(federation, settings.attack, attackers=attackers, ratio=settings.attack_ratio, seed=seed)


def load_dataset(
    name: str,
    *,
    clients: int | None = None,
    partition: Partition | None = None,
    alpha: float | None = None,
    max_rows: int | None = None,
    weighting: Weighting | None = None,
    folds: int | None = None,
    explain_by: str | None = None,
    seed: int = 0,
) -> Federation:
    """Split a built-in data set among clients: 8 equal ones, unless told otherwise or it has its own.

    With a `weighting`, "rows" or "site", each client keeps a tenth of its rows as its own test set. `folds`
    rotates the hold-out, and `explain_by` names a column to break contributions down by.
    """
    values = {
        "dataset": name,
        "clients": clients,
        "partition": partition,
        "alpha": alpha,
        "max_rows": max_rows,
        "weighting": weighting,
        "folds": folds,
        "explain_by": explain_by,
    }
    return load_federation(DataSettings.parse(values), seed)


def load_table(
    data: Source | Sequence[str | Path] | Mapping[str, Source],
    *,
    target: str | None,
    client_column: str | None = None,
    test: Source | Mapping[str, Source] | None = None,
    weighting: Weighting | None = None,
    hold_out: bool = True,
    encoding_from: Federation | str | Path | None = None,
    seed: int = 0,
    **options: Any,
) -> Federation:
    """Make a federation of DataFrames or files.

    `data` is one table, a table per client by name, or files named after their clients. One table without
    `client_column` is split by `clients`, `partition` and `alpha`. Without `test`, a tenth of the rows is
    held out, unless `hold_out` is false. The other options are `max_rows`, `task`, `positive`, `ignore`,
    `categorical`, `numeric`, `missing`, `group`, `latest`, `folds`, `explain_by`, `text`, `image`, `encoder`,
    `encoding` and `decimal`, as on the command line. With an `encoder` and no `target`, folders of images
    serve as tables.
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
    if unknown := options.keys() - {*TableSettings.model_fields, *SPLITTING, "max_rows", "folds"}:
        raise InputError(f"load_table has no option {min(unknown)!r}. Its docstring lists them.")
    # The settings' checks only count the sources; named clients are never one table to split.
    stand_ins = ["table"] * (len(sources) if names is None else 2)
    values = {**options, "data": stand_ins, "target": target, "client_column": client_column}
    if isinstance(test, Mapping):
        if not test or (names is None and client_column is None):
            raise InputError("Test sets by client need named clients, and a table for at least one of them.")
        tests, weighting = list(test.values()), weighting or "rows"
        owners: TestOwners = [str(name) for name in test]
        values["client_test"] = stand_ins
    else:
        tests, owners = [] if test is None else [test], "column" if weighting else None
        values["test"] = "table" if tests else None
    settings = DataSettings.parse({**values, "weighting": weighting})
    splits.check_weighting_applies(weighting, has_test=hold_out or bool(tests))
    check_test_is_used(settings, has_test=hold_out or bool(tests))
    table = _parse(sources, names, tests, owners, settings, _earlier_encoding(encoding_from))
    return federate(table, settings.resolved(), seed, hold_out=hold_out)


def _earlier_encoding(source: Federation | str | Path | None) -> SavedEncoding | None:
    if isinstance(source, str | Path):
        return read_encoding(Path(source))
    if source is not None and not isinstance(getattr(source, "encoding", None), SavedEncoding):
        raise InputError("Give encoding_from a result's folder, or a federation that load_table has made.")
    return None if source is None else source.encoding


def _image_federation(name: str, settings: DataSettings, seed: int) -> Federation:
    """Split the official training images, and test on the official test images or the clients' own."""
    from flce.data.builtin.images import load_images, standardise

    train, test, classes = load_images(name)
    rows = splits.sample(np.arange(len(train)), settings.max_rows, seed)
    if len(rows) < len(train):
        test = test.take(splits.sample(np.arange(len(test)), max(MIN_TEST_IMAGES, len(rows) // 5), seed))
    clients = {
        client: standardise(train.take(rows[positions]), name)
        for client, positions in partition(train.targets[rows], settings, seed).items()
    }
    if settings.weighting is not None:
        federation = Federation(clients, None, "multiclass", classes)
        return splits.with_hold_out(federation, seed, weighting=settings.weighting, folds=settings.folds)
    return Federation(clients, standardise(test, name), "multiclass", classes)


@lru_cache(maxsize=2)
def _parse_files(
    paths: tuple[Path, ...],
    tests: tuple[Path, ...],
    by_client: bool,
    settings: TableSettings,
    earlier: SavedEncoding | None,
    content: tuple[str | None, ...],
) -> Table:
    """Parse files once for all seeds. `content` is part of the key, so an edited file is read again."""
    names = _file_clients(paths, settings.client_column)
    return _parse(paths, names, tests, (names or "column") if by_client else None, settings, earlier)


def _parse(
    sources: Sequence[Source],
    names: Sequence[str] | None,
    tests: Sequence[Source],
    owners: TestOwners,
    settings: TableSettings,
    earlier: SavedEncoding | None,
) -> Table:
    check_distinct(names or ())
    expect = [name for name in (settings.target, settings.client_column) if name is not None]
    if len({header_key(name) for name in expect}) < len(expect):
        raise InputError(f"Column {expect[0]!r} cannot be both target and client. Name it once.")
    roles = [f"client {name!r}" for name in names] if names else ["the table"] * len(sources)
    tables = dict(
        read_source(source, role, settings, expect) for source, role in zip(sources, roles, strict=True)
    )
    if len(tables) < len(sources):
        raise InputError("The same file is given twice. Name it once.")
    held, owners = _read_tests(tests, owners, settings, expect)
    table = parse_tables(tables, settings, names=names, tests=held, test_owners=owners, earlier=earlier)
    warn_of_slips(table, settings, {where: rows.index for where, rows in (tables | held).items()})
    for where in (where for where, rows in tables.items() if any(map(rows.equals, held.values()))):
        log.warning("The test set has the very rows of %s, which flatters that data.", where)
    return table


def _read_tests(
    tests: Sequence[Source], owners: TestOwners, settings: TableSettings, expect: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], TestOwners]:
    """Read the test sets. Clients' own may be empty, and are then left out, as are their owners."""
    if not tests or owners is None:
        return dict(read_source(test, "the test set", settings, expect[:1]) for test in tests), None
    by_column = owners == "column"
    if not by_column:
        check_distinct(owners)
    held, holders = {}, []
    for i, test in enumerate(tests):
        role = "the test set" if by_column else f"the test set of client {owners[i]!r}"
        with suppress(NoRowsError):
            where, table = read_source(test, role, settings, expect if by_column else expect[:1])
            held[where] = table
            holders += [] if by_column else [owners[i]]
    if not held:
        raise InputError("No client's test set has a row. Add some, or give no test set to hold a tenth out.")
    return held, "column" if by_column else holders


def _file_clients(sources: Sequence[Source], client_column: str | None) -> list[str] | None:
    """Name clients after their files, unless a column names them or there is one table to split."""
    if len(sources) == 1:
        return None
    if not all(isinstance(source, str | Path) for source in sources):
        raise InputError("Give several tables as a mapping from each client's name to its table.")
    if client_column is not None:
        return None
    return client_names([Path(str(source)) for source in sources])


def _fingerprint(path: Path) -> str | None:
    try:
        return file_digest(path)
    except OSError:
        return None  # The reader says what is wrong.
