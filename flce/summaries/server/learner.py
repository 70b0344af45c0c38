"""Each coalition's model is a ridge regression, solved from its members' sums."""

from functools import cached_property

import numpy as np
from pydantic import PositiveFloat
from scipy.special import ndtr

from flce.core.errors import InputError
from flce.core.features import require
from flce.core.options import describe, resolve_options
from flce.core.progress import Progress
from flce.evaluators.scores import Scores
from flce.joint.ridge import RidgePredictor
from flce.learners.learner import Learner, ModelsTrainedAlone
from flce.models.stepwise.catalogue import step_model_named
from flce.scoring.metrics.auc import auc_variance
from flce.settings import Settings
from flce.summaries.server.clients import MODEL, SummaryClients
from flce.summaries.server.evaluator import SummedEvaluator
from flce.summaries.server.ridge import ridge
from flce.summaries.server.sums import is_clear

ENGINE = "sums"


def linear(*, penalty: PositiveFloat = 1.0) -> None:
    """Its parameters are the model's options."""


class SummaryLearner(Learner):
    clients: SummaryClients

    def __init__(self, clients: SummaryClients, settings: Settings, progress: Progress) -> None:
        super().__init__(clients, settings, progress)
        if settings.model != MODEL:
            if step_model_named(settings.model):
                require(clients.kind, "stepwise models")
            raise InputError(
                f"Summaries give only the model {MODEL}, not {describe(settings.model)}. Leave out --model."
            )
        if settings.metric:
            raise InputError("Summaries hold no rows to score by your own metric. Leave out --metric.")
        self._penalty = resolve_options(f"The model {MODEL}", linear, settings.model_options)["penalty"]

    @property
    def engine(self) -> str:
        if self.settings.engine not in ("auto", ENGINE):
            raise InputError(
                "--engine chooses how torch models are trained, and summaries have none. Leave it out."
            )
        return ENGINE

    @property
    def training_settings(self) -> set[str]:
        return {"model", "model_options", "seed"}

    @cached_property
    def evaluator(self) -> SummedEvaluator:
        return SummedEvaluator(self.clients, self._penalty)

    @cached_property
    def scores(self) -> Scores:
        """Solving for a model is quicker than looking it up."""
        return Scores(self.evaluator, None)

    def joint_predictor(self) -> RidgePredictor:
        joint = self.clients.joint
        (coefficients,) = joint.coefficients(np.isin(joint.names, self.clients.names)[None], self._penalty)
        return RidgePredictor(self.clients.schema, coefficients)

    def train_alone(self) -> ModelsTrainedAlone:
        """A site whose noise could pass for wrong labels is not judged."""
        joint, sums = self.clients.joint, self.evaluator.test_set.sums
        order = np.argsort(joint.names)
        weights = ridge(sums.training[order], sums.noise[order], self._penalty)[..., 0]
        unclear = np.where([is_clear(joint.summaries[name]) for name in sorted(joint.names)], 0, np.nan)

        def on_training_rows(model: int | None) -> np.ndarray:
            assert model is not None  # Only sites without test rows are judged by the joint model.
            own = sums.training[order]
            counts = self.clients.count_classes(own[:, 0])
            variances = [auc_variance(each) if each.all() else np.nan for each in counts]
            return np.column_stack([self._concordance(weights[model], own), variances]) + unclear[:, None]

        return ModelsTrainedAlone(
            self._concordance(weights, sums.test.sum(axis=0)) + unclear, on_training_rows
        )

    @np.errstate(invalid="ignore", divide="ignore")
    def _concordance(self, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the share of pairs of rows that models would put in order if their outputs were normal.

        Sums show no order, but give the correlation of outputs and targets. It is NaN if one is constant.
        """
        means = sums[..., 0, 1:] / sums[..., 0, :1]
        covariances = sums[..., 1:, 1:] / sums[..., :1, :1] - means[..., None] * means[..., None, :]
        slopes, of_target = weights[..., 1:], covariances[..., -1, -1]
        of_outputs = np.einsum("...i,...ij,...j->...", slopes, covariances[..., :-1, :-1], slopes)
        scale = np.sqrt(np.where((of_outputs > 1e-12) & (of_target > 1e-12), of_outputs * of_target, np.nan))
        correlations = ((slopes * covariances[..., -1, :-1]).sum(axis=-1) / scale).clip(-1, 1)
        if self.clients.schema.task == "regression":
            return np.asarray(0.5 + np.arcsin(correlations) / np.pi)
        return np.asarray(ndtr(correlations / np.sqrt(2 * of_target * (1 - correlations**2))))
