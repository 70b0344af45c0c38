"""The federation as a LightningModule: a step is a round, or a few brief ones, for a chunk of coalitions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.federated.coordinator import Coordinator
from flce.federated.group_scorer import GroupScorer
from flce.federated.score_queue import ScoreQueue
from flce.training.trainer import StepNumbers, fit

AfterStep = Callable[["FederatedTraining"], None]
"""It is called after every step: to show progress, record scores or prune a trial."""


class FederatedTraining(pl.LightningModule):
    """Trains a model for each coalition, and keeps the scores that the checkpoint setting asks for."""

    # Lightning sets some 30 attributes a step, and Module would test each for being a parameter.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(
        self,
        coordinator: Coordinator,
        scorer: GroupScorer,
        coalitions: np.ndarray,
        after_step: AfterStep | None,
        followed: np.ndarray,
    ) -> None:
        """The models of the coalitions at the places `followed` are kept for every round."""
        super().__init__()
        self.automatic_optimization = False
        self.coordinator, self.scorer, self.coalitions = coordinator, scorer, coalitions
        self._after_step = after_step
        self.played = range(0)
        """The numbers of the latest step's rounds."""
        self.models = torch.empty(0)
        """(rounds, coalitions, params): the models after each of those rounds."""
        self.params, self.state = coordinator.start(len(coalitions))
        self._followed = torch.from_numpy(followed)
        self._trail = [self.params[None, self._followed]]
        self.scores: Tensor | None = None
        """(coalitions, metrics): under the checkpoint `best`, the best scores so far."""
        self.best: Tensor | None = None
        """(coalitions, metrics, params): the models that had those scores."""
        self.rounds = torch.empty(0)
        """(coalitions, metrics): which of the scored rounds those models come from."""
        self.queue = ScoreQueue(scorer.score_on_device, scorer.floats_per_scoring)
        self._round_scores: Tensor | None = None
        self._n_scored = 0

    @contextmanager
    def trained(self, stride: int = 1) -> Iterator[None]:
        """Play all rounds, `stride` a step and no more than `at_once`. Read the outcome inside the block."""
        job = self.coordinator.job
        numbers = range(1, job.training.rounds + 1)
        steps = [numbers[i : i + stride] for i in range(0, len(numbers), stride)]
        with self.coordinator.client_group.limit_threads():
            try:
                fit(self, StepNumbers(steps, len(steps)), self.params.device)
                yield
            finally:
                # A Trainer and its module refer to each other, so the module lingers until it is collected.
                vars(self).clear()

    def configure_optimizers(self) -> None:
        """The strategy is the optimiser, and `Coordinator.play` applies it."""

    def transfer_batch_to_device(self, batch: range, device: torch.device, dataloader_idx: int) -> range:
        """A batch holds rounds' numbers, and has nothing to move."""
        return batch

    @torch.no_grad()
    def training_step(self, numbers: range) -> None:
        models, self.state = self.coordinator.play_several(self.params, self.state, self.coalitions, numbers)
        self.params = models[-1].clone() if len(models) > 1 else models[0]  # A view would keep every round.
        self.played, self.models, self._round_scores = numbers, models, None
        self._trail.append(models[:, self._followed])
        training = self.coordinator.job.training
        scored = models[max(0, 2 - numbers[0]) :]
        if training.checkpoint == "best" and len(scored):
            self.queue.add(scored.flatten(0, 1), partial(self._keep_best, scored))
        if self._after_step:
            self._after_step(self)

    @torch.no_grad()
    def final_scores(self) -> np.ndarray:
        """Return the checkpoint's scores (coalitions, entries, metrics). Each metric has its own round."""
        self.queue.flush()
        if self.best is None:
            return self.scorer.entries(self.params)
        shares_round = self.rounds[:, :, None] == self.rounds[:, None]
        same = shares_round.int().argmax(dim=2)
        is_first = same == torch.arange(same.shape[1], device=same.device)
        scores = self.scorer.entries(self.best[is_first], shares_round[is_first].cpu().numpy())
        places = (is_first.flatten().cumsum(0) - 1).view_as(same).gather(1, same).cpu().numpy()
        return scores[places].diagonal(axis1=1, axis2=3).copy()

    def trails(self) -> tuple[Tensor, ...]:
        """Return each followed coalition's models (rounds + 1, params), from the initial one on."""
        return torch.cat(self._trail).unbind(dim=1)

    def round_scores(self) -> Tensor:
        """Return the current models' scores (coalitions, metrics), computed at most once a round."""
        if self._round_scores is None:
            self._round_scores = self.scorer.score_on_device(self.params)
        return self._round_scores

    def _keep_best(self, models: Tensor, scores: Tensor) -> None:
        """Note each metric's best round so far, from models (rounds, coalitions, params) and their scores."""
        by_round = scores.unflatten(0, models.shape[:2])
        self._round_scores = by_round[-1]
        top, rounds = by_round.to(models.device).max(dim=0)  # NaN counts as the greatest.
        if self.scores is None or self.best is None:
            self.scores, self.rounds = torch.full_like(top, -torch.inf), torch.zeros_like(rounds)
            self.best = models[0, :, None].repeat(1, top.shape[1], 1)
        coalitions, metrics = ((top > self.scores) | top.isnan()).nonzero(as_tuple=True)
        better = rounds[coalitions, metrics]
        self.scores[coalitions, metrics] = top[coalitions, metrics]
        self.best[coalitions, metrics] = models[better, coalitions]
        self.rounds[coalitions, metrics] = self._n_scored + better
        self._n_scored += len(models)
