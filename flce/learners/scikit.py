"""A model with scikit-learn's interface, such as a pipeline, XGBoost or LightGBM."""

import logging
from collections.abc import Sequence

import numpy as np

from flce.clients.clients import Clients
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.features import Need, SourceKind, offers, require
from flce.core.options import describe
from flce.core.progress import Progress
from flce.core.scikit import ENGINE
from flce.core.tasks import METRICS
from flce.data.federation import Samples
from flce.data.originals import Originals, typed_labels
from flce.data.schema import Schema
from flce.evaluators.fitted.fitter import CoalitionData, Fitter
from flce.evaluators.fitted.model_input import as_the_user_gave
from flce.evaluators.fitted.scikit_fitter import Amounts, ScikitFitter
from flce.learners.fitted import FittedLearner
from flce.models.fingerprint import code_digest
from flce.models.scikit import build_estimator, declared_arguments, prediction_method
from flce.settings import Settings
from flce.training.settings import Training

POOLED = (
    "Each coalition's model is fitted on its members' rows together. This values pooled training, which a "
    "federated training may fall short of."
)


class ScikitLearner(FittedLearner):
    def __init__(self, clients: Clients, settings: Settings, progress: Progress) -> None:
        require(clients.kind, "scikit-learn models")
        super().__init__(clients, settings, progress)
        if clients.schema.task not in METRICS:
            raise InputError(
                f"A scikit-learn model is scored on one class or number a row, and this task is "
                f"{clients.schema.task}. Use a torch model, or value one target at a time."
            )
        if not all(rows.is_honest for rows in self.clients.table.clients.values()):
            require(self.kind, "update attacks")

    @property
    def kind(self) -> SourceKind:
        return "scikit-learn" if offers(self.clients.kind, Need.OWN_ROWS) else self.clients.kind

    @property
    def training_settings(self) -> set[str]:
        declared = {"hidden", "lr"} & declared_arguments(self.settings).keys()
        return {"model", "model_options", "model_input", "metric", "seed", *declared}

    def _data(self, tests: Sequence[Samples], fitter: Fitter) -> CoalitionData:
        data, originals = super()._data(tests, fitter), self._originals
        if originals and originals.columns and isinstance(fitter, ScikitFitter):
            for_any_seed = code_digest(None, build_estimator(self.clients.schema, self.training, seed=0))
            return as_the_user_gave(data, originals.columns, fitter, for_any_seed)
        return data

    @property
    def _originals(self) -> Originals | None:
        return self.clients.table.originals if self.settings.model_input == "table" else None

    def _fitter(self) -> Fitter:
        settings, name = self.settings, describe(self.settings.model)
        if settings.engine not in ("auto", ENGINE):
            raise InputError(
                f"--engine chooses how torch models are trained, and {name} is none. Leave it out."
            )
        if settings.device.startswith("cuda"):
            raise InputError(
                f"--device moves torch models, and {name} is none. Leave it out, and give the model's own "
                "option for a GPU with --model-option."
            )
        fitter = scikit_fitter(self.clients.schema, self.training, self._originals)
        if settings.utility == "log-loss" and not fitter.has_probabilities:
            raise InputError(
                f"The model {name} has no predict_proba, so it has no log-loss. Use a utility such as "
                "accuracy or auc, or wrap the model in CalibratedClassifierCV."
            )
        if self.kind == "scikit-learn":
            logging.getLogger("flce").info(POOLED)
        return fitter


def scikit_fitter(schema: Schema, training: Training, originals: Originals | None = None) -> ScikitFitter:
    """With `originals`, the model learns the user's own labels or amounts."""
    estimator = build_estimator(schema, training, training.seed)
    # With no root, an installed library counts by its version and source file, and is not walked through.
    fingerprint = digest(code_digest(None, estimator), training.seed)
    labels, amounts = np.arange(len(schema.classes)), None
    if originals and originals.amounts is not None:
        values = np.unique(originals.amounts[~np.isnan(originals.amounts)])
        amounts = Amounts(values, schema.target_mean, schema.target_scale)
        fingerprint = digest(fingerprint, amounts.mean, amounts.scale)
    elif originals:
        labels, fingerprint = typed_labels(schema.classes), digest(fingerprint, schema.classes)
    method = prediction_method(estimator, schema)
    return ScikitFitter(ENGINE, fingerprint, estimator, method, schema.task, labels, amounts, training.seed)
