"""The test set that the server of a live federation holds itself."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flce.data.columns.comparison import pooled_column
from flce.data.columns.outliers import check_outliers
from flce.data.columns.row_facts import read_row_facts
from flce.data.columns.slices import slice_rows
from flce.data.encode.apply import encode_rows, read_features_as, read_target_as
from flce.data.encoding import Encoding
from flce.data.federation import Samples
from flce.data.read.files import read_source
from flce.data.read.mending import TEST_SET
from flce.data.settings import TableSettings
from flce.data.sites.checks import compare_sites
from flce.data.sites.description import Description
from flce.data.tables.parse import check_test_has_rows

log = logging.getLogger("flce")


def encode_test_file(
    path: Path, settings: TableSettings, encoding: Encoding, sites: Mapping[str, Description]
) -> Samples:
    """Encode the server's own test set as the clients encode their rows, once it is found to be like them."""
    target = encoding.columns[0].name
    where, table = read_source(path, TEST_SET, settings.at_site(TEST_SET), [target])
    samples, rows = encode_rows(where, table, encoding, settings.decimal, settings.encoder)
    check_test_has_rows(where, target, rows)
    if len(rows) < len(table):
        log.warning("Rows of %s left out because they have no %r: %d.", where, target, len(table) - len(rows))
    read = read_features_as(encoding, {where: table}, settings.decimal, settings.encoder)
    targets = read_target_as(encoding, {where: table}, settings.decimal)
    columns = [column for column in (targets, *(each for each, _ in read)) if column.kind != "embedded"]
    for column in (c for c in columns if c.kind == "number" and not settings.takes_as_is(c.name)):
        check_outliers(
            column.name,
            column.values,
            lambda i: f"row {table.index[i]} of {where}",
            is_target=column is targets,
        )
    described = [pooled_column(column, {TEST_SET: rows}, is_target=column is targets) for column in columns]
    compare_sites(sites, encoding, settings, described)
    facts = read_row_facts({}, {where: table}, settings.model_copy(update={"latest": None}), targets, read)
    return replace(
        samples,
        groups=None if facts.groups is None else facts.groups[rows],
        slices=None if facts.explained is None else slice_rows(facts.explained, rows),
    )
