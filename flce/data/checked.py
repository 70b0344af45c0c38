"""Checking data that come from a file or from another machine."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from flce.core.files import refuse_newer_format


class Checked(BaseModel):
    """Unknown fields and numbers that are not finite are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def read_versioned(content: bytes, what: object, known: int) -> Any:
    """Parse stored JSON. Raise `InputError` if a newer flce wrote it, and `ValueError` if none did."""
    try:
        fields = json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    require(isinstance(fields, dict) and isinstance(fields.get("format"), int), "it names no format")
    refuse_newer_format(what, fields["format"], known)
    return fields


def first_problem(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    problem = error.errors()[0]
    place, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{place[:100]!r}: {message}" if place else str(message)
