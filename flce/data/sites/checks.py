"""What the server checks in the sites' descriptions, apart from merging them into an encoding."""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import combinations

from flce.core.errors import InputError
from flce.data.columns.comparison import FEWEST_CODED, LEAST_ROWS, BySite, SiteNumbers, check_sites_agree
from flce.data.columns.outliers import DROWNED
from flce.data.encode.saved import NEW, check_settings_fit
from flce.data.encoding import Encoding, SavedEncoding
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings
from flce.data.sites.description import ColumnSummary, Description, Moments
from flce.data.sites.merge import merge_moments

log = logging.getLogger("flce")


def check_sites_fit(
    saved: SavedEncoding, descriptions: Mapping[str, Description], settings: TableSettings
) -> None:
    """Refuse settings that contradict an earlier encoding, and warn of the sites' new columns."""
    check_settings_fit(saved, settings)
    asked = filter(None, (*settings.ignore, settings.group, settings.latest, settings.time))
    known = set(map(header_key, (*asked, *(column.name for column in saved.columns))))
    described = {header_key(c.name): c.name for site in descriptions.values() for c in site.columns}
    for name in (name for key, name in described.items() if key not in known):
        log.warning("Column %r is left out: %s.", name, NEW)


def compare_sites(
    descriptions: Mapping[str, Description],
    encoding: Encoding,
    settings: TableSettings,
    test: Sequence[BySite] = (),
    remedy: str = "",
) -> None:
    """Compare the sites in the target and in the features. The server's `test` columns are a further site."""
    target, kind = encoding.columns[0].name, "number" if encoding.task == "regression" else "category"
    used = (column for column, _ in encoding.used if column.kind != "embedded")
    features = [_described_column(column.name, column.kind, descriptions, is_target=False) for column in used]
    columns = {c.name: c for c in (_described_column(target, kind, descriptions, is_target=True), *features)}
    for tested in test:
        own = columns[tested.name]
        numbers, labels = {**own.numbers, **tested.numbers}, {**own.labels, **tested.labels}
        columns[own.name] = own._replace(numbers=numbers, labels=labels)
    check_sites_agree(columns.values(), settings, remedy)


def _site_numbers(told: Moments, fewest: int) -> SiteNumbers:
    deviation, commonest = math.sqrt(told.squares / told.count), told.commonest / told.count
    return SiteNumbers(
        told.count, told.mean, deviation, commonest, told.codes, told.stray, max(fewest, FEWEST_CODED)
    )


def _described_column(name: str, kind: str, sites: Mapping[str, Description], *, is_target: bool) -> BySite:
    """Gather what live sites told about a column that is read as a `kind`."""
    told: dict[str, ColumnSummary] = {site: s for site, own in sites.items() if (s := own.column(name))}
    if kind == "number":
        moments = {site: each.numbers.moments for site, each in told.items() if each.numbers}
        numbers = {site: _site_numbers(m, sites[site].min_label_rows) for site, m in moments.items() if m}
        return BySite(name, is_target, numbers, {})
    named = {site: each.codes or each.words for site, each in told.items()}
    labels = {  # A site may withhold the counts.
        site: {label.text: LEAST_ROWS if label.rows is None else label.rows for label in own.labels}
        for site, own in named.items()
        if own
    }
    return BySite(name, is_target, {}, labels)


def check_groups_are_separate(
    descriptions: Mapping[str, Description], settings: TableSettings, *, is_confirmed: bool
) -> None:
    """Refuse to hold out the latest groups if sites share some, or may.

    A site dates a group by its own rows alone, so another site could train on a patient that it tests.
    `is_confirmed` is the user's word for the sites that do not list their groups.
    """
    if settings.group is None or settings.latest is None:
        return
    remedy = "leave out --latest, or save the latest patients' rows as test files"
    listed = {name: set(site.groups) for name, site in descriptions.items() if site.groups is not None}
    for one, other in combinations(sorted(listed), 2):
        if shared := listed[one] & listed[other]:
            raise InputError(
                f"Clients {one!r} and {other!r} share {len(shared):,} of the values of {settings.group!r}. "
                "Neither knows the other's dates, so under --latest one could train on a group that the "
                f"other tests. Pool the files, {remedy}."
            )
    if (silent := descriptions.keys() - listed.keys()) and len(descriptions) > 1 and not is_confirmed:
        raise InputError(
            f"--latest with --group is right only if no two clients share a value of {settings.group!r}, and "
            f"client {min(silent)!r} does not tell which it holds. If they share none, add "
            f"--separate-groups. Otherwise {remedy}."
        )


def sites_have_extreme_targets(descriptions: Mapping[str, Description]) -> bool:
    """Tell whether a few far values set the scale of a regression target, as `has_extreme_targets` does.

    Each site applies that rule to its own rows, and tells only the answer. The sites that have no such values
    show how widely ordinary targets vary.
    """
    ordinary = [site for site in descriptions.values() if not site.has_extreme_targets]
    if len(ordinary) == len(descriptions):
        return False
    of_ordinary, of_all = (
        merge_moments(site.target.numbers for site in sites if site.target.numbers)
        for sites in (ordinary, descriptions.values())
    )
    return of_ordinary is None or of_all is None or of_ordinary[1] < DROWNED * of_all[1]
