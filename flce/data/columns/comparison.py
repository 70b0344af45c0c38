"""Comparing the sites' columns before anything is trained. Pooled and live clients are compared alike.

A site that writes the same facts in another way would be paid for that difference, and not for its data.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from flce.core.errors import InputError
from flce.core.text import listed
from flce.data.columns.groups import may_name_a_person
from flce.data.columns.inference import Variable
from flce.data.columns.outliers import NEAR_CODES, column_title, stray_code
from flce.data.columns.task_guess import FEW
from flce.data.name_order import label_key, natural_order
from flce.data.read.cells import NO_NUMBER
from flce.data.settings import TableSettings

LEAST_ROWS = 10
"""Fewer rows say too little about a site."""
LEAST_OVERLAP = 0.2
"""Two normal curves of one width overlap by less if their means are 3.6 deviations apart."""
FEWEST_CODED, LEAST_CODED = 5, 0.05
"""A code that may mean missing is noticed in so many of a site's rows, and in such a share of them."""
MOST_SHOWN = 8
_UNKNOWN = NO_NUMBER | {
    "unk",
    "not known",
    "not recorded",
    "refused",
    "pending",
    "nk",
    "dk",
    "-9",
    "99",
    "999",
}


class SiteNumbers(NamedTuple):
    """One site's numbers in one column."""

    rows: int
    mean: float
    deviation: float
    commonest: float
    """The share of the rows that hold its commonest number."""
    codes: Mapping[int, int]
    """The rows of each of the `NEAR_CODES` that at least `fewest` rows hold."""
    stray: int | None
    """The one of those that stands apart from its other numbers."""
    fewest: int

    @classmethod
    def of(cls, values: np.ndarray, fewest: int = 1) -> "SiteNumbers":
        (distinct, counts), fewest = np.unique_counts(values), max(fewest, FEWEST_CODED)
        is_code = np.isin(distinct, NEAR_CODES) & (counts >= fewest)
        codes = {int(code): int(n) for code, n in zip(distinct[is_code], counts[is_code], strict=True)}
        moments = len(values), values.mean(), values.std(), counts.max() / len(values)
        return cls(*moments, codes, stray_code(distinct, codes), fewest)

    @property
    def lower_code(self) -> int | None:
        """If it holds just two neighbouring whole numbers, such as 1 and 2, this is the first."""
        part = self.mean % 1
        is_pair = self.deviation and math.isclose(self.deviation**2, part * (1 - part), rel_tol=1e-9)
        return math.floor(self.mean) if is_pair else None


class BySite(NamedTuple):
    """One column at every site, as numbers or as labels."""

    name: str
    is_target: bool
    numbers: Mapping[str, SiteNumbers]
    labels: Mapping[str, Mapping[str, int]]
    """The rows of each label."""


def pooled_column(column: Variable, sites: Mapping[str, np.ndarray], *, is_target: bool) -> BySite:
    """Describe a column, given the positions of each site's rows."""
    missing = column.missing
    values = column.values.astype(float) if column.kind == "number" else column.values
    held = {name: values[rows[~missing[rows]]] for name, rows in sites.items()}
    if column.kind == "number":
        numbers = {
            name: SiteNumbers.of(own) for name, own in held.items() if len(own) and np.abs(own).max() < 1e100
        }
        return BySite(column.name, is_target, numbers, {})
    counts = {name: zip(*np.unique_counts(own), strict=True) for name, own in held.items()}
    labels = {name: {column.levels[code]: int(rows) for code, rows in own} for name, own in counts.items()}
    return BySite(column.name, is_target, {}, labels)


