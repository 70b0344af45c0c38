"""The federation as a LightningModule: a step is a round, or a few brief ones, for a chunk of coalitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.federated.coordinator import Coordinator
from flce.federated.judges import Judge
from flce.training.score_queue import ScoreQueue
from flce.training.trainer import Steps, fit


class FederatedTraining(pl.LightningModule):
    """Trains a model for each coalition, and keeps the scores that the checkpoint setting asks for."""

    # Lightning sets some 30 attributes a step, and Module would test each for being a parameter.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self, coordinator: Coordinator, judge: Judge, coalitions: np.ndarray) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.coordinator = coordinator
        self.judge = judge
        self.coalitions = coalitions
        self.played = range(0)
        """The numbers of the latest step's rounds."""
        self.params, self.state = coordinator.start(len(coalitions))
        self.scores: Tensor | None = None
        """(coalitions, 1 + blocks, metrics): the checkpoint's scores so far. None until first scored."""
        self.queue = ScoreQueue(judge.score, judge.floats_per_scoring)
        self._round_scores: Tensor | None = None

    def configure_optimizers(self) -> None:
        """The strategy is the optimiser, and `Coordinator.play` applies it."""

    def transfer_batch_to_device(self, batch: range, device: torch.device, dataloader_idx: int) -> range:
        """A batch holds rounds' numbers, and has nothing to move."""
        return batch

    @torch.no_grad()
    def training_step(self, numbers: range) -> None:
        models, self.state = self.coordinator.play_several(self.params, self.state, self.coalitions, numbers)
        self.params = models[-1].clone() if len(models) > 1 else models[0]  # A view would keep every round.
        self.played, self._round_scores = numbers, None
        training = self.coordinator.job.training
        first_scored = min(2, training.rounds) if training.checkpoint == "best" else training.rounds
        if len(scored := models[max(0, first_scored - numbers[0]) :]):
            self.queue.add(scored.flatten(0, 1), self._keep_best)

    def round_scores(self) -> Tensor:
        """Return the current models' scores (coalitions, metrics), computed at most once a round."""
        if self._round_scores is None:
            self._round_scores = self.judge.score(self.params)
        return self._round_scores[:, 0]

    def _keep_best(self, scores: Tensor) -> None:
        """Each metric takes its best round on all test rows, and every block the score of that same round."""
        by_round = scores.unflatten(0, (-1, len(self.coalitions)))
        self._round_scores = by_round[-1]
        if self.scores is not None:
            by_round = torch.cat([self.scores[None], by_round])
        self.scores = by_round.take_along_dim(by_round[:, :, :1].argmax(dim=0, keepdim=True), dim=0)[0]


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
    coordinator: Coordinator,
    judge: Judge,
    coalitions: np.ndarray,
    callbacks: Sequence[pl.Callback] = (),
    *,
    stride: int = 1,
) -> np.ndarray:
    """Train non-empty coalitions together, and return their scores (coalitions, 1 + blocks, metrics).

    A step plays `stride` rounds, which may not exceed `coordinator.at_once`.
    """
    job = coordinator.job
    numbers = range(1, job.training.rounds + 1)
    steps = [numbers[i : i + stride] for i in range(0, len(numbers), stride)]
    with coordinator.cohort.limit_threads():
        module = FederatedTraining(coordinator, judge, coalitions)
        fit(module, Steps(steps, len(steps)), job.device, callbacks)
        module.queue.flush()
    assert module.scores is not None
    return module.scores.cpu().numpy()
