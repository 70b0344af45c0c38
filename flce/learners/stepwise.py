"""Each coalition fits a regression or boosted trees, in steps that each client takes on its own rows."""

from functools import cached_property
from typing import cast

import numpy as np

from flce.clients.clients import Clients, RowClients
from flce.core.errors import InputError
from flce.core.features import Need, SourceKind, offers, require
from flce.core.progress import Progress
from flce.evaluators.stepwise.evaluator import StepEvaluator, make_step_model
from flce.joint.predictor import Predictor
from flce.joint.steps import StepPredictor
from flce.learners.learner import Learner, ModelsTrainedAlone
from flce.settings import Settings


class StepwiseLearner(Learner):
    def __init__(self, clients: Clients, settings: Settings, progress: Progress) -> None:
        require(clients.kind, "stepwise models")
        super().__init__(clients, settings, progress)
        self._model = make_step_model(clients.schema, settings)
        if settings.engine not in ("auto", self.engine) or settings.device.startswith("cuda"):
            raise InputError(
                f"--engine and --device are for torch models, and {self._model.name} is none. Leave them out."
            )

    @property
    def kind(self) -> SourceKind:
        return "live stepwise" if offers(self.clients.kind, Need.SITES) else "stepwise"

    @property
    def engine(self) -> str:
        return self._model.engine

    @property
    def training_settings(self) -> set[str]:
        return {"model", "model_options", "metric", "seed", *self._model.paced_by}

    @cached_property
    def evaluator(self) -> StepEvaluator:
        return cast(RowClients, self.clients).step_evaluator(self._model, self.training, self.settings)

    def train_alone(self) -> ModelsTrainedAlone:
        evaluator = self.evaluator
        by_name = np.argsort([member.name for member in evaluator.members])
        alone = np.eye(len(by_name), dtype=bool)[by_name]
        models = evaluator.fit(np.vstack([alone, alone.any(axis=0)]))

        def on_training_rows(model: int | None) -> np.ndarray:
            return evaluator.group.order_training_rows(models[-1 if model is None else model])[by_name]

        return ModelsTrainedAlone(evaluator.concordance(models[:-1]), on_training_rows)

    def joint_predictor(self) -> Predictor:
        (fitted,) = self.evaluator.fit(np.ones((1, len(self.evaluator.members)), dtype=bool))
        return StepPredictor(self._model, fitted)
