"""Coalitions' scores on each member's own test rows."""

from collections import defaultdict
from functools import partial

import numpy as np

from flce.core.errors import InputError
from flce.core.progress import quietly
from flce.sources.open import open_beside
from flce.sources.source import Source
from flce.valuing.advice.contrasts import padded


def scores_on_own_rows(source: Source, coalitions: np.ndarray) -> dict[str, np.ndarray]:
    """Return, by member, what `scores_with_noise` does. A member whose rows give no score is left out."""
    clients = source.clients and source.clients.tested_by_site()
    if not clients:
        return {}
    try:
        with quietly():
            folds = open_beside(source, clients, owners=source.settings.owners).each_fold()
    except InputError:  # Sites cannot score a user's own metric, nor rows that are all alike.
        return {}
    games = [fold.game() for fold in folds]
    source.scheduler.together([partial(game, coalitions) for game in games])
    by_site, n_rows = defaultdict[str, list[np.ndarray]](list), defaultdict[str, int](int)
    for fold, game in zip(folds, games, strict=True):
        entries, breakdown = game.entries(coalitions), game.breakdown
        scores, first = entries[:, breakdown.at_sites], breakdown.at_blocks.start
        is_scored = np.isfinite(scores).all(axis=0)
        for place, (site, n_blocks) in enumerate(
            zip(breakdown.sites, breakdown.blocks_by_site, strict=False)
        ):
            if is_scored[place] and n_blocks > 1:
                # A site's blocks pull the mean over all sites, of which its own score is one part.
                pulls = is_scored.sum() * entries[:, first : first + n_blocks]
                by_site[site].append(np.column_stack([scores[:, place], pulls]))
                n_rows[site] += fold.learners[0].evaluator.scored_on.rows_by_site[site]
            first += n_blocks
    found = {}
    for member, names in source.owners.names.items():
        if sites := [name for name in names if name in by_site]:
            means = padded([padded(by_site[site]).mean(axis=0) for site in sites])
            found[member] = np.average(means, axis=0, weights=[n_rows[site] for site in sites])
    return found
