"""Training the coalitions of several seeds and folds as one chunk.

Each seed's and fold's clients become clients of one group, with their own minibatches, and each coalition
starts from its own seed's weights. So one loop and one engine serve them all, and every model is as it would
have been alone.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from flce.core.clock import clock
from flce.core.memory import is_out_of_memory
from flce.core.progress import Progress
from flce.evaluators.evaluator import Chunk
from flce.evaluators.federated import FederatedEvaluator
from flce.evaluators.scores import Scores
from flce.federated.coordinator import Coordinator
from flce.federated.loop import FederatedTraining
from flce.federated.pooled_group import PooledGroup
from flce.training.batches import Batches
from flce.training.strategies import State

MOST_COALITIONS = 1_024
MOST_FLOATS = 2**23
"""The limits on a joint chunk: its coalitions, and the numbers in their models and learning curves."""


class Wanted(NamedTuple):
    """The coalitions that one seed's and fold's scores lack."""

    scores: Scores
    keys: Sequence[bytes]
    coalitions: np.ndarray

    @property
    def evaluator(self) -> FederatedEvaluator:
        return cast(FederatedEvaluator, self.scores.evaluator)


def train_together(wanted: Sequence[Wanted], progress: Progress) -> list[None]:
    """Train the built-in MLP for each of the `wanted`, which then knows its scores."""
    count = sum(len(each.keys) for each in wanted)
    progress.start(f"Training {count:,} models", count)
    for group in _groups(wanted):
        if len(group) > 1:
            try:
                _train_jointly(group, progress.advance)
                continue
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            gc.collect()  # One at a time, they may still fit.
        for scores, keys, coalitions in group:
            scores.train(keys, coalitions, progress.advance)
    return [None] * len(wanted)


def _groups(wanted: Sequence[Wanted]) -> Iterator[list[Wanted]]:
    """Join those whose models have one shape, and whose server only averages all updates."""
    by_size: dict[int, list[Wanted]] = defaultdict(list)
    for each in wanted:
        evaluator = each.evaluator
        if evaluator.coordinator.only_averages and evaluator.job.training.checkpoint == "last":
            by_size[evaluator.job.n_trainable].append(each)
        else:
            yield [each]
    for size, alike in by_size.items():
        most, rounds = max(len(each.keys) for each in alike), alike[0].evaluator.job.training.rounds
        step = max(1, min(MOST_COALITIONS // most, MOST_FLOATS // (size * (most + rounds))))
        yield from (alike[first : first + step] for first in range(0, len(alike), step))


class _JointGroup(PooledGroup):
    def __init__(self, groups: Sequence[PooledGroup]) -> None:
        rows = [own for group in groups for own in group.pooled_rows or ()]
        super().__init__(groups[0].job, {str(i): own for i, own in enumerate(rows)}, groups[0].engine_name)
        self._groups = groups

    def batches(self, number: int) -> list[Batches]:
        return [own for group in self._groups for own in group.batches(number)]


class _JointCoordinator(Coordinator):
    def __init__(self, wanted: Sequence[Wanted]) -> None:
        super().__init__(_JointGroup([cast(PooledGroup, each.evaluator.client_group) for each in wanted]))
        self._initial = torch.cat(
            [each.evaluator.coordinator.start(len(each.keys))[0].cpu() for each in wanted]
        )

    def start(self, n_coalitions: int) -> tuple[Tensor, State]:
        return self._initial.to(self.client_group.device), super().start(n_coalitions)[1]


def _train_jointly(wanted: Sequence[Wanted], advance: Callable[[float], None]) -> None:
    """Where the grand coalition is among those wanted, its learning curve is kept too."""
    started, coordinator = clock.now(), _JointCoordinator(wanted)
    coalitions = block_diag(*(each.coalitions for each in wanted))
    grand = np.flatnonzero(np.concatenate([each.coalitions.all(axis=1) for each in wanted]))

    def after_step(step: FederatedTraining) -> None:
        advance(len(coalitions) * len(step.played) / coordinator.job.training.rounds)

    vectors: dict[bytes, np.ndarray] = {}
    training = FederatedTraining(coordinator, wanted[0].evaluator.scorer, coalitions, after_step, grand)
    with training.trained(coordinator.at_once(coalitions)), torch.no_grad():
        seconds, curves = (clock.now() - started) / len(coalitions), iter(training.trails())
        by_run = training.params.split([len(each.keys) for each in wanted])
        for each, params in zip(wanted, by_run, strict=True):
            scores, scorer = each.scores, each.evaluator.scorer
            chunk = Chunk(np.arange(len(params)), scorer.entries(params), seconds * len(params))
            known = scores.vectors(each.keys, each.coalitions, chunk)
            if each.coalitions.all(axis=1).any():
                known[scores.curve_key] = scorer.score_on_device(next(curves)).cpu().numpy().ravel()
            scores.known.update(known)
            vectors |= known
    if cache := wanted[0].scores.cache:
        cache.put(vectors)
