"""A model with scikit-learn's interface, in the format of skops.

That stores each object's type by name, and its state as plain values and arrays. The state of an XGBoost or
LightGBM booster is that library's own form of it.
"""

import io
import re
import zipfile
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.user_code import blame, resolve, summarise
from flce.data.columns.inference import is_numeric
from flce.data.read.cells import read_numbers
from flce.data.schema import Schema
from flce.joint.files import SKOPS
from flce.joint.predictor import (
    BAD_ROWS_REMEDY,
    Details,
    Files,
    FrameColumn,
    NotStorable,
    Predictor,
    require_importable,
)

LIBRARIES = ("sklearn", "numpy", "scipy", "pandas", "xgboost", "lightgbm", "builtins", "collections")
"""A type from anywhere else is the user's, and is also looked for in the working folder."""
ROWS_KEPT_IN = re.compile(rb'"(_fit_X|support_vectors_|X_train_|X_fit_|X_)":')
"""Where nearest neighbours, support vector machines, Gaussian processes and other kernels keep rows."""


class ScikitPredictor(Predictor):
    kind = "scikit-learn"

    def __init__(self, model: Any, schema: Schema, details: Details, example: Any = None) -> None:
        """`details` has the `method` that gives outputs, the `frame`, and what the model was taught.

        That is whether amounts were `in_units` of the user, and the `names`: each class number and its label.
        """
        self.schema, self._model, self._details, self._example = schema, model, details, example
        self.frame = [FrameColumn.model_validate(column) for column in details["frame"]]

    @property
    def example(self) -> Any:
        return self._example.copy()  # A model is free to change what it is given.

    def outputs(self, inputs: Any) -> np.ndarray:
        found = self._call(self._details["method"], inputs)
        if self.schema.task != "regression":  # These serve only to compare a stored copy.
            return self.classes(inputs)[:, None] if self._details["method"] == "predict" else found
        amounts, schema = np.asarray(found, float).reshape(-1, 1), self.schema
        return (amounts - schema.target_mean) / schema.target_scale if self._details["in_units"] else amounts

    def probabilities(self, inputs: Any) -> np.ndarray:
        if self._details["method"] != "predict_proba":
            raise InputError(f"{type(self._model).__name__} gives no probabilities. Ask for its labels.")
        places, found = self._classes_of_columns, self._call("predict_proba", inputs)
        complete = np.zeros((len(found), len(self.schema.classes)))
        complete[:, places] = found
        return complete

    def classes(self, inputs: Any) -> np.ndarray:
        """The model's own `predict` decides, since it may have a threshold of its own."""
        if hasattr(self._model, "predict"):
            number_of = {name: number for number, name in self._names.items()}
            return np.array([number_of[name] for name in self._call("predict", inputs).ravel().tolist()])
        found = self._call(self._details["method"], inputs).reshape(len(inputs), -1)
        return self._classes_of_columns[found.argmax(axis=1) if found.shape[1] > 1 else 1 * (found[:, 0] > 0)]

    @property
    def _names(self) -> dict[int, Any]:
        return dict(self._details["names"])

    @property
    def _classes_of_columns(self) -> np.ndarray:
        """A model's own columns follow its labels in sorted order."""
        return np.array(sorted(self._names, key=self._names.__getitem__))

    def _call(self, method: str, inputs: Any) -> np.ndarray:
        rows = inputs if isinstance(inputs, pd.DataFrame) else inputs.reshape(len(inputs), -1)
        with blame(f"{type(self._model).__name__}.{method}", BAD_ROWS_REMEDY):
            return np.asarray(getattr(self._model, method)(rows.copy()))

    @cached_property
    def _dumped(self) -> tuple[bytes, list[str]]:
        """The file, and the types in it that skops does not know."""
        import skops.io  # It imports all of scikit-learn.

        try:
            content = skops.io.dumps(self._model, compression=zipfile.ZIP_DEFLATED)
            return content, skops.io.get_untrusted_types(data=content)
        except Exception as error:  # An object that is not plain can raise anything.
            raise NotStorable(
                f"skops cannot store {type(self._model).__name__} ({summarise(error)}), and flce pickles "
                "nothing."
            ) from error

    @property
    def holds_rows(self) -> bool:  # type: ignore[override]
        with zipfile.ZipFile(io.BytesIO(self._dumped[0])) as archive:
            return bool(ROWS_KEPT_IN.search(archive.read("schema.json")))

    @property
    def libraries(self) -> Sequence[str]:  # type: ignore[override]
        boosters = {name.partition(".")[0] for name in self._dumped[1]} & {"xgboost", "lightgbm"}
        return ["sklearn", "skops", *sorted(boosters)]

    def save(self) -> tuple[Details, Files]:
        content, types = self._dumped
        for name in types:
            require_importable(name)
        return self._details | {"types": types}, {SKOPS: content}

    @classmethod
    def load(cls, schema: Schema, details: Details, files: Files) -> Self:
        import skops.io

        for name in details["types"]:
            if name.partition(".")[0] not in LIBRARIES:
                resolve("model", ":".join(name.rsplit(".", 1)))
        with blame(f"Reading {SKOPS}", "Install the versions that requirements.txt lists."):
            return cls(skops.io.loads(files[SKOPS], trusted=details["types"]), schema, details)


def frame_columns(frame: pd.DataFrame, unlisted: Sequence[str]) -> list[Details]:
    """Describe the table that a model was fitted on, with its labels but no `unlisted` value."""
    columns = []
    for name, cells in frame.items():
        labels, is_category = [], isinstance(cells.dtype, pd.CategoricalDtype)
        if is_category and name not in unlisted:
            labels = cells.cat.categories.tolist()
        elif (
            cells.dtype.kind not in "iufM"
            and name not in unlisted
            and not is_numeric({"": read_numbers(cells)})
        ):
            labels = sorted(cells.dropna().unique().tolist(), key=str)
        column = {"name": name, "dtype": str(cells.dtype), "labels": labels}
        columns.append(column | {"is_ordered": bool(is_category and cells.cat.ordered)})
    return columns
