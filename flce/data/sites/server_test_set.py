"""The test set that the server of a live federation holds itself."""

import logging
from dataclasses import replace
from pathlib import Path

from flce.data.columns.row_facts import read_row_facts
from flce.data.columns.slices import slice_rows
from flce.data.encode.apply import encode_rows, read_features_as, read_target_as
from flce.data.encoding import Encoding
from flce.data.federation import Samples
from flce.data.read.files import read_source
from flce.data.read.mending import TEST_SET
from flce.data.settings import TableSettings
from flce.data.tables.parse import check_test_has_rows

log = logging.getLogger("flce")


def encode_test_file(path: Path, settings: TableSettings, encoding: Encoding) -> Samples:
    """Encode the server's own test set as the clients encode their rows."""
    target = encoding.columns[0].name
    where, table = read_source(path, TEST_SET, settings.at_site(TEST_SET), [target])
    samples, rows = encode_rows(where, table, encoding, settings.decimal, settings.encoder)
    check_test_has_rows(where, target, rows)
    if len(rows) < len(table):
        log.warning("Rows of %s left out because they have no %r: %d.", where, target, len(table) - len(rows))
    read = read_features_as(encoding, {where: table}, settings.decimal, settings.encoder)
    targets = read_target_as(encoding, {where: table}, settings.decimal)
    facts = read_row_facts({}, {where: table}, settings.model_copy(update={"latest": None}), targets, read)
    return replace(
        samples,
        groups=None if facts.groups is None else facts.groups[rows],
        slices=None if facts.explained is None else slice_rows(facts.explained, rows),
    )
