"""The form in which a user gave rows, which is the form in which their `training_step` gets them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flce.data.lazy import ModelInputs

Key = str | int
"""A field's name in a dict, or its position in a tuple."""

UNLABELLED = 255
"""In a mask, this value and negative ones mark pixels that count in no loss and no metric."""


@dataclass(frozen=True)
class RowForm:
    fields: tuple[Key, ...] = (0, 1)
    target: tuple[Key, ...] = (1,)
    """The fields that hold the target. Several, such as a time and an event, are the columns of one."""
    one_hot: int = 0
    """If set, class numbers were given as this many columns."""
    float_masks: bool = False
    """Whether masks, which are held as bytes, were given as floats."""

    @property
    def inputs(self) -> tuple[Key, ...]:
        return tuple(key for key in self.fields if key not in self.target)

    @property
    def is_dict(self) -> bool:
        return isinstance(self.fields[0], str)

    @property
    def key(self) -> list[Any]:
        """What a user's model can see of the form, for cache keys. It is empty for (features, targets)."""
        seen = [sorted(self.inputs), list(self.target), self.one_hot]
        return [] if seen == [[0], [1], 0] else seen

    def inputs_of(self, batch: Mapping[Any, Any] | Sequence[Any]) -> ModelInputs:
        """Return the fields that are not the target. A single one stands alone."""
        fields: Any = batch
        if len(self.inputs) == 1:
            return fields[self.inputs[0]]
        if self.is_dict:
            return {key: fields[key] for key in self.inputs}
        return tuple(fields[key] for key in self.inputs)

    def by_key(self, inputs: ModelInputs) -> dict[Any, Any]:
        """Undo `inputs_of`."""
        if len(self.inputs) == 1:
            return {self.inputs[0]: inputs}
        return dict(inputs) if self.is_dict else dict(zip(self.inputs, inputs, strict=True))

    def join(self, inputs: ModelInputs, targets: Any) -> dict[Any, Any] | tuple[Any, ...]:
        """Return a batch with all fields."""
        columns = [targets] if len(self.target) == 1 else list(targets.T)
        fields = self.by_key(inputs) | dict(zip(self.target, columns, strict=True))
        return fields if self.is_dict else tuple(fields[key] for key in self.fields)
