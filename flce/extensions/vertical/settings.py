"""The options of a vertical federation."""

from typing import Self

from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.data.settings import Texts


class VerticalSettings(Validated):
    vertical: bool = Field(False, description="Each --data file holds other columns of the same people.")
    key: Texts = Field((), description="With --vertical, a column that names the person in each file.")

    @model_validator(mode="after")
    def _check_both_are_given(self) -> Self:
        if self.vertical and not self.key:
            raise InputError("--vertical joins the clients' files on a column. Name it with --key.")
        if self.key and not self.vertical:
            raise InputError(
                "--key joins files that hold different columns. Add --vertical, or leave it out."
            )
        return self
