"""The linear model of summaries. For classes, it predicts their chances directly."""

from typing import Self

import numpy as np
import safetensors.numpy

from flce.data.schema import Schema
from flce.joint.files import TENSORS
from flce.joint.predictor import Details, Files, Predictor

LEAST_CHANCE = 1e-3
"""A straight line leaves the range of chances, so it is cut off this far from 0 and 1."""


class RidgePredictor(Predictor):
    kind = "ridge"

    def __init__(self, schema: Schema, coefficients: np.ndarray) -> None:
        """`coefficients` are (1 + features, outputs), the intercept first."""
        self.schema, self._coefficients = schema, coefficients

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        found = np.asarray(self._coefficients[0] + inputs @ self._coefficients[1:])
        if self.schema.task == "regression":
            return found
        chances = found.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        return np.asarray(np.log(chances / (1 - chances) if self.schema.task == "binary" else chances))

    def save(self) -> tuple[Details, Files]:
        return {}, {
            TENSORS: safetensors.numpy.save({"coefficients": np.ascontiguousarray(self._coefficients)})
        }

    @classmethod
    def load(cls, schema: Schema, details: Details, files: Files) -> Self:
        return cls(schema, safetensors.numpy.load(files[TENSORS])["coefficients"])
