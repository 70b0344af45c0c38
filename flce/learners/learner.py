"""What a source asks of whatever makes its coalitions' models.

To add a learner, put a subclass in a file of this folder, and have `catalogue.py` choose it. If it fits a
model in one piece, subclass `FittedLearner`, which needs only a `Fitter` from `flce/evaluators/fitted`.
If it can serve other features than the existing learners, give it a `kind` in `flce/core/features.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.clients.clients import Clients
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.features import SourceKind
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.evaluators.cache import Cache
from flce.joint.predictor import NotStorable, Predictor
from flce.rounds.history import History
from flce.settings import Settings
from flce.training.settings import Training
from flce.utilities.choice import extra_metric

if TYPE_CHECKING:  # These import torch.
    from flce.evaluators.evaluator import Evaluator
    from flce.evaluators.scores import Scores


class ModelsTrainedAlone(NamedTuple):
    """One model for each client, from its rows alone. The clients are in the order of their names."""

    on_test_rows: np.ndarray
    """The share of pairs of test rows that each model puts in the right order."""
    on_training_rows: Callable[[int | None], np.ndarray]
    """From a binary model's position to (clients, 2): its AUC on each client's rows, and its variance.

    None stands for the model of all clients.
    """


class Learner(ABC):
    """Makes and scores the models of one fold of clients, under one seed.

    Folds, seeds, portions of rows and owners are all dealt with above it.
    """

    trained_by_history = 0
    """How many trainings were run so far to read their rounds or final models. These are not cached."""

    def __init__(self, clients: Clients, settings: Settings, progress: Progress) -> None:
        self.clients, self.settings, self.progress = clients, settings, progress

    @property
    def kind(self) -> SourceKind:
        """The kind of source that these clients and this learner make."""
        return self.clients.kind

    @property
    @abstractmethod
    def engine(self) -> str:
        """What a valuation names as having trained its models. Reading it checks the model's settings."""

    @property
    @abstractmethod
    def training_settings(self) -> set[str]:
        """The fields of `Training` that reach the model."""

    @cached_property
    @abstractmethod
    def evaluator(self) -> Evaluator: ...

    @cached_property
    def scores(self) -> Scores:
        from flce.evaluators.scores import Scores

        cache = Cache(cache_dir()) if self.settings.cache else None
        return Scores(self.evaluator, cache)

    @property
    def training(self) -> Training:
        """The training settings. A utility that is scored only on request becomes their `metric`."""
        training = Training.part_of(self.settings)
        extra = extra_metric(self.settings, self.clients.schema)
        if extra and training.metric:
            raise InputError(
                f"The utility is {extra.name}, so --metric has no effect. Leave one of them out."
            )
        return training.replace(metric=extra) if extra else training

    @property
    def digest(self) -> str:
        """A fingerprint of the clients' data, and of how models are made and scored."""
        return digest(self.clients.describe()["digest"], self.evaluator.fingerprint)

    @abstractmethod
    def train_alone(self) -> ModelsTrainedAlone:
        """Train a model on each client's rows. Only clients with own rows and a test set are asked."""

    def joint_predictor(self) -> Predictor:
        """Train the model of all clients, and hand it over. Raise `NotStorable` first, if that is in vain."""
        raise NotStorable("A model of this kind has no stored form.")

    def history(self) -> History:
        """Return the grand coalition's rounds. Only kinds that offer `Need.ROUNDS` are asked."""
        raise NotImplementedError

    def unload(self) -> bool:
        """Let go of a large model, which is built again if it is needed. Say whether there was one."""
        return False
