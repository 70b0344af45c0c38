"""Which model clients train, with what optimiser settings, and by what own metric it is scored."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field, InstanceOf, field_serializer
from pydantic_core import to_jsonable_python

from flce.core.options import describe
from flce.core.scikit import Fittable
from flce.core.settings import Validated


class ModelSettings(Validated):
    model: str | Callable[..., Any] | InstanceOf[Fittable] = Field(
        "mlp",
        description="The model that clients train: mlp, cnn, linear, logistic, poisson, cox, xgboost, or a "
        "torch or scikit-learn model as package.module:name.",
    )
    model_options: dict[str, Any] = Field(
        {}, description="An option of the model, or an argument of its factory."
    )
    model_input: Literal["table", "encoded"] = Field(
        "table", description="Give a scikit-learn model your table if it takes it, or always flce's encoding."
    )
    hidden: int = Field(16, ge=1, le=8_192, description="Hidden units of the MLP.")
    lr: float = Field(0.01, gt=0, description="Learning rate of the clients' Adam.")
    metric: str | Callable[..., Any] | None = Field(
        None,
        description="Your own test metric, a function of outputs and targets, as package.module:function.",
    )

    @field_serializer("model", "model_options", "metric", when_used="json")
    def _name_objects(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=_plain)


def _plain(value: Any) -> Any:
    """Arrays and NumPy's numbers become lists and numbers."""
    return value.tolist() if hasattr(type(value), "tolist") else describe(value)
