"""Loading a federation: table, then sample, hold-out, partition, encoding and attack."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.data import splits
from flce.data.attacks import DEFAULT_RATIO, attack
from flce.data.builtin import builtin_table
from flce.data.catalogue import IMAGE_DATASETS, dataset_config
from flce.data.encoding import Table, encode
from flce.data.federation import Federation
from flce.data.headers import header_key
from flce.data.settings import DataSettings, Partition, TableSettings
from flce.data.slips import warn_of_slips
from flce.data.sources import Source, check_distinct, client_names, file_stem, read_source
from flce.data.tables import parse_tables

MIN_TEST_IMAGES = 1_000

log = logging.getLogger("flce")


def load_federation(settings: DataSettings, seed: int, *, needs_test: bool = True) -> Federation:
    """Return the federation that the settings describe.

    Without `needs_test`, users' own clients keep all their rows. Built-in data keep their hold-out, so
    that their clients are the same under every utility.
    """
    settings = settings.resolved()
    if settings.dataset is not None:
        if settings.dataset in IMAGE_DATASETS:
            federation = _image_federation(settings.dataset, settings, seed)
        else:
            federation = _federate(builtin_table(settings.dataset), settings, seed, hold_out=True)
        defaults = dict(dataset_config(settings.dataset).defaults)
        federation = replace(federation, name=settings.dataset, defaults=defaults)
    elif settings.data:
        reading = TableSettings.part_of(settings)
        content = tuple(_fingerprint(path) for path in (*settings.data, settings.test) if path)
        table = _parse_files(settings.data, settings.test, reading, content)
        federation = _federate(table, settings, seed, hold_out=needs_test)
        federation = replace(
            federation, name=file_stem(settings.data[0]) if len(settings.data) == 1 else "own"
        )
    else:
        raise InputError("Name the data: --dataset NAME, or --data FILE --target COLUMN.")
    return attack_as_set(federation, settings, seed)


def attack_as_set(federation: Federation, settings: DataSettings, seed: int) -> Federation:
    """Apply the attack that resolved settings name, if any."""
    if settings.attack is None:
        return federation
    attackers = settings.attackers or settings.attacker
    ratio = DEFAULT_RATIO if settings.attack_ratio is None else settings.attack_ratio
    return attack(federation, settings.attack, attackers=attackers, ratio=ratio, seed=seed)


def load_dataset(
    name: str,
    *,
    clients: int | None = None,
    partition: Partition | None = None,
    alpha: float | None = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> Federation:
    """Split a built-in data set among clients: 8 equal ones, unless told otherwise or it has its own."""
    values = {
        "dataset": name,
        "clients": clients,
        "partition": partition,
        "alpha": alpha,
        "max_rows": max_rows,
    }
    return load_federation(DataSettings.parse(values), seed)


def load_table(
    data: Source | Sequence[str | Path] | Mapping[str, Source],
    *,
    target: str,
    client_column: str | None = None,
    test: Source | None = None,
    hold_out: bool = True,
    seed: int = 0,
    **options: Any,
) -> Federation:
    """Make a federation of DataFrames or files.

    `data` is one table, a table per client by name, or files named after their clients. One table without
    `client_column` is split by `clients`, `partition` and `alpha`. Without `test`, a tenth of the rows is
    held out, unless `hold_out` is false. The other options are `max_rows`, `task`, `positive`, `ignore`,
    `categorical`, `numeric`, `missing`, `encoding` and `decimal`, as on the command line.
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
    if unknown := options.keys() - {*TableSettings.model_fields, "clients", "partition", "alpha", "max_rows"}:
        raise InputError(f"load_table has no option {min(unknown)!r}. Its docstring lists them.")
    # The settings' checks only count the sources; named clients are never one table to split.
    stand_ins = ["table"] * (len(sources) if names is None else 2)
    settings = DataSettings.parse(
        {**options, "data": stand_ins, "target": target, "client_column": client_column}
    )
    return _federate(_parse(sources, names, test, settings), settings.resolved(), seed, hold_out=hold_out)


def _federate(table: Table, settings: DataSettings, seed: int, *, hold_out: bool) -> Federation:
    tests = [] if table.test is None else [table.test]
    clients = splits.sample_clients(table.clients or {"": table.rows}, settings.max_rows, seed)
    if hold_out and not tests:
        halves = {name: splits.hold_out(rows, seed) for name, rows in clients.items()}
        clients = {name: kept for name, (kept, _) in halves.items()}
        tests = [held for _, held in halves.values()]
    if table.clients is None:
        (rows,) = clients.values()
        clients = {name: rows[i] for name, i in _partition(table.target.values[rows], settings, seed).items()}
    return encode(table, clients, tests)


def _partition(targets: np.ndarray, settings: DataSettings, seed: int) -> dict[str, np.ndarray]:
    assert settings.clients and settings.partition, "The settings must be resolved."
    return splits.partition(targets, settings.clients, settings.partition, settings.alpha, seed)


def _image_federation(name: str, settings: DataSettings, seed: int) -> Federation:
    """Split the official training images, and test on the official test images."""
    from flce.data.images import load_images, standardise

    train, test, classes = load_images(name)
    rows = splits.sample(np.arange(len(train)), settings.max_rows, seed)
    if len(rows) < len(train):
        test = test.take(splits.sample(np.arange(len(test)), max(MIN_TEST_IMAGES, len(rows) // 5), seed))
    clients = {
        client: standardise(train.take(rows[positions]), name)
        for client, positions in _partition(train.targets[rows], settings, seed).items()
    }
    return Federation(clients, standardise(test, name), "multiclass", classes)


@lru_cache(maxsize=2)
def _parse_files(
    paths: tuple[Path, ...], test: Path | None, settings: TableSettings, content: tuple[str | None, ...]
) -> Table:
    """Parse files once for all seeds. `content` is part of the key, so an edited file is read again."""
    return _parse(paths, _file_clients(paths, settings.client_column), test, settings)


def _parse(
    sources: Sequence[Source], names: Sequence[str] | None, test: Source | None, settings: TableSettings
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
    held = None if test is None else read_source(test, "the test set", settings, expect[:1])
    table = parse_tables(tables, settings, names=names, test=held)
    everything = [*tables.items(), *([held] if held else [])]
    warn_of_slips(table, settings, {where: rows.index for where, rows in everything})
    for where in (where for where, rows in tables.items() if held and rows.equals(held[1])):
        log.warning("The test set has the very rows of %s, which flatters that data.", where)
    return table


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