def check_sites_agree(columns: Collection[BySite], settings: TableSettings, remedy: str = "") -> None:
    """Stop with a table by site if any column seems to be written in more than one way."""
    doubts = {
        column.name: doubt
        for column in columns
        if column.is_target or not may_name_a_person(column.name)  # IDs have a check of their own.
        if not settings.takes_as_is(column.name) and (doubt := next(_doubts(column, settings), None))
    }
    if doubts:
        more = f"\nSo do {listed([*doubts][3:], MOST_SHOWN)}.\n" if len(doubts) > 3 else ""
        raise InputError("\n".join([*doubts.values()][:3]) + more + (remedy or _remedy(next(iter(doubts)))))


def _doubts(column: BySite, settings: TableSettings) -> Iterator[str]:
    title = column_title(column.name, column.is_target)
    if odd := sites_apart(column.numbers):
        cause = "Other units, swapped headers, a dead column or a code for missing would do that."
        rows = {s: f"mean {n.mean:.4g}, deviation {n.deviation:.4g}" for s, n in column.numbers.items()}
        yield f"{title} holds numbers that hardly overlap between sites. {cause}\n{_table(rows, odd)}"
    if odd := sites_with_a_code(column.numbers):
        code = cast(int, column.numbers[odd[0]].stray)
        rows = {
            site: f"{f'{own.codes[code]:,}' if code in own.codes else 'few or none'} of {own.rows:,} rows"
            for site, own in column.numbers.items()
        }
        yield f"{title} holds {code} at some sites only, as a code for missing would be.\n{_table(rows, odd)}"
    is_said = column.is_target and settings.task == "multiclass"
    rows = {site: listed(sorted(own, key=natural_order), MOST_SHOWN) for site, own in column.labels.items()}
    if column.is_target and not is_said and (label := _means_unknown(column.labels.values())):
        odd = [site for site, own in column.labels.items() if label in own]
        yield (
            f"{title} has {label!r} beside two classes. If that means not known, add --missing "
            f"'{column.name}={label}'. If it is a class, add --task multiclass.\n{_table(rows, odd)}"
        )
    if not is_said and (odd := sites_coded_apart(column.labels, is_target=column.is_target)):
        remedy = " If the sites hold other classes, add --task multiclass." * column.is_target
        yield f"{title} seems to be coded in more than one way.{remedy}\n{_table(rows, odd)}"


