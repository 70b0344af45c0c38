"""The detectors, in the order in which their flags take precedence."""

from typing import Any

from flce.audit.detectors.backward_updates import BackwardUpdates
from flce.audit.detectors.copied_updates import CopiedUpdates
from flce.audit.detectors.detector import Detector
from flce.audit.detectors.idle_updates import IdleUpdates
from flce.audit.detectors.permuted_models import PermutedModels
from flce.audit.detectors.random_updates import RandomUpdates
from flce.audit.detectors.rows import CopiedRows
from flce.audit.detectors.summaries import AlikeSummaries
from flce.audit.detectors.update_lengths import UpdateLengths
from flce.audit.detectors.wrong_labels import WrongLabels

# A client keeps only its first flag. Labels come last: what a cheat's model scores says nothing of its data.
DETECTORS: list[type[Detector[Any]]] = [
    CopiedRows,
    AlikeSummaries,
    PermutedModels,
    IdleUpdates,
    CopiedUpdates,
    RandomUpdates,
    UpdateLengths,
    WrongLabels,
    BackwardUpdates,
]


def headlines() -> dict[str, str]:
    """Return the headline of each kind of flag."""
    return {kind.name: kind.headline for detector in DETECTORS for kind in detector.raises}
