"""How a model is given its rows, which is found by trying the usual ways on a few of them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from flce.data.lazy import ModelInputs, each, named_arrays
from flce.data.row_form import RowForm
from flce.data.schema import Schema

FEED = "flce_feed"
"""The attribute in which a user's model keeps its feed. It follows from the model and the rows."""


@dataclass(frozen=True)
class Feed:
    form: RowForm = field(default_factory=RowForm)
    style: Literal["arguments", "keywords", "mapping", "whole"] = "arguments"
    """How `forward` is given the fields: one after another, by name, as one dict, or as they are held."""
    keywords: tuple[str, ...] | None = None
    """The names that `forward` takes, or None if it takes any."""
    keeps_integers: bool = False
    """Whether a lone array of integers stays so. Among several fields, each keeps its type."""
    output: int | None = None
    """Where the logits are, if `forward` returns a tuple."""

    def tensors(self, arrays: ModelInputs, device: torch.device | str = "cpu") -> ModelInputs:
        """Turn arrays that nothing else uses into inputs."""
        return self.typed(each(lambda array: torch.as_tensor(array, device=device), arrays))

    def typed(self, inputs: ModelInputs) -> ModelInputs:
        return inputs.float() if isinstance(inputs, Tensor) and not self.keeps_integers else inputs

    def call(self, model: nn.Module, inputs: ModelInputs) -> Any:
        """Run the model. Hugging Face's models, and torchvision's for masks, wrap their logits."""
        if self.style == "arguments" and isinstance(inputs, tuple):
            outputs = model(*inputs)
        elif self.style in ("arguments", "whole"):
            outputs = model(inputs)
        else:
            fields = inputs if isinstance(inputs, dict) else self.form.by_key(inputs)
            if self.keywords is not None:
                fields = {name: fields[name] for name in self.keywords}
            outputs = model(**fields) if self.style == "keywords" else model(fields)
        if self.output is not None:
            return outputs[self.output]
        if isinstance(outputs, Mapping):
            return outputs.get("logits", outputs.get("out", outputs))
        return getattr(outputs, "logits", outputs)

    def call_marking_padding(self, model: nn.Module, rows: Tensor) -> Any:
        """As `call`, but a Hugging Face model that is given bare tokens is told which are padding."""
        pad = getattr(getattr(model, "config", None), "pad_token_id", None)
        if not (self.keeps_integers and hasattr(model, "get_input_embeddings") and pad is not None):
            return self.call(model, self.typed(rows))
        tokens = rows != pad  # Some models pad with a token that also occurs within a text.
        mask = (tokens.cumsum(1) > 0) & (tokens.flip(1).cumsum(1).flip(1) > 0)
        return replace(self, style="keywords").call(model, {"input_ids": rows, "attention_mask": mask.long()})

    def batch(self, inputs: ModelInputs, targets: Tensor) -> Any:
        """Return what a user's `training_step` is given: the rows in the form that they came in."""
        if self.form.one_hot:
            targets = nn.functional.one_hot(targets, self.form.one_hot).float()
        elif targets.dtype in (torch.uint8, torch.int16):
            targets = targets.float() if self.form.float_masks else targets.long()
        return self.form.join(inputs, targets)


_FLOATS = Feed()


def feed_of(model: nn.Module) -> Feed:
    """Return an adopted model's feed. Built-in models take one array of floats."""
    feed: Feed = vars(model).get(FEED, _FLOATS)
    return feed


def possible_feeds(model: nn.Module, schema: Schema) -> list[Feed]:
    """Return the ways in which a model might take these rows, the likeliest first."""
    form, example = schema.form, schema.example
    if isinstance(example, tuple):
        return [Feed(form), Feed(form, "whole")]
    types = [False]
    if not isinstance(example, dict) and example.dtype.kind in "iu":
        looks_up = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())
        types = [looks_up, not looks_up]
    if not (isinstance(example, dict) or form.is_dict):
        return [Feed(form, keeps_integers=kept) for kept in types]
    names = list(example if isinstance(example, dict) else form.inputs)
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = tuple(str(name) for name in names if name in parameters)
    feeds = [Feed(form, "keywords", None, kept) for kept in types if takes_any]
    feeds += [Feed(form, "keywords", known, kept) for kept in types if known]
    if not isinstance(example, dict):
        feeds += [Feed(form, keeps_integers=kept) for kept in types]
    return feeds + [Feed(form, "mapping", None, kept) for kept in types]


def describe_inputs(feed: Feed, schema: Schema) -> str:
    """Say what a model is given, as in "float32 features of shape (rows, 4)"."""
    unnamed = schema.form.inputs[0] if schema.form.is_dict else "features"
    described = [
        f"{str(tensor.dtype).removeprefix('torch.')} {name if name.isidentifier() else unnamed} of shape "
        f"({', '.join(['rows', *map(str, tensor.shape[1:])])})"
        for name, tensor in named_arrays(feed.tensors(schema.example)).items()
    ]
    return " and ".join(described)


def describe_batch(schema: Schema) -> str:
    """Say what a `training_step` is given."""
    form, shape = schema.form, ", ".join(map(str, schema.target_shape))
    if form.is_dict:
        fields = f"a dict of {', '.join(map(str, form.fields))}"
    else:
        fields = "(features, targets)" if len(form.fields) == 2 else f"a tuple of {len(form.fields)} fields"
    if form.one_hot:
        targets = f"one-hot float32 targets of shape (rows, {form.one_hot})"
    elif shape:
        targets = f"targets of shape (rows, {shape})"
    else:
        targets = "targets of shape (rows,) that are int64 classes, or float32 for regression"
    return f"A batch is {fields}, with {targets}."
