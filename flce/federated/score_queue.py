"""Collecting models to score them in one call, since each call to remote clients means a wait."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class ScoreQueue:
    """Holds models back until they have `most_floats` numbers in all. With 0, each is scored at once."""

    def __init__(self, score: Callable[[Tensor], Any], most_floats: int) -> None:
        self._score, self._most_floats = score, most_floats
        self._waiting: list[tuple[Tensor, Callable[[Any], object]]] = []

    def add(self, models: Tensor, receive: Callable[[Any], object]) -> None:
        """Have `receive` called with the scores of models (models, params), in the order of the calls."""
        self._waiting.append((models, receive))
        if sum(waiting.numel() for waiting, _ in self._waiting) > self._most_floats:
            self.flush()

    def flush(self) -> None:
        """Score whatever still waits."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        stacks, first = [models for models, _ in waiting], 0
        scores = self._score(torch.cat(stacks) if stacks[1:] else stacks[0])
        for models, receive in waiting:
            receive(scores[first : first + len(models)])
            first += len(models)
