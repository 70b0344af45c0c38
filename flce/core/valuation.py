"""The result of a valuation, with the record behind it."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from html import escape
from importlib import metadata
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pandas as pd

from flce.core.advice import Admission, BetterFederation, Forecast, Ranged
from flce.core.features import Need, SourceKind, offers
from flce.core.fitness import NO_GAIN, UNFIT, UNMEASURED, WHAT_IF, gain_in_doubt, too_rough
from flce.core.shard_ownership import ShardOwnership

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RULES = 2
"""The version of the rules for counting rows and cutting shards. Version 1 went by the first fold alone."""
ROUNDING = 1e-12
"""A contribution below this share of the utilities is floating-point rounding."""
SITE_COLUMN = "site:"
"""The record's column `site:NAME` holds the utility on the test rows of the client NAME."""
PACKAGES = ("flce", "torch", "pytorch-lightning", "numba", "numpy", "scipy", "pandas")


@cache
def _versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that results depend on."""
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


class TestSetSummary(TypedDict):
    """The rows that models were scored on. With several folds, the counts are over all of them."""

    rows: int
    classes: dict[str, int]
    """Empty unless each row has one class."""
    rows_by_site: dict[str, int]
    """Empty unless the clients hold the test rows."""
    folds: int
    could_rotate: bool
    """Whether flce held the rows out at random, so that folds apply."""
    explain_by: str | None


class Uncertainty(TypedDict):
    """Where a valuation's intervals come from. The sources are "test_rows", "seeds" and "sampling"."""

    counted: dict[str, float]
    """By source, the widest 95% margin of any client's share that it alone gives, in points of the pot."""
    left_out: list[str]
    """The sources that move the figures, and that the intervals do not count."""
    largest: str
    precision: float
    """The widest 95% margin of any client's share, from all sources together, in points of the pot."""
    shares: dict[str, list[float]]
    """Each client's 95% interval for its share of the pot, from 0 to 1."""
    gain: list[float] | None
    """The 95% interval for what all clients together score above none."""
    ties: dict[str, list[str]]
    """For each client, those that it cannot be told apart from."""
    summary: list[str]
    """Plain sentences: what is counted, which source is largest, and what would narrow it."""
    warnings: list[str]
    """Plain sentences that anyone who pays should read first, such as that the gain may be zero."""


@dataclass(frozen=True, eq=False)
class TestNoise:
    """How the figures would move with other test rows."""

    deviations: np.ndarray
    """(clients + 1, blocks): their products add up to the covariances. The last row is the total gain's."""
    degrees: int
    """Student's degrees of freedom."""


