"""The federation as a LightningModule: a step is a round, or a few brief ones, for a chunk of coalitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.federated.coordinator import Coordinator
from flce.training.trainer import Steps, fit


class FederatedTraining(pl.LightningModule):
    """Trains a model for each coalition, and keeps the scores that the checkpoint setting asks for."""

    # Lightning sets some 30 attributes a step, and Module would test each for being a parameter.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self, rounds: Coordinator, coalitions: np.ndarray) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.rounds = rounds
        self.coalitions = coalitions
        self.played = range(0)
        """The numbers of the latest step's rounds."""
        self.params, self.state = rounds.start(len(coalitions))
        self.scores: Tensor | None = None
        """(coalitions, metrics): the checkpoint's scores, were training to stop now. None until due."""
        self._round_scores: Tensor | None = None

    def configure_optimizers(self) -> None:
        """The strategy is the optimiser, and `Coordinator.play` applies it."""

    def transfer_batch_to_device(self, batch: range, device: torch.device, dataloader_idx: int) -> range:
        """A batch holds rounds' numbers, and has nothing to move."""
        return batch

    @torch.no_grad()
    def training_step(self, numbers: range) -> None:
        trail, self.state = self.rounds.play_several(self.params, self.state, self.coalitions, numbers)
        self.params = trail[-1].clone() if len(trail) > 1 else trail[0]  # A view would keep the whole trail.
        self.played, self._round_scores = numbers, None
        training = self.rounds.job.training
        first_scored = min(2, training.rounds) if training.checkpoint == "best" else training.rounds
        if len(due := trail[max(0, first_scored - numbers[0]) :]):
            scores = self.rounds.engine.score(due.flatten(0, 1)).unflatten(0, due.shape[:2])
            self._round_scores, best = scores[-1], scores.amax(dim=0)
            self.scores = best if self.scores is None else torch.maximum(self.scores, best)

    def round_scores(self) -> Tensor:
        """Return the current models' scores (coalitions, metrics), computed at most once a round."""
        if self._round_scores is None:
            self._round_scores = self.rounds.engine.score(self.params)
        return self._round_scores


class AfterStep(pl.Callback):
    """Calls a function after every step: to show progress, record scores or prune a trial."""

    def __init__(self, function: Callable[[FederatedTraining], None]) -> None:
        self.function = function

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any, **__: Any
    ) -> None:
        assert isinstance(pl_module, FederatedTraining)
        self.function(pl_module)


def train(
    rounds: Coordinator, coalitions: np.ndarray, callbacks: Sequence[pl.Callback] = (), *, stride: int = 1
) -> np.ndarray:
    """Train non-empty coalitions together, and return their scores (coalitions, metrics).

    A step plays `stride` rounds, which may not exceed `rounds.at_once`.
    """
    job = rounds.job
    numbers = range(1, job.training.rounds + 1)
    with job.limit_threads():
        module = FederatedTraining(rounds, coalitions)
        steps = [numbers[i : i + stride] for i in range(0, len(numbers), stride)]
        fit(module, Steps(steps, len(steps)), job.device, callbacks)
    assert module.scores is not None
    return module.scores.cpu().numpy()
