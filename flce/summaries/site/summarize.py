"""Writing a site's summary."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from flce.core.errors import InputError
from flce.core.files import replacing
from flce.data.read.files import file_stem
from flce.summaries.file.plan import read_plan
from flce.summaries.file.summary import SiteSummary
from flce.summaries.settings import SummarySettings
from flce.summaries.site.exact import exact_summary
from flce.summaries.site.mechanism import Mechanism
from flce.summaries.site.noisy import noisy_summary
from flce.summaries.site.reading import RowsToSum, read_site
from flce.summaries.site.record import SUFFIX, describe_spending, enter

SiteSource: TypeAlias = pd.DataFrame | str | PathLike[str]
UNPROTECTED = (
    "With --min-label-rows below 3, rows can be read from the sums. Keep this summary as you keep the rows."
)
log = logging.getLogger("flce")


def summarize(data: SiteSource, output: str | PathLike[str], **settings: Any) -> SiteSummary:
    """Write the sums of a site's table to a file that can be valued, and enter it in the site's record.

    Args:
        data: The site's table, as a path or a DataFrame.
        output: The file to write. Its name will name the site.
        settings: The options of `flce summarize`, such as `target`, `plan` and `epsilon`. A DataFrame's
            record is kept beside the output, unless `log` names a file.
    """
    chosen, output = SummarySettings.parse(settings), Path(output).expanduser()
    rows = read_rows(data, chosen)
    beside = output if isinstance(data, pd.DataFrame) else Path(data).expanduser().absolute()
    record = (chosen.log or beside.with_name(file_stem(beside) + SUFFIX)).expanduser()
    inputs = [record, chosen.plan, None if isinstance(data, pd.DataFrame) else beside]
    if output.is_dir() or any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"{output} is a folder, or a file that is still needed. Choose another --output.")
    if not output.parent.is_dir():
        raise InputError(f"There is no folder {output.parent}. Make it, or choose another --output.")
    summary = make_summary(rows, chosen)
    releases = enter(record, summary, output, again=chosen.again)
    with replacing(output) as partial:
        partial.write_text(summary.as_text(), encoding="utf-8")
    log.info("The record %s has %s.", record, describe_spending(releases))
    return summary


def read_rows(data: SiteSource, settings: SummarySettings) -> RowsToSum:
    if not isinstance(data, pd.DataFrame | str | PathLike):
        raise InputError(f"Give the site's table as a DataFrame or a path, not {type(data).__name__}.")
    source = data if isinstance(data, pd.DataFrame) else Path(data).expanduser()
    if sites := {recode.site for recode in settings.recode} - {None}:
        if isinstance(source, pd.DataFrame) or file_stem(source) not in sites:
            log.warning(
                "The recodings for %s do not apply to this table.", ", ".join(sorted(map(repr, sites)))
            )
        settings = settings.at_site("" if isinstance(source, pd.DataFrame) else file_stem(source))
    return read_site(source, settings, read_plan(settings.plan) if settings.plan else None)


def make_summary(rows: RowsToSum, settings: SummarySettings) -> SiteSummary:
    if settings.epsilon:
        return noisy_summary(rows, Mechanism(settings.epsilon))
    if settings.min_label_rows < 3:
        log.warning(UNPROTECTED)
    return exact_summary(rows, settings.min_label_rows)