@dataclass(frozen=True, eq=False)
class Record:
    """What a valuation rests on. The clients are in the order of the contributions."""

    coalitions: np.ndarray
    """(evaluations, players): every coalition whose utility was read. See `Valuation.players`."""
    columns: Mapping[str, np.ndarray]
    """`repeat`, `utility`, and where they exist `round`, each metric, `seconds` and `trained`."""
    curve: Mapping[str, list[float]] = field(default_factory=dict)
    """The grand coalition's scores by metric, from the initial model on; the mean over repeats."""
    by_round: np.ndarray | None = None
    """(rounds, clients): a gradient-reuse method's contributions in each round; the mean over repeats."""
    by_repeat: np.ndarray | None = None
    """(repeats, clients)."""
    from_rounds: bool = False
    """Whether the coalitions' models were rebuilt from one training's rounds, and not trained afresh."""
    test_noise: TestNoise | None = None
    gain_by_repeat: np.ndarray | None = None
    """(repeats,): what all clients together score above none."""
    sampling_margins: np.ndarray | None = None
    """(clients,): with repeats, the part of the 95% margins that is the sampler's."""
    ownership: ShardOwnership | None = None
    """If the coalitions are of shards: whose rows each shard stands for."""
    rules: int = RULES
    """The version of `RULES` under which it was made."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Valuation:
    """Each client's contribution, how sure it is, and what it cost."""

    kind: SourceKind = "table"
    method: str
    contributions: dict[str, float]
    intervals: dict[str, tuple[float, float]] | None
    """95% intervals for the test rows' noise, a sampler's error and, with repeats, the training seed's."""
    ranks: dict[str, tuple[int, int]] | None = None
    """The best and worst rank, from 1, that each client may really hold."""
    utility: str
    grand_utility: float
    empty_utility: float
    evaluations: int
    """The distinct non-empty coalitions that the method asked for, cached or not."""
    trained: int
    """How many of those were trained now."""
    seconds: float
    """Wall time from encoded data to contributions, without imports or the loading of compiled code."""
    cold_seconds: float
    """`seconds`, plus the time that the cached coalitions took when they were trained."""
    engine: str | None
    diagnostics: dict[str, Any]
    settings: dict[str, Any]
    """The settings that applied, with every default filled in."""
    data: dict[str, Any]
    """What was valued: its `name` and `digest`, and where known its `task` and `rows` by client."""
    by_site: dict[str, dict[str, float]] | None = None
    """Where clients hold the test rows: by holder, each client's contribution to the score on those rows."""
    traffic: dict[str, Any] | None = None
    """For a live federation: the count of `exchanges`, and by client the bytes each way and the work."""
    test_set: TestSetSummary | None = None
    uncertainty: Uncertainty | None = None
    by_class: dict[str, dict[str, float]] | None = None
    """For each class, each client's part of its contribution. A client's parts add up to the contribution."""
    slices: dict[str, dict[str, float]] | None = None
    """The same for each value of the column `test_set["explain_by"]`."""
    gain_over_alone: dict[str, Ranged] | None = None
    """By client, what the joint model scores above the client's own, on that client's test rows."""
    alone_and_together: dict[str, list[float]] | None = None
    """Those two scores."""
    loss_without: dict[str, Ranged] | None = None
    """By client, what all clients score above all but it."""
    better_federation: BetterFederation | None = None
    applicant: Admission | None = None
    more_data: dict[str, Forecast] | None = None
    half_rows: dict[str, dict[str, float]] | None = None
    """Only in earlier releases' results: the `contribution` and `share` of each client with half its rows."""
    versions: dict[str, str] = field(default_factory=lambda: dict(_versions()))
    record: Record

    @property
    def players(self) -> list[str]:
        """The names in the record's coalitions: the clients, or the shards that their rows were cut into."""
        return list(self.record.ownership.rows if self.record.ownership else self.contributions)

    @property
    def fit_to_pay(self) -> bool:
        """Whether the figures are sure enough to book."""
        return not self.why_unfit

    @property
    def why_unfit(self) -> str | None:
        """The warning that stands above figures that are not fit to pay by, with its reasons."""
        found, gain = self.uncertainty, self.grand_utility - self.empty_utility
        total = sum(max(value, 0) for value in self.contributions.values())
        if self.applicant:
            return f"{UNFIT} {WHAT_IF}"
        if found and (doubt := gain_in_doubt(found["gain"], self.utility)):
            reason: str | None = doubt
        elif gain < 0 or (gain == 0 and self.kind != "table") or not total:
            reason = NO_GAIN
        elif found:
            reason = too_rough(found["shares"].values())
        else:
            reason = too_rough(np.clip(np.array([*(self.intervals or {}).values()]) / total, 0, 1))
        unmeasured = [UNMEASURED[name] for name in (found["left_out"] if found else self.unmeasured_noise())]
        return " ".join(filter(None, [UNFIT, reason, *unmeasured])) if reason or unmeasured else None

    def unmeasured_noise(self) -> list[str]:
        """Return the sources of noise that move the figures, and of which the record has no measure."""
        is_alone, facts = self.record.by_repeat is None, self.diagnostics
        has_margins = facts.get("converged") or any(
            low < high for low, high in (self.intervals or {}).values()
        )
        present = {
            "test_rows": self.test_set and not self.record.test_noise,
            "seeds": is_alone and self.engine and offers(self.kind, Need.TRAINING),
            "sampling": is_alone and facts.get("exact") is False and not has_margins,
        }
        return [name for name, is_present in present.items() if is_present]

    def fitness(self) -> dict[str, Any]:
        """Return the keys that lead any JSON with figures in it."""
        return {"fit_to_pay": self.fit_to_pay, "why_unfit": self.why_unfit}

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the record, as plain values for JSON."""
        return self.fitness() | {name: value for name, value in vars(self).items() if name != "record"}

    def to_frame(self) -> pd.DataFrame:
        """Return a row per client: its contribution, and where known its interval, ranks and rows."""
        frame = pd.DataFrame({"contribution": self.contributions}).rename_axis("client")
        for names, pairs in ((["low", "high"], self.intervals), (["best_rank", "worst_rank"], self.ranks)):
            if pairs:
                frame[names] = [pairs[client] for client in frame.index]
        if "rows" in self.data:
            frame["rows"] = pd.Series(self.data["rows"])
        return frame

    def utilities(self) -> pd.DataFrame:
        """Return a row per utility evaluation: the coalition's `members`, then the record's columns."""
        players = np.array(self.players, dtype=object)
        members = [tuple(players[coalition]) for coalition in self.record.coalitions]
        return pd.DataFrame({"members": members, **self.record.columns})

    def plot(self) -> "Figure":
        """Return a bar chart of the contributions, with their intervals."""
        from flce.core.figures import draw_contributions  # Matplotlib is slow to import.

        return draw_contributions(self.to_frame(), f"{self.method} on {self.data['name']}", self.utility)

    def _caption(self) -> str:
        title = f"{self.method} on {self.utility}, from {self.evaluations:,} coalitions"
        return f"{title}. {self.why_unfit}" if self.why_unfit else title

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self.to_frame().round(4).to_string()}"

    def _repr_html_(self) -> str:
        return html_table(self._caption(), self.to_frame())


def html_table(caption: str, frame: pd.DataFrame) -> str:
    """Return a caption and a table. Users' text is escaped, and notebooks are told not to read it as TeX."""
    table = frame.to_html(float_format="{:z.4g}".format, na_rep="", border=0, max_rows=60)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'
