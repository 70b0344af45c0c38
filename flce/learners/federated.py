"""Each coalition trains a torch model in federated rounds."""

from functools import cached_property

import numpy as np
import torch

from flce.clients.clients import RowClients
from flce.core.features import Need, offers
from flce.evaluators.federated import FederatedEvaluator
from flce.joint.networks import NetworkPredictor, recipe_of
from flce.joint.predictor import Predictor
from flce.learners.learner import Learner, ModelsTrainedAlone
from flce.models.frozen import has_large_backbone
from flce.rounds.trained import TrainedHistory
from flce.training.settings import Training


class FederatedLearner(Learner):
    clients: RowClients
    _history: TrainedHistory | None = None

    @property
    def engine(self) -> str:
        return self.evaluator.client_group.engine_name

    @property
    def training_settings(self) -> set[str]:
        return Training.model_fields.keys() - {"model_input"} - self.evaluator.job.ignored_settings

    @cached_property
    def evaluator(self) -> FederatedEvaluator:
        return self.clients.federated_evaluator(self.training, self.settings)

    def history(self) -> TrainedHistory:
        if self._history is None:
            evaluator, names = self.evaluator, tuple(sorted(self.clients.names))
            self._history = TrainedHistory(evaluator.coordinator, evaluator.test_set, names, self.progress)
            self._history.digest = self.digest
        return self._history

    def train_alone(self) -> ModelsTrainedAlone:
        history, group = self.history(), self.evaluator.client_group
        coalitions = np.eye(n := len(history.clients), dtype=bool)
        if offers(self.kind, Need.SITES):  # The joint model shares each message, so it costs nothing.
            coalitions = np.vstack([coalitions, np.ones(n, bool)])
        models = torch.cat(list(history.retrain(coalitions)))

        def on_training_rows(model: int | None) -> np.ndarray:
            with group.limit_threads():
                return group.order_training_rows(models[-1 if model is None else model])[history.order]

        return ModelsTrainedAlone(history.scorer.concordance(models[:n]), on_training_rows)

    def joint_predictor(self) -> Predictor:
        schema = self.clients.schema
        recipe, evaluator = recipe_of(self.training, schema, self.training.seed), self.evaluator
        with torch.no_grad():
            (params,) = evaluator.coordinator.play_all(np.ones((1, len(evaluator.members)), dtype=bool))
        return NetworkPredictor.with_params(evaluator.job.model, params, schema, recipe)

    @property
    def trained_by_history(self) -> int:  # type: ignore[override]
        return self._history.trained if self._history else 0

    def unload(self) -> bool:
        if "evaluator" not in vars(self) or not has_large_backbone(self.evaluator.job.model):
            return False
        for made in ("evaluator", "scores", "_history"):
            vars(self).pop(made, None)
        return True
