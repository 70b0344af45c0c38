"""From a site's table to its columns, the target last: as a live site reads them, or as a plan says."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.core.text import listed
from flce.data.columns.groups import check_shared_ids, read_groups
from flce.data.columns.inference import ASKED, EMPTY, Variable, find_labels, read_codes, read_embedded
from flce.data.columns.row_facts import find_column
from flce.data.columns.task_guess import are_amounts, warn_of_guessed_task
from flce.data.name_order import label_key
from flce.data.read.cells import MISSING, numbers_of, read_numbers, spell, to_text
from flce.data.read.files import read_path, tidy_cells
from flce.data.read.headers import header_key
from flce.data.read.mending import check_recodes
from flce.data.settings import IMAGE_TARGET
from flce.data.sites.table import SiteTable
from flce.summaries.file.plan import ColumnPlan, PlannedColumn
from flce.summaries.file.summary import BLOCKS, NO_LABEL
from flce.summaries.settings import SummarySettings
from flce.summaries.site.columns import MERGED, SiteColumn

log = logging.getLogger("flce")


class RowsToSum(NamedTuple):
    """The rows that have a target, and of each group only the first."""

    columns: list[SiteColumn]
    plan: ColumnPlan | None


def read_site(source: Path | pd.DataFrame, settings: SummarySettings, plan: ColumnPlan | None) -> RowsToSum:
    columns, groups = _read_as_planned(source, settings, plan) if plan else _read_freely(source, settings)
    target = columns[-1]
    is_missing = (
        np.isnan(target.values) if target.kind == "number" else target.values == len(target.labels) - 1
    )
    rows = np.flatnonzero(~is_missing)
    if groups is not None:
        firsts = np.sort(np.unique(groups[rows], return_index=True)[1])
        log.info("Only the first row of each %r is summed: %d of %d.", settings.group, len(firsts), len(rows))
        rows = rows[firsts]
    if not len(rows):
        raise InputError(f"No row has a value of the target {target.name!r}. Check the target.")
    columns[-1] = replace(target, labels=target.labels[:-1])
    return RowsToSum([column.take(rows) for column in columns], plan)


def _read_freely(
    source: Path | pd.DataFrame, settings: SummarySettings
) -> tuple[list[SiteColumn], np.ndarray | None]:
    table = SiteTable(source, settings, seed=0, hold_out=True, folds=BLOCKS)
    described = table.describe(settings.min_label_rows, share_label_counts=False)
    if settings.group is None:
        check_shared_ids(table.parted_ids(), table.n_test_rows, settings, is_random=True)
    target, features, groups = table.as_read()
    names = [variable.name for variable in (target, *features)]
    check_recodes(settings, (), names)
    for name in described.absent:
        raise InputError(f"The table has no column {name!r}. {suggest(name, names)}")
    columns = []
    for feature, told in zip(features, described.columns, strict=True):
        if feature.reason == EMPTY:
            columns.append(SiteColumn(feature.name, "empty", np.full(len(target.values), np.nan)))
        elif feature.kind != "ignored" and not told.looks_like:
            columns.append(SiteColumn.of(feature, settings.dimensions))
        elif feature.reason != ASKED:
            reason = feature.reason or "its labels may name people or dates"
            log.warning("Column %r is left out: %s.", feature.name, reason)
    distinct, counts = np.unique_counts(target.values[~target.missing])
    is_amount = settings.task == "regression" or are_amounts(
        len(distinct), not (distinct % 1).any(), settings.task
    )
    if target.kind == "number" and not is_amount:
        if settings.task is None:
            warn_of_guessed_task(
                f"The target {target.name!r}", distinct, counts, "multiclass", "--task {task}"
            )
        cells = {"": pd.Series(target.values)}
        target = read_codes(target.name, cells, numbers_of(cells, None)) or target
    if target.kind == "category" and described.target.looks_like:
        raise InputError(f"The target {target.name!r} looks like an ID, dates or free text. Check --target.")
    return [*columns, SiteColumn.of(target, settings.dimensions)], groups


def _read_as_planned(
    source: Path | pd.DataFrame, settings: SummarySettings, plan: ColumnPlan
) -> tuple[list[SiteColumn], np.ndarray | None]:
    """No row has any say in how another is read, or it could move the sums by more than its own terms."""
    is_implied = settings.reads_folders and settings.target == IMAGE_TARGET  # By an --encoder alone.
    if settings.target and not is_implied and header_key(settings.target) != header_key(plan.target):
        raise InputError(
            f"The plan's target is {plan.target!r}, not {settings.target!r}. Leave out --target."
        )
    embedded = {
        medium: tuple(name for name, column in plan.in_order if column.embed == medium)
        for medium in ("text", "image")
    }
    if settings.encoder and not any(embedded.values()):
        raise InputError("The plan embeds no column, so --encoder has no effect. Leave it out.")
    decimal = settings.decimal or "."
    settings = settings.replace(plan=None, epsilon=None, target=plan.target, decimal=decimal, **embedded)
    names = [*plan.columns, *filter(None, [settings.group])]
    if isinstance(source, pd.DataFrame):
        where, folder, cells = "The table", Path(), source
    else:
        where, folder, cells = str(source), source.parent, read_path(source, settings, names)
    check_recodes(settings, (), [*map(spell, cells)])
    for name, planned in plan.in_order:
        if planned.min is not None and (own := find_column(cells.rename(columns=spell), name)) is not None:
            _check_one_reading(name, own, decimal)
    table = tidy_cells(cells, where, settings, names, folder)
    columns = [_planned_column(table[name], planned, settings) for name, planned in plan.in_order]
    if columns[-1].kind == "labels" and len(strays := table[plan.target][columns[-1].values == MERGED]):
        raise InputError(
            f"The target holds {spell(strays.iloc[0])[:60]!r}, which the plan lacks. Mend it with "
            "--recode or --missing."
        )
    return columns, read_groups([table[settings.group]]) if settings.group else None


def _check_one_reading(name: str, cells: pd.Series, decimal: str) -> None:
    """Without a plan, other rows settle what 1,234 or 12% means."""
    text = to_text(cells if cells.dtype.kind not in "iuf" else cells[:0])
    marks = "[,%]" if decimal == "." else "[.%]"
    for cell in text[text.str.contains(marks) & text.str.contains(r"\d")].iloc[:1]:
        raise InputError(
            f"Column {name!r} holds {cell[:60]!r}. Under a plan, numbers have no thousands mark and no %. "
            "Remove those, or name the decimal mark with --decimal."
        )


def _planned_column(cells: pd.Series, planned: PlannedColumn, settings: SummarySettings) -> SiteColumn:
    name = str(cells.name)
    if planned.embed:
        variable: Variable = read_embedded(name, {"the table": cells}, str(settings.encoder), planned.embed)
        return SiteColumn.of(variable, settings.dimensions)
    if planned.labels:
        positions, spellings = pd.factorize(to_text(cells))
        known, are_codes = [*map(_plain, planned.labels)], all(map(_is_number, planned.labels))
        found = find_labels([*map(_plain, spellings)], known)
        found = [
            len(known) if i < 0 and label_key(s) in MISSING else i
            for i, s in zip(found, spellings, strict=True)
        ]
        column = SiteColumn(
            name, "labels", np.array(found)[positions], (*planned.labels, NO_LABEL), are_codes
        )
        outside, filled = column.values == MERGED, column.values != len(known)
        problem = (
            f"labels that the plan lacks, such as {listed([*map(repr, spellings[np.less(found, 0)])], 3)}"
        )
        effect = "They count as no label"
    else:
        values = read_numbers(cells, settings.decimal).check("the table", "Name it with --missing.")
        column = SiteColumn(name, "number", values.clip(*planned.bounds))
        filled = ~np.isnan(values)
        outside = filled & (column.values != values)
        problem, effect = "numbers beyond the plan's bounds", "They count as the nearest bound"
    if outside.sum() > filled.sum() / 2 and not settings.takes_as_is(name):
        raise InputError(
            f"Column {name!r} mostly holds {problem}. Mend its labels or its unit with --recode. If it is "
            f"right, add --as-is '{name}'."
        )
    if outside.any():
        log.warning("In %d of the rows, column %r holds %s. %s.", outside.sum(), name, problem, effect)
    return column


def _is_number(label: str) -> bool:
    try:
        return bool(np.isfinite(float(label)))
    except ValueError:
        return False


def _plain(label: str) -> str:
    """1, 1.0 and 01 are one label."""
    return spell(float(label)) if _is_number(label) else label
