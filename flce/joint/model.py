"""The joint model as users meet it: from their own rows to their own labels and units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.tasks import DENSE_TASKS
from flce.data.intake import Intake
from flce.data.originals import typed_labels
from flce.joint.inputs import model_inputs
from flce.joint.predictor import Predictor

PROBABILITIES = "probabilities"
"""The one parameter of `predict`."""


@dataclass(frozen=True, eq=False)
class JointModel:
    predictor: Predictor
    intake: Intake

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """Return a label or an amount for each row. In a survival task, it is the log of the relative hazard.

        With `params={"probabilities": True}`, return each label's probability, in a column of its name.
        """
        predictor, schema = self.predictor, self.predictor.schema
        inputs, gives_chances = model_inputs(data, self.intake, predictor), (params or {}).get(PROBABILITIES)
        if schema.classes and gives_chances:
            index = data.index if isinstance(data, pd.DataFrame) else None
            return pd.DataFrame(predictor.probabilities(inputs), index, list(schema.classes))
        if schema.classes:
            return np.asarray(typed_labels(schema.classes)[predictor.classes(inputs)])
        if schema.task in ("multilabel", *DENSE_TASKS):
            found = predictor.probabilities(inputs) if gives_chances else predictor.classes(inputs)
            is_mask = schema.task == "segmentation"
            return found.reshape(len(found), *schema.target_shape, *found.shape[2:]) if is_mask else found
        if gives_chances:
            raise InputError(f"A {schema.task} task has no probabilities. Leave that parameter out.")
        outputs = predictor.checked_outputs(inputs)
        if moments := self.intake.targets:
            return np.asarray(outputs * moments.scales + moments.means).reshape(-1, *schema.target_shape)
        return outputs[:, 0] * schema.target_scale + schema.target_mean