def sites_apart(sites: Mapping[str, SiteNumbers]) -> list[str]:
    """Return the sites whose numbers hardly overlap those of the middle one, which comes first."""
    sites = {name: own for name, own in sites.items() if own.rows >= LEAST_ROWS}
    if len(sites) < 2:
        return []
    middle = sorted(sites, key=lambda name: (sites[name].mean, name))[len(sites) // 2]
    are_codes = all(own.lower_code is not None for own in sites.values())
    odd = [
        name
        for name, own in sites.items()
        if _hardly_overlap(own, sites[middle]) or (are_codes and own.lower_code != sites[middle].lower_code)
    ]
    return [middle, *odd] if odd else []


def sites_with_a_code(sites: Mapping[str, SiteNumbers]) -> list[str]:
    """Return a site that often holds a stray code, and then those that should hold it too and do not."""
    for name, own in sites.items():
        if own.stray is not None and (share := own.codes[own.stray] / own.rows) >= LEAST_CODED:
            large = (site for site, other in sites.items() if share * other.rows >= 4 * other.fewest)
            if lacking := [site for site in large if own.stray not in sites[site].codes]:
                return [name, *lacking]
    return []


def _hardly_overlap(one: SiteNumbers, other: SiteNumbers) -> bool:
    """Take Bhattacharyya's overlap of two normal curves.

    A column that mostly holds one value is no such curve, and may well be constant at some site. There the
    means must also lie far apart.
    """
    narrow, wide = sorted((one, other), key=lambda numbers: numbers.deviation)
    if wide.commonest == 1 or not wide.deviation:  # Each is a constant, such as the site's own number.
        return False
    gap, ratio = abs(one.mean - other.mean) / wide.deviation, narrow.deviation / wide.deviation
    overlap = math.sqrt(2 * ratio / (1 + ratio**2)) * math.exp(-(min(gap, 99) ** 2) / (4 + 4 * ratio**2))
    both_vary = max(one.commonest, other.commonest) < 1 - LEAST_OVERLAP
    return overlap < LEAST_OVERLAP and (gap > 2 or both_vary or wide.commonest < LEAST_OVERLAP)


def sites_coded_apart(sites: Mapping[str, Mapping[str, int]], *, is_target: bool) -> list[str]:
    """Return two sites that seem to name the same things differently, or none.

    Under label skew, sites lack some labels. What gives another coding away is two labels that no site holds
    together, at sites that share no label even through others, or whose few labels otherwise match.
    """
    rows = {name: {label_key(label): n for label, n in own.items()} for name, own in sites.items()}
    by_size = sorted(rows, key=lambda name: (sum(rows[name].values()), name))
    holders = {frozenset(rows[name]): name for name in by_size if sum(rows[name].values()) >= LEAST_ROWS}
    largest = [own for own in holders if not any(own < other for other in holders)]
    is_own = len(largest) == len(holders) > 2 and len({*map(len, largest)}) > 1
    if not is_target and (is_own or any(len(own) > FEW for own in largest)):
        return []  # Each site has labels of its own, such as those of its wards.
    for one, other in combinations(largest[:100], 2):
        only_one, only_other = one - other, other - one
        n_rows = (sum(rows[holders[own]][label] for label in own - (one & other)) for own in (one, other))
        if max(n_rows) < LEAST_ROWS or any(own & only_one and own & only_other for own in largest):
            continue
        are_strangers = not one & other and sum(bool(own & (one | other)) for own in largest) == 2
        have_several = (max if is_target else min)(len(one), len(other)) > 1
        if (are_strangers and have_several) or _are_alike(one, other, 10 if is_target else 3):
            return [holders[one], holders[other]]
    return []


def _are_alike(one: frozenset[str], other: frozenset[str], few: int) -> bool:
    """Whether two sets of labels are as 1, 2 and 0, 1 are: equally few, or the same numbers shifted."""
    if len(one) != len(other) or len(one) < 2:
        return False
    if len(one) <= few or not all(label.isdecimal() for label in one | other):
        return len(one) <= few
    return len({a - b for a, b in zip(sorted(map(int, one)), sorted(map(int, other)), strict=True)}) == 1


def _means_unknown(by_site: Collection[Collection[str]]) -> str | None:
    """Return a label that makes two classes three: a word among numbers, or a usual mark for not known."""
    labels = sorted({label for own in by_site for label in own})
    are_codes = sum(label.isdecimal() for label in labels) == 2
    odd = [
        label
        for label in labels
        if label_key(label) in _UNKNOWN - {"none", "nil"} or (are_codes and not label.lstrip("-").isdecimal())
    ]
    rare = (label for label in labels if sum(label in own for own in by_site) == 1 < len(by_site))
    odd = odd or [label for label in rare if label_key(label) in ("9", "-1", "u", "x")]
    odd = odd or (["9"] if labels in (["0", "1", "9"], ["1", "2", "9"]) else [])
    return odd[0] if odd and len(labels) - len(odd) == 2 else None


def _table(rows: Mapping[str, str], first: Collection[str]) -> str:
    shown = [*dict.fromkeys([*first, *rows])][:MOST_SHOWN]
    width = max(map(len, shown))
    return "".join(f"  {name:<{width}}  {rows[name]}\n" for name in rows if name in shown)


def _remedy(column: str) -> str:
    return (
        "\nTo mend a site's values without editing its file, add a `recode` to the config, such as\n"
        f"  recode: [{{site: NAME, column: {column}, labels: {{OLD: NEW}}, missing: CODE, divide_by: 12}}]\n"
        f"A code for missing can also be given as --missing '{column}=CODE'. If the sites truly differ, add "
        f"--as-is '{column}'."
    )
