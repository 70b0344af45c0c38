"""Telling a model with scikit-learn's interface from a torch module, with neither library imported."""

from typing import Any, Protocol, runtime_checkable

ENGINE = "scikit-learn"
"""What a valuation names as its engine when such a model was fitted, whichever library it is from."""


@runtime_checkable
class Fittable(Protocol):
    def fit(self, features: Any, targets: Any) -> Any: ...


def has_scikit_interface(model: object) -> bool:
    """Say whether a class or an instance has `fit`. A torch module that has one is still a torch module."""
    kind = model if isinstance(model, type) else type(model)
    return callable(getattr(kind, "fit", None)) and not hasattr(kind, "named_parameters")
