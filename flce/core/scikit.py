"""Telling a model with scikit-learn's interface from a torch module, with neither library imported."""

from typing import Any, Protocol, runtime_checkable

from flce.core.errors import InputError
from flce.core.options import describe

ENGINE = "scikit-learn"
"""What a valuation names as its engine when such a model was fitted, whichever library it is from."""


@runtime_checkable
class Fittable(Protocol):
    def fit(self, features: Any, targets: Any) -> Any: ...


def has_scikit_interface(model: object) -> bool:
    """Say whether a class or an instance has `fit`. A torch module that has one is still a torch module."""
    kind = model if isinstance(model, type) else type(model)
    return callable(getattr(kind, "fit", None)) and not hasattr(kind, "named_parameters")


def refuse_scikit_model(model: object, choice: object) -> None:
    """Check a model, or its class, that is about to be trained in rounds. `choice` is what the user gave."""
    if has_scikit_interface(model):
        raise InputError(
            f"The model {describe(choice)} has scikit-learn's interface. It is fitted in one piece on each "
            "coalition's pooled rows, so it has no rounds and cannot serve --live clients or a recording. "
            "Use mlp or a torch model there, or value pooled --data with a method such as shapley."
        )
