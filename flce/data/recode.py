"""Mending how a site writes a column, without editing its file."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, model_validator

from flce.core.settings import Validated


def one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float | Path | dict) else value


def _pairs(value: Any) -> Any:
    return tuple(value.items()) if isinstance(value, dict) else value


class Recode(Validated):
    """Codes are emptied first, then labels are replaced, and then numbers are divided."""

    column: str
    site: str | None = None
    """None stands for every site, and for the server's test set."""
    missing: Annotated[tuple[str, ...], BeforeValidator(one_or_many)] = ()
    labels: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_pairs)] = ()
    """Each label as it is written, and what it stands for."""
    divide_by: float | None = Field(None, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _read_text(cls, value: Any) -> Any:
        """On the command line it is written as in a config file. Every value stays text."""
        try:
            return yaml.load(value, yaml.BaseLoader) if isinstance(value, str) else value
        except yaml.YAMLError:
            raise ValueError("write it like {site: east, column: outcome, labels: {positive: yes}}") from None
