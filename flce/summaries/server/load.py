"""From the sites' files to clients that can be valued."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from flce.core.errors import InputError, suggest
from flce.data.limits import check_client_count
from flce.data.read.files import client_names
from flce.data.settings import TableSettings
from flce.sources.open import learner_of
from flce.summaries.file.summary import SiteSummary, read_summary
from flce.summaries.server.clients import SummaryClients
from flce.summaries.server.learner import SummaryLearner
from flce.summaries.server.sums import JointSums
from flce.summaries.settings import FOR_THE_SERVER

SummarySource = str | PathLike[str]

learner_of.register(SummaryClients, SummaryLearner)


def load_summaries(
    sites: Iterable[SummarySource] | Mapping[str, SummarySource | SiteSummary], **settings: Any
) -> SummaryClients:
    """Read and compare the sites' summaries, for `estimate`, `compare` and `report`.

    Args:
        sites: The files that `summarize` wrote, which name their sites. A mapping names them otherwise, and
            may also hold what `summarize` returned.
        settings: `ignore`, `as_is` and `positive`, as for `load_table`.
    """
    for name in sorted(settings.keys() - {*FOR_THE_SERVER})[:1]:
        raise InputError(f"Unknown setting {name!r}. {suggest(name, FOR_THE_SERVER)}")
    if not isinstance(sites, Mapping):
        paths = [Path(_path(site)) for site in ([sites] if isinstance(sites, str | PathLike) else sites)]
        sites = dict(zip(client_names(paths), paths, strict=True))
    check_client_count(len(sites))
    read = {
        str(n): own if isinstance(own, SiteSummary) else read_summary(_path(own)) for n, own in sites.items()
    }
    return SummaryClients(JointSums(read, TableSettings.parse(settings)))


def _path(site: object) -> SummarySource:
    if not isinstance(site, str | PathLike):
        raise InputError(
            f"Give the summaries as paths, or by name in a dict, not as a {type(site).__name__}."
        )
    return site
