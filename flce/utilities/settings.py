"""What a coalition is worth."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field, field_serializer

from flce.core.options import name_of
from flce.core.settings import Validated


class GameSettings(Validated):
    """What a coalition's utility is."""

    utility: str | Callable[..., Any] | None = Field(
        None,
        description="The score that a coalition is worth: one of `flce list utilities`, or module:function. "
        "Default: accuracy; auc if a class has over two thirds of the rows; average-precision if one "
        "is rare; r2 for a regression.",
    )
    utility_options: dict[str, Any] = Field({}, description="A parameter of the utility.")
    empty: Literal["zero", "constant"] = Field(
        "constant", description="The empty coalition's utility: 0, or the best constant prediction's score."
    )

    @field_serializer("utility", when_used="json")
    def _name_utility(self, utility: Any) -> str | None:
        return utility and name_of(utility)
