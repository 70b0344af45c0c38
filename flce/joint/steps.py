"""A built-in regression as its coefficients, or bagged trees as XGBoost's own JSON."""

from typing import Self

import numpy as np
import safetensors.numpy

from flce.data.schema import Schema
from flce.joint.files import TENSORS, TREES
from flce.joint.predictor import Details, Files, Predictor
from flce.models.stepwise.catalogue import build_step_model
from flce.models.stepwise.model import Pace, StepModel


class StepPredictor(Predictor):
    kind = "stepwise"

    def __init__(self, model: StepModel, fitted: np.ndarray) -> None:
        """`fitted` is one row of the model's stack."""
        self.schema, self._model, self._fitted = model.schema, model, fitted
        self.libraries = [model.engine] if model.library else []

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self._model.predict(self._fitted[None], inputs)[0]

    def save(self) -> tuple[Details, Files]:
        details = {"model": self._model.name}
        if self._fitted.dtype == np.uint8:
            return details, {TREES: self._fitted.tobytes().rstrip(b"\0")}
        by_output = np.ascontiguousarray(self._fitted.reshape(self.schema.n_outputs, -1))
        return details, {TENSORS: safetensors.numpy.save({"coefficients": by_output})}

    @classmethod
    def load(cls, schema: Schema, details: Details, files: Files) -> Self:
        """The options and the pace concern only the fitting."""
        model = build_step_model(details["model"], {}, schema, Pace(seed=0, rounds=1, local_epochs=1))
        if TREES in files:
            return cls(model, np.frombuffer(files[TREES], np.uint8))
        return cls(model, safetensors.numpy.load(files[TENSORS])["coefficients"].ravel())
