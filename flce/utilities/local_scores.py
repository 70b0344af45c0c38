"""Utility as what each client reports of its own model on its own rows."""

import logging

import numpy as np

from flce.core.errors import InputError, choose
from flce.core.game import BatchGame, Game
from flce.rounds.history import History
from flce.scoring.metrics.catalogue import is_negated

log = logging.getLogger("flce")


def self_reported(history: History, *, score: str | None = None) -> Game:
    """v(S) = the sum of what S's members report (Chen et al., 2024, the note in 4.1).

    A client trains alone, and reports its model's `score` on the test rows that it holds itself: by default
    the user's own metric, or else the task's first. The game is additive, so a scheme pays each its report.
    """
    clients, sites = history.clients, history.scorer.breakdown.sites
    if not sites:
        raise InputError(
            "With self-reported, each client trains alone and scores on test rows of its own. "
            "Give the clients' data with --weighting rows or --client-test, and without --test."
        )
    gains = {name: column for column, name in enumerate(history.metrics) if not is_negated(name)}
    name = score or history.scorer.own_metric or history.metrics[0]
    column = choose("score to report", name, gains)

    alone = history.retrain(np.eye(len(clients), dtype=bool))
    at_sites = np.concatenate(
        [
            history.scorer.score_in_detail(models, column)[:, history.scorer.breakdown.at_sites]
            for models in alone
        ]
    )
    reports = np.array([at_sites[i, sites.index(c)] if c in sites else np.nan for i, c in enumerate(clients)])
    if (silent := ~np.isfinite(reports)).any():
        names = ", ".join(np.array(clients)[silent])
        log.warning("These clients' own test rows give no %s, so they report 0: %s.", name, names)
        reports[silent] = 0
    return BatchGame(clients, lambda coalitions: coalitions @ reports)
