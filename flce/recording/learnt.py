"""Telling learnt arrays from buffers by a recording's layout alone, for when there is no model to ask."""

from flce.recording.arrays import is_unnamed
from flce.recording.manifest import Slot

STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")
"""How torch and Keras name the arrays in which a normalisation layer keeps statistics."""


def learnt_arrays(layout: list[Slot]) -> list[bool]:
    """Mark each array that holds neither integers nor a normalisation layer's statistics."""
    learnt = [not (slot.integer or slot.name.removesuffix(":0").endswith(STATISTICS)) for slot in layout]
    if is_unnamed(layout):
        for i, slot in enumerate(layout[2:], 2):
            # torch lists BatchNorm's mean and variance just before its integer count of batches.
            if slot.integer and slot.size == 1 and _equal_vectors(layout[i - 2 : i]):
                learnt[i - 2 : i] = False, False
    return learnt


def possible_statistics(layout: list[Slot]) -> list[str]:
    """Return the unnamed arrays that count as learnt, but end a row of four vectors as BatchNorm's do."""
    if not is_unnamed(layout):
        return []
    learnt = learnt_arrays(layout)
    return [
        slot.name
        for end in range(4, len(layout) + 1)
        if _equal_vectors(layout[end - 4 : end]) and not _equal_vectors(layout[end - 4 : end + 1], 5)
        for slot in layout[end - 2 : end]
        if learnt[end - 1]
    ]


def _equal_vectors(slots: list[Slot], at_least: int = 2) -> bool:
    return len(slots) >= at_least and all(slot.shape == (slots[0].size,) for slot in slots)
