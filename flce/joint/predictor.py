"""A trained model, from encoded rows to outputs. Each kind says how it is stored without a pickle.

To add a kind, write a subclass, list it in `stored.py`, and have a learner's `joint_predictor` return it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import JsonValue
from scipy.special import expit, softmax

from flce.core.errors import InputError
from flce.data.checked import Checked
from flce.data.lazy import ModelInputs
from flce.data.schema import Schema

Details = dict[str, Any]
"""Plain values for JSON."""
Files = Mapping[str, bytes]
"""Contents by name."""
BAD_ROWS_REMEDY = "Give it rows like those that it was trained on."


class NotStorable(InputError):
    """There is no joint model to keep. The message is the reason that the result gives."""


class FrameColumn(Checked):
    """A column of the user's own table, as a model that takes that table was given it."""

    name: str | int
    dtype: str
    """As pandas names it."""
    labels: tuple[JsonValue, ...] = ()
    is_ordered: bool = False


class Predictor(ABC):
    kind: ClassVar[str]
    schema: Schema
    libraries: Sequence[str] = ()
    """The packages whose versions its outputs depend on."""
    frame: Sequence[FrameColumn] = ()
    """If it takes the user's table, and not the encoded features: that table's columns."""
    holds_rows = False
    """Whether training rows can be read from it as they are."""

    @property
    def example(self) -> ModelInputs:
        """Some inputs on which a stored copy must agree with it. They are not stored."""
        return self.schema.example

    @abstractmethod
    def outputs(self, inputs: ModelInputs) -> np.ndarray:
        """Return (rows, ..., outputs): logits, or amounts as they were standardised."""

    def probabilities(self, inputs: ModelInputs) -> np.ndarray:
        """Return (rows, ..., classes), or in a multi-label task (rows, labels)."""
        logits = self.checked_outputs(inputs)
        if self.schema.task == "multilabel":
            return np.asarray(expit(logits))
        return np.asarray(softmax(np.pad(logits, ((0, 0), (1, 0))) if logits.shape[-1] == 1 else logits, -1))

    def classes(self, inputs: ModelInputs) -> np.ndarray:
        """Return the number of the likeliest class, or in a multi-label task 0 or 1 for each label."""
        found = self.probabilities(inputs)
        return (found > 0.5).astype(int) if self.schema.task == "multilabel" else found.argmax(axis=-1)

    def checked_outputs(self, inputs: ModelInputs) -> np.ndarray:
        outputs = np.asarray(self.outputs(inputs), float)
        if (is_lost := np.isnan(outputs).reshape(len(outputs), -1).any(axis=1)).any():
            raise InputError(
                f"The model gives no number for row {is_lost.argmax()}, counted from 0. Look for a missing "
                "or extreme value in it."
            )
        return outputs

    @abstractmethod
    def save(self) -> tuple[Details, Files]: ...

    @classmethod
    @abstractmethod
    def load(cls, schema: Schema, details: Details, files: Files) -> Self: ...


def require_importable(name: str) -> None:
    """Code is never stored, so whoever loads the model must be able to import it by its name."""
    if "<" in name or name.startswith("__main__"):
        raise NotStorable(
            f"The model is built from {name}, which no other program can import, and flce pickles nothing. "
            "Put a class or function in a module, and use that."
        )
