"""What twice a member's rows would add, from a learning curve over parts of them."""

from typing import cast

import numpy as np

from flce.clients.clients import Part, RowClients
from flce.core.advice import Forecast, Ranged
from flce.core.shares import pot_shares
from flce.data.split.portions import Fraction
from flce.sources.open import open_beside
from flce.sources.source import Source
from flce.valuing.advice.contrasts import Contrasts, scores_with_noise

FRACTIONS = (0.25, 0.5, 1.0)
"""The parts of a member's rows that its curve is fitted to."""
DECAY = 0.5
"""A score is taken to fall short of its limit by a multiple of 1 / rows ** DECAY."""
SHRINK = 0.7
"""Only this share of the curve's rise is forecast. The first rows also bring the member's kind of rows to a
coalition, which further ones cannot do again."""
DOUBT = 0.5
"""An interval allows for this share of the forecast, since the curve is followed beyond its last point."""
LUCK = 4
"""New rows may be good or bad, so it also allows for this many deviations among the seeds' parts."""
MODELS_A_MEMBER = 4 * len(FRACTIONS)
"""Each fraction of a member's rows joins the four coalitions of `_others`."""


def measure_doubling(source: Source) -> dict[str, np.ndarray]:
    """Return by member (2, 1 + blocks): what doubling adds to all clients' score, and to its Shapley value.

    A member is left out if its site trains on no part as small as half of its rows.
    """
    clients, owners, seed = cast(RowClients, source.clients), source.owners, source.settings.seed
    rows = dict(zip(clients.names, clients.training_rows().min(axis=0), strict=True))
    parts, slots = dict[str, Part](), {}
    for member, names in owners.names.items():
        smallest = min(rows[name] for name in names)
        for share in (f for f in FRACTIONS if f == 1 or f * smallest >= clients.fewest_rows):
            own = {
                f"{share} {name}": Part((name,), Fraction(share=share, seed=seed) if share < 1 else None)
                for name in names
            }
            parts, slots[member, share] = parts | own, [*own]
    game = open_beside(source, clients.portion(parts), owners={}).game()
    is_in = {slot: np.isin(game.clients, names) for slot, names in slots.items()}
    sizes = {member: sum(rows[name] for name in names) for member, names in owners.names.items()}

    rng, coalitions, weights = np.random.default_rng([seed, 7]), list[np.ndarray](), {}
    for member in sorted(member for member in sizes if (member, 0.5) in slots):
        shares = np.array([share for share in FRACTIONS if (member, share) in slots])
        first, by_others = len(coalitions), []
        for others, in_score, in_value in _others(sorted(sizes.keys() - {member}), rng):
            rest = np.sum([is_in[other, 1.0] for other in others], axis=0, dtype=bool)
            coalitions += [rest | is_in[member, share] for share in shares]
            curve = _doubling_weights(shares, sum(sizes[other] for other in others) / sizes[member])
            by_others.append(np.outer([in_score, in_value], curve))
        weights[member] = slice(first, len(coalitions)), np.hstack(by_others)
    scores = scores_with_noise(game, np.array(coalitions)) if coalitions else np.empty(0)
    return {member: own @ scores[at] for member, (at, own) in weights.items()}


def _others(names: list[str], rng: np.random.Generator) -> list[tuple[list[str], float, float]]:
    """Return the coalitions to join, each with its weight in all clients' score and in a Shapley value.

    Those are none, all, and a random coalition with its complement, which stand for every size between.
    """
    n = len(names) + 1
    ends: list[tuple[list[str], float, float]] = [([], 0, 1 / n), (names, 1, 1 / n)]
    if n <= 2:
        return ends if names else [([], 1, 1)]
    order, size = rng.permutation(names).tolist(), rng.integers(1, n - 1)
    return [*ends, *((side, 0, (n - 2) / (2 * n)) for side in (order[:size], order[size:]))]


def _doubling_weights(shares: np.ndarray, others: float) -> np.ndarray:
    """Return the weights on the scores at some shares of the rows that give the gain from 1 to 2.

    `others` is the size of the rest of the coalition, in such shares. The curve is fitted by least squares.
    """
    curve = -((others + np.append(shares, [1, 2])) ** -DECAY)
    centred = curve[:-2] - curve[:-2].mean()
    return np.asarray(SHRINK * (curve[-1] - curve[-2]) * centred / (centred @ centred))


def forecast(doubling: Contrasts, member: str, contributions: dict[str, float] | None) -> Forecast:
    """`contributions` are Shapley values. The others share the rest of the gain equally."""
    values = doubling.values
    luck = doubling.by_seed[..., 0].std(axis=0, ddof=min(1, len(doubling.by_seed) - 1))
    margins = np.linalg.norm([doubling.margins, DOUBT * values, LUCK * luck], axis=0)
    score, own = (
        value + margin * np.array([0, -1, 1]) for value, margin in zip(values, margins, strict=True)
    )
    share: Ranged | None = None
    if contributions:
        now, place = np.array([*contributions.values()]), [*contributions].index(member)
        later = np.tile(now + (values[0] - values[1]) / max(1, len(now) - 1), (3, 1))
        later[:, place] = now[place] + own
        share = (pot_shares(later)[:, place] - pot_shares(now)[place]).tolist()
    return Forecast(score=score.tolist(), share=share)
