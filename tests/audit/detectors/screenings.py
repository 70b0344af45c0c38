"""Short ways to screen a federation or some given updates."""

import numpy as np

from flce.audit.detectors.catalogue import DETECTORS
from flce.audit.detectors.measuring import Measurement
from flce.audit.detectors.screening import screen_source
from flce.settings import Settings
from flce.sources.open import open_source
from tests.histories import update_history


def examine(subject, detectors=DETECTORS, effects=False, **settings):
    source = open_source(subject, Settings.parse({"threads": 1, **settings}))
    screening = screen_source(source.by_name(), detectors, effects=effects)
    return screening.by_owner(source.owners.owner_of) if source.owners.are_declared else screening


def rounds_of(updates, weights=None):
    """Updates are (rounds, clients, parameters). By default all clients weigh the same."""
    return update_history(updates, np.ones(updates.shape[:2]) if weights is None else weights)


def measures(kind, updates):
    detector = kind(open_source(rounds_of(updates), Settings()))
    (measurement := Measurement(detector.source, [detector])).take()
    return measurement.found[detector]


def kinds(screening):
    """Return each flagged client's kind of flag. No check may have failed."""
    assert not [note for note in screening.notes if note.startswith("An error")]
    return {flag.client: flag.kind for flag in screening.flags}
