"""Frozen, validated settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from flce.core.errors import InputError, suggest


def _split_names(value: Any) -> tuple[str, ...]:
    texts = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(name for text in texts for name in str(text).replace(",", " ").split()))


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
"""Built-in names, as a list or as one string with commas between them."""


class Validated(BaseModel):
    """Settings whose fields double as command-line options and config keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate users' values, raising an `InputError` about the first bad one."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                raise InputError(f"Unknown setting {name!r}. {suggest(name, cls.model_fields)}") from None
            message = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"Bad {name} {problem['input']!r}: {message}." if name else message) from None

    def given(self) -> dict[str, Any]:
        """Return the values that were set, as opposed to left at their defaults."""
        return {
            name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set
        }

    def replace(self, **changes: Any) -> Self:
        return self.parse({**self.given(), **changes})

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Fill in the values that were not set."""
        return self.parse({**defaults, **self.given()})

    @classmethod
    def part_of(cls, settings: "Validated") -> Self:
        """Take this class's fields from wider settings, remembering which ones the user set."""
        values = {name: getattr(settings, name) for name in cls.model_fields}
        return cast(Self, cls.model_construct(settings.model_fields_set & values.keys(), **values))


V = TypeVar("V", bound=Validated)


def take(values: Mapping[str, Any], settings: type[V]) -> V:
    """Validate the values that belong to one settings class."""
    return settings.parse({name: value for name, value in values.items() if name in settings.model_fields})
