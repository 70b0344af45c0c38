"""Judges each kind of advice on rows that played no part in it. A miss exits with 1.

Each trial deals every site's rows into three parts. flce advises on the first. The second doubles a member's
rows, and the rest is fresh. The judge trains on four fifths of the rows, as a fold does, under other seeds.
A planted member has up to a third of all rows, and flips its labels. A turned one is a real site of
middling size that does so, which often does too little harm to be found.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import comb

import flce
from benchmarks.natural import heart
from flce.clients.clients import Part
from flce.clients.pooled import PooledClients
from flce.core.progress import quietly
from flce.core.shares import pot_shares
from flce.data.split.portions import Fraction
from flce.estimators.subsets import all_coalitions
from flce.games.mapped import MappedGame
from flce.pipelines.studies.natural import banks, by_column, impact
from flce.settings import Settings
from flce.sources.open import open_source
from flce.sources.source import Source
from flce.valuing.advice.contrasts import Contrasts, padded, scores_with_noise
from flce.valuing.advice.own_rows import scores_on_own_rows
from flce.valuing.adviser import candidates

FEDERATIONS: dict[str, tuple[Callable[[], pd.DataFrame], float]] = {
    "heart": (heart, 0.4),
    "IMPACT": (impact, 0.35),
    "banks by job": (lambda: banks(0.6), 0.15),
    "Adult by employer": (lambda: by_column("adult", "workclass", 5, 0.4), 0.15),
}
"""With the share of the rows that flce advises on."""
SEEDS, MOST_FOR_SHARES = 4, 5
QUIET: dict[str, Any] = {"threads": 1, "cache": False}
Tables = dict[str, pd.DataFrame]
Row = dict[str, Any]


def dealt(table: pd.DataFrame, share: float, seed: int) -> list[Tables]:
    parts: list[Tables] = [{}, {}, {}]
    for site, rows in table.sample(frac=1, random_state=seed).groupby("site"):
        size = round(share * len(rows))
        for part, at in zip(parts, (slice(size), slice(size, 2 * size), slice(2 * size, None)), strict=True):
            part[str(site)] = rows.drop(columns="site").iloc[at]
    return parts


def judges(
    holders: Tables, parts: Mapping[str, tuple[str, ...]], fresh: Tables, utility: str
) -> list[Source]:
    """Return a source for each seed, whose clients each train on four fifths of some holders' rows."""
    clients = PooledClients(flce.load_table(holders, target="y", test=fresh, as_is="all"))
    sources = []
    for seed in range(1_000, 1_000 + SEEDS):
        cut = {name: Part(own, Fraction(share=0.8, seed=seed)) for name, own in parts.items()}
        sources.append(
            open_source(clients.portion(cut), Settings.parse(QUIET | {"seed": seed, "utility": utility}))
        )
    return sources


def judged(kind: str, told: list[float], truth: Contrasts, **more: Any) -> Row:
    value, low, high = told
    found = {"kind": kind, "told": value, "margin": (high - low) / 2, **more}
    return found | {"truth": truth.values[0], "judge_margin": truth.margins[0]}


def judge_members(valuation: flce.Valuation, seen: Tables, fresh: Tables) -> list[Row]:
    names, n, better = [*seen], len(seen), valuation.better_federation
    assert better and valuation.loss_without
    choices = {"": better["overall"], **better["by_member"]}
    chosen = [np.isin(names, choice["members"]) for choice in choices.values()]
    coalitions = np.vstack([candidates(n, every=False), *chosen])
    sources = judges(seen, {name: (name,) for name in names}, fresh, valuation.utility)
    scores = {"": Contrasts(padded([scores_with_noise(source.game(), coalitions) for source in sources]))}
    own = [scores_on_own_rows(source, coalitions) for source in sources]
    scores |= {name: Contrasts(padded([each[name] for each in own])) for name in own[0]}
    rows = [
        judged("loss", valuation.loss_without[m], scores[""][0] - scores[""][1 + i])
        for i, m in enumerate(names)
    ]
    for member, told in (valuation.gain_over_alone or {}).items():
        if member in scores:
            rows.append(judged("gain", told, scores[member][0] - scores[member][1 + n + names.index(member)]))
    for place, (member, choice) in enumerate(choices.items(), 1 + 2 * n):
        if member in scores and len(choice["members"]) < n:
            truth = scores[member][place] - scores[member][0]
            rows.append(judged("better", choice["gain"], truth, advised=choice["advised"]))
    return rows


