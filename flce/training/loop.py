"""The federation as a LightningModule: one step is one round for a whole chunk of coalitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.training.rounds import Rounds
from flce.training.trainer import fit


class FederatedTraining(pl.LightningModule):
    """Trains a model for each coalition, and keeps the scores that the checkpoint setting asks for."""

    # Lightning sets some 30 attributes a step, and Module would test each for being a parameter.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self, rounds: Rounds, coalitions: np.ndarray) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.rounds = rounds
        self.coalitions = coalitions
        self.round_number = 0
        self.params, self.state = rounds.start(len(coalitions))
        self.scores: Tensor | None = None
        """(coalitions, metrics): the checkpoint's scores, were training to stop now. None until due."""
        self._round_scores: Tensor | None = None

    def configure_optimizers(self) -> None:
        """The strategy is the optimiser, and `Rounds.play` applies it."""

    def transfer_batch_to_device(self, batch: int, device: torch.device, dataloader_idx: int) -> int:
        """A batch is a round's number, and has nothing to move."""
        return batch

    @torch.no_grad()
    def training_step(self, number: int) -> None:
        self.params, self.state = self.rounds.play(self.params, self.state, self.coalitions, number)
        self.round_number, self._round_scores = number, None
        training = self.rounds.job.training
        if number == training.rounds or (training.checkpoint == "best" and number >= 2):
            scores = self.round_scores()
            self.scores = scores if self.scores is None else torch.maximum(self.scores, scores)

    def round_scores(self) -> Tensor:
        """Return the current models' scores (coalitions, metrics), computed at most once a round."""
        if self._round_scores is None:
            self._round_scores = self.rounds.engine.score(self.params)
        return self._round_scores


class AfterRound(pl.Callback):
    """Calls a function after every round: to show progress, record scores or prune a trial."""

    def __init__(self, function: Callable[[FederatedTraining], None]) -> None:
        self.function = function

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any, **__: Any
    ) -> None:
        assert isinstance(pl_module, FederatedTraining)
        self.function(pl_module)


def train(rounds: Rounds, coalitions: np.ndarray, callbacks: Sequence[pl.Callback] = ()) -> np.ndarray:
    """Train non-empty coalitions together, and return their scores (coalitions, metrics)."""
    job = rounds.job
    with job.limit_threads():
        module = FederatedTraining(rounds, coalitions)
        fit(module, range(1, job.training.rounds + 1), job.device, callbacks)
    assert module.scores is not None
    return module.scores.cpu().numpy()
