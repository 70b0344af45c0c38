"""Wrong labels, judged by the models that clients train alone.

Concordance is the share of pairs of rows that a model puts in the right order; a guess gets 0.5.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from flce.audit.detectors.flag import Flag, make_flag

LEARNABLE_CONCORDANCE = 0.55
"""Wrong labels are looked for only if the best client's model reaches this concordance on the test rows."""

# Wrong regression targets. Flag if concordance < CONCORDANCE_FLOOR + SHARE_OF_BEST · (best − 0.5).
CONCORDANCE_FLOOR = 0.48
SHARE_OF_BEST = 0.1

STANDARD_ERRORS = 1.5
"""Wrong binary labels. Flag if the best model's AUC on the client's rows is this many standard errors below
(0.5 + best) / 2. The bar is above 0.5, since flipping the labels of nearly one class gives an AUC of 0.5."""


@dataclass(frozen=True, eq=False)
class SoloModels:
    """Each array has a number per client, which is NaN where it was not measured."""

    clients: tuple[str, ...]
    alone: np.ndarray
    """The test concordance of a model trained on its data alone: its solo model."""
    judged: np.ndarray
    """For binary data, the best solo model's AUC on this client's own rows."""
    error: np.ndarray
    """The standard error of `judged` − (0.5 + best) / 2, where best is the largest of `alone`."""
    has_extreme_targets: bool = field(default=False, kw_only=True)
    """Whether a few far values set the scale of a regression target. No model can then learn the others."""

    @property
    def is_binary(self) -> bool:
        return bool(np.isfinite(self.judged).any())


def flag_wrong_labels(solo: SoloModels) -> Iterator[Flag]:
    if not solo.has_extreme_targets and (best := _largest(solo.alone)) >= LEARNABLE_CONCORDANCE:
        yield from (_wrong_binary_labels if solo.is_binary else _wrong_regression_targets)(solo, best)


def _wrong_binary_labels(solo: SoloModels, best: float) -> Iterator[Flag]:
    """A client that merely differs from the best one is cleared if its own model does well."""
    halfway = (0.5 + best) / 2
    for i in np.flatnonzero((solo.judged + STANDARD_ERRORS * solo.error < halfway) & (solo.alone < halfway)):
        judged, alone = solo.judged[i], solo.alone[i]
        text = (
            f"The best client’s model puts {best:.0%} of pairs of test cases in the right order, but only "
            f"{judged:.0%} of this client’s own. Its own model gets {alone:.0%} on the test cases, and "
            "guessing 50%. Its labels may be wrong."
        )
        yield make_flag(solo.clients[i], "harmful", text, judged=judged, alone=alone, best=best)


def _wrong_regression_targets(solo: SoloModels, best: float) -> Iterator[Flag]:
    for i in np.flatnonzero(solo.alone < CONCORDANCE_FLOOR + SHARE_OF_BEST * (best - 0.5)):
        text = (
            f"A model trained on its data alone puts only {solo.alone[i]:.0%} of pairs of test cases "
            f"in the right order. Guessing gets 50%, and the best client {best:.0%}. "
            "Its labels may be wrong."
        )
        yield make_flag(solo.clients[i], "harmful", text, alone=solo.alone[i], best=best)


def labels_notes(solo: SoloModels) -> Iterator[str]:
    if solo.has_extreme_targets:
        yield (
            "Wrong labels were not looked for: a few extreme values of the target drown out the others. "
            "Correct them, or name them with --missing."
        )
    elif _largest(solo.alone) >= LEARNABLE_CONCORDANCE:
        yield "A model of each client’s data alone was tested for wrong labels."
        if skipped := unmeasured(solo.clients, solo.judged if solo.is_binary else solo.alone):
            yield f"That test needs some variety of labels, so it left out: {skipped}."
    else:
        yield "Wrong labels were not looked for: there is no ranking of test cases to judge them by."


def unmeasured(clients: tuple[str, ...], values: np.ndarray) -> str:
    return ", ".join(clients[i] for i in np.flatnonzero(np.isnan(values)))


def _largest(values: np.ndarray) -> float:
    return float(values[np.isfinite(values)].max(initial=0))