def judge_forecasts(valuation: flce.Valuation, seen: Tables, more: Tables, fresh: Tables) -> list[Row]:
    names, n, rows = [*seen], len(seen), []
    holders = seen | {f"more {name}": table for name, table in more.items()}
    parts = {name: (name,) for name in names} | {f"twice {name}": (name, f"more {name}") for name in names}
    games = [source.game() for source in judges(holders, parts, fresh, valuation.utility)]
    wanted = all_coalitions(n) if n <= MOST_FOR_SHARES else np.ones((1, n), bool)

    sizes = wanted.sum(axis=1, keepdims=True)
    to_shapley = np.where(wanted, 1, -1) / (n * comb(n - 1, sizes - wanted))

    def with_doubled(member: str | None) -> tuple[Contrasts, Contrasts]:
        """Return all members' score, and each one's share."""
        players = {f"twice {name}" if name == member else name: name for name in names}
        scores = padded([scores_with_noise(MappedGame(game, names, players), wanted) for game in games])
        values = np.einsum("cm,scb->sbm", to_shapley, scores)
        values[:, 1:] += values[:, :1]
        shares = pot_shares(values.reshape(-1, n)).reshape(values.shape)
        shares[:, 1:] -= shares[:, :1]
        return Contrasts(scores[:, -1:]), Contrasts(shares.swapaxes(1, 2))

    now, shares_now = with_doubled(None)
    for member, told in (valuation.more_data or {}).items():
        later, shares = with_doubled(member)
        rows.append(judged("more score", told["score"], later - now))
        if n <= MOST_FOR_SHARES and told["share"]:
            rows.append(judged("more share", told["share"], (shares - shares_now)[names.index(member)]))
    return rows


def trial(table: pd.DataFrame, share: float, seed: int) -> list[Row]:
    seen, more, fresh = dealt(table, share, seed)
    settings: dict[str, Any] = QUIET | {"seed": seed, "repeats": SEEDS, "advice": True}
    valuation = flce.estimate(flce.load_table(seen, target="y", as_is="all"), **settings, more_data=True)
    unseen = {site: pd.concat([more[site], fresh[site]]) for site in seen}
    rows = judge_members(valuation, seen, unseen) + judge_forecasts(valuation, seen, more, fresh)
    whole = {site: pd.concat([seen[site], more[site]]) for site in seen}
    middling = sorted(whole, key=lambda site: len(whole[site]))[len(whole) // 2]
    outsider = pd.concat(fresh.values()).sample(frac=1, random_state=seed)[
        : sum(map(len, whole.values())) // 2
    ]
    return [
        *rows,
        planted("planted", whole | {"planted": outsider}, "planted", settings),
        planted("turned", whole, middling, settings),
    ]


def planted(kind: str, tables: Tables, flipper: str, settings: dict[str, Any]) -> Row:
    """Have one member train on flipped labels, and see whether it is advised out."""
    honest = flce.load_table(tables, target="y", as_is="all")
    federation = flce.attack(honest, "flip-labels", attackers=flipper, ratio=1)
    valuation = flce.estimate(federation, **settings, method="leave-one-out")
    assert valuation.better_federation and valuation.loss_without
    choice = valuation.better_federation["overall"]
    is_out = choice["advised"] and flipper not in choice["members"]
    return {"kind": kind, "advised": is_out, "told": -valuation.loss_without[flipper][0]}


def summary(rows: pd.DataFrame) -> Row:
    gaps, found = (rows.told - rows.truth).abs(), dict[str, Any]()
    rows = rows.assign(covers=gaps <= rows.margin, agrees=gaps <= np.hypot(rows.margin, rows.judge_margin))
    by_kind = rows[rows.truth.notna()].groupby("kind")
    for kind, own in by_kind:
        found[str(kind)] = f"{own.agrees.mean():.0%} ({own.covers.mean():.0%}) of {len(own)}"
        if str(kind).startswith("more"):
            found[f"{kind}: error"] = round((own.told - own.truth).abs().mean() / own.truth.abs().mean(), 2)
    advised = rows[(rows.kind == "better") & (rows.advised == 1)]
    found |= {"advised, worse": f"{(advised.truth < 0).sum()} of {len(advised)}"}
    for kind in "planted", "turned":
        own = rows[rows.kind == kind]
        found[f"{kind}, advised out"] = f"{own.advised.sum()} of {len(own)}"
        found[f"{kind}: most harm missed"] = round(own[own.advised == 0].told.max(), 4)
    errors = [value for name, value in found.items() if name.endswith("error")]
    covered = by_kind.agrees.mean().min() >= 0.9
    return found | {
        "met": bool(
            covered
            and max(errors) < 1
            and (advised.truth < 0).sum() <= 0.05 * len(advised)
            and rows[rows.kind == "planted"].advised.all()
        )
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--rows", help="Also save every judged figure in this CSV file.")
    given = parser.parse_args()
    with quietly():
        found = pd.DataFrame(
            row | {"federation": name}
            for name, (read, share) in FEDERATIONS.items()
            for table in [read()]
            for seed in given.seeds
            for row in trial(table, share, seed)
        )
    if given.rows:
        found.to_csv(given.rows, index=False)
    table = {str(name): summary(own) for name, own in found.groupby("federation", sort=False)} | {
        "all": summary(found)
    }
    print(pd.DataFrame(table).to_string())
    print(
        "Coverage allows for the judge's own margin, and in brackets does not. An error of 1 is that of no "
        "change."
    )
    return int(not table["all"]["met"])


if __name__ == "__main__":
    sys.exit(main())
